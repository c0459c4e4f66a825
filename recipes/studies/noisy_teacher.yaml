# hf-cot sweep recipes/studies/noisy_teacher.yaml
# The teacher is trained on noisy rows, and then writes its greedy chain for each training question. The students are
# those of students.yaml, whose `true rows` is their control. The noise settings only say which teacher each has.
title: "Does a student inherit a noisy teacher's errors?"
out: outputs/studies/noisy_teacher
data: {entities: 40, relations: 12, out_degree: 12, ood_fraction: 0.17, ratio: 7.2}
train:
  n_embd: 32
  per_device_train_batch_size: 128
  atomic_share: 0.5
  learning_rate: 1.0e-2
  weight_decay: 0.5
  max_steps: 600
  eval_strategy: "no"
  max_eval_samples: 1000
  noise_ratio: 0.4
grid:
  noise_target: [both, steps]
variants:
  teacher: {n_embd: 64, atomic_share: 0.6, learning_rate: 8.0e-3, weight_decay: 0.3, max_steps: 500}
  keep all: {label: {teacher: teacher, keep: all}}
  keep right: {label: teacher}
  robust: {label: {teacher: teacher, keep: all}, method: robust}
analyses: [{blame: {split: [test_id, test_ood]}}]
baseline: keep all
seeds: [0, 1, 2]
