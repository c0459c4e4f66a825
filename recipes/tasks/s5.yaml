# hf-cot sweep recipes/tasks/s5.yaml
# The loss stays flat for hundreds of steps before the group's table is learnt. A narrower model may never learn it.
title: "Products in S5: trained on up to 10 permutations"
out: outputs/tasks/s5
data: {command: state, group: s5, length: 10, test_length: [11, 20], style: coupled}
train:
  n_layer: 1
  per_device_train_batch_size: 96
  learning_rate: 6.0e-3
  max_steps: 2500
  eval_strategy: "no"
grid:
  reasoning: [cot, direct]
baseline: direct
seeds: [0, 1, 2]
