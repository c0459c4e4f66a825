# hf-cot sweep recipes/beyond/restated.yaml
# The first variant is the recipe, and each of the others takes one thing away from it.
# Offsets put a fact at the positions of a second hop. Weight decay is meant to wear away the shortcut that a held-out
# relation ends the chain, which holds in every training row.
title: "Held-out relations, with restated hops"
out: outputs/beyond/restated
data: {entities: 200, relations: 20, out_degree: 10, ratio: 3.6, split_by: relation, ood_fraction: 0.25}
train:
  n_embd: 64
  n_head: 2
  per_device_train_batch_size: 128
  atomic_share: 0.5
  learning_rate: 4.0e-3
  max_steps: 4000
  eval_steps: 500
variants:
  restated: {chain_style: restated, position_offset: 16, weight_decay: 0.4}
  plain chains: {chain_style: symbols, position_offset: 16, weight_decay: 0.4}
  no offsets: {chain_style: restated, position_offset: 0, weight_decay: 0.4}
  no decay: {chain_style: restated, position_offset: 16, weight_decay: 0.0}
analyses: [circuit]
baseline: restated
seeds: [0, 1, 2]
