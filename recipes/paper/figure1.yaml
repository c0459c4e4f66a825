# hf-cot sweep recipes/paper/figure1.yaml
# The paper gives no lengths: CoT is right on ID in about 4,000 steps, and direct training runs for "millions".
# Training costs 6,120,000 steps and 4.4e18 FLOPs, in 6 runs. docs/results/from-the-paper.md has the method.
#   cot: 3 runs of 40,000 steps and 3.6e16 FLOPs each
#   direct: 3 runs of 2,000,000 steps and 1.4e18 FLOPs each
title: "Figure 1: CoT against direct training"
out: outputs/paper/figure1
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
  n_layer: 8
variants:
  cot: {reasoning: cot, max_steps: 40000, eval_steps: 500}
  direct: {reasoning: direct, max_steps: 2000000, eval_steps: 2000}
analyses: [bounds]
seeds: [0, 1, 2]
