"""TRL's side of benchmarks/alignment.py. It trains a job as redco would, and writes the same measurements."""

import argparse
import json
import time
from pathlib import Path
from typing import Any

import datasets
import torch
import transformers
import trl

from torch_rank import peak_bytes

GROUP = 8


class Stopwatch(transformers.TrainerCallback):
    def __init__(self, metrics: Path) -> None:
        self.metrics, self.start, self.seconds, self.tokens = metrics, 0.0, 0.0, 0

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        self.start = time.monotonic()

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self.seconds = time.monotonic() - self.start

    def on_log(self, *_: Any, **given: Any) -> None:
        if "loss" not in (logs := given["logs"]):
            return
        step = {"loss": logs["loss"], "tokens": logs["num_tokens"] - self.tokens, "step_seconds": self.seconds}
        self.tokens = logs["num_tokens"]
        with self.metrics.open("a") as file:
            print(json.dumps(step), file=file)


def reward(completion_ids: list[list[int]], **_: Any) -> list[float | None]:
    return [sum(ids) % 101 for ids in completion_ids]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", type=json.loads)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--recompute", action="store_true", help="gradient checkpointing, which is TRL's default")
    options = parser.parse_args()
    job, folder = options.job, options.folder

    torch.set_flush_denormal(True)  # as redco does
    model = transformers.AutoModelForCausalLM.from_pretrained(job["model"], dtype=torch.float32)
    given: dict[str, Any] = {"callbacks": [Stopwatch(folder / "metrics.jsonl")]}
    given["train_dataset"] = datasets.Dataset.from_json(job["dataset"], cache_dir=str(folder / "cache"))
    settings: dict[str, Any] = {"output_dir": str(folder), "use_cpu": True, "bf16": False, "report_to": []}
    settings |= {"learning_rate": job["learning_rate"], "lr_scheduler_type": "constant", "optim": "adamw_torch_fused"}
    settings |= {"num_train_epochs": 1, "logging_steps": 1, "save_strategy": "no"}
    settings |= {"gradient_checkpointing": options.recompute, "per_device_train_batch_size": job["global_batch_size"]}
    if job["task"] == "dpo":
        settings |= {"train_sampling_strategy": "sequential", "precompute_ref_log_probs": True}
        trl.DPOTrainer(model, args=trl.DPOConfig(**settings), **given).train()
    else:
        settings["per_device_train_batch_size"] *= GROUP
        settings |= {"shuffle_dataset": False, "max_completion_length": job["generation.max_new_tokens"]}
        trl.GRPOTrainer(model, reward, trl.GRPOConfig(**settings), **given).train()
    (folder / "summary.json").write_text(json.dumps({"peak_bytes": [peak_bytes()]}))


if __name__ == "__main__":
    main()
