"""Measures what records of mixed length cost on the CPU, and exits with 1 if a figure misses its target.

docs/performance.md gives the method.
"""

import argparse
import json
import math
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from runs.measured import Job, llama, redco_command, run

WORDS = 4096
DECODER = llama(layers=4, hidden=512, heads=8, kv_heads=4, ffn=1408, words=WORDS)["model"]
ENCODER = {
    "config": {
        "model_type": "bert",
        "architectures": ["BertForSequenceClassification"],
        "vocab_size": WORDS,
        "hidden_size": 256,
        "num_hidden_layers": 4,
        "num_attention_heads": 4,
        "intermediate_size": 1024,
        "max_position_embeddings": 2048,
    }
}
STEPS = 24
LEAST_SHARE_OF_EQUAL = 0.9
MOST_SLOWDOWN = 1.1  # over the short records and the long one in two commands


def write_records(path: Path, lengths: Sequence[int]) -> str:
    dice = random.Random(0)
    path.write_text("".join(json.dumps({"input_ids": dice.choices(range(3, WORDS), k=n)}) + "\n" for n in lengths))
    return str(path)


def least_in_turn(rounds: int, *measures: Callable[[], list[float]]) -> list[float]:
    """For each, the sum of its parts' least times. A virtual machine's neighbours only ever add time."""
    found = [[measure() for measure in measures] for _ in range(rounds)]
    return [sum(map(min, zip(*runs, strict=True))) for runs in zip(*found, strict=True)]


def training_share(redco: Path, folder: Path, devices: int, rounds: int) -> float:
    """Both files have the same tokens, and each is trained once."""
    dice = random.Random(1)
    mixed = [min(1024, 4 + int(dice.lognormvariate(math.log(100), 0.8))) for _ in range(8 * STEPS)]
    equal = [round(sum(mixed) / len(mixed))] * len(mixed)

    def timer(name: str, lengths: list[int]) -> Callable[[], list[float]]:
        job = {"model": DECODER, "dataset": write_records(folder / name, lengths), "devices": devices}

        def step_seconds() -> list[float]:
            shutil.rmtree(folder / "run", ignore_errors=True)
            return run([redco_command(redco, job, folder / "run")], folder / "run").step_seconds

        return step_seconds

    mixed_seconds, equal_seconds = least_in_turn(rounds, timer("mixed.jsonl", mixed), timer("equal.jsonl", equal))
    return sum(mixed) / mixed_seconds / (sum(equal) / equal_seconds)


def prediction_seconds(redco: Path, folder: Path, job: Job, rounds: int) -> list[float]:
    """Of the short records, of the long one, and of both."""
    (folder / "job.yaml").write_text(json.dumps({**job, "backend": "cpu", "output_dir": str(folder / "none")}))

    def timer(name: str, lengths: list[int]) -> Callable[[], list[float]]:
        command = [str(redco), "predict", str(folder / "job.yaml"), "--input", write_records(folder / name, lengths)]
        command += ["--output", "-"]

        def seconds() -> list[float]:
            start = time.monotonic()
            subprocess.run(command, check=True, capture_output=True)
            return [time.monotonic() - start]

        return seconds

    short = random.Random(2).choices(range(8, 33), k=1000)
    inputs = {"short.jsonl": short, "long.jsonl": [2000], "both.jsonl": [*short[:500], 2000, *short[500:]]}
    return least_in_turn(rounds, *(timer(name, lengths) for name, lengths in inputs.items()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--redco", type=Path, required=True)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    holds = True
    with tempfile.TemporaryDirectory() as name:
        redco, folder = arguments.redco.resolve(), Path(name)
        print("| Ranks | Tokens/s of mixed lengths, over equal ones |\n| --- | --- |")
        for devices in (1, 2):
            share = training_share(redco, folder, devices, arguments.rounds)
            print(f"| {devices} | {share:.2f} |", flush=True)
            holds &= share >= LEAST_SHARE_OF_EQUAL
        print("\n| Prediction | 1,000 short records, s | One long record, s | Both, s |\n| --- | --- | --- | --- |")
        jobs: dict[str, Job] = {
            "classes": {"model": ENCODER, "task": "classification"},
            "4 new tokens": {"model": DECODER, "generation": {"max_new_tokens": 4}},
        }
        for label, job in jobs.items():
            short, long, both = prediction_seconds(redco, folder, job, arguments.rounds)
            print(f"| {label} | {short:.2f} | {long:.2f} | {both:.2f} |", flush=True)
            holds &= both <= MOST_SLOWDOWN * (short + long)
    sys.exit(0 if holds else 1)


if __name__ == "__main__":
    main()
