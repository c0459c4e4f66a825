# hf-cot sweep recipes/studies/cot_share.yaml
# The share 0 is the control: it is trained on answers alone, and its splits that end in `_direct` are those to read.
title: "How little CoT is enough?"
out: outputs/studies/cot_share
data: {entities: 30, relations: 20, out_degree: 20, ood_fraction: 0.2, ratio: 12}
train:
  n_embd: 64
  per_device_train_batch_size: 128
  atomic_share: 0.3
  learning_rate: 6.0e-3
  weight_decay: 0.25
  max_steps: 1000
  eval_strategy: "no"
  max_eval_samples: 400
grid:
  cot_share: [0, 0.1, 0.3, 0.5, 0.7, 1]
baseline: {cot_share: 0}
seeds: [0, 1, 2]
