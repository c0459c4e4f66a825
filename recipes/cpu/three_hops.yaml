# hf-cot sweep recipes/cpu/three_hops.yaml
# Three hops are asked whole, and as two two-hop questions, the second from the model's own bridge.
title: "Appendix D.4: three hops, at a size for a laptop"
out: outputs/cpu/three_hops
data: {entities: 50, relations: 20, out_degree: 20, ood_fraction: 0.1, ratio: 7.2}
train:
  n_embd: 64
  atomic_share: 0
  learning_rate: 3.0e-3
  n_layer: 2
  max_steps: 1500
  eval_steps: 100
variants:
  trained on two hops: {hops: 2, test_hops: [2, 3]}
  trained on three too: {hops: [2, 3], ratio: [7.2, 3.6]}
hops_at_once: [2]
analyses: [circuit]
baseline: trained on two hops
seeds: [0, 1, 2]
