# hf-cot sweep recipes/paper/figure1_ratio.yaml
# The paper gives no length for these runs.
# Training costs 720,000 steps and 6.5e17 FLOPs, in 18 runs. docs/results/from-the-paper.md has the method.
#   18 runs of 40,000 steps and 3.6e16 FLOPs each
title: "Figure 1: the ratio λ of chains to facts"
out: outputs/paper/figure1_ratio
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
  eval_steps: 500
grid:
  ratio: [0.001, 0.9, 1.8, 3.6, 7.2, 12.6]
seeds: [0, 1, 2]
