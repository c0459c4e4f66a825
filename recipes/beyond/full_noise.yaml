# hf-cot sweep recipes/beyond/full_noise.yaml
# The variants are Tables 1, 2 and 3, with the model and the optimiser of full_graph.yaml.
title: "Tables 1 to 3 on the paper's graph"
out: outputs/beyond/full_noise
data: {entities: 2000, relations: 200, out_degree: 20, ood_fraction: 0.05, ratio: 7.2}
train:
  n_embd: 192
  per_device_train_batch_size: 512
  atomic_share: 0.65
  learning_rate: 7.0e-3
  lr_scheduler_type: linear
  max_steps: 1400
  eval_steps: 350
variants:
  both:
    noise_target: both
    grid: {noise_ratio: [0.4, 0.2, 0.1, 0.05]}
  steps:
    noise_target: steps
    grid: {noise_ratio: [0.05, 0.1, 0.2, 0.4]}
  answer:
    noise_target: answer
    grid: {noise_ratio: [0.05, 0.2, 0.4, 0.6, 0.8]}
