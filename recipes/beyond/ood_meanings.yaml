# hf-cot sweep recipes/beyond/ood_meanings.yaml
# The demo's graph and settings.
title: "What does OOD mean?"
out: outputs/beyond/ood_meanings
data: {entities: 200, relations: 20, out_degree: 10, ratio: 3.6}
train: {eval_steps: 250}
variants:
  facts: {split_by: fact, ood_fraction: 0.1}
  pairs: {split_by: pair, ood_fraction: 0.2}
  relations: {split_by: relation, ood_fraction: 0.25}
grid:
  reasoning: [cot, direct]
baseline: direct
seeds: [0, 1, 2]
