"""Trains each job with redco and with PyTorch in turn, and compares their speed, memory and start-up.

With --against, the other side is a second redco, and nothing is judged. Otherwise it exits with 1 if redco misses a
goal. docs/performance.md gives the method.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path

from parts.chart import speed_chart
from parts.jobs import BENCHMARKS, Benchmark
from parts.rates import machine_rate
from runs.measured import MIB, Job, Run, fill_hub_cache, redco_command, run

TORCH_RANK = Path(__file__).with_name("torch_rank.py")
WARM_UP_STEPS = 2  # they touch new memory, compile, and sort DDP's buckets
WORTH_REPEATING = 1.15  # a way to run PyTorch is dropped once it is this much slower than its best
SLOW_PRODUCTS_SHARE = 0.6  # of oneDNN's rate: about half, or less
LEAD, LEAD_OVER_SLOW_PRODUCTS = 1.3, 2.3
TWO_RANKS_SHARE = 0.9
BF16_GAIN = 1.4
MOST_DELAY_SECONDS = 1
LONGER_RUN, MOST_GROWTH = 10, 1.01

REDCO, TWO_RANKS, HALF_MEMORY, BF16, DDP = "redco", "redco, 2 ranks", "redco, half memory", "redco, bf16", "DDP"
OTHER_REDCO = "the other redco"


@dataclass
class Contender:
    commands: list[list[str]]
    runs: list[Run] = field(default_factory=list)

    def step_rates(self) -> list[float]:
        """Tokens in a second. Where steps differ in their tokens, they count only all together.

        Where they are alike the best one counts, so the second need not be left out.
        """
        tokens = self.runs[0].tokens[WARM_UP_STEPS:]
        times = [each.step_seconds[WARM_UP_STEPS:] for each in self.runs]
        if len(set(tokens)) > 1:
            return [sum(tokens) / sum(map(min, zip(*times, strict=True)))]
        return [tokens[0] / seconds for each in self.runs for seconds in each.step_seconds[1:]]

    def rate(self) -> float:
        return max(self.step_rates())

    def peak_bytes(self) -> int:
        return max(sum(each.peak_bytes) for each in self.runs)

    def delay_seconds(self) -> float:
        """How much later the first step ends than a later one would, if it began with the command."""
        return statistics.median(
            each.start_seconds + each.step_seconds[0] - each.tokens[0] / statistics.median(self.step_rates())
            for each in self.runs
        )


@dataclass
class Match:
    ours: dict[str, Contender]  # the first has the default settings, and is the one that is judged
    theirs: dict[str, Contender]
    token_flops: float = 0
    rates: dict[str, float] = field(default_factory=dict)  # of each library's products, between the runs
    growth: float | None = None  # of the memory, in a longer run

    def share(self, contender: Contender) -> float:
        return contender.rate() * self.token_flops / self.rates["oneDNN"]

    def their_rate(self) -> float:
        return max(each.rate() for each in self.theirs.values())


def has_native_bf16() -> bool:
    return "avx512_bf16" in Path("/proc/cpuinfo").read_text()


def contenders(redco: Path, benchmark: Benchmark, job: Job, folder: Path) -> Match:
    def ours(**keys: object) -> Contender:
        return Contender([redco_command(redco, {**job, **keys}, folder)])

    def theirs(*flags: str, ranks: int = 1) -> Contender:
        command = [sys.executable, str(TORCH_RANK), json.dumps(job), str(folder), *flags, f"--ranks={ranks}"]
        return Contender([[*command, f"--rank={rank}"] for rank in range(ranks)])

    match = Match({REDCO: ours()}, {})
    if not benchmark.has_rival:
        return match
    match.ours[TWO_RANKS] = ours(devices=2)
    if has_native_bf16():
        match.ours[BF16] = ours(precision="bf16")
    match.theirs = {"eager": theirs(), "compiled": theirs("--compile")}
    if benchmark.rows > 1:
        match.theirs |= {DDP: theirs(ranks=2), "FSDP2": theirs("--fsdp", ranks=2)}
    return match


def take_turn(match: Match, name: str, contender: Contender, folder: Path) -> None:
    contender.runs.append(run(contender.commands, folder))
    print(f"  {name}: {min(contender.runs[-1].step_seconds):.3f} s", file=sys.stderr)
    if name == REDCO:
        match.token_flops = token_flops(folder)
        match.rates["oneDNN"] = max(match.rates.get("oneDNN", 0), machine_rate("oneDNN"))
    shutil.rmtree(folder)


def token_flops(folder: Path) -> float:
    """Two for each weight in each pass. A frozen weight has no pass for its own gradient, and a table that is only
    looked up has none at all. Of a mixture's experts, only a token's own count."""
    plan = json.loads((folder / "plan.json").read_text())
    if (folder / "model/adapter_config.json").exists():
        return 4.0 * int(plan["parameters"])
    config = json.loads((folder / "model/config.json").read_text())
    table = config["vocab_size"] * config["hidden_size"] if config["model_type"] == "bert" else 0
    idle_experts = config.get("num_experts", 0) - config.get("num_experts_per_tok", 0)
    expert = 3 * config.get("hidden_size", 0) * config.get("moe_intermediate_size", 0)
    return 6.0 * int(plan["parameters"] - table - config.get("num_hidden_layers", 0) * idle_experts * expert)


def play(redco: Path, benchmark: Benchmark, job: Job, rounds: int, folder: Path) -> Match:
    match = contenders(redco, benchmark, job, folder)
    rivals = dict(match.theirs)
    if rivals:
        match.rates["PyTorch"] = machine_rate("PyTorch")
    for number in range(rounds):
        for name, contender in {**match.ours, **rivals}.items():
            take_turn(match, name, contender, folder)
        if number == 0 and DDP in rivals:
            limit = {"devices": 2, "memory_per_device": f"{rivals[DDP].peak_bytes() // 4 // MIB}MiB"}
            command = redco_command(redco, {**job, **limit}, folder)
            if subprocess.run([*command, "--dry-run"], capture_output=True, check=False).returncode == 0:
                match.ours[HALF_MEMORY] = Contender([command])
                take_turn(match, HALF_MEMORY, match.ours[HALF_MEMORY], folder)
        rivals = {
            name: each
            for name, each in rivals.items()
            if name == DDP or each.rate() * WORTH_REPEATING >= match.their_rate()
        }
    if not isinstance(job["model"], str):
        longer = run([redco_command(redco, {**job, "max_steps": LONGER_RUN * job["max_steps"]}, folder)], folder)
        match.growth = sum(longer.peak_bytes) / match.ours[REDCO].peak_bytes()
        shutil.rmtree(folder)
    return match


def compare_binaries(redco: Path, other: Path, job: Job, rounds: int, folder: Path) -> Match:
    ours, theirs = (Contender([redco_command(binary, job, folder)]) for binary in (redco, other))
    match = Match({REDCO: ours}, {OTHER_REDCO: theirs})
    turns = [(REDCO, ours), (OTHER_REDCO, theirs)]
    for _ in range(rounds):
        for name, contender in turns:
            take_turn(match, name, contender, folder)
        turns.reverse()  # so that a drift in the machine's speed favours neither
    return match


def print_table(match: Match) -> None:
    print("  products: " + ", ".join(f"{name} {rate / 1e9:.0f} GFLOP/s" for name, rate in match.rates.items()))
    print(f"  {'':20}tokens/s   median  of oneDNN     memory     delay  first loss  runs  others")
    for name, each in {**match.ours, **match.theirs}.items():
        print(
            f"  {name:20}{each.rate():8.0f}{statistics.median(each.step_rates()):9.0f}{match.share(each):11.0%}"
            f"{each.peak_bytes() / MIB:7.0f} MiB{each.delay_seconds():8.2f} s{each.runs[0].losses[0]:12.4f}"
            f"{len(each.runs):6}{statistics.mean(one.others_share for one in each.runs):8.0%}"
        )


def judge(name: str, match: Match) -> bool:
    ours, redco = match.ours, match.ours[REDCO]
    goals: dict[str, bool] = {}

    def at_least(what: str, found: float, wanted: float) -> None:
        goals[f"{found:.2f} times {what} (goal {wanted})"] = found >= wanted

    if match.theirs:
        is_slow = match.rates["PyTorch"] <= SLOW_PRODUCTS_SHARE * match.rates["oneDNN"]
        at_least("PyTorch's best", redco.rate() / match.their_rate(), LEAD_OVER_SLOW_PRODUCTS if is_slow else LEAD)
        at_least("one rank, on two", ours[TWO_RANKS].rate() / redco.rate(), TWO_RANKS_SHARE)
    if wanted_share := BENCHMARKS[name].wanted_share:
        at_least("oneDNN's rate", match.share(redco), wanted_share)
    if HALF_MEMORY in ours:
        at_least("DDP, in half its memory", ours[HALF_MEMORY].rate() / match.theirs[DDP].rate(), 1)
    elif DDP in match.theirs:
        goals["fits in half of DDP's memory"] = False
    if BF16 in ours:
        at_least("fp32, in bf16", ours[BF16].rate() / redco.rate(), BF16_GAIN)
    if name == "distilgpt2":
        delay = redco.delay_seconds()
        goals[f"the first step ends {delay:.2f} s late (goal {MOST_DELAY_SECONDS})"] = delay <= MOST_DELAY_SECONDS
    if match.growth:
        goals[f"{LONGER_RUN} times the steps take {match.growth:.3f} times the memory"] = match.growth <= MOST_GROWTH
    for goal, is_met in goals.items():
        print(f"  {'met' if is_met else 'MISSED'}: {goal}", flush=True)
    return all(goals.values())


def describe_machine() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    cpu = {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}
    return (
        f"{cpu.get('model name', os.uname().machine)} (family {cpu.get('cpu family', 'unknown')}), "
        f"{len(os.sched_getaffinity(0))} CPUs {'with' if has_native_bf16() else 'without'} native bf16; "
        f"PyTorch {version('torch')}, transformers {version('transformers')}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--redco", type=Path, required=True, help="another binary to time")
    parser.add_argument("--against", type=Path, metavar="OTHER_REDCO", help="takes the place of PyTorch")
    parser.add_argument("--job", choices=BENCHMARKS, action="append", help="only this one; small-llama needs no hub")
    parser.add_argument("--rounds", type=int, default=3, help="runs of each side (default 3)")
    parser.add_argument("--steps", type=int, default=4, help="timed steps in a run (default 4)")
    parser.add_argument("--chart", type=Path, help="an SVG file to draw the speeds in")
    options = parser.parse_args()
    if min(options.rounds, options.steps) < 1:
        parser.error("--rounds and --steps must be at least 1")
    if options.against and options.chart:
        parser.error("--chart draws the comparison with PyTorch, so it does not go with --against")
    benchmarks = {name: BENCHMARKS[name] for name in options.job or BENCHMARKS}
    fill_hub_cache([benchmark.model for benchmark in benchmarks.values()])

    print(describe_machine())
    verdicts, rates = [], {}
    with tempfile.TemporaryDirectory(prefix="redco-bench-") as scratch:
        for name, benchmark in benchmarks.items():
            print(f"\n{name}, {benchmark.batch()}", flush=True)
            job = benchmark.job(Path(scratch), WARM_UP_STEPS + options.steps)
            folder = Path(scratch) / "run"
            if options.against:
                match = compare_binaries(options.redco, options.against, job, options.rounds, folder)
                print_table(match)
                print(f"  {match.ours[REDCO].rate() / match.their_rate():.3f} times {OTHER_REDCO}'s speed", flush=True)
                continue
            match = play(options.redco, benchmark, job, options.rounds, folder)
            print_table(match)
            verdicts.append(judge(name, match))
            if match.theirs:
                rates[name] = (match.ours[REDCO].rate(), match.their_rate())
    if options.chart and rates:
        options.chart.write_text(speed_chart("Tokens in a second, beside PyTorch's best", rates))
    sys.exit(0 if all(verdicts) else 1)


if __name__ == "__main__":
    main()
