# hf-cot sweep recipes/beyond/faithfulness.yaml
# At a ratio of 1, every step of training is a random entity, and the answers are true.
title: "At what noise does a model stop trusting its steps?"
out: outputs/beyond/faithfulness
data: {entities: 50, relations: 20, out_degree: 20, ood_fraction: 0.1, ratio: 7.2}
train:
  n_embd: 64
  atomic_share: 0
  learning_rate: 3.0e-3
  max_steps: 1200
  eval_strategy: "no"
grid:
  noise_ratio: [0, 0.01, 0.03, 0.1, 0.3, 0.6, 1]
analyses: [{faithfulness: {split: [test_id, test_ood]}}]
seeds: [0, 1, 2]
