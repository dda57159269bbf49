"""The checks, the most telling first, in parts that each end within five minutes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from gpu_check import card_checks, result_checks, speed_checks
from gpu_check.machine import Machine
from gpu_check.runner import Runner

# From a part's start. The rest of five minutes is for ending a stuck command, and for deleting files.
PART_SECONDS = 280


@dataclass(frozen=True)
class Check:
    name: str
    body: Callable[[Machine, Runner], str]  # returns what it found
    most_seconds: float
    shares_card: bool = False  # it runs beside the others that do, after those that do not


def training(family: str, precision: str, most_seconds: float = 40) -> Check:
    body = partial(result_checks.check_training, family=family, precision=precision)
    return Check(f"training {family} in {precision}", body, most_seconds)


def generation(precision: str) -> Check:
    return Check(f"generation in {precision}", partial(result_checks.check_generation, precision=precision), 40)


def two_ranks(name: str, **parallel: object) -> Check:
    return Check(f"two ranks, {name}", partial(result_checks.check_two_ranks, parallel=parallel), 60)


def card_tests(name: str, pattern: str) -> Check:
    return Check(name, partial(card_checks.run_card_tests, pattern=pattern), PART_SECONDS, shares_card=True)


CARD = Check("a card", card_checks.find_card, 60)

PARTS = {
    "results": [
        training("llama", "bf16", most_seconds=90),
        Check("LoRA on shared rows", result_checks.check_shared_rows, 90),
        Check("a resume", result_checks.check_resume, 60),
        generation("bf16"),
        Check("training with offload", result_checks.check_offload, 40),
        Check("training on packed rows", result_checks.check_packed_rows, 60),
        training("gpt2", "bf16"),
        Check("graphs on and off", result_checks.check_graphs, 40),
        training("llama", "fp32"),
        training("gpt2", "fp32"),
        generation("fp32"),
    ],
    "lora": [
        Check("speed of LoRA", speed_checks.time_lora, 180),
        Check("speed of PEFT", speed_checks.time_peft, 180),
    ],
    "full": [
        Check("speed of full training", speed_checks.time_full_training, 150),
        Check("speed with offload", speed_checks.time_offload, 100),
        Check("speed of generation", speed_checks.time_generation, 90),
    ],
    "lean": [
        Check("weights from the host", result_checks.check_streamed_weights, 90),
        Check("DoRA over NF4", result_checks.check_quantized_dora, 90),
        Check("bf16 weights and byte moments", result_checks.check_small_states, 40),
        Check("speed of a 7B in full", speed_checks.time_small_states, 150),
        training("gpt-oss", "bf16"),
        training("qwen3.5", "bf16"),
    ],
    "small-card": [
        Check("speed of QLoRA", partial(speed_checks.time_lean_lora, quantizes=True), 180),
        Check("speed of weights from the host", partial(speed_checks.time_lean_lora, quantizes=False), 120),
    ],
    "machine": [
        Check("profile", card_checks.measure_profile, 90),
        Check("memory", card_checks.check_memory, 60),
        Check("doctor and the reserves", card_checks.check_doctor, 180),
        two_ranks("data", data=2, zero=3, overlap=True),
        two_ranks("tensor", tensor=2, sequence=True),
        two_ranks("pipeline", pipeline=2, micro_batch_size=2),
    ],
    # These mostly wait for their references on the CPU.
    "kernels": [
        Check("NVIDIA's libraries", card_checks.check_libraries, 60),
        card_tests("kernels, all uses", "CudaKernels.MatchTheReferences"),
        card_tests("kernels, the slower ways", "CudaKernels.*SlowerWays"),
        card_tests("kernels, large and repeated", "CudaKernels.*:-CudaKernels.MatchTheReferences:*SlowerWays"),
        card_tests("streams and collectives", "-Real*:CudaKernels.*"),
    ],
    "gpt2": [
        Check("speed of GPT-2", speed_checks.time_gpt2, 100),
        Check("speed of graphs", speed_checks.time_graphs, 45),
        Check("speed of eager PyTorch", speed_checks.time_torch_gpt2, 90),
        Check("speed of compiled PyTorch", lambda *on: speed_checks.time_torch_gpt2(*on, "--compile"), 200),
    ],
}
