# hf-cot sweep recipes/studies/baselines.yaml
# Only `tuned` trains. The seed chooses the examples of the few-shot arms, and the zero-shot ones are scored once.
# `few-shot direct` shows the same examples without their chains, which tells what the chains add.
title: "Prompting against tuning, on two-digit sums in words"
out: outputs/studies/baselines
data: {command: arithmetic, style: words, digits: 2, min_digits: 2, test_digits: [2], train_rows: 200, test_rows: 100}
train:
  model_name_or_path: HuggingFaceTB/SmolLM2-135M
  use_peft: true
  learning_rate: 2.0e-3
  lr_scheduler_type: warmup_stable_decay
  warmup_steps: 5
  eval_strategy: "no"
  max_eval_samples: 100
  per_device_eval_batch_size: 100
  max_new_tokens: 64
variants:
  direct: {evaluate_only: true, reasoning: direct}
  zero-shot CoT: {evaluate_only: true}
  few-shot direct: {evaluate_only: true, reasoning: direct, shots: 4}
  few-shot CoT: {evaluate_only: true, shots: 4}
  tuned: {}
baseline: direct
seeds: [0, 1, 2]
