# hf-cot sweep recipes/methods/looped.yaml
# The control has the same shared blocks, and runs them twice for a fact too.
title: "A loop for each hop"
out: outputs/methods/looped
data: {entities: 50, relations: 20, out_degree: 20, ood_fraction: 0.1, ratio: 7.2}
train:
  reasoning: direct
  n_embd: 64
  learning_rate: 1.5e-2
  lr_scheduler_type: linear
  weight_decay: 0.2
  max_steps: 3000
  eval_steps: 500
variants:
  a loop for each hop: {method: looped}
  two loops always: {n_loops: 2}
analyses: [{circuit: {split: [test_id, test_ood], examples: 200}}]
baseline: two loops always
seeds: [0, 1, 2]
