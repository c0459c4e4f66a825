# hf-cot sweep recipes/cpu/mask.yaml
# A model of one loop is also read with its blocks run twice.
title: "Section 4: the mask test, at a size for a laptop"
out: outputs/cpu/mask
data: {entities: 50, relations: 20, out_degree: 20, ood_fraction: 0.1, ratio: 7.2}
train:
  n_embd: 64
  atomic_share: 0
  learning_rate: 3.0e-3
  n_layer: 2
  max_steps: 1200
  eval_steps: 100
grid:
  n_loops: [1, 2]
analyses: [mask]
seeds: [0, 1, 2]
