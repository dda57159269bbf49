# Tunes a model that turns a text into a vector, so that each anchor finds its positive.
model: sentence-transformers/all-MiniLM-L6-v2
dataset: {path: anchors.csv, eval_fraction: 0.05}
global_batch_size: 64
