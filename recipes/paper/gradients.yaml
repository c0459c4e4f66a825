# hf-cot sweep recipes/paper/gradients.yaml
# Training costs 24,000 steps and 1.1e16 FLOPs, in 3 runs. docs/results/from-the-paper.md has the method.
#   3 runs of 8,000 steps and 3.7e15 FLOPs each
title: "Figure 6: gradient nuclear norms"
out: outputs/paper/gradients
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
  n_layer: 4
  max_steps: 8000
  eval_steps: 500
  gradient_norm_steps: 1000
seeds: [0, 1, 2]
