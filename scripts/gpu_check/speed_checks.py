"""Times redco beside PyTorch and beside the planner's predictions. Each of these needs the card to itself."""

import importlib.util
import json
import math
import re
import sys
import time
from pathlib import Path

from gpu_check.card_checks import judge_memory
from gpu_check.machine import GIB, LARGE_CARD_BYTES, Machine, Step, read_json, read_steps
from gpu_check.made_up_text import SPECIAL_TOKENS, WORDS, write_chats, write_text, write_tokenizer
from gpu_check.result_checks import SMALL_STATES, TOLERANCES, predict
from gpu_check.runner import Failed, Runner, Skipped
from gpu_check.sizes import Job

WARM_UP_STEPS = 3
TIMED_STEPS = 9
CHAT_ROWS = 8

# What llmq's authors publish for these shapes on an H100, with weights and moments in bf16.
LLMQ_TOKENS_PER_SECOND = {"full": 58_800, "large_full": 13_800}


def tokens_per_second(steps: list[Step]) -> float:
    if not all(math.isfinite(step["loss"] or math.nan) for step in steps):
        raise Failed("a loss is not finite")
    timed = steps[WARM_UP_STEPS:]
    return sum(step["tokens"] for step in timed) / sum(step["step_seconds"] for step in timed)


def record_speed(runner: Runner, name: str, run: Path) -> float:
    steps = read_steps(run)
    speed = tokens_per_second(steps)
    figures = {"tokens_per_second": speed} | {key: [step[key] for step in steps] for key in ("step_seconds", "tokens")}
    runner.figures[name] = figures
    return speed


def time_redco(
    machine: Machine, runner: Runner, name: str, job: Job, variables: dict[str, str], steps_wanted: float
) -> tuple[Path, str]:
    start = time.monotonic()
    run = machine.train(runner, {"precision": "bf16"} | job, variables, steps_wanted=steps_wanted)
    wall_seconds = time.monotonic() - start
    speed = record_speed(runner, name, run)
    machine.timed_runs[name] = read_steps(run)
    plan = read_json(run / "plan.json")
    kept = ("parallel", "step_seconds", "tokens_per_second", "mfu", "memory")
    runner.figures[name] |= {"wall_seconds": wall_seconds, "plan": {key: plan[key] for key in kept}}
    return run, f"{speed:,.0f} tokens/s, where the plan says {plan['tokens_per_second']:,.0f}"


def time_on_text(
    machine: Machine, runner: Runner, name: str, job: Job, timed_steps: int = TIMED_STEPS, **variables: str
) -> str:
    """The run is ended long before its only save, so it needs no room for a checkpoint."""
    steps = WARM_UP_STEPS + timed_steps
    text = write_text(runner.scratch, steps * job["global_batch_size"] * (job["max_length"] + 1))
    tokenizer = write_tokenizer(runner.new_folder(), len(SPECIAL_TOKENS) + len(WORDS))
    data = {"dataset": text, "tokenizer": tokenizer if job["model"]["config"]["model_type"] != "gpt2" else "bytes"}
    length = {"max_steps": 100_000, "save_steps": 100_000, "warmup_steps": 0, "learning_rate": 1e-4}
    return time_redco(machine, runner, name, job | data | length, variables | {"REDCO_DISK_CHECK_DISABLE": "1"}, steps)[
        1
    ]


def time_beside_llmq(machine: Machine, runner: Runner, name: str, job: Job) -> str:
    finding = time_on_text(machine, runner, name, job, timed_steps=3)
    theirs = LLMQ_TOKENS_PER_SECOND[name]
    share = runner.figures[name]["tokens_per_second"] / theirs
    return finding + (f"; {share:.2f} times llmq's {theirs:,} on an H100" if machine.card_bytes else "")


def time_full_training(machine: Machine, runner: Runner) -> str:
    return time_beside_llmq(machine, runner, "full", machine.sizes.full)


def time_small_states(machine: Machine, runner: Runner) -> str:
    return time_beside_llmq(machine, runner, "large_full", machine.sizes.large_full | SMALL_STATES)


def time_offload(machine: Machine, runner: Runner) -> str:
    """On a small batch, the copies are most of the step."""
    job = machine.with_offload(runner, machine.sizes.full | {"global_batch_size": 8})
    return time_on_text(machine, runner, "offload", job, timed_steps=3)


def time_gpt2(machine: Machine, runner: Runner) -> str:
    return time_on_text(machine, runner, "gpt2", machine.sizes.gpt2_speed)


def time_graphs(machine: Machine, runner: Runner) -> str:
    job = machine.sizes.short_kernels
    finding = time_on_text(machine, runner, "with_graphs", job)
    time_on_text(machine, runner, "without_graphs", job, REDCO_GRAPHS_DISABLE="1")
    return f"{finding}; {runner.figures['without_graphs']['tokens_per_second']:,.0f} without graphs"


