# hf-cot sweep recipes/studies/forms_control.yaml
# Direct training, with the data and the settings of forms.yaml.
title: "The tasks of the five forms, with no chain"
out: outputs/studies/forms_control
train:
  n_embd: 64
  per_device_train_batch_size: 64
  max_steps: 1000
  eval_strategy: "no"
  max_eval_samples: 300
variants:
  composition, direct:
    {entities: 20, relations: 10, out_degree: 10, ood_fraction: 0.25, hops: 3, ratio: 30, atomic_share: 0.3,
     learning_rate: 6.0e-3, reasoning: direct}
  parity, direct:
    {command: state, length: 12, min_length: 12, test_length: 13, train_rows: 3000,
     learning_rate: 3.0e-3, reasoning: direct}
seeds: [0, 1, 2]
