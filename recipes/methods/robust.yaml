# hf-cot sweep recipes/methods/robust.yaml
# `clean rows` is told which rows are noisy, and leaves them out. No other arm is told anything.
title: "Does robust training survive wrong steps?"
out: outputs/methods/robust
data: {entities: 200, relations: 20, out_degree: 10, ood_fraction: 0.1, ratio: 3.6}
train:
  n_embd: 96
  learning_rate: 6.0e-3
  max_steps: 500
  eval_strategy: "no"
  max_eval_samples: 700
variants:
  sft:
    grid: {noise_ratio: [0, 0.6]}
  robust:
    method: robust
    grid: {noise_ratio: [0, 0.6, 0.8, 0.9]}
  dft: {loss_type: dft, noise_ratio: 0.6}
  clean rows:
    clean_rows_only: true
    grid: {noise_ratio: [0.6, 0.9]}
  robust with no span: {method: robust, doubt_span: 0, noise_ratio: 0.6}
seeds: [0, 1, 2]
