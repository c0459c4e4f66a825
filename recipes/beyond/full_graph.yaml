# hf-cot sweep recipes/beyond/full_graph.yaml
# A single run takes every core.
title: "The paper's full graph without a GPU"
out: outputs/beyond/full_graph
data: {entities: 2000, relations: 200, out_degree: 20, ood_fraction: 0.05, ratio: 3.6}
train:
  n_embd: 192
  per_device_train_batch_size: 512
  atomic_share: 0.65
  learning_rate: 7.0e-3
  lr_scheduler_type: linear
  max_steps: 1400
  eval_steps: 200
