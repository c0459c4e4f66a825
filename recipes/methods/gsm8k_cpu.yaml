# hf-cot sweep recipes/methods/gsm8k_cpu.yaml
# It shows that both methods run from end to end. It is far too short to teach this model anything.
title: "Rewards on GSM8K, at a size for a laptop"
out: outputs/methods/gsm8k_cpu
data: {command: math, train: openai/gsm8k, test: openai/gsm8k, limit: 16}
train:
  model_name_or_path: HuggingFaceTB/SmolLM2-135M-Instruct
  chain_style: chat
  use_peft: true
  learning_rate: 1.0e-4
  warmup_steps: 0
  num_generations: 4
  temperature: 0.7
  max_new_tokens: 160
  max_eval_samples: 8
  per_device_eval_batch_size: 64
variants:
  rejection: {method: rejection, rounds: 1, questions_per_round: 16, per_device_train_batch_size: 2, max_steps: 2}
  grpo: {method: grpo, per_device_train_batch_size: 4, gradient_accumulation_steps: 4, max_steps: 2}
