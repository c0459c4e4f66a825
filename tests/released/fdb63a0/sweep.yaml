data: {command: chains, train: doses.json, style: chat}
train: {use_cpu: true, max_steps: 4, logging_steps: 1, warmup_steps: 0, eval_strategy: "no", max_new_tokens: 4,
  model_name_or_path: model, use_peft: true, lora_r: 1, lora_target_modules: v_proj, learning_rate: 0.1,
  save_steps: 2, save_total_limit: 1}
seeds: [0, 1]
untuned: true
