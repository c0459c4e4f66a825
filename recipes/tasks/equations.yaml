# hf-cot sweep recipes/tasks/equations.yaml
# In the model, layers that see the last nine tokens alternate with layers that see all of them and no positions.
title: "Equations in the prompt: trained on up to 6 operations and 3 distractors"
out: outputs/tasks/equations
data: {command: equations, operations: 6, distractors: 3, sharing: 0.5, train_rows: 72000, test_rows: 50}
train:
  model_config: recipes/models/window_nope.json
  per_device_train_batch_size: 24
  learning_rate: 4.0e-3
  lr_scheduler_type: linear
  weight_decay: 0.03
  max_steps: 2250
  eval_strategy: "no"
variants:
  goal first: {order: goal}
  direct: {reasoning: direct}
  forward: {order: forward}
baseline: goal first
seeds: [0, 1, 2]
