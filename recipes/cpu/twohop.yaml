# hf-cot sweep recipes/cpu/twohop.yaml
# It reads two_hop.csv, from edenbiran/HoppingTooLate, in the working folder.
# A small model knows few of the facts. If a subset comes out empty, raise the limit.
title: "Appendix E.1: real two-hop questions, at a size for a laptop"
out: outputs/cpu/twohop
data: {command: twohop, queries: two_hop.csv, limit: 2000}
train:
  model_name_or_path: HuggingFaceTB/SmolLM2-360M
  use_peft: true
  lora_r: 32
  lora_alpha: 32
  learning_rate: 2.0e-4
  num_train_epochs: 15
untuned: true
analyses: [circuit]
