# hf-cot sweep recipes/paper/noise.yaml
# The variants are Tables 1, 2 and 3. The circuits show what noise does to each stage.
# Training costs 840,000 steps and 2.0e17 FLOPs, in 42 runs. docs/results/from-the-paper.md has the method.
#   42 runs of 20,000 steps and 4.9e15 FLOPs each
title: "Figures 3 and 5, and Tables 1 to 3: noise"
out: outputs/paper/noise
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
  n_layer: 2
  max_steps: 20000
  eval_steps: 2000
variants:
  answer:
    noise_target: answer
    grid: {noise_ratio: [0.05, 0.2, 0.4, 0.6, 0.8]}
  both:
    noise_target: both
    grid: {noise_ratio: [0.05, 0.1, 0.2, 0.4]}
  steps:
    noise_target: steps
    grid: {noise_ratio: [0, 0.05, 0.1, 0.2, 0.4]}
analyses: [circuit, blame]
seeds: [0, 1, 2]
