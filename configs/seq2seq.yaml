# Summarises. articles.csv has the columns `article` and `summary`. Evaluation generates, for ROUGE-L.
model: google/flan-t5-small
dataset:
  path: articles.csv
  columns: {prompt: article, completion: summary}
  eval_fraction: 0.02
max_length: 512
max_target_length: 64
learning_rate: 3e-4
generation: {max_new_tokens: 64, num_beams: 4}
