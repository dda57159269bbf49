"""The tiny job, and hosts made of namespaces."""

import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT / "scripts"))

from fault_jobs import Job  # noqa: E402
from namespace_hosts import Host  # noqa: E402


@pytest.fixture(scope="session")
def redco() -> Path:
    return ROOT / os.environ.get("REDCO_BUILD", "build") / "redco"


@pytest.fixture
def job(redco: Path, tmp_path: Path) -> Job:
    return Job(redco, tmp_path)


@pytest.fixture
def make_host() -> Iterator[Callable[[str], Host]]:
    hosts: list[Host] = []

    def make(name: str) -> Host:
        try:
            hosts.append(Host(name))
        except PermissionError as error:
            pytest.skip(str(error))
        return hosts[-1]

    yield make
    for host in hosts:
        host.close()
