# Gives each text any number of tags.
model: google-bert/bert-base-uncased
dataset: {path: tagged.csv, eval_fraction: 0.1, columns: {labels: tags}}
task: multi_label
num_train_epochs: 3
