# Rewards the answers whose last number is the one in the record's `answer`.
model: HuggingFaceTB/SmolLM2-135M-Instruct
dataset: {path: openai/gsm8k, name: main, eval_split: "test[:64]"}
reward: {number: answer}
lora: {r: 16}
max_steps: 200
eval_steps: 50
