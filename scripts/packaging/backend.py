"""What pip calls to install from a checkout or a git URL.

With micromamba, mamba or conda on the PATH, it makes the portable wheel. Otherwise it builds on the system's packages,
which scripts/setup installs, and the wheel is for this machine alone.
"""

import os
import platform
import shutil
import subprocess
import tempfile
from pathlib import Path

from wheel_file import ROOT, write_wheel


def run(*command: object) -> None:
    """Without pip's isolation, which would hide the pip that the scripts use."""
    variables = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "PIP_BUILD"))}
    subprocess.run(list(map(str, command)), cwd=ROOT, env=variables, check=True)


def build_wheel(wheel_directory: str, config_settings: object = None, metadata_directory: object = None) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        if platform.machine() == "x86_64" and any(map(shutil.which, ["micromamba", "mamba", "conda"])):
            run("scripts/package", scratch)
            return Path(shutil.copy(next(Path(scratch).glob("*.whl")), wheel_directory)).name
        run("scripts/install", scratch)
        return write_wheel(Path(scratch), f"linux_{platform.machine()}", Path(wheel_directory))
