# hf-cot sweep recipes/cpu/circuits.yaml
# The direct model has a circuit only once it generalizes on ID, which the higher λ brings forward.
title: "Figures 2 and 4: circuits at 8 and 2 layers, at a size for a laptop"
out: outputs/cpu/circuits
data: {entities: 50, relations: 20, out_degree: 20, ood_fraction: 0.1, ratio: 12.6}
train:
  n_embd: 64
  atomic_share: 0
  learning_rate: 3.0e-3
  max_steps: 1400
  eval_steps: 100
variants:
  cot, 8 layers: {reasoning: cot, n_layer: 8}
  direct, 8 layers: {reasoning: direct, n_layer: 8}
  cot, 2 layers: {reasoning: cot, n_layer: 2}
analyses: [circuit]
seeds: [0, 1, 2]
