# hf-cot sweep recipes/paper/table4.yaml
# Each run takes one GPU, so four batches make the 16 rows of the authors' step on four.
# recipes/single/table4/ has the same runs one by one, for several GPUs each. Llama is gated: log in first.
# Training costs about 29,000 steps and 3.7e18 FLOPs, in 8 runs. docs/results/from-the-paper.md has the method.
#   Llama 3.1 8B, reasoning direct: 1 run of 6,250 steps and 5.1e17 FLOPs
#   Llama 3.1 8B, reasoning cot: 1 run of 6,250 steps and 1.8e18 FLOPs
#   Qwen2.5-3B, reasoning direct: 1 run of 6,250 steps and 2.0e17 FLOPs
#   Qwen2.5-3B, reasoning cot: 1 run of 6,250 steps and 7.2e17 FLOPs
#   Qwen2.5-3B for 1000 steps: 4 runs of 1,000 steps and 1.1e17 FLOPs each
title: "Table 4: GSM8K, with and without CoT and with noise"
out: outputs/paper/table4
data: {command: math, train: meta-math/MetaMathQA, test: openai/gsm8k, limit: 100000}
train:
  num_train_epochs: 1
  max_length: 512
  per_device_train_batch_size: 4
  gradient_accumulation_steps: 4
  train_sampling_strategy: random
  learning_rate: 2.0e-5
  lr_scheduler_type: cosine
  warmup_steps: 0.03
  weight_decay: 0.0
  use_peft: true
  lora_r: 16
  lora_alpha: 16
  lora_dropout: 0.0
  lora_target_modules: [q_proj, k_proj, v_proj, o_proj, gate_proj, up_proj, down_proj]
variants:
  Llama 3.1 8B:
    model_name_or_path: meta-llama/Llama-3.1-8B
    grid: {reasoning: [direct, cot]}
  Qwen2.5-3B:
    model_name_or_path: Qwen/Qwen2.5-3B
    grid: {reasoning: [direct, cot]}
  Qwen2.5-3B for 1000 steps:
    model_name_or_path: Qwen/Qwen2.5-3B
    max_steps: 1000
    grid: {noise_ratio: [0, 0.4, 0.8, 1]}
untuned: true
