# hf-cot sweep recipes/methods/robust_lora.yaml
title: "Wrong steps in two-digit addition, in a pretrained model with LoRA"
out: outputs/methods/robust_lora
data: {command: arithmetic, style: words, digits: 2, min_digits: 2, test_digits: [2], train_rows: 160, test_rows: 50}
train:
  model_name_or_path: HuggingFaceTB/SmolLM2-135M
  use_peft: true
  learning_rate: 2.0e-3
  lr_scheduler_type: warmup_stable_decay
  warmup_steps: 2
  max_eval_samples: 50
  max_new_tokens: 60
  noise_ratio: 0.6
  noise_target: both
grid:
  method: [sft, robust]
