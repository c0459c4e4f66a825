# hf-cot sweep recipes/cpu/noise.yaml
# The variants are Tables 1, 2 and 3. The circuits show what noise does to each stage.
title: "Figures 3 and 5, and Tables 1 to 3: noise, at a size for a laptop"
out: outputs/cpu/noise
data: {entities: 50, relations: 20, out_degree: 20, ood_fraction: 0.1, ratio: 7.2}
train:
  n_embd: 64
  atomic_share: 0
  learning_rate: 3.0e-3
  n_layer: 2
  max_steps: 1200
  eval_steps: 100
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
seeds: [0, 1]
