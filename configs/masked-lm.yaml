# Adapts an encoder to a field's own texts. The task has to be named, since it is never inferred.
model: FacebookAI/roberta-base
task: masked_lm
dataset: {path: texts/, eval_fraction: 0.01}
max_length: 256
