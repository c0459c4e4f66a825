# hf-cot sweep recipes/beyond/importance.yaml
# `python -m benchmarks.planted_steps` then plants a wrong step in the test chains of each run.
title: "Which step of a chain mattered?"
out: outputs/beyond/importance
train:
  n_embd: 64
  per_device_train_batch_size: 64
  learning_rate: 6.0e-3
  max_eval_samples: 100
  eval_strategy: "no"
variants:
  parity: {command: state, length: 12, min_length: 12, test_length: [13], train_rows: 3000, max_steps: 400}
  graph:
    command: composition
    entities: 150
    relations: 4
    out_degree: 4
    ood_fraction: 0.15
    ratio: 12
    hops: [5]
    test_hops: [5]
    max_steps: 600
analyses: [{importance: {split: [test_id], examples: 5}}]
seeds: [0, 1, 2]
