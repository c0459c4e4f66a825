# hf-cot sweep recipes/tasks/parity.yaml
title: "Parity: trained on up to 20 bits"
out: outputs/tasks/parity
data: {command: state, group: parity, length: 20, test_length: [21, 30, 40], train_rows: 20000}
train:
  n_embd: 64
  per_device_train_batch_size: 64
  learning_rate: 8.0e-3
  max_steps: 1500
  eval_strategy: "no"
grid:
  chain_style: [coupled, symbols]
  reasoning: [cot, direct]
baseline: direct
seeds: [0, 1, 2]
