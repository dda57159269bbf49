"""Checks that the card's results are the CPU's, or are its own again."""

import json
import math
from pathlib import Path

from gpu_check.card_checks import shared_card
from gpu_check.machine import Machine, Step, read_steps
from gpu_check.made_up_text import write_chats
from gpu_check.runner import Failed, Runner
from gpu_check.sizes import Job

# How far, relatively, each step may be from the CPU's. Sums run in another order, and bf16 rounds at other points.
TOLERANCES = {"fp32": {"loss": 1e-4, "grad_norm": 1e-3}, "bf16": {"loss": 1e-2, "grad_norm": 5e-2}}
TOLERANCES["bf16_true"] = TOLERANCES["bf16"]

SMALL_STATES: Job = {"precision": "bf16_true", "optim": "adamw_8bit"}
STREAMING: Job = {"tactics": [{"recompute": {"mode": "chunked"}}, {"offload": {"what": ["weights", "activations"]}}]}

# The tokens to generate, and the least share of answers that must be the CPU's in fp32. In bf16 about one token in ten
# is a near tie, after which an answer goes its own way; by chance, none would agree.
GENERATIONS = {"fp32": (32, 1.0), "bf16": (4, 0.25)}


def compare_steps(runner: Runner, tested: list[Step], reference: list[Step], precision: str) -> str:
    findings = []
    for measure, tolerance in TOLERANCES[precision].items():
        pairs = zip(tested, reference, strict=True)
        # The metrics hold null for a number that is not finite.
        error = max(abs((step[measure] or math.inf) / right[measure] - 1) for step, right in pairs)
        runner.figures[measure] = {"card": [s[measure] for s in tested], "cpu": [s[measure] for s in reference]}
        if error > tolerance:
            raise Failed(f"{measure} is off by {error:.1e}, and {tolerance:.0e} is allowed")
        findings.append(f"{measure} within {error:.0e}")
    if tested[-1]["loss"] >= tested[0]["loss"]:
        raise Failed("the loss did not fall")
    return ", ".join(findings)


def follow_the_cpu(
    machine: Machine, runner: Runner, job: Job, tested_job: Job | None = None, variables: dict[str, str] | None = None
) -> str:
    tested = machine.train(runner, tested_job or job, variables)
    reference = machine.train(runner, job | {"backend": "cpu"})
    return compare_steps(runner, read_steps(tested), read_steps(reference), job["precision"])


def small_job(machine: Machine, family: str, precision: str) -> Job:
    return machine.sizes.small[family] | {"precision": precision, "max_steps": 10, "learning_rate": 3e-4}


def check_training(machine: Machine, runner: Runner, family: str, precision: str) -> str:
    return follow_the_cpu(machine, runner, small_job(machine, family, precision))


def check_two_ranks(machine: Machine, runner: Runner, parallel: Job) -> str:
    job = small_job(machine, "llama", "fp32")
    return follow_the_cpu(machine, runner, job, job | {"devices": 2, "parallel": parallel}, shared_card())


def check_offload(machine: Machine, runner: Runner) -> str:
    job = small_job(machine, "llama", "bf16")
    return follow_the_cpu(machine, runner, job, machine.with_offload(runner, job))


def chat_job(machine: Machine, runner: Runner) -> Job:
    chats = write_chats(runner.scratch, 16, machine.sizes.longest_chat)
    model = machine.model_folder(runner, machine.sizes.small_chat_model)
    return {"model": model, "dataset": {"path": chats, "shuffle": False}, "precision": "bf16"}


def adapter_job(machine: Machine, runner: Runner) -> Job:
    """There are two batches, so the last step sees the first one again."""
    return chat_job(machine, runner) | {"lora": {"r": 16}, "max_steps": 7, "learning_rate": 1e-3}


def check_shared_rows(machine: Machine, runner: Runner) -> str:
    return follow_the_cpu(machine, runner, adapter_job(machine, runner))


def check_streamed_weights(machine: Machine, runner: Runner) -> str:
    job = adapter_job(machine, runner)
    return follow_the_cpu(machine, runner, job, machine.with_offload(runner, job, STREAMING))


def check_quantized_dora(machine: Machine, runner: Runner) -> str:
    job = adapter_job(machine, runner)
    model = {"path": job["model"], "quantize": "nf4"}
    return follow_the_cpu(machine, runner, job | {"model": model, "lora": {"r": 16, "use_dora": True}})


def check_small_states(machine: Machine, runner: Runner) -> str:
    return follow_the_cpu(machine, runner, small_job(machine, "llama", "bf16") | SMALL_STATES)


def check_packed_rows(machine: Machine, runner: Runner) -> str:
    rows = {"dataset.packing": True, "max_length": 2 * machine.sizes.longest_chat, "global_batch_size": 2}
    return follow_the_cpu(machine, runner, chat_job(machine, runner) | rows | {"max_steps": 7, "learning_rate": 3e-4})


def predict(machine: Machine, runner: Runner, job: Job, prompts: Path, tokens: int) -> list[str]:
    answers = runner.new_folder() / "answers.jsonl"
    job = job | {"generation": {"min_new_tokens": tokens, "max_new_tokens": tokens}, "output_dir": runner.new_folder()}
    machine.run(runner, machine.command("predict", job, "--input", str(prompts), "--output", str(answers)))
    return [json.loads(line)["prediction"] for line in answers.read_text().splitlines()]


def check_generation(machine: Machine, runner: Runner, precision: str) -> str:
    tokens, least_share = GENERATIONS[precision]
    prompts = write_chats(runner.scratch, 16, machine.sizes.longest_chat, answered=False)
    job = {"model": machine.model_folder(runner, machine.sizes.small_chat_model)}
    tested = predict(machine, runner, job | {"precision": precision}, prompts, tokens)
    reference = predict(machine, runner, job | {"precision": "fp32", "backend": "cpu"}, prompts, tokens)
    same = sum(ours == right for ours, right in zip(tested, reference, strict=True))
    finding = f"{same} of {len(reference)} answers of {tokens} tokens are the CPU's"
    if same < least_share * len(reference) or len(set(reference)) < len(reference) / 2:
        raise Failed(f"{finding}, of which {len(set(reference))} differ from each other")
    return finding


def require_same_bits(first: Path, second: Path) -> str:
    ours, others = ([(step["loss"], step["grad_norm"]) for step in read_steps(run)] for run in (first, second))
    if ours != others or not ours:
        raise Failed(f"the losses and norms are {ours} in the first run, and {others} in the second")
    return "the same bits"


def repeatable_job(machine: Machine) -> Job:
    """With cuDNN's dropout, whose seed must change from one step to the next."""
    schedule = {"lr_scheduler_type": "constant", "warmup_steps": 0}
    return machine.sizes.dropping | schedule | {"precision": "bf16", "max_steps": 6, "full_determinism": True}


def check_graphs(machine: Machine, runner: Runner) -> str:
    job = repeatable_job(machine)
    return require_same_bits(machine.train(runner, job), machine.train(runner, job, {"REDCO_GRAPHS_DISABLE": "1"}))


def check_resume(machine: Machine, runner: Runner) -> str:
    job = repeatable_job(machine)
    resumed = machine.train(runner, job | {"max_steps": 3})
    machine.train(runner, job | {"output_dir": resumed})
    if "resuming after step 3" not in "".join(runner.lines):
        raise Failed("the run did not resume")
    return require_same_bits(resumed, machine.train(runner, job))
