"""Measures overlap on CPU ranks, and exits with 1 if a figure misses its target. docs/performance.md gives the method.

It needs root, for network namespaces of its own.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from pathlib import Path

from runs.hosts import FIRST, SECOND, Host, connect
from runs.measured import Job, llama, redco_command, run, write_corpus
from runs.watched import MPIRUN

# Each message is several times the 256 kB that the link lets through at once after a pause.
DEEP = {**llama(layers=8, hidden=256, heads=4, kv_heads=4, ffn=704), "global_batch_size": 8, "max_length": 128}
WIDE = {**llama(layers=4, hidden=512, heads=8, kv_heads=8, ffn=1408), "global_batch_size": 8, "max_length": 128}
LONG = {**llama(layers=2, hidden=256, heads=4, kv_heads=4, ffn=704), "global_batch_size": 32, "max_length": 256}


def pinned(job: Job, **pins: object) -> Job:
    return {**job, "parallel": {"recompute": "none", "micro_batch_size": 8, **job.get("parallel", {}), **pins}}


STRATEGIES = {
    "data": pinned(DEEP, data=2, zero=0),
    "zero1": pinned(DEEP, data=2, zero=1),
    "zero3": pinned(DEEP, data=2, zero=3),
    "tensor": pinned(WIDE, tensor=2, sequence=False),
    "sequence": pinned(WIDE, tensor=2, sequence=True),
    "pipeline": pinned(LONG, pipeline=2, schedule="1f1b", micro_batch_size=4),
}
LEAST_GAINS = {"zero1": 1.45, "zero3": 1.45, "tensor": 1.45}
MOST_PREDICTION_ERROR = 0.15
LEAST_LEAD_OVER_PYTORCH = 1.5
MOST_COST_ON_A_FAST_LINK = 0.02
CABLE_BITS_PER_SECOND = 1e9

OVER_TCP = [
    "REDCO_SHM_DISABLE=1",
    "OMPI_MCA_pml=ob1",
    "OMPI_MCA_btl=tcp,self",
    "OMPI_MCA_btl_tcp_if_include=lo",
    "OMPI_MCA_oob_tcp_if_include=lo",
]
# The ranks that redco starts by itself would not use the link.
TWO_RANKS = [*MPIRUN, "-n", "2"]

# The commands of one run, which go side by side.
Contender = list[list[str]]
# The cells of a table's line, and whether they meet their targets.
Line = tuple[list[str], bool]


class Bench:
    def __init__(self, redco: Path, folder: Path, steps: int, rounds: int) -> None:
        self.binary, self.folder, self.output, self.rounds = redco, folder, folder / "run", rounds
        self.job = {
            **DEEP,
            "dataset": str(write_corpus(folder)),
            "devices": 2,
            "learning_rate": 1e-3,
            "max_steps": steps + 1,
        }
        self.rates: dict[str, float] = {}  # by the model's width and the traffic, so that like strategies share a link
        # Not the user's own cache, whose profiles are of other links, and which would keep these.
        os.environ["XDG_CACHE_HOME"] = str(folder / "cache")

    def redco(self, keys: Job, under: Sequence[str] = ()) -> Contender:
        return [[*under, *redco_command(self.binary, {**self.job, **keys}, self.output)]]

    def torch(self, flags: list[str], under: Sequence[str]) -> Contender:
        script = [sys.executable, str(Path(__file__).with_name("torch_rank.py")), json.dumps(self.job)]
        return [[*under, *script, str(self.output), *flags, "--ranks=2", f"--rank={rank}"] for rank in range(2)]

    def plan(self, keys: Job) -> Job:
        plan: Job = json.loads(subprocess.check_output([*self.redco(keys)[0], "--dry-run", "--json"]))
        return plan

    def step_seconds(self, contender: Contender) -> list[float]:
        """Of the steps after the first."""
        seconds = run(contender, self.output).step_seconds
        shutil.rmtree(self.output)
        return seconds[1:]

    def race(self, *contenders: Contender) -> list[float]:
        """Each one's best step, since a virtual machine's neighbours only ever add time. They take turns."""
        rounds = [[self.step_seconds(contender) for contender in contenders] for _ in range(self.rounds)]
        return [min(map(min, runs)) for runs in zip(*rounds, strict=True)]

    def balance_link(self, host: Host, job: Job) -> tuple[float, list[str], Job]:
        """Slows the host's loopback until this strategy's traffic takes as long as its step does on shared memory.

        Returns the rate, what goes before a command there, and the key that gives redco the link's profile.
        """
        serial = pinned(job, overlap=False)
        # Both directions share loopback's rate, so this counts what both ranks send.
        kinds = self.plan(serial)["collectives"]
        link_bytes = sum(kind["bytes"] * (2 if kind["kind"] == "all_reduce" else 1) for kind in kinds)
        link = f"{job['model']['config']['hidden_size']}-{link_bytes / 1e6:.0f}"
        if link not in self.rates:
            self.rates[link] = 8 * link_bytes / self.race(self.redco(serial))[0]
        host.limit("lo", self.rates[link])
        under = [*host.enter(self.folder), *OVER_TCP]
        cluster = self.folder / f"cluster-{link}.yaml"
        if not cluster.exists():
            keys = [f"model={json.dumps(self.job['model'])}", "devices=2", "backend=cpu", f"--output={cluster}"]
            subprocess.run([*under, *TWO_RANKS, str(self.binary), "profile", *keys], check=True, capture_output=True)
        return self.rates[link], under, {"cluster": str(cluster)}


def off_and_on(job: Job) -> list[Job]:
    return [pinned(job, overlap=overlap) for overlap in (False, True)]


def slow_link(bench: Bench, strategies: list[str]) -> Iterator[Line]:
    """Strategy | Link, Mbit/s | Off, s | On, s | Gain | Prediction, off | Prediction, on"""
    with closing(Host("slow")) as host:
        for name in strategies:
            rate, under, profile = bench.balance_link(host, STRATEGIES[name])
            jobs = off_and_on({**STRATEGIES[name], **profile})
            off, on = bench.race(*(bench.redco(job, [*under, *TWO_RANKS]) for job in jobs))
            plans = [bench.plan(job) for job in jobs]
            errors = [plan["step_seconds"] / real - 1 for plan, real in zip(plans, (off, on), strict=True)]
            label = f"{name}, with slack" if plans[1]["strategy"]["pipeline_slack"] else name
            cells = [label, f"{rate / 1e6:.0f}", f"{off:.2f}", f"{on:.2f}", f"{off / on:.2f}"]
            holds = off / on >= LEAST_GAINS.get(name, 1) and max(map(abs, errors)) <= MOST_PREDICTION_ERROR
            yield [*cells, *(f"{error:+.0%}" for error in errors)], holds


def pytorch(bench: Bench, _strategies: list[str]) -> Iterator[Line]:
    """Link, Mbit/s | DDP, s | FSDP2, s | The plan that redco chose | Its step, s | Lead"""
    with closing(Host("slow")) as host:
        rate, under, profile = bench.balance_link(host, STRATEGIES["data"])
        ddp, fsdp, ours = bench.race(
            bench.torch([], under), bench.torch(["--fsdp"], under), bench.redco(profile, [*under, *TWO_RANKS])
        )
        lead = min(ddp, fsdp) / ours
        chosen = bench.plan(profile)["parallel"]
        plan = ", ".join(f"{key} {chosen[key]}" for key in ("data", "tensor", "pipeline", "zero", "overlap"))
        cells = [f"{rate / 1e6:.0f}", f"{ddp:.2f}", f"{fsdp:.2f}", plan, f"{ours:.2f}", f"{lead:.2f}"]
        yield cells, lead >= LEAST_LEAD_OVER_PYTORCH


def fast_link(bench: Bench, strategies: list[str]) -> Iterator[Line]:
    """Strategy | Off, s | On, s | Cost"""
    for name in strategies:
        off, on = bench.race(*map(bench.redco, off_and_on(STRATEGIES[name])))
        yield [name, f"{off:.3f}", f"{on:.3f}", f"{on / off - 1:+.1%}"], on / off - 1 <= MOST_COST_ON_A_FAST_LINK


def two_hosts(bench: Bench, strategies: list[str]) -> Iterator[Line]:
    """Strategy | Ranks in a level, as chosen | Flat, s | As chosen, s | Gain"""
    with closing(Host("first")) as first, closing(Host("second")) as second:
        under = connect(first, second, bench.folder)
        for host in (first, second):
            host.limit("cable", CABLE_BITS_PER_SECOND)
        for name in (name for name in strategies if "data" in STRATEGIES[name]["parallel"]):
            hosts = {"hosts": [FIRST, SECOND], "devices": 4}
            chosen = pinned({**STRATEGIES[name], **hosts}, data=4)
            plan = bench.plan(chosen)
            level = plan["strategy"]["devices_in_level"]
            plan["strategy"]["devices_in_level"] = 1
            (bench.folder / "flat.json").write_text(json.dumps(plan))
            flattened = {**hosts, "plan": str(bench.folder / "flat.json")}
            flat, ours = bench.race(bench.redco(flattened, under), bench.redco(chosen, under))
            yield [name, str(level), f"{flat:.2f}", f"{ours:.2f}", f"{flat / ours:.2f}"], level == 2 and ours < flat


# Each one's docstring is the heading of its table.
PARTS: dict[str, Callable[[Bench, list[str]], Iterator[Line]]] = {
    "slow": slow_link,
    "pytorch": pytorch,
    "fast": fast_link,
    "hosts": two_hosts,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--redco", type=Path, required=True)
    parser.add_argument("--parts", choices=PARTS, nargs="+", default=list(PARTS))
    parser.add_argument("--strategies", choices=STRATEGIES, nargs="+", default=list(STRATEGIES))
    parser.add_argument("--steps", type=int, default=3, help="that are timed in a run")
    parser.add_argument("--rounds", type=int, default=4)
    arguments = parser.parse_args()
    if os.geteuid() != 0:
        sys.exit("this needs root, to make network namespaces")
    misses = 0
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(arguments.redco.resolve(), Path(folder), arguments.steps, arguments.rounds)
        for part in (PARTS[name] for name in arguments.parts):
            heading = str(part.__doc__)
            print(f"\n| {heading} |\n{'| --- ' * (heading.count('|') + 1)}|")
            for cells, holds in part(bench, arguments.strategies):
                print(f"| {' | '.join(cells)} |{'' if holds else ' missed'}", flush=True)
                misses += not holds
    sys.exit(1 if misses else 0)


if __name__ == "__main__":
    main()
