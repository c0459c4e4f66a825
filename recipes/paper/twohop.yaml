# hf-cot sweep recipes/paper/twohop.yaml
# It reads two_hop.csv, from edenbiran/HoppingTooLate, in the working folder.
# The paper gives the model, the rank and the epochs. The rest is its maths setting (D.8), with alpha equal to the rank.
# Llama is gated: log in first.
# Training costs about 40,300 steps and 6.2e17 FLOPs, in 1 run. docs/results/from-the-paper.md has the method.
title: "Appendix E.1: real two-hop questions"
out: outputs/paper/twohop
data: {command: twohop, queries: two_hop.csv}
train:
  model_name_or_path: meta-llama/Llama-2-7b-hf
  use_peft: true
  lora_r: 32
  lora_alpha: 32
  num_train_epochs: 100
  gradient_accumulation_steps: 4
  train_sampling_strategy: random
untuned: true
analyses: [circuit]
