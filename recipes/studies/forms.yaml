# hf-cot sweep recipes/studies/forms.yaml
# A path of three hops has two steps, which is the least at which `skip` and `reversed` differ from the other arms.
title: "Which way of writing the chain matters?"
out: outputs/studies/forms
train:
  n_embd: 64
  per_device_train_batch_size: 64
  max_steps: 1000
  eval_strategy: "no"
  max_eval_samples: 300
variants:
  composition:
    {entities: 20, relations: 10, out_degree: 10, ood_fraction: 0.25, hops: 3, ratio: 30, atomic_share: 0.3,
     learning_rate: 6.0e-3, grid: {chain_form: [full, skip, reversed, answer_first, filler]}}
  parity:
    {command: state, length: 12, min_length: 12, test_length: 13, train_rows: 3000,
     learning_rate: 3.0e-3, grid: {chain_form: [full, skip, reversed, answer_first, filler]}}
baseline: {chain_form: full}
seeds: [0, 1, 2]
