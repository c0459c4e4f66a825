# hf-cot sweep recipes/paper/three_hops.yaml
# Three hops are asked whole, and as two two-hop questions, the second from the model's own bridge.
# The paper gives no length for these runs.
# Training costs 240,000 steps and 2.6e17 FLOPs, in 6 runs. docs/results/from-the-paper.md has the method.
#   trained on two hops: 3 runs of 40,000 steps and 3.6e16 FLOPs each
#   trained on three too: 3 runs of 40,000 steps and 5.0e16 FLOPs each
title: "Appendix D.4: three hops"
out: outputs/paper/three_hops
data: {entities: 2000, relations: 200, out_degree: 20, ood_fraction: 0.05, ratio: 7.2}
train:
  n_embd: 768
  n_head: 12
  dropout: 0.1
  optimizer: adamw
  atomic_share: 0
  learning_rate: 1.0e-4
  lr_scheduler_type: constant_with_warmup
  warmup_steps: 2000
  weight_decay: 0.1
  per_device_train_batch_size: 512
  curve_samples: 3000
  save_steps: 2000
  n_layer: 8
  max_steps: 40000
  eval_steps: 1000
variants:
  trained on two hops: {hops: 2, test_hops: [2, 3]}
  trained on three too: {hops: [2, 3], ratio: [7.2, 3.6]}
hops_at_once: [2]
analyses: [circuit]
seeds: [0, 1, 2]
