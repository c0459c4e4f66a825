# hf-cot sweep recipes/beyond/full_graph.yaml
# A single run takes every core.
title: "The paper's full graph without a GPU"
out: outputs/beyond/full_graph
data: {entities: 2000, relations: 200, out_degree: 20, ood_fraction: 0.05, ratio: 3.6}
train:
  n_embd: 256
  per_device_train_batch_size: 512
  atomic_share: 0.5
  learning_rate: 3.0e-3
  max_steps: 2500
  eval_steps: 250
