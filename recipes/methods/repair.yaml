# hf-cot sweep recipes/methods/repair.yaml
# `noisy` is the run of recipes/cpu/noise.yaml in which a tenth of the steps are wrong. The others start from it.
# The rewards are for the answer alone. In `penalty alone`, the penalty on entropy outweighs them a thousand times.
# Two controls have the optimiser of `rejection`: the same noisy rows for more tokens than any method takes, and the
# clean rows, which show what can be repaired at all. That last run is the teacher of `distill`.
title: "Do rewards repair a model that was trained on wrong steps?"
out: outputs/methods/repair
data: {entities: 50, relations: 20, out_degree: 20, ood_fraction: 0.1, ratio: 7.2}
train:
  n_embd: 64
  atomic_share: 0.5
  learning_rate: 6.0e-3
  weight_decay: 0.3
  max_steps: 1000
  eval_steps: 200
variants:
  noisy: {noise_ratio: 0.1, atomic_share: 0, learning_rate: 3.0e-3, weight_decay: 0.1, max_steps: 1200}
  rejection: {method: rejection, init_from: noisy, rounds: 5}
  grpo: {method: grpo, init_from: noisy, temperature: 2.5, atomic_share: 0.6, learning_rate: 2.0e-3, weight_decay: 0.5}
  grpo with a penalty: &penalty
    method: grpo
    init_from: noisy
    entropy_coef: -1
    num_generations: 2
    temperature: 2
    atomic_share: 0.6
    learning_rate: 3.5e-3
    lr_scheduler_type: linear
    weight_decay: 0.6
    max_steps: 500
  penalty alone: {<<: *penalty, entropy_coef: -1000}
  more noisy steps: {init_from: noisy, noise_ratio: 0.1, max_steps: 2600}
  clean steps: {init_from: noisy, max_steps: 500}
  distill: {method: distill, init_from: noisy, teacher: clean steps, max_steps: 500}
evaluate: {samples: 128, max_samples: 100}
baseline: noisy
seeds: [0, 1, 2]
