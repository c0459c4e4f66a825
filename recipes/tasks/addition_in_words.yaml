# hf-cot sweep recipes/tasks/addition_in_words.yaml
title: "Five-digit addition in words, in a pretrained model with LoRA"
out: outputs/tasks/addition_in_words
data: {command: arithmetic, style: words, digits: 5, min_digits: 5, test_digits: [5], train_rows: 480, test_rows: 100}
train:
  model_name_or_path: HuggingFaceTB/SmolLM2-135M
  use_peft: true
  learning_rate: 2.0e-3
  lr_scheduler_type: warmup_stable_decay
  warmup_steps: 5
  max_eval_samples: 100
  max_new_tokens: 110
grid:
  reasoning: [cot, direct]
baseline: direct
seeds: [0, 1, 2]
