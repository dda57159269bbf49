"""Starts the commands of scripts/gpu-check, each under a time limit. Like that script, it needs no Python package."""

import contextlib
import json
import os
import shlex
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

# A job's keys, as on redco's command line, and one line of its metrics.jsonl.
Job = dict[str, Any]
Step = dict[str, float]


class Failed(Exception):
    pass


class Skipped(Exception):
    pass


def read_steps(folder: Path) -> list[Step]:
    """The whole lines so far."""
    metrics = folder / "metrics.jsonl"
    return [json.loads(line) for line in metrics.read_text().split("\n")[:-1]] if metrics.exists() else []


@dataclass
class Runner:
    """Serves one check."""

    scratch: Path
    environment: dict[str, str]
    deadline: float  # on the monotonic clock
    log: list[str] = field(default_factory=list)  # each command and its output

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def run(
        self, command: list[str], variables: dict[str, str] | None = None, until: Callable[[], bool] = lambda: False
    ) -> str:
        """Returns the output of a command that has succeeded, or that was ended because `until` held."""
        with tempfile.TemporaryFile("w+", errors="replace") as file:
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                env=self.environment | (variables or {}),
                start_new_session=True,
            )
            try:
                while (code := process.poll()) is None and not until() and time.monotonic() < self.deadline:
                    time.sleep(0.05)
            finally:
                if process.poll() is None:
                    os.killpg(process.pid, signal.SIGKILL)
                    # A process that is stuck in the driver may never end.
                    with contextlib.suppress(subprocess.TimeoutExpired):
                        process.wait(10)
            file.seek(0)
            output = file.read()
        self.log += [f"$ {shlex.join(command)}", *output.splitlines()]
        if code is None and not until():
            raise Failed("it ran out of time")
        if code:
            last_line = output.strip().rpartition("\n")[2]
            raise Failed(f"{f'signal {-code}' if code < 0 else f'exit code {code}'}: {last_line}")
        return output
