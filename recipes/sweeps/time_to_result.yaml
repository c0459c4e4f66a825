# hf-cot sweep recipes/sweeps/time_to_result.yaml
# How soon does CoT reach 0.90 on test_ood? The demo's graph, with each optimiser and way of filling a batch.
train:
  max_steps: 600
  eval_steps: 25
  curve_samples: 200
variants:
  adamw: {optimizer: adamw, learning_rate: 2e-3}
  muon: {optimizer: muon, learning_rate: 4e-3}
grid:
  atomic_share: [0, 0.6]
seeds: [0, 1, 2]
