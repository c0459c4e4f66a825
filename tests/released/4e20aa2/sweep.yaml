data: {entities: 10, relations: 4, out_degree: 4, ood_fraction: 0.3}
train: {use_cpu: true, max_steps: 4, warmup_steps: 0, eval_steps: 2, max_eval_samples: 4, n_embd: 4, n_head: 1,
  n_layer: 1, per_device_train_batch_size: 8, save_strategy: "no"}
grid: {ratio: [1]}
seeds: [0, 1]
analyses: [bounds, mask]
