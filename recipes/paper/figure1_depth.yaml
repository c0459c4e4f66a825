# hf-cot sweep recipes/paper/figure1_depth.yaml
# The paper gives no length for these runs.
# Training costs 1,080,000 steps and 5.8e17 FLOPs, in 27 runs. docs/results/from-the-paper.md has the method.
#   n_layer 2: 9 runs of 40,000 steps and 9.7e15 FLOPs each
#   n_layer 4: 9 runs of 40,000 steps and 1.8e16 FLOPs each
#   n_layer 8: 9 runs of 40,000 steps and 3.6e16 FLOPs each
title: "Figure 1: depth"
out: outputs/paper/figure1_depth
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
  eval_steps: 500
grid:
  ratio: [3.6, 7.2, 12.6]
  n_layer: [2, 4, 8]
seeds: [0, 1, 2]
