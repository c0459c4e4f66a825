# hf-cot sweep recipes/methods/compare.yaml
# A run that starts from `cot` takes 800 steps after its 700, and a run from scratch takes 1,500.
# A chain here has one step of one token, so `internalize` is also the curriculum with no latents.
title: "Every method on one graph"
out: outputs/methods/compare
data: {entities: 50, relations: 20, out_degree: 20, ood_fraction: 0.1, ratio: 7.2}
train:
  n_embd: 64
  atomic_share: 0.43
  learning_rate: 3.0e-3
  weight_decay: 0.25
  max_steps: 800
  eval_steps: 200
variants:
  cot: {reasoning: cot, max_steps: 700}
  direct: {reasoning: direct, max_steps: 1500}
  internalize: {method: internalize, init_from: cot, first_stage: 1}
  coconut: {method: latent, latent_input: hidden, init_from: cot, first_stage: 1}
  coconut with no curriculum: {method: latent, latent_input: hidden, reasoning: direct, max_steps: 1500, end_token_share: 0.03}
  pauses: {method: latent, latent_input: pause, init_from: cot, first_stage: 1}
  soft: {method: latent, latent_input: soft, init_from: cot, first_stage: 1}
  soft with no curriculum: {method: latent, latent_input: soft, reasoning: direct, max_steps: 1500}
  looped: {method: looped, max_steps: 1500}
  rejection: {method: rejection, init_from: cot, num_generations: 4, rounds: 2}
  grpo: {method: grpo, init_from: cot, learning_rate: 3.0e-4, weight_decay: 0, max_steps: 100}
analyses: [{circuit: {split: [test_id, test_ood], examples: 200}}]
baseline: direct
seeds: [0, 1, 2]
