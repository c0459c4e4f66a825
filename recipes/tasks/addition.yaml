# hf-cot sweep recipes/tasks/addition.yaml
title: "Addition: trained on up to 10 digits, with coupled and with plain positions"
out: outputs/tasks/addition
data: {command: arithmetic, operation: add, digits: 10, test_digits: [11, 12, 15, 20, 30], train_rows: 30000}
train:
  n_embd: 64
  per_device_train_batch_size: 32
  learning_rate: 6.0e-3
  max_steps: 3000
  eval_strategy: "no"
grid:
  chain_style: [coupled, symbols]
  reasoning: [cot, direct]
baseline: direct
seeds: [0, 1, 2]
