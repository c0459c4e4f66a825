# hf-cot sweep recipes/studies/gym.yaml
# It needs the extra `gym`. Untuned, so small a model seldom writes an answer in tags and would get no reward, so the
# other arms start from `answers`, and every arm answers directly. `more answers` is the control for training longer.
title: "Do rewards for reversing three words reach four?"
out: outputs/studies/gym
data:
  command: gym
  task: word_sequence_reversal
  setting: [min_words=3, max_words=3]
  test_setting: [min_words=4, max_words=4]
  test_rows: 100
train:
  model_name_or_path: EleutherAI/pythia-70m
  use_peft: true
  reasoning: direct
  learning_rate: 5.0e-4
  warmup_steps: 0
  per_device_train_batch_size: 8
  max_steps: 24
  max_new_tokens: 24
variants:
  answers: {learning_rate: 2.0e-3, max_steps: 20}
  more answers: {init_from: answers}
  rejection: {method: rejection, init_from: answers, num_generations: 4}
  grpo: {method: grpo, init_from: answers, num_generations: 4}
baseline: answers
seeds: [0, 1, 2]
