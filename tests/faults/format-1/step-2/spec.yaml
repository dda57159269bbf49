model:
  init: random
  config:
    model_type: llama
    vocab_size: 101
    hidden_size: 12
    intermediate_size: 5
    num_hidden_layers: 1
    num_attention_heads: 6
    num_key_value_heads: 2
    max_position_embeddings: 16
    tie_word_embeddings: true
    attention_dropout: 0.1
dataset:
  path: /tmp/example/rows.jsonl
  shuffle: true
cache_dir: /tmp/example/cache
task: causal_lm
devices: 2
backend: cpu
precision: fp32
save_dtype: fp32
full_determinism: false
max_length: 15
global_batch_size: 7
num_train_epochs: 1
max_steps: 6
optim: adamw
learning_rate: 0.01
lr_scheduler_type: linear
warmup_steps: 0.01
weight_decay: 0
adam_beta1: 0.9
adam_beta2: 0.999
adam_epsilon: 1.0e-08
max_grad_norm: 1
seed: 42
output_dir: /tmp/example/run
logging_steps: 1
save_steps: 15m
save_total_limit: 2
keep_steps: 2
max_restarts: 0
parallel:
  tensor: 2
