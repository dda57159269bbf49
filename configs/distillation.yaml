# Teaches a small model to answer chats as a larger one of its family does.
model: HuggingFaceTB/SmolLM2-135M-Instruct
teacher: HuggingFaceTB/SmolLM2-1.7B-Instruct
dataset: {path: chats.jsonl, eval_fraction: 0.05}
