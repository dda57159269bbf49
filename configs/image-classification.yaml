# photos/ has one folder of PNG or JPEG files for each class. The model gets a new head for them.
model: google/vit-base-patch16-224
dataset: {path: photos/, eval_fraction: 0.1}
global_batch_size: 32
num_train_epochs: 3
