"""The parent's handle on one worker process: starting it, calling it within limits, and ending it."""

import os
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from math import inf
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from tempfile import TemporaryDirectory
from time import monotonic, sleep
from typing import Any, NoReturn, TypeAlias

import psutil

from jitconform.worker.output import Capture
from jitconform.worker.serving import Answer

Started: TypeAlias = tuple[int, Callable[[], int]]
"""A new process's id, and a function that waits for its exit code."""

_POLL_SECONDS = 0.1


class Died(Exception):
    """The worker process has ended. The message is the signal's name or the exit status."""


class Process:
    def __init__(self, start: Callable[[Connection, Path], Started]) -> None:
        """`start` is given the new process's end of the connection, and its scratch folder."""
        self._scratch = TemporaryDirectory(prefix="jitconform-", ignore_cleanup_errors=True)
        self.folder = Path(self._scratch.name)
        self._connection, theirs = Pipe()
        with theirs:
            self.pid, self._reap = start(theirs, self.folder)
        self.capture = Capture(self.folder)
        self._watched = psutil.Process(self.pid)
        self._code: int | None = None

    @property
    def is_alive(self) -> bool:
        with suppress(psutil.NoSuchProcess):
            return bool(self._watched.status() != psutil.STATUS_ZOMBIE)
        return False

    @property
    def resident(self) -> int:
        """The process's resident memory, in bytes."""
        with suppress(psutil.NoSuchProcess):
            return self._watched.memory_info().rss
        return 0

    def ask(self, message: object, seconds: float, most_bytes: float = inf) -> Answer:
        """Send a message and return the answer.

        Raises `Died` if the process ends, `TimeoutError` after `seconds`, and `MemoryError` once the process holds more
        than `most_bytes`.
        """
        deadline = monotonic() + seconds
        with suppress(ConnectionError):  # If the process is dead, the wait below raises `Died`.
            self._connection.send(message)
        while not self._connection.poll(min(max(deadline - monotonic(), 0), _POLL_SECONDS)):
            # A child of the worker may hold the connection open, so the worker's own exit is watched too.
            if not self.is_alive:
                raise Died(ending(self._kill()))
            if monotonic() >= deadline:
                raise TimeoutError
            if self.resident > most_bytes:
                raise MemoryError
        try:
            answer: Answer = self._connection.recv()
        except (EOFError, OSError):
            raise Died(ending(self._kill()) if self._ends_within(30) else "a closed connection") from None
        return answer

    def stop(self, patience: float) -> None:
        """Close the connection, wait up to `patience` seconds for the process to end, then kill its process group."""
        self._connection.close()
        with self._scratch:
            try:
                self._ends_within(patience)
            finally:
                self.capture.close()
                self._kill()

    def _ends_within(self, seconds: float) -> bool:
        deadline = monotonic() + seconds
        while (is_alive := self.is_alive) and monotonic() < deadline:
            sleep(0.002)
        return not is_alive

    def _kill(self) -> int:
        """Kill the process group, only once, and return the process's exit code."""
        if self._code is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, signal.SIGKILL)
            self._code = self._reap()
        return self._code


def spawn(
    main: Callable[[], NoReturn], connection: Connection, *arguments: Path, **popen: Any
) -> subprocess.Popen[Any]:
    """Run `main` in a new interpreter, with the connection's descriptor and the arguments in `sys.argv`.

    The process gets a session of its own, so that Ctrl-C reaches only the parent, and one signal stops the process and
    all its children.
    """
    code = f"from {main.__module__} import {main.__name__} as main; main()"
    command = [sys.executable, "-P", "-u", "-c", code, str(connection.fileno()), *map(str, arguments)]
    return subprocess.Popen(command, pass_fds=[connection.fileno()], start_new_session=True, **popen)


def xla_flags(flags: str) -> dict[str, str]:
    """The environment variable that adds these flags to the user's own."""
    return {"XLA_FLAGS": f"{os.environ.get('XLA_FLAGS', '')} {flags}".strip()} if flags else {}


def ending(code: int) -> str:
    """An exit code in words: "SIGSEGV" or "exit status 3"."""
    return signal.Signals(-code).name if -code in list(signal.Signals) else f"exit status {code}"