def time_generation(machine: Machine, runner: Runner) -> str:
    """The prompts are short, so that nearly all of the time goes to the new tokens."""
    prompts = write_chats(runner.scratch, CHAT_ROWS, machine.sizes.longest_chat // 4, answered=False)
    job = {"model": machine.model_folder(runner, machine.sizes.generating_model), "precision": "bf16"}
    tokens = machine.sizes.generated_tokens
    predict(machine, runner, job, prompts, tokens)
    (duration,) = re.findall(r"predicted \d+ records in ([^;]*);", "".join(runner.lines))
    units = {"ms": 1e-3, "s": 1, "m": 60}
    seconds = sum(float(count) * units[unit] for count, unit in re.findall(r"([\d.]+) ?([a-z]+)", duration))
    runner.figures |= {"rows": CHAT_ROWS, "tokens_in_a_row": tokens, "seconds": seconds}
    return f"{CHAT_ROWS * tokens / seconds:,.0f} tokens/s in {CHAT_ROWS} rows"


def lora_job(machine: Machine, runner: Runner) -> Job:
    chats = write_chats(runner.scratch, machine.sizes.lora_steps * CHAT_ROWS, machine.sizes.longest_chat)
    return {
        "model": machine.model_folder(runner, machine.sizes.lora_model),
        "dataset": {"path": chats, "shuffle": False},
        "lora": {"r": 16, "lora_alpha": 32},
        "global_batch_size": CHAT_ROWS,
        "learning_rate": 2e-4,
    }


def time_lora(machine: Machine, runner: Runner) -> str:
    run, finding = time_redco(machine, runner, "lora", lora_job(machine, runner), {}, math.inf)
    return f"{finding}; {judge_memory(runner, run)}"


def time_lean_lora(machine: Machine, runner: Runner, *, quantizes: bool) -> str:
    """In the memory of a small card."""
    job = lora_job(machine, runner) | {"max_steps": WARM_UP_STEPS + 3, "memory_per_device": "6GiB"}
    if quantizes:
        job |= {"model": {"path": job["model"], "quantize": "nf4"}, "memory_per_device": "10GiB"}
    return time_redco(machine, runner, "qlora" if quantizes else "streamed_lora", job, {}, math.inf)[1]


def require_pytorch(machine: Machine, *packages: str) -> None:
    for package in ("torch", *packages):
        if importlib.util.find_spec(package) is None:
            raise Skipped(f"{sys.executable} has no {package}")
    if 0 < machine.card_bytes < LARGE_CARD_BYTES:
        raise Skipped(f"it needs {LARGE_CARD_BYTES // GIB} GiB free on the card")


def run_pytorch(machine: Machine, runner: Runner, program: str, job: Job, *flags: str) -> Path:
    folder = runner.new_folder()
    arguments = [json.dumps(job, default=str), str(folder), "--device", machine.backend, *flags]
    # At tiny sizes, PyTorch's threads only wait for each other.
    variables = {} if machine.card_bytes else {"OMP_NUM_THREADS": "1"}
    runner.run([sys.executable, "-B", "-m", f"gpu_check.{program}", *arguments], variables)
    return folder


def beside_redco(machine: Machine, name: str, speed: float) -> str:
    if not machine.card_bytes or name not in machine.timed_runs:
        return ""
    return f"; redco runs at {tokens_per_second(machine.timed_runs[name]) / speed:.2f} times that"


def time_torch_gpt2(machine: Machine, runner: Runner, *flags: str) -> str:
    require_pytorch(machine)
    job: Job = machine.sizes.gpt2_speed | {"max_steps": WARM_UP_STEPS + TIMED_STEPS, "learning_rate": 1e-4}
    text = write_text(runner.scratch, job["max_steps"] * job["global_batch_size"] * job["max_length"])
    speed = record_speed(runner, "pytorch", run_pytorch(machine, runner, "torch_gpt2", job | {"dataset": text}, *flags))
    return f"{speed:,.0f} tokens/s{beside_redco(machine, 'gpt2', speed)}"


def time_peft(machine: Machine, runner: Runner) -> str:
    """On the rows that redco trained, in the same batches."""
    require_pytorch(machine, "transformers", "peft")
    job = lora_job(machine, runner)
    rows = runner.scratch / "rows.jsonl"
    runner.run(["sh", "-c", '"$@" > "$0"', str(rows), *machine.command("data", job, "--json")])
    folder = run_pytorch(machine, runner, "torch_lora", job | {"dataset": rows})
    speeds = {way.name: record_speed(runner, way.name, way) for way in sorted(folder.iterdir())}
    fastest = max(speeds, key=speeds.__getitem__)
    finding = f"{speeds[fastest]:,.0f} tokens/s at best ({fastest}){beside_redco(machine, 'lora', speeds[fastest])}"
    if "lora" in machine.timed_runs:
        # A new adapter changes nothing, so the first step has the base's loss.
        ours, theirs = machine.timed_runs["lora"][0], read_steps(folder / "padded")[0]
        runner.figures["first_loss"] = {"redco": ours["loss"], "peft": theirs["loss"]}
        if ours["tokens"] != theirs["tokens"] or abs(ours["loss"] / theirs["loss"] - 1) > TOLERANCES["bf16"]["loss"]:
            runner.faults.append(f"the first step is {ours} in redco, and {theirs} in PEFT")
    return finding
