# hf-cot sweep recipes/methods/robust_no_facts.yaml
# Every row of these two tasks is a chain, so there is no fact that is sure to be true.
title: "Robust training on addition and parity"
out: outputs/methods/robust_no_facts
train:
  n_embd: 64
  per_device_train_batch_size: 32
  max_steps: 700
  eval_strategy: "no"
  max_eval_samples: 500
  noise_target: both
variants:
  addition:
    {command: arithmetic, digits: 5, test_digits: [8], train_rows: 4000, chain_style: coupled, learning_rate: 6.0e-3}
  parity:
    {command: state, group: parity, length: 12, test_length: [16], train_rows: 2000, chain_style: symbols, learning_rate: 5.0e-3}
grid:
  noise_ratio: [0, 0.4]
  method: [sft, robust]
seeds: [0, 1, 2]
baseline: sft
