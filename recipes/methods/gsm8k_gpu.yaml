# hf-cot sweep recipes/methods/gsm8k_gpu.yaml
# Each run takes one GPU. It has been run only shrunk, on a CPU, so its settings are usual ones and are not tuned.
# Each method samples about 60,000 outputs: eight for every training question.
title: "Rewards on GSM8K"
out: outputs/methods/gsm8k_gpu
data: {command: math, train: openai/gsm8k, test: openai/gsm8k}
train:
  model_name_or_path: Qwen/Qwen2.5-1.5B-Instruct
  chain_style: chat
  use_peft: true
  num_train_epochs: 1
  per_device_train_batch_size: 16
  max_length: 1024
  max_new_tokens: 512
  per_device_eval_batch_size: 256
  save_steps: 50
variants:
  sft: {learning_rate: 1.0e-4}
  rejection: {method: rejection, learning_rate: 1.0e-4}
  grpo: {method: grpo, learning_rate: 2.0e-5, gradient_accumulation_steps: 16}
evaluate: {samples: 8}
untuned: true
seeds: [0, 1, 2]
