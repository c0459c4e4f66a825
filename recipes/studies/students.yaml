# hf-cot sweep recipes/studies/students.yaml
# Each student has half the width of the teacher of its seed, and the same steps, batch and optimiser as the others.
# Only `true rows` reads a true chain. `keep: all` does not use the true answers either.
title: "Does a student of half the width learn what its teacher knows?"
out: outputs/studies/students
data: {entities: 40, relations: 12, out_degree: 12, ood_fraction: 0.17, ratio: 7.2}
train:
  n_embd: 32
  per_device_train_batch_size: 128
  atomic_share: 0.5
  learning_rate: 1.0e-2
  weight_decay: 0.5
  max_steps: 600
  eval_steps: 100
  curve_samples: 100
  max_eval_samples: 400
variants:
  teacher: {n_embd: 64, atomic_share: 0.6, learning_rate: 8.0e-3, weight_decay: 0.3, max_steps: 500}
  true rows: {}
  label: {label: {teacher: teacher, samples: 4, keep: all}}
  forward KL: {method: distill, teacher: teacher}
  reverse KL: {method: distill, teacher: teacher, beta: 1}
baseline: true rows
seeds: [0, 1, 2]
