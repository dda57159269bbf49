# Makes a chat model prefer the chosen answer of each pair.
model: HuggingFaceTB/SmolLM2-135M-Instruct
dataset: {path: pairs.jsonl, eval_fraction: 0.05}
lora: {r: 16}
eval_steps: 0.25
metric_for_best_model: rewards/accuracies
load_best_model_at_end: true
