"""Times two CPU ranks with and without overlap, on a link so slow that traffic takes about as long as computation.

It needs root, for a network namespace of its own. docs/performance.md gives the method.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from training_runs import Job, llama, redco_command, run, write_corpus

STRATEGIES: dict[str, Job] = {
    "data": {"data": 2, "zero": 0},
    "ZeRO 1": {"data": 2, "zero": 1},
    "ZeRO 3": {"data": 2, "zero": 3},
    "tensor": {"tensor": 2, "sequence": False},
    "pipeline": {"pipeline": 2, "schedule": "1f1b", "micro_batch_size": 1},
}
ROWS = 8

# Loopback is the namespace's only link, and both directions share its rate.
ON_SLOW_LINK = 'ip link set lo up && tc qdisc add dev lo root tbf rate "$0" burst 256kb latency 200ms && exec "$@"'
OVER_TCP = [
    "REDCO_SHM_DISABLE=1",
    "OMPI_MCA_pml=ob1",
    "OMPI_MCA_btl=tcp,self",
    "OMPI_MCA_btl_tcp_if_include=lo",
    "OMPI_MCA_oob_tcp_if_include=lo",
]


def behind(bits_per_second: float | None, command: list[str]) -> list[str]:
    if bits_per_second is None:
        return command
    return ["unshare", "--net", "sh", "-c", ON_SLOW_LINK, f"{bits_per_second:.0f}bit", "env", *OVER_TCP, *command]


class Bench:
    def __init__(self, redco: Path, folder: Path, steps: int) -> None:
        self.redco, self.folder, self.runs = redco, folder, 0
        self.job = {
            **llama(layers=8, hidden=384, heads=6, kv_heads=6, ffn=1024),
            "dataset": str(write_corpus(folder)),
            "devices": 2,
            "max_length": 256,
            "global_batch_size": ROWS,
            "max_steps": steps,
        }

    def train(self, pins: Job, rate: float | None, cluster: Path | None = None) -> tuple[float, Job]:
        """The median time of the steps after the first, and the plan."""
        self.runs += 1
        folder = self.folder / f"run{self.runs}"
        one_turn = {"recompute": "none", "micro_batch_size": ROWS // pins.get("data", 1)}
        job = {**self.job, "parallel": {**one_turn, **pins}, **({"cluster": str(cluster)} if cluster else {})}
        seconds = run([behind(rate, redco_command(self.redco, job, folder))], folder).step_seconds
        return statistics.median(seconds[1:]), json.loads((folder / "plan.json").read_text())

    def profile(self, rate: float) -> Path:
        cluster = self.folder / "cluster.yaml"
        keys = [f"model={json.dumps(self.job['model'])}", "devices=2", "backend=cpu"]
        command = behind(rate, [str(self.redco), "profile", *keys, f"--output={cluster}"])
        # Not the user's own cache, which would keep this link's profile for later jobs.
        environment = {**os.environ, "XDG_CACHE_HOME": str(self.folder)}
        subprocess.run(command, check=True, capture_output=True, env=environment)
        return cluster


def link_bytes(plan: Job) -> float:
    """What two ranks send in a step, together."""
    return float(sum(kind["bytes"] * (2 if kind["kind"] == "all_reduce" else 1) for kind in plan["collectives"]))


def compare(bench: Bench, pins: Job, rounds: int) -> str:
    fast_seconds, plan = bench.train({**pins, "overlap": False}, None)
    fast_overlapped_seconds, _ = bench.train({**pins, "overlap": True}, None)
    rate = 8 * link_bytes(plan) / fast_seconds
    cluster = bench.profile(rate)
    measured: dict[bool, list[float]] = {False: [], True: []}
    predicted = {}
    for _ in range(rounds):
        for overlap, times in measured.items():
            seconds, plan = bench.train({**pins, "overlap": overlap}, rate, cluster)
            times.append(seconds)
            predicted[overlap] = plan["step_seconds"]
    off, on = (statistics.median(times) for times in measured.values())
    errors = f"{predicted[False] / off - 1:+.0%}, {predicted[True] / on - 1:+.0%}"
    cost = fast_overlapped_seconds / fast_seconds - 1
    return f"{rate / 1e6:.0f} | {off:.2f} | {on:.2f} | {off / on:.2f} | {errors} | {cost:+.1%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--redco", type=Path, required=True)
    parser.add_argument("--only", choices=STRATEGIES, action="append")
    parser.add_argument("--steps", type=int, default=5)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    if os.geteuid() != 0:
        sys.exit("this needs root, to make a network namespace")
    print("| Strategy | Link, Mbit/s | Off, s | On, s | Gain | Error of the predictions | Cost on shared memory |")
    print("| --- " * 7 + "|")
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(arguments.redco.resolve(), Path(folder), arguments.steps)
        for name in arguments.only or STRATEGIES:
            print(f"| {name} | {compare(bench, STRATEGIES[name], arguments.rounds)} |", flush=True)


if __name__ == "__main__":
    main()
