# hf-cot sweep recipes/beyond/hop_by_hop.yaml
# Training has two hops. The report has the scores in one pass and, under "Questions in parts", hop by hop.
title: "Up to ten hops, asked hop by hop"
out: outputs/beyond/hop_by_hop
data: {entities: 30, relations: 30, out_degree: 30, ood_fraction: 0.2, ratio: 7.2, test_hops: [2, 3, 4, 6, 8, 10]}
train:
  n_embd: 64
  per_device_train_batch_size: 128
  learning_rate: 6.0e-3
  max_steps: 800
  eval_strategy: "no"
  max_eval_samples: 1200
grid:
  reasoning: [cot, direct]
hops_at_once: [1]
seeds: [0, 1, 2]
