"""A running `redco serve`, with the private folder that holds its files and its socket."""

import contextlib
import itertools
import json
import os
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from redco._program import PACKED

GRACE_SECONDS = 10


class Error(RuntimeError):
    """redco refused something, or its ranks have ended."""


def find_program() -> str:
    named = os.environ.get("REDCO")
    if found := shutil.which(named or (str(PACKED) if PACKED.exists() else "redco")):
        return found
    if named:
        raise Error(f"REDCO is {named}, which is no program that can be run")
    raise Error("there is no redco on PATH; install it, or set REDCO to the program's path")


class Ranks:
    def __init__(self) -> None:
        self._program = find_program()
        self.folder = Path(tempfile.mkdtemp(prefix="redco-")).absolute()  # only its user can enter it
        self._owner = os.getpid()
        self._numbers = itertools.count()
        self._process: subprocess.Popen[bytes] | None = None
        self._connection: socket.socket | None = None
        self._is_busy = True
        self._is_closed = False

    def start(self, job: Path, overrides: Sequence[str]) -> None:
        address = str(self.folder / "socket")
        with socket.socket(socket.AF_UNIX) as listener, open(self.folder / "log", "wb") as log:
            try:
                listener.bind(address)
            except OSError as error:
                raise Error(f"cannot listen at {address}: {error}; set TMPDIR to a short, local path") from None
            listener.listen(1)
            listener.settimeout(0.05)
            command = [self._program, "serve", str(job), *overrides, "--socket", address]
            # In a session of their own, the ranks outlive a Ctrl-C that the caller catches.
            self._process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
            )
            while self._connection is None:
                if self._process.poll() is not None:
                    raise self._cause_of_end()
                with contextlib.suppress(TimeoutError):
                    self._connection = listener.accept()[0]
        self._connection.settimeout(None)
        self._is_busy = False

    def new_path(self, suffix: str = ".safetensors") -> Path:
        """No name comes twice, since a rank may still have the last file mapped."""
        if self._is_closed:
            raise Error("this trainer is closed, and its ranks have ended")
        return self.folder / f"{next(self._numbers)}{suffix}"

    @contextlib.contextmanager
    def scratch(self, suffix: str = ".safetensors") -> Iterator[Path]:
        """A path for a file or a folder that one request needs."""
        path = self.new_path(suffix)
        try:
            yield path
        finally:
            shutil.rmtree(path, ignore_errors=True)
            path.unlink(missing_ok=True)

    def ask(self, action: str, **arguments: Path | float) -> dict[str, Any]:
        request = json.dumps({"do": action} | arguments, default=os.fspath)
        try:
            reply: dict[str, Any] = json.loads(self._exchange(request.encode() + b"\n"))
        except BaseException:
            self.close()  # or the next request would get this one's reply
            raise
        if "error" in reply:
            raise Error(reply["error"])
        return reply

    def close(self) -> None:
        if self._is_closed or os.getpid() != self._owner:  # a forked child must not end its parent's ranks
            return
        self._is_closed = True
        try:
            if self._connection:
                with self._connection, contextlib.suppress(OSError):
                    self._connection.shutdown(socket.SHUT_RDWR)
            if self._process and self._is_busy:
                self._process.terminate()
            self._wait()
        finally:
            if self._process:
                self._process.kill()  # the ranks die with their launcher
                self._process.wait()
            shutil.rmtree(self.folder, ignore_errors=True)

    def _exchange(self, request: bytes) -> bytes:
        assert self._connection
        self._is_busy = True
        reply = b""
        with contextlib.suppress(ConnectionError), self._connection.makefile("rb") as replies:
            self._connection.sendall(request, socket.MSG_NOSIGNAL)
            reply = replies.readline()
        if not reply.endswith(b"\n"):
            raise self._cause_of_end()
        self._is_busy = False
        return reply

    def _wait(self) -> int | None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            return self._process.wait(GRACE_SECONDS) if self._process else None
        return None

    def _cause_of_end(self) -> Error:
        status = self._wait()
        log = (self.folder / "log").read_text(errors="replace")
        _, found, message = f"\n{log}".partition("\nerror: ")
        return Error((message if found else f"redco ended with status {status}\n{log}").strip())
