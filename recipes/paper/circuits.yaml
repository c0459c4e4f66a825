# hf-cot sweep recipes/paper/circuits.yaml
# The paper gives no length for these runs. The direct model has a circuit only once it generalizes on ID.
# Training costs 6,240,000 steps and 4.4e18 FLOPs, in 9 runs. docs/results/from-the-paper.md has the method.
#   cot, 8 layers: 3 runs of 40,000 steps and 3.6e16 FLOPs each
#   direct, 8 layers: 3 runs of 2,000,000 steps and 1.4e18 FLOPs each
#   cot, 2 layers: 3 runs of 40,000 steps and 9.7e15 FLOPs each
title: "Figures 2 and 4: circuits at 8 and 2 layers"
out: outputs/paper/circuits
data: {entities: 2000, relations: 200, out_degree: 20, ood_fraction: 0.05, ratio: 7.2}
train:
  n_embd: 768
  n_head: 12
  dropout: 0.1
  optimizer: adamw
  atomic_share: 0
  learning_rate: 1.0e-4
  lr_scheduler_type: constant_with_warmup
  warmup_steps: 2000
  weight_decay: 0.1
  per_device_train_batch_size: 512
  curve_samples: 3000
  save_steps: 2000
  max_steps: 40000
  eval_steps: 2000
variants:
  cot, 8 layers: {reasoning: cot, n_layer: 8}
  direct, 8 layers: {reasoning: direct, n_layer: 8, max_steps: 2000000}
  cot, 2 layers: {reasoning: cot, n_layer: 2}
analyses: [circuit]
seeds: [0, 1, 2]
