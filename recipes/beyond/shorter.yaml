# hf-cot sweep recipes/beyond/shorter.yaml
# Training has facts and chains of four hops, and none of two or three.
title: "Shorter chains than were trained"
out: outputs/beyond/shorter
data: {entities: 30, relations: 30, out_degree: 30, ood_fraction: 0.2, ratio: 14.4, hops: 4, test_hops: [2, 3, 4]}
train:
  n_layer: 3
  n_embd: 64
  per_device_train_batch_size: 64
  atomic_share: 0.3
  learning_rate: 6.0e-3
  max_steps: 1200
  eval_strategy: "no"
  max_eval_samples: 600
variants:
  symbols: {chain_style: symbols}
  restated with offsets: {chain_style: restated, position_offset: 24}
baseline: symbols
seeds: [0, 1, 2]
