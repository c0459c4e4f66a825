# hf-cot sweep recipes/studies/transfer.yaml
# One graph. `three` keeps a quarter of its relations out of every training chain, and its test_ood asks three hops of
# those alone. `two` has them in chains of two hops. `control` is as large as `two`, but keeps them out too.
title: "Does chaining a relation carry over from two hops to three?"
out: outputs/studies/transfer
data: {entities: 30, relations: 20, out_degree: 20}
datasets:
  two: {hops: 2, split_by: fact, ood_fraction: 0.25, ratio: 4}
  three: {hops: 3, split_by: relation, ood_fraction: 0.25, ratio: 8}
  control: {hops: 2, split_by: relation, ood_fraction: 0.25, ratio: 4}
  three_and_two: {mix: {three: 1, two: 1}}
  three_and_control: {mix: {three: 1, control: 1}}
test_on: [two, three]
train:
  n_embd: 64
  per_device_train_batch_size: 64
  atomic_share: 0.3
  max_steps: 700
  max_eval_samples: 300
  eval_strategy: "no"
variants:
  two: {dataset: two}
  three: {dataset: three}
  three+control: {dataset: three_and_control}
  three+two: {dataset: three_and_two}
  two-then-three: {dataset: three, init_from: two}
baseline: three+control
seeds: [0, 1, 2]
