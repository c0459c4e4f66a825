# hf-cot sweep recipes/tasks/multiplication.yaml
title: "Multiplication: trained on up to 3 digits"
out: outputs/tasks/multiplication
data: {command: arithmetic, operation: multiply, digits: 3, test_digits: [4], train_rows: 30000, style: coupled}
train:
  n_embd: 64
  per_device_train_batch_size: 32
  learning_rate: 6.0e-3
  max_steps: 3000
  eval_strategy: "no"
grid:
  reasoning: [cot, direct]
baseline: direct
seeds: [0, 1, 2]
