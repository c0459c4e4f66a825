# hf-cot sweep recipes/tasks/comparison.yaml
# Both tasks have 500 facts, of which a fifth are held out, and the same model and budget.
title: "Comparison, where direct training reaches OOD, beside composition"
out: outputs/tasks/comparison
train:
  n_embd: 64
  per_device_train_batch_size: 128
  atomic_share: 0.3
  weight_decay: 0.3
  max_steps: 3000
  eval_steps: 250
variants:
  comparison: {command: comparison, entities: 100, attributes: 5, values: 10}
  composition: {command: composition, entities: 25, relations: 20, out_degree: 20}
data: {ood_fraction: 0.2, ratio: 12.6}
grid:
  reasoning: [cot, direct]
baseline: direct
seeds: [0, 1, 2]
