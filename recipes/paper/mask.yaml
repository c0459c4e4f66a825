# hf-cot sweep recipes/paper/mask.yaml
# The paper gives no settings for this test. A model of one loop is also read with its blocks run twice.
# Training costs 240,000 steps and 3.2e17 FLOPs, in 6 runs. docs/results/from-the-paper.md has the method.
#   n_loops 1: 3 runs of 40,000 steps and 3.6e16 FLOPs each
#   n_loops 2: 3 runs of 40,000 steps and 7.1e16 FLOPs each
title: "Section 4: the mask test"
out: outputs/paper/mask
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
  max_steps: 40000
  eval_steps: 1000
grid:
  n_loops: [1, 2]
analyses: [mask]
seeds: [0, 1, 2]
