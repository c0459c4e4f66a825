# hf-cot sweep recipes/methods/gsm8k_cpu.yaml
# It shows that both methods run from end to end, and is far too short to teach this model anything. Untuned, the model
# is almost never right and would get no reward, so both start from a few supervised steps on the same eight questions.
title: "Rewards on GSM8K, at a size for a laptop"
out: outputs/methods/gsm8k_cpu
data: {command: math, train: openai/gsm8k, test: openai/gsm8k, limit: 8}
train:
  model_name_or_path: HuggingFaceTB/SmolLM2-135M-Instruct
  chain_style: chat
  use_peft: true
  learning_rate: 1.0e-4
  warmup_steps: 0
  per_device_train_batch_size: 2
  max_steps: 2
  max_new_tokens: 120
  max_eval_samples: 8
variants:
  sft: {learning_rate: 2.0e-3, max_steps: 20}
  rejection: {method: rejection, init_from: sft, num_generations: 4, temperature: 0.7, rounds: 1, questions_per_round: 8}
  grpo: {method: grpo, init_from: sft, num_generations: 4, temperature: 0.7, gradient_accumulation_steps: 6}
