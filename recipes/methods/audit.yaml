# hf-cot sweep recipes/methods/audit.yaml
# Each run is audited. `audited` trains anew without the rows that the audit of `noisy` suspects, and its control without
# as many rows drawn at random. The audit of an `audited` run shows what is taken from data that is clean, or nearly so.
title: "Does dropping the rows that an audit suspects undo the noise?"
out: outputs/methods/audit
data: {entities: 40, relations: 12, out_degree: 12, ood_fraction: 0.17, ratio: 7.2}
train:
  n_embd: 64
  learning_rate: 8.0e-3
  per_device_train_batch_size: 128
  weight_decay: 0.3
  max_steps: 600
  eval_steps: 300
  noise_ratio: 0.4
  noise_target: both
variants:
  noisy: {}
  audited: {dataset_name: noisy/cleaned}
  random rows dropped: {dataset_name: noisy/control}
analyses: [{audit: {cleaned: cleaned, control: control}}]
baseline: noisy
seeds: [0, 1, 2]
