# hf-cot sweep recipes/cpu/table4.yaml
# A model this small scores near zero, so this shows the procedure and cannot test the claim.
title: "Table 4: GSM8K, with and without CoT and with noise, at a size for a laptop"
out: outputs/cpu/table4
data: {command: math, train: openai/gsm8k, test: openai/gsm8k}
train:
  model_name_or_path: HuggingFaceTB/SmolLM2-135M
  use_peft: true
  learning_rate: 5.0e-4
  max_steps: 30
  max_eval_samples: 32
  max_new_tokens: 160
variants:
  direct: {reasoning: direct}
  cot:
    grid: {noise_ratio: [0, 0.4, 0.8, 1]}
untuned: true
