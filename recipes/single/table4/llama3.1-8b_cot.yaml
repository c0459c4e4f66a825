# Table 4, fine-tuning with CoT. The authors' script runs on four GPUs, so 16 rows make a step.
#   hf-cot data math --out data/metamath --train meta-math/MetaMathQA --test openai/gsm8k --limit 100000
#   accelerate launch --multi_gpu --num_processes 4 recipes/sft_cot.py \
#       --config recipes/single/table4/llama3.1-8b_cot.yaml
# On one GPU, add --gradient_accumulation_steps 4.
model_name_or_path: meta-llama/Llama-3.1-8B
dataset_name: data/metamath
output_dir: outputs/table4/llama3.1-8b_cot
reasoning: cot
num_train_epochs: 1
max_length: 512
per_device_train_batch_size: 4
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
