"""The tiny job, and hosts made of namespaces. Those have no names, and end with the process that holds them."""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT / "scripts"))

from fault_jobs import Job  # noqa: E402


@pytest.fixture(scope="session")
def redco() -> Path:
    return ROOT / os.environ.get("REDCO_BUILD", "build") / "redco"


@pytest.fixture
def job(redco: Path, tmp_path: Path) -> Job:
    return Job(redco, tmp_path)


class Host:
    """A network, a name and mounts of its own."""

    def __init__(self, name: str) -> None:
        set_up = f"hostname {name} && ip link set lo up && mount -t tmpfs shm /dev/shm && echo up && exec cat"
        self.holder = subprocess.Popen(
            ["unshare", "--net", "--uts", "--mount", "--propagation", "private", "sh", "-c", set_up],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        if (answer := self.holder.stdout.readline()) != "up\n":
            self.holder.communicate()
            pytest.skip(f"needs root and iproute2, to make namespaces: {answer.strip()}")

    def enter(self, folder: Path) -> list[str]:
        return ["nsenter", f"--target={self.holder.pid}", "--net", "--uts", "--mount", "env", f"--chdir={folder}"]

    def run(self, line: str) -> str:
        return subprocess.check_output([*self.enter(Path("/")), "sh", "-c", line], text=True)

    def path(self, path: Path) -> Path:
        """As this host sees it."""
        return Path(f"/proc/{self.holder.pid}/root{path}")


@pytest.fixture
def make_host() -> Iterator[Callable[[str], Host]]:
    hosts: list[Host] = []

    def make(name: str) -> Host:
        hosts.append(Host(name))
        return hosts[-1]

    yield make
    for host in hosts:
        host.holder.communicate()
