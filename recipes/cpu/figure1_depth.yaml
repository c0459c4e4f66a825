# hf-cot sweep recipes/cpu/figure1_depth.yaml
title: "Figure 1: depth, at a size for a laptop"
out: outputs/cpu/figure1_depth
data: {entities: 50, relations: 20, out_degree: 20, ood_fraction: 0.1, ratio: 7.2}
train:
  n_embd: 64
  atomic_share: 0
  learning_rate: 3.0e-3
  max_steps: 800
  eval_steps: 50
grid:
  ratio: [3.6, 7.2, 12.6]
  n_layer: [2, 4, 8]
seeds: [0]
