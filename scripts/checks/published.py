"""Prices published GPU training runs with their layouts pinned, fits a few constants, and reports the errors.

It exits with 1 if the median error is 15% or more, or if the layout ranked first in a sweep loses over 3% on average.
docs/performance.md gives the method.
"""

import argparse
import csv
import json
import statistics
import subprocess
import sys
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from runs.measured import Job

MOST_ERROR = 0.15
MOST_RANKING_LOSS = 0.03

Row = dict[str, str]
Constants = dict[str, float]
Array = NDArray[np.float64]

PRESETS = {"A100": "a100-80gb"}  # the other names are the presets'


@dataclass(frozen=True)
class Unknown:
    """A constant to fit, within what the hardware is known to allow."""

    least: float
    most: float
    is_rate: bool = True  # time is linear in its inverse, and otherwise in itself

    def linear(self, value: float) -> float:
        return 1 / value if self.is_rate else value


UNKNOWNS = {
    "product": Unknown(0.6, 1),
    "attention": Unknown(0.4, 0.8),
    "joules_per_flop": Unknown(0, 1e-12, is_rate=False),
    "link": Unknown(0.5, 0.9),
    "network": Unknown(0.5, 0.95),
}


def job_of(row: Row) -> Job:
    """What the row leaves empty is left to the planner, or to the preset."""
    sizes = {
        "num_hidden_layers": "layers",
        "hidden_size": "hidden",
        "n_inner" if row["architecture"] == "gpt2" else "intermediate_size": "ffn",
        "num_attention_heads": "heads",
        "num_key_value_heads": "kv_heads",
        "vocab_size": "vocab",
        "max_position_embeddings": "seq",
    }
    if row["architecture"] == "gpt2":
        del sizes["num_key_value_heads"]
    config: Job = {key: int(row[column]) for key, column in sizes.items()}
    config |= {"model_type": row["architecture"], "tie_word_embeddings": row["tied"] == "1"}
    if row["architecture"] == "gpt2":
        config["attn_pdrop"] = 0  # with it, attention would be priced as redco's own kernels, which these runs lack
    degrees = {"data": "dp", "tensor": "tp", "pipeline": "pp", "context": "cp", "micro_batch_size": "micro_batch"}
    degrees |= {"zero": "zero", "virtual_stages": "virtual_stages"}
    pins: Job = {key: int(row[column]) for key, column in degrees.items() if row[column]}
    pins |= {"sequence": row["sequence_parallel"] == "1", "overlap": True}
    pins |= {"recompute": row["recompute"]} if row["recompute"] else {}
    pins["schedule"] = "1f1b" if row["virtual_stages"] == "1" else "interleaved"
    cluster: Job = {"gpu": PRESETS.get(row["gpu"], row["gpu"].lower()), "gpus_per_node": int(row["gpus_per_node"])}
    if row["network"]:
        cluster["network_gbps"] = int(row["network"].rpartition("-")[2])
    shape = {"devices": int(row["gpus"]), "global_batch_size": int(row["global_batch"]), "max_length": int(row["seq"])}
    return {"model": {"config": config}, "precision": "bf16", "cluster": cluster, "parallel": pins, **shape}


