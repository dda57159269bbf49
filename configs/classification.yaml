# Sorts a bank's queries into 77 classes. The files are those of BANKING77 (Casanueva and others, 2020).
model: google-bert/bert-base-uncased
dataset: {path: banking77-train.csv, eval_path: banking77-test.csv, columns: {label: category}}
devices: 2
max_length: 32
global_batch_size: 32
num_train_epochs: 2
learning_rate: 2e-4
warmup_steps: 0.1
