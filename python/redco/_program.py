"""The program that a wheel holds, and the `redco` command that starts it."""

import os
import signal
import sys
from pathlib import Path

PACKED = Path(__file__).parent / "_installed/bin/redco"


def main() -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and the program would inherit that
    os.execv(PACKED, ["redco", *sys.argv[1:]])
