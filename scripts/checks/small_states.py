"""Fine-tunes a real model with fp32 AdamW, with byte moments and with weights in bf16 alone, and compares the three."""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from safetensors.torch import load_file

from runs.measured import SMOLLM2, write_corpus

WAYS = {"fp32 AdamW": "precision=fp32", "adamw_8bit": "optim=adamw_8bit", "bf16_true": "precision=bf16_true"}
TOLERANCE = 0.01


def train(redco: Path, folder: Path, name: str, *keys: str) -> tuple[float, torch.Tensor]:
    """Returns the last evaluation's loss, and the weights of all the norms."""
    job = [f"model={SMOLLM2}", "dataset={path: corpus.txt, eval_fraction: 0.03}", "max_length=128", "backend=cpu"]
    job += ["global_batch_size=2", "learning_rate=1e-5", "lr_scheduler_type=constant", "save_dtype=fp32"]
    job += ["cache_dir=cache", f"output_dir={name}"]
    subprocess.run([redco, "train", *job, *keys], cwd=folder, check=True, stderr=subprocess.DEVNULL)
    last = json.loads((folder / name / "metrics.jsonl").read_text().splitlines()[-1])
    weights = load_file(folder / name / "model/model.safetensors")
    return last["eval_loss"], torch.cat([weights[key] for key in sorted(weights) if "norm" in key])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--redco", type=Path, required=True)
    parser.add_argument("--steps", type=int, default=300)
    options = parser.parse_args()
    redco = options.redco.resolve()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_corpus(folder)
        first_loss, start = train(redco, folder, "start", "max_steps=1", "max_grad_norm=1e-30")
        print(f"{'untrained':12}{first_loss:.4f}", flush=True)
        exact_loss, exact, faults = 0.0, start, 0
        for index, (way, key) in enumerate(WAYS.items()):
            loss, norms = train(redco, folder, f"run-{index}", key, f"max_steps={options.steps}")
            if index == 0:
                exact_loss, exact = loss, norms - start
            along = float((norms - start) @ exact / (exact @ exact))
            print(f"{way:12}{loss:.4f}{loss / exact_loss - 1:+8.2%}  norms moved {along:.2f} times as far", flush=True)
            faults += abs(loss / exact_loss - 1) > TOLERANCE
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
