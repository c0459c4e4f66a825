# hf-cot sweep recipes/tasks/coupled_hops.yaml
# The graph is that of recipes/beyond/longer.yaml, which tries other kinds of position.
title: "Composition in one pass: trained on up to 3 hops, with coupled positions"
out: outputs/tasks/coupled_hops
data:
  entities: 30
  relations: 30
  out_degree: 30
  ood_fraction: 0.2
  hops: [2, 3]
  test_hops: [2, 3, 4, 6, 12]
  style: coupled
train:
  n_embd: 64
  per_device_train_batch_size: 64
  atomic_share: 0.3
  learning_rate: 6.0e-3
  max_steps: 2000
  eval_strategy: "no"
  max_eval_samples: 2000
grid:
  reasoning: [cot, direct]
baseline: direct
seeds: [0, 1, 2]
