"""Trains three models with redco and with PyTorch in turn, and compares their time, memory and start-up.

It exits with 1 if redco misses a goal. docs/performance.md gives the method.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path

from training_runs import (
    DISTILGPT2,
    MIB,
    ROOT,
    SMOLLM2,
    Job,
    Run,
    fill_hub_cache,
    llama,
    redco_command,
    run,
    write_corpus,
)

SHAPES: dict[str, Job] = {
    "distilgpt2": {"model": DISTILGPT2, "global_batch_size": 4, "max_length": 128},
    "smollm2-135m": {"model": SMOLLM2, "global_batch_size": 4, "max_length": 128},
    "small-llama": {**llama(4, 256, 8, 4, 704), "global_batch_size": 16, "max_length": 256},
}
TRAINING: Job = {"learning_rate": 5e-5, "lr_scheduler_type": "constant", "warmup_steps": 0, "dataset.shuffle": False}

WARM_UP_STEPS = 2  # they touch new memory, compile, and sort DDP's buckets
WORTH_REPEATING = 1.25  # a way to run PyTorch is dropped once it is this much slower than its best
MOST_START_SECONDS = 1.5
LEAD_OVER_SLOW_PRODUCTS = 1.5  # the goal where PyTorch's products are slow,
SLOW_PRODUCTS_SHARE = 0.6  # which is about half of oneDNN's rate, or less


@dataclass
class Contender:
    name: str
    commands: list[list[str]]
    runs: list[Run] = field(default_factory=list)

    def step_seconds(self, pick: Callable[[list[float]], float] = min) -> float:
        return pick([seconds for each in self.runs for seconds in each.step_seconds[WARM_UP_STEPS:]])

    def peak_bytes(self) -> int:
        return max(sum(each.peak_bytes) for each in self.runs)

    def start_seconds(self, pick: Callable[[list[float]], float] = statistics.median) -> float:
        return pick([each.start_seconds for each in self.runs])


@dataclass(frozen=True)
class Match:
    redco: list[Contender]  # the first has the default settings, and is the one that is judged
    pytorch: list[Contender]
    step_flops: float


def script(name: str, *arguments: str) -> list[str]:
    return [sys.executable, str(ROOT / "scripts" / name), *arguments]


def play(redco: Path, job: Job, rounds: int, folder: Path) -> Match:
    torch = script("bench_torch.py", json.dumps(job), str(folder))
    ours = [
        Contender("redco", [redco_command(redco, job, folder)]),
        Contender("redco, 2 ranks", [redco_command(redco, {**job, "devices": 2}, folder)]),
    ]
    theirs = [
        Contender("PyTorch eager", [torch]),
        Contender("PyTorch DDP, 2 ranks", [[*torch, "--ranks=2", f"--rank={rank}"] for rank in range(2)]),
        Contender("PyTorch compiled", [[*torch, "--compile"]]),
    ]
    turns = [ours[0], theirs[0], ours[1], *theirs[1:]]
    parameters = 0
    for _ in range(rounds):
        for contender in turns:
            contender.runs.append(run(contender.commands, folder))
            print(f"  {contender.name}: {min(contender.runs[-1].step_seconds):.3f} s", file=sys.stderr)
            if contender in ours:
                parameters = json.loads((folder / "plan.json").read_text())["parameters"]
            shutil.rmtree(folder)
        limit = WORTH_REPEATING * min(contender.step_seconds() for contender in theirs)
        turns = [contender for contender in turns if contender in ours or contender.step_seconds() <= limit]
    return Match(ours, theirs, 6 * parameters * job["global_batch_size"] * job["max_length"])


def print_table(match: Match, onednn_rate: float) -> None:
    print(f"  {'':22}best step   median  of oneDNN     memory    start (least, most)  first loss  runs  others")
    for each in match.redco + match.pytorch:
        print(
            f"  {each.name:22}{each.step_seconds():7.3f} s{each.step_seconds(statistics.median):7.3f} s"
            f"{match.step_flops / each.step_seconds() / onednn_rate:11.0%}{each.peak_bytes() / MIB:7.0f} MiB"
            f"{each.start_seconds():7.2f} s ({each.start_seconds(min):4.1f}, {each.start_seconds(max):5.1f})"
            f"{each.runs[0].losses[0]:12.4f}{len(each.runs):6}"
            f"{statistics.mean(one.others_share for one in each.runs):8.0%}"
        )


def judge(match: Match, wanted_lead: float) -> bool:
    redco = match.redco[0]
    lead = min(each.step_seconds() for each in match.pytorch) / redco.step_seconds()
    memory = redco.peak_bytes() / min(each.peak_bytes() for each in match.pytorch)
    start = redco.start_seconds()
    goals = {
        f"{lead:.2f} times as fast as PyTorch's fastest (goal {wanted_lead})": lead > wanted_lead,
        f"{memory:.0%} of the memory of PyTorch's smallest": memory < 1,
        f"starts in {start:.2f} s (goal {MOST_START_SECONDS})": start <= MOST_START_SECONDS,
    }
    for goal, is_met in goals.items():
        print(f"  {'met' if is_met else 'MISSED'}: {goal}")
    return all(goals.values())


def describe_machine() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    cpu = {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}
    return (
        f"{cpu.get('model name', os.uname().machine)} (family {cpu.get('cpu family', 'unknown')}), "
        f"{len(os.sched_getaffinity(0))} CPUs; PyTorch {version('torch')}, transformers {version('transformers')}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("--redco", type=Path, required=True, help="another binary to time")
    parser.add_argument("--shape", choices=SHAPES, action="append", help="only this one; small-llama needs no hub")
    parser.add_argument("--rounds", type=int, default=3, help="runs of each side (default 3)")
    parser.add_argument("--steps", type=int, default=5, help="timed steps in a run (default 5)")
    options = parser.parse_args()
    if min(options.rounds, options.steps) < 1:
        parser.error("--rounds and --steps must be at least 1")
    shapes = {name: SHAPES[name] for name in options.shape or SHAPES}
    fill_hub_cache(list(shapes.values()))

    matches: dict[str, Match] = {}
    rates: dict[str, float] = defaultdict(float)
    with tempfile.TemporaryDirectory(prefix="redco-bench-") as scratch:
        common = {**TRAINING, "dataset": str(write_corpus(Path(scratch))), "max_steps": WARM_UP_STEPS + options.steps}
        for name, shape in shapes.items():
            print(name, file=sys.stderr)
            for library in ("oneDNN", "PyTorch"):
                rate = float(subprocess.check_output(script("bench_products.py", library)))
                rates[library] = max(rates[library], rate)
            matches[name] = play(options.redco, {**shape, **common}, options.rounds, Path(scratch) / "run")

    share = rates["PyTorch"] / rates["oneDNN"]
    print(describe_machine())
    print(
        f"fp32 products: oneDNN {rates['oneDNN'] / 1e9:.0f} GFLOP/s, PyTorch {rates['PyTorch'] / 1e9:.0f} ({share:.0%})"
    )
    verdicts = []
    for name, match in matches.items():
        print(f"\n{name}, {shapes[name]['global_batch_size']} x {shapes[name]['max_length']} tokens")
        print_table(match, rates["oneDNN"])
        verdicts.append(judge(match, LEAD_OVER_SLOW_PRODUCTS if share <= SLOW_PRODUCTS_SHARE else 1))
    sys.exit(0 if all(verdicts) else 1)


if __name__ == "__main__":
    main()
