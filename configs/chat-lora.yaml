# Teaches a chat model with LoRA. Each line of chats.jsonl is {"messages": [{"role": ..., "content": ...}, ...]}.
model: HuggingFaceTB/SmolLM2-135M-Instruct
dataset: {path: chats.jsonl, eval_fraction: 0.05}
lora: {r: 16}
num_train_epochs: 3
load_best_model_at_end: true
