# hf-cot sweep recipes/cpu/figure1.yaml
# More weight decay than the paper's brings the direct model's late generalization within reach.
title: "Figure 1: CoT against direct training, at a size for a laptop"
out: outputs/cpu/figure1
data: {entities: 50, relations: 20, out_degree: 20, ood_fraction: 0.1, ratio: 7.2}
train:
  n_embd: 64
  atomic_share: 0
  learning_rate: 3.0e-3
  n_layer: 4
  weight_decay: 0.25
  max_steps: 4000
  eval_steps: 100
grid:
  reasoning: [cot, direct]
analyses: [bounds]
baseline: direct
seeds: [0, 1, 2]
