# hf-cot sweep recipes/methods/answers_alone_umls.yaml
# umls/ holds the train, valid and test triples of the UMLS knowledge graph. Any other graph can take its place.
title: "OOD from answers alone, on UMLS"
out: outputs/methods/answers_alone_umls
data: {triples: umls, ood_fraction: 0.3, ratio: 4}
train:
  method: latent
  latent_input: soft
  reasoning: direct
  end_token_share: 0.01
  n_embd: 64
  atomic_share: 0.85
  learning_rate: 1.0e-2
  weight_decay: 0.25
  max_steps: 2200
  eval_steps: 440
seeds: [0, 1, 2]
