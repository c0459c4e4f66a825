# hf-cot sweep recipes/beyond/full_passes.yaml
# Rows are drawn evenly, as in the paper, so 613 steps are one pass over the 313,600 of them.
title: "More passes over the noisy rows of the paper's graph"
out: outputs/beyond/full_passes
data: {entities: 2000, relations: 200, out_degree: 20, ood_fraction: 0.05, ratio: 7.2}
train:
  n_embd: 192
  per_device_train_batch_size: 512
  atomic_share: 0
  learning_rate: 7.0e-3
  lr_scheduler_type: linear
  eval_steps: 613
  noise_target: steps
  noise_ratio: 0.05
  max_steps: 6130