class Pricer:
    def __init__(self, tool: Path) -> None:
        self.process = subprocess.Popen([tool], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self.built_in: Constants = json.loads(self.read())

    def read(self) -> str:
        assert self.process.stdout
        return self.process.stdout.readline() or sys.exit("a row could not be priced")

    def price(self, row: Row, constants: list[Constants]) -> list[float]:
        request = {"job": job_of(row), "fused_attention": row["flash_attention"] != "0", "constants": constants}
        print(json.dumps(request), file=self.process.stdin, flush=True)
        return list(json.loads(self.read()))


class Fit:
    """A step's time is piecewise linear in the unknowns, so one simulation for each gives its slopes."""

    def __init__(self, pricer: Pricer, rows: list[Row]) -> None:
        unknowns = UNKNOWNS.values()
        self.start = np.array([each.linear(pricer.built_in[name]) for name, each in UNKNOWNS.items()])
        self.least, self.most = np.sort([[each.linear(each.least), each.linear(each.most)] for each in unknowns]).T
        nudges = (self.most - self.least) / 20
        points = [self.constants_at(self.start + nudge) for nudge in np.diag(nudges)]
        seconds = np.array([pricer.price(row, [{}, *points]) for row in rows])
        ratios = seconds / np.array([[float(row["step_seconds"])] for row in rows])
        self.ratios, self.slopes = ratios[:, 0], (ratios[:, 1:] - ratios[:, :1]) / nudges
        self.sources = [row["source"] for row in rows]

    @staticmethod
    def constants_at(point: Array) -> Constants:
        return {name: each.linear(float(value)) for (name, each), value in zip(UNKNOWNS.items(), point, strict=True)}

    def solve(self, left_out: str = "") -> Constants:
        """Minimises the errors' logarithms, an unknown at a time. Each source counts the same, and outliers little."""
        counts = Counter(self.sources)
        weights = np.array([(source != left_out) / counts[source] for source in self.sources])
        point = self.start.copy()
        for index in 200 * list(range(len(point))):
            trials = np.tile(point, (101, 1))
            trials[:, index] = np.linspace(self.least[index], self.most[index], len(trials))
            errors = np.log(self.ratios + (trials - self.start) @ self.slopes.T)
            point = trials[np.argmin(np.hypot(errors, 0.05) @ weights)]
        return self.constants_at(point)


def errors_of(priced: list[tuple[Row, float]]) -> list[float]:
    return [seconds / float(row["step_seconds"]) - 1 for row, seconds in priced]


def median_error(priced: list[tuple[Row, float]]) -> float:
    return statistics.median(map(abs, errors_of(priced)))


def ranking_losses(priced: list[tuple[Row, float]]) -> list[float]:
    """For each sweep of several layouts, how much slower than its best the one that we rank first was measured."""
    sweeps = defaultdict(list)
    for row, seconds in priced:
        sweeps[row["sweep"]].append((seconds, float(row["step_seconds"])))
    # Of layouts that we cannot tell apart, the slowest counts.
    first = {name: min(runs, key=lambda run: (run[0], -run[1]))[1] for name, runs in sweeps.items()}
    return [first[name] / min(real for _, real in runs) - 1 for name, runs in sweeps.items() if len(runs) > 1]


def print_line(name: str, priced: list[tuple[Row, float]], unseen: list[tuple[Row, float]]) -> None:
    losses = ranking_losses(priced)
    errors = f"{median_error(priced):.1%} | {statistics.median(errors_of(priced)):+.1%} | {median_error(unseen):.1%}"
    ranking = f"{len(losses)} | {statistics.mean(losses):.1%}" if losses else "|"
    print(f"| {name} | {len(priced):,} | {errors} | {ranking} |", flush=True)


def check_fitted(pricer: Pricer, rows: list[Row]) -> bool:
    fit = Fit(pricer, rows)
    for name, value in fit.solve().items():
        print(f"{name}: {pricer.built_in[name]:.3g} in the code, {value:.3g} fitted")
    without = {source: fit.solve(left_out=source) for source in dict.fromkeys(fit.sources)}
    seconds = [pricer.price(row, [{}, without[row["source"]]]) for row in rows]
    priced, unseen = (list(zip(rows, column, strict=True)) for column in zip(*seconds, strict=True))
    print_heading()
    for source in without:
        print_line(source, *([pair for pair in each if pair[0]["source"] == source] for each in (priced, unseen)))
    print_line("all of these", priced, unseen)
    return median_error(priced) < MOST_ERROR and statistics.mean(ranking_losses(priced) or [0]) <= MOST_RANKING_LOSS


def print_heading() -> None:
    print("| Source | Runs | Median error | Bias | Left out of the fit | Sweeps | Ranking loss |")
    print("| --- " * 7 + "|")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path, help="a CSV file")
    parser.add_argument(
        "--redco", type=Path, required=True, help="price_layouts is built in this program's build folder"
    )
    parser.add_argument("--apart", nargs="*", default=["nanotron"], metavar="SOURCE", help="too noisy to fit or judge")
    parser.add_argument("--only", nargs="+", metavar="SOURCE")
    options = parser.parse_args()

    with options.runs.open(newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["oom"] == "0" and row["precision"] != "fp8"]
    rows = [row for row in rows if not options.only or row["source"] in options.only]
    build = options.redco.parent
    subprocess.run(["cmake", "--build", build, "--target", "price_layouts"], stdout=sys.stderr, check=True)
    pricer = Pricer(build / "benchmarks" / "price_layouts")
    holds = True
    if fitted := [row for row in rows if row["source"] not in options.apart]:
        holds = check_fitted(pricer, fitted)
    else:
        print_heading()
    for source in options.apart:
        if priced := [(row, pricer.price(row, [{}])[0]) for row in rows if row["source"] == source]:
            print_line(source, priced, priced)
    sys.exit(0 if holds else 1)


if __name__ == "__main__":
    main()
