"""A run of each task that needs more than its checkpoint is killed, and ends as an unbroken one does, bit for bit."""

import json
import os
import signal

import pytest

from runs.watched import wait_until

TEXTS = [f"{number} + {number % 7} =" for number in range(23)]
PAIRS = [{"prompt": text, "chosen": f" {len(text)}", "rejected": " no" * (1 + n % 2)} for n, text in enumerate(TEXTS)]
TASKS = {
    "dpo": (PAIRS, ""),
    "reward": (PAIRS, "task=reward added_tokens=<pad>"),
    "regression": (
        [{"text": text, "label": n / 4} for n, text in enumerate(TEXTS)],
        "task=regression added_tokens=<pad>",
    ),
    "multi_label": (
        [{"text": text, "label": ["a", "b"][: n % 3]} for n, text in enumerate(TEXTS)],
        "task=multi_label added_tokens=<pad>",
    ),
    "embedding": ([{"anchor": text, "positive": text[::-1]} for text in TEXTS], ""),
    "distillation": ([{"text": text} for text in TEXTS], "teacher=teacher/model"),
    "grpo": ([{"prompt": text} for text in TEXTS], "reward.pattern=([a-z]) beta=0.1 generation.max_new_tokens=4"),
}


@pytest.mark.parametrize("task", TASKS)
def test_a_killed_run_resumes_bit_for_bit(job, task):
    records, keys = TASKS[task]
    common = "tokenizer=bytes model.config.vocab_size=258 dataset=records.jsonl"
    (job.folder / "records.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    if task == "distillation":
        job.train(f"{common} seed=1 output_dir=teacher")
    words = f"{common} {keys} devices=2 max_steps=40 save_steps=3 dataset.eval_fraction=0.1"
    job.train(f"{words} output_dir=unbroken")
    with job.start(words) as started:
        wait_until((job.run / "checkpoints").exists)
        victim = started.rank(1)
        wait_until(lambda: any(name.removeprefix("step-").isdigit() for name in job.checkpoints()))
        os.kill(victim, signal.SIGKILL)
        started.end(1)
    assert "resuming after step" in job.train(words)
    assert job.outcome() == job.outcome("unbroken")
    for name in ["completions.jsonl"] * (task == "grpo"):
        assert (job.run / name).read_bytes() == (job.folder / "unbroken" / name).read_bytes()
