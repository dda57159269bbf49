# A Llama of 0.4 million parameters learns this project's source code from random weights, on two ranks.
# It needs no network. Paths start at this file's folder.
model:
  config:
    model_type: llama
    vocab_size: 257
    hidden_size: 128
    intermediate_size: 344
    num_hidden_layers: 2
    num_attention_heads: 4
    num_key_value_heads: 2
    max_position_embeddings: 128
    bos_token_id: 256
    eos_token_id: 256
tokenizer: bytes
dataset: ../core/**/*.cpp
devices: 2

max_length: 128
global_batch_size: 16
max_steps: 200
learning_rate: 3e-3
lr_scheduler_type: cosine
warmup_steps: 20
logging_steps: 10

generation: {max_new_tokens: 110, do_sample: true, temperature: 0.6}
