# hf-cot sweep recipes/beyond/restated.yaml
# Offsets put a fact at the positions of a second hop. Strong weight decay wears away the shortcut that a held-out
# relation ends the chain, which holds in every training row.
title: "Held-out relations, with restated hops"
out: outputs/beyond/restated
data: {entities: 200, relations: 20, out_degree: 10, ratio: 3.6, split_by: relation, ood_fraction: 0.25, style: restated}
train:
  per_device_train_batch_size: 96
  atomic_share: 0.5
  eval_steps: 250
variants:
  offsets and decay: {position_offset: 4, weight_decay: 1.0, learning_rate: 2.0e-3, max_steps: 3000}
  restated alone: {max_steps: 1200}
analyses: [circuit]
seeds: [0, 1, 2]
