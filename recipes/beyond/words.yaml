# hf-cot sweep recipes/beyond/words.yaml
# With AdamW, a model this small hardly learns the facts in so few steps.
title: "A graph in words, in a pretrained model"
out: outputs/beyond/words
data: {entities: 20, relations: 5, out_degree: 5, ood_fraction: 0.3, ratio: 2.4, style: words, names: people}
train:
  model_name_or_path: EleutherAI/pythia-70m
  use_peft: true
  lora_r: 32
  lora_alpha: 64
  optimizer: muon
  learning_rate: 1.0e-3
  lr_scheduler_type: warmup_stable_decay
  warmup_steps: 10
  weight_decay: 0.5
  per_device_train_batch_size: 16
  max_steps: 600
  eval_steps: 100
  max_new_tokens: 16
grid:
  reasoning: [cot, direct]
analyses: [circuit]
baseline: direct
seeds: [0, 1, 2]
