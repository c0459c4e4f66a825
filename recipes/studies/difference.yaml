# hf-cot sweep recipes/studies/difference.yaml
# A quarter of the relations are held out, where seeds are known to disagree. No setting was tuned.
title: "Is a difference real?"
out: outputs/studies/difference
data: {entities: 50, relations: 20, out_degree: 20, split_by: relation, ood_fraction: 0.25, ratio: 7.2}
train:
  n_embd: 64
  atomic_share: 0.43
  learning_rate: 3.0e-3
  weight_decay: 0.1
  max_steps: 600
  eval_strategy: "no"
variants:
  cot: {}
  direct: {reasoning: direct}
  more decay: {weight_decay: 0.25}
baseline: cot
seeds: [0, 1, 2]
