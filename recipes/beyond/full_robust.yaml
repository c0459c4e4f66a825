# hf-cot sweep recipes/beyond/full_robust.yaml
# Plain training on these rows, with these settings, is in full_noise.yaml.
title: "Robust training on the paper's graph"
out: outputs/beyond/full_robust
data: {entities: 2000, relations: 200, out_degree: 20, ood_fraction: 0.05, ratio: 7.2}
train:
  n_embd: 192
  per_device_train_batch_size: 512
  atomic_share: 0.65
  learning_rate: 7.0e-3
  lr_scheduler_type: linear
  max_steps: 1400
  eval_steps: 350
  noise_target: both
  noise_ratio: 0.4
variants:
  robust: {method: robust}
  dft: {loss_type: dft}
  clean rows: {clean_rows_only: true}
baseline: clean rows
