"""The machine under test, and how redco is run on it."""

import json
import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gpu_check.made_up_model import write_model
from gpu_check.made_up_text import write_text
from gpu_check.runner import CommandFailed, Runner, Skipped
from gpu_check.sizes import CARD_SIZES, TINY_SIZES, Job, LlamaShape, Sizes

MIB = 1 << 20
GIB = 1 << 30
LARGE_CARD_BYTES = 70 * GIB  # every job fits on such a card
DOES_NOT_FIT = 3  # redco's exit code

# One line of metrics.jsonl.
Step = dict[str, float]

# After any of these notes the results are right, but not by the means that were to be checked.
FALL_BACK = re.compile(
    r".*(is tiled, which is slower|own kernels, which may be slower|a slow one of ours|a CUDA graph failed"
    r"|failed the first-run check|less room than the plan counted on).*"
)


def read_steps(folder: Path) -> list[Step]:
    """The whole lines so far."""
    metrics = folder / "metrics.jsonl"
    return [json.loads(line) for line in metrics.read_text().split("\n")[:-1]] if metrics.exists() else []


def read_json(path: Path) -> Any:
    return json.loads(path.read_text())


@dataclass
class Machine:
    redco: Path
    card_test: Path
    empty_driver: Path
    output: Path  # for the files that are kept
    models: Path  # for the made-up ones of the current part
    card_bytes: int = 0  # of free memory, once a card has been found
    timed_runs: dict[str, list[Step]] = field(default_factory=dict)  # redco's, for PyTorch's to be compared with

    @property
    def backend(self) -> str:
        return "cuda" if self.card_bytes else "cpu"

    @property
    def sizes(self) -> Sizes:
        return CARD_SIZES if self.card_bytes else TINY_SIZES

    def model_folder(self, runner: Runner, shape: LlamaShape) -> Path:
        folder = self.models / f"llama-{shape.layers}x{shape.hidden}"
        if not (folder / "config.json").exists():
            self.models.mkdir(exist_ok=True)
            write_model(runner, folder, shape)
        return folder

    def command(self, verb: str, job: Job, *flags: str) -> list[str]:
        keys = {"backend": self.backend, "devices": 1} | job
        return [
            str(self.redco),
            verb,
            *(f"{key}={json.dumps(value, default=str)}" for key, value in keys.items()),
            *flags,
        ]

    def run(
        self,
        runner: Runner,
        command: list[str],
        variables: dict[str, str] | None = None,
        until: Callable[[], bool] = lambda: False,
    ) -> str:
        try:
            output = runner.run(command, variables, until)
        except CommandFailed as failure:
            if failure.code == DOES_NOT_FIT and 0 < self.card_bytes < LARGE_CARD_BYTES:
                raise Skipped("it does not fit on this card") from failure
            raise
        runner.faults += [note[0] for note in FALL_BACK.finditer(output)]
        return output

    def train(
        self, runner: Runner, job: Job, variables: dict[str, str] | None = None, *, steps_wanted: float = math.inf
    ) -> Path:
        """Returns the run's folder. A job with no data of its own learns the bytes of some text."""
        if "dataset" not in job:
            job = job | {"dataset": write_text(runner.scratch, 10_000), "tokenizer": "bytes"}
        job = {"output_dir": runner.new_folder()} | job
        folder: Path = job["output_dir"]
        self.run(runner, self.command("train", job), variables, lambda: len(read_steps(folder)) >= steps_wanted)
        return folder

    def with_offload(self, runner: Runner, job: Job, keys: Job | None = None) -> Job:
        """The CPU has nowhere to offload to, so the rehearsal only plans that for a card, and runs without it."""
        offloading = job | (keys or {"parallel": {"offload": True}})
        if self.card_bytes:
            return offloading
        runner.run(self.command("plan", offloading | {"backend": "cuda", "cluster": {"gpu": "h100-80gb"}}))
        return job
