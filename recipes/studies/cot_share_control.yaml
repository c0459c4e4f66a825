# hf-cot sweep recipes/studies/cot_share_control.yaml
# Two arms of cot_share.yaml without their direct rows: as many chains in the dataset, and as many chains and facts in a batch.
title: "As few chains, and no direct rows beside them"
out: outputs/studies/cot_share_control
data: {entities: 30, relations: 20, out_degree: 20, ood_fraction: 0.2}
train:
  cot_share: 1
  n_embd: 64
  learning_rate: 6.0e-3
  weight_decay: 0.25
  max_steps: 1000
  eval_strategy: "no"
  max_eval_samples: 400
variants:
  the chains of 0.1: {ratio: 1.2, per_device_train_batch_size: 47, atomic_share: 0.81}
  the chains of 0.3: {ratio: 3.6, per_device_train_batch_size: 65, atomic_share: 0.585}
seeds: [0, 1, 2]
