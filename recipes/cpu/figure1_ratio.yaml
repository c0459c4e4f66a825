# hf-cot sweep recipes/cpu/figure1_ratio.yaml
title: "Figure 1: the ratio λ of chains to facts, at a size for a laptop"
out: outputs/cpu/figure1_ratio
data: {entities: 50, relations: 20, out_degree: 20, ood_fraction: 0.1, ratio: 7.2}
train:
  n_embd: 64
  atomic_share: 0
  learning_rate: 3.0e-3
  n_layer: 2
  max_steps: 1000
  eval_steps: 50
grid:
  ratio: [0.001, 0.9, 1.8, 3.6, 7.2, 12.6]
baseline: {ratio: 3.6}
seeds: [0, 1, 2]
