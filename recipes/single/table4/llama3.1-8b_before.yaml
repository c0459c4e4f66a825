# Table 4, before fine-tuning. Read `flexible`: an untuned model does not write the marker.
#   hf-cot data math --out data/metamath --train meta-math/MetaMathQA --test openai/gsm8k --limit 100000
#   hf-cot evaluate --config recipes/single/table4/llama3.1-8b_before.yaml
model: meta-llama/Llama-3.1-8B
dataset: data/metamath
out: outputs/table4/llama3.1-8b_before
reasoning: cot
