"""Times steps of DPO and of GRPO on SmolLM2-135M-Instruct, with redco and with TRL in turn.

docs/performance.md gives the method.
"""

import argparse
import json
import random
import shutil
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

from huggingface_hub import snapshot_download

from parts.jobs import TRAINING
from runs.measured import MIB, ROOT, SMOLLM2, Job, Run, redco_command, run

TRL_RANK = Path(__file__).with_name("trl_rank.py")
WARM_UP_STEPS = 1


def say(role: str, content: str) -> list[dict[str, str]]:
    return [{"role": role, "content": content}]


def pairs(count: int) -> list[Job]:
    """Passages of the licence, with prompts of 10 to 60 words and answers of 10 to 120."""
    words, draw = (ROOT / "LICENSE").read_text().split(), random.Random(0)

    def passage(most: int) -> str:
        first = draw.randrange(len(words) - most)
        return " ".join(words[first : first + draw.randint(10, most)])

    def answer() -> list[dict[str, str]]:
        return say("assistant", passage(120))

    return [{"prompt": say("user", passage(60)), "chosen": answer(), "rejected": answer()} for _ in range(count)]


def questions(count: int) -> list[Job]:
    draw = random.Random(0)
    story = "A shop has {} apples, sells {} and then gets {} more. How many does it have now?"
    return [{"prompt": say("user", story.format(*draw.sample(range(2, 99), 3)))} for _ in range(count)]


def job_for(task: str, steps: int, folder: Path) -> Job:
    """The reward is as good as random, so that no group of answers is spared its training."""
    reward = "import json, sys; [print(sum(json.loads(line)['completion_ids']) % 101) for line in sys.stdin]"
    rollouts = {"reward.command": f'{sys.executable} -S -c "{reward}"', "generation.max_new_tokens": 64}
    rows = 4 if task == "dpo" else 2
    records = (pairs if task == "dpo" else questions)(rows * steps)
    (folder / "records.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    job = {"model": SMOLLM2, "task": task, "dataset": str(folder / "records.jsonl"), "global_batch_size": rows}
    return job | TRAINING | {"learning_rate": 1e-6} | (rollouts if task == "grpo" else {})


def step_seconds(runs: list[Run]) -> float:
    """The mean over the steps, of each one's best time."""
    best = list(map(min, zip(*(each.step_seconds[WARM_UP_STEPS:] for each in runs), strict=True)))
    return sum(best) / len(best)


def compare(redco: Path, job: Job, rounds: int, folder: Path) -> None:
    theirs = [sys.executable, str(TRL_RANK), json.dumps(job), str(folder)]
    sides = {"redco": redco_command(redco, job, folder), "TRL": theirs, "TRL, checkpointing": [*theirs, "--recompute"]}
    runs: dict[str, list[Run]] = {name: [] for name in sides}
    for number in range(rounds):
        for name in list(sides)[: 2 if number > 0 else None]:  # the last is slower, and is there for its memory
            runs[name].append(run([sides[name]], folder))
            shutil.rmtree(folder)
    print(f"\n{job['task']:20}  a step  tokens      memory  of redco's time")
    for name, own in runs.items():
        tokens = own[0].tokens[WARM_UP_STEPS:]
        print(
            f"{name:20}{step_seconds(own):6.2f} s{sum(tokens) / len(tokens):8.0f}"
            f"{max(sum(each.peak_bytes) for each in own) / MIB:8.0f} MiB"
            f"{step_seconds(own) / step_seconds(runs['redco']):17.2f}",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--redco", type=Path, required=True, help="another binary to time")
    parser.add_argument("--task", choices=["dpo", "grpo"], action="append", help="only this one")
    parser.add_argument("--rounds", type=int, default=2, help="runs of each side (default 2)")
    parser.add_argument("--steps", type=int, default=3, help="timed steps in a run (default 3)")
    options = parser.parse_args()
    snapshot_download(SMOLLM2, allow_patterns=["*.json", "model.safetensors"])
    print(", ".join(f"{name} {version(name)}" for name in ["torch", "transformers", "trl"]))
    with tempfile.TemporaryDirectory(prefix="redco-bench-") as scratch:
        for task in options.task or ["dpo", "grpo"]:
            job = job_for(task, WARM_UP_STEPS + options.steps, Path(scratch))
            compare(options.redco, job, options.rounds, Path(scratch) / "run")


if __name__ == "__main__":
    main()
