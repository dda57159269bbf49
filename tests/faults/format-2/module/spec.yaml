# run_format: 2
# data_digest: ffce8183ee445ff5
# held_out_digest: 438ce127a4ceee7e
# model_digest: b8c34f034d4f639b664b96227192230a
model:
  path: /tmp/example/module.pt2
  init: pretrained
  as_is: false
dataset:
  path: /tmp/example/module.jsonl
  allow_unknown_tokens: false
  as_is: false
  shuffle: true
  packing: false
  train_on: assistant
cache_dir: /tmp/example/cache
task: module
devices: 1
backend: cpu
precision: fp32
save_dtype: fp32
full_determinism: false
global_batch_size: 3
num_train_epochs: 1
max_steps: 2
optim: adamw
learning_rate: 0.05
lr_scheduler_type: constant
warmup_steps: 0
weight_decay: 0
adam_beta1: 0.9
adam_beta2: 0.999
adam_epsilon: 1.0e-08
max_grad_norm: 1
seed: 42
output_dir: /tmp/example/module
logging_steps: 1
load_best_model_at_end: false
save_steps: 15m
save_total_limit: 2
max_restarts: 0
