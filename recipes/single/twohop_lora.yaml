# Appendix E.1. See docs/how-to/own-data.md for the commands before and after this one.
# accelerate launch recipes/sft_cot.py --config recipes/single/twohop_lora.yaml
# The paper gives the model, the rank and the epochs. The rest is its maths setting (D.8), with alpha equal to the rank.
# D.8 has four GPUs. On one, add --gradient_accumulation_steps 4.
model_name_or_path: meta-llama/Llama-2-7b-hf
dataset_name: data/twohop
output_dir: outputs/twohop
reasoning: cot
use_peft: true
lora_r: 32
lora_alpha: 32
num_train_epochs: 100
train_sampling_strategy: random
