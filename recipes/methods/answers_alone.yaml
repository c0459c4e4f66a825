# hf-cot sweep recipes/methods/answers_alone.yaml
# No run reads a step. The three variants after the first each change one thing in it.
title: "OOD from answers alone, through soft latents"
out: outputs/methods/answers_alone
data: {entities: 50, relations: 20, out_degree: 20, ood_fraction: 0.1, ratio: 7.2}
train:
  method: latent
  latent_input: soft
  reasoning: direct
  n_embd: 64
  atomic_share: 0.43
  learning_rate: 3.0e-3
  weight_decay: 0.25
  max_steps: 900
  eval_steps: 150
variants:
  small graph: {}
  every end token: {end_token_share: 1}
  not told the hops: {latent_steps: 1}
  pauses: {latent_input: pause, end_token_share: 0.03}
  three hops:
    {hops: [2, 3], ratio: [7.2, 7.2], atomic_share: 0.4, learning_rate: 5.0e-3, max_steps: 1500, end_token_from: 1050, end_token_share: 1}
baseline: small graph
seeds: [0, 1, 2]
