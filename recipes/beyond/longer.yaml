# hf-cot sweep recipes/beyond/longer.yaml
# Run it from the checkout's root, where the model files are found. Every model has 3 layers of width 64.
# Each entity has every relation, so nothing but the question tells which relation comes next.
title: "Longer chains than were trained, in one pass"
out: outputs/beyond/longer
data: {entities: 30, relations: 30, out_degree: 30, ood_fraction: 0.2, ratio: 7.2, hops: [2, 3], test_hops: [3, 4, 5, 6]}
train:
  per_device_train_batch_size: 64
  atomic_share: 0.3
  learning_rate: 6.0e-3
  max_steps: 1200
  eval_strategy: "no"
  max_eval_samples: 800
variants:
  learned: {n_layer: 3, n_embd: 64}
  learned with offsets: {n_layer: 3, n_embd: 64, position_offset: 24}
  rotary: {model_config: recipes/models/rope.json}
  ALiBi: {model_config: recipes/models/alibi.json}
  no positions: {model_config: recipes/models/nope.json}
grid:
  chain_style: [symbols, restated]
baseline: {variant: learned, chain_style: symbols}
seeds: [0, 1, 2]
