# Predicts a review's rating, and stops once two evaluations in a row bring no gain.
model: google-bert/bert-base-uncased
dataset: {path: ratings.csv, eval_fraction: 0.1, columns: {label: rating}}
task: regression
num_train_epochs: 10
metric_for_best_model: spearman
early_stopping_patience: 2
load_best_model_at_end: true
