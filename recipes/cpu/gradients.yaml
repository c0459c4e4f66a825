# hf-cot sweep recipes/cpu/gradients.yaml
title: "Figure 6: gradient nuclear norms, at a size for a laptop"
out: outputs/cpu/gradients
data: {entities: 50, relations: 20, out_degree: 20, ood_fraction: 0.1, ratio: 7.2}
train:
  n_embd: 64
  atomic_share: 0
  learning_rate: 3.0e-3
  n_layer: 4
  max_steps: 1000
  eval_steps: 50
  gradient_norm_steps: 50
  lr_scheduler_type: constant_with_warmup
seeds: [0, 1, 2]
