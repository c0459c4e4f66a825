# hf-cot sweep recipes/methods/answers_alone_demo.yaml
# The demo's graph and settings, as in recipes/beyond/ood_meanings.yaml, which trains with and without CoT.
title: "OOD from answers alone, on the demo's graph"
out: outputs/methods/answers_alone_demo
data: {entities: 200, relations: 20, out_degree: 10, ratio: 3.6}
train: {method: latent, latent_input: soft, reasoning: direct, eval_steps: 250}
variants:
  facts: {split_by: fact, ood_fraction: 0.1}
  relations: {split_by: relation, ood_fraction: 0.25}
seeds: [0, 1, 2]
