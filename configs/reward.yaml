# Trains a head that scores the chosen answer of each pair above the rejected one.
model: HuggingFaceTB/SmolLM2-135M-Instruct
dataset: {path: pairs.jsonl, eval_fraction: 0.05}
task: reward
