# hf-cot sweep recipes/tasks/own_chains.yaml
# test_bigbench.txt has 1,000 four-digit products, from the data of da03/Internalize_CoT_Step_by_Step (Deng et al.).
# Name their full training file, or any chains of your own, in its place.
title: "A file of chains, learnt from scratch"
out: outputs/tasks/own_chains
data: {command: chains, train: mult4x4/test_bigbench.txt, style: plain}
train:
  n_embd: 64
  per_device_train_batch_size: 32
  learning_rate: 6.0e-3
  max_steps: 2000
  eval_strategy: "no"
grid:
  reasoning: [cot, direct]
baseline: direct
seeds: [0, 1, 2]
