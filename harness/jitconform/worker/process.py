"""The parent's hold on one child: starting it, talking to it within limits, and ending it."""

import os
import signal
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from math import inf
from multiprocessing import Pipe
from pathlib import Path
from tempfile import TemporaryDirectory
from time import monotonic
from typing import Any

import psutil

from jitconform.backends import variables
from jitconform.model.run import Phase
from jitconform.worker import memory, whereabouts
from jitconform.worker.messages import Launch
from jitconform.worker.output import Capture

STAGING = "compiled"
"""In a child's scratch folder, the one that the frameworks take for their compile cache."""

_MAIN = "from jitconform.worker.child import main; main()"
_GLANCE_SECONDS = 0.1


class Died(Exception):
    """Its text is the signal's name or the exit status."""


class Process:
    def __init__(self, launch: Launch, folder: Path, environment: Mapping[str, str]) -> None:
        self._temporary = TemporaryDirectory(prefix="jitconform-", ignore_cleanup_errors=True)
        self._scratch = Path(self._temporary.name)
        (self._scratch / STAGING).mkdir()
        caching = variables.for_caching(self._scratch / STAGING) if launch.cache else {}
        self.capture = Capture(self._scratch)
        self._connection, theirs = Pipe()
        with theirs:
            # Spawned, since a fork of a process that has run XLA hangs; and in a session of its own,
            # so that Ctrl-C reaches the parent alone and one signal stops whatever the child started.
            self._popen = subprocess.Popen(
                [sys.executable, "-P", "-u", "-c", _MAIN, str(theirs.fileno()), self._scratch],
                cwd=folder,
                env={**os.environ, **environment, **caching},
                stdin=subprocess.PIPE,
                stdout=self.capture.files[0],
                stderr=self.capture.files[1],
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        self.pid = self._popen.pid
        self._usage = psutil.Process(self.pid)
        own, args = ("--capture=no", f"--basetemp={self._scratch / 'tmp'}"), launch.args
        end = args.index("--") if "--" in args else len(args)
        self._send(replace(launch, args=(*args[:end], *own, *args[end:])))

    @property
    def is_alive(self) -> bool:
        return self._popen.poll() is None

    @property
    def resident(self) -> int:
        return memory.resident(self._usage)

    @property
    def phase(self) -> Phase | None:
        return whereabouts.last_phase(self._scratch)

    def ask(self, message: object, seconds: float, most_bytes: float = inf) -> Any:
        """The child's answer. Raises `Died`, `TimeoutError`, or `MemoryError` once it holds more than `most_bytes`."""
        deadline = monotonic() + seconds
        self._send(message)
        while not self._connection.poll(min(max(deadline - monotonic(), 0), _GLANCE_SECONDS)):
            # Something that the child forked may hold the pipe open, so its own exit is watched too.
            if not self.is_alive:
                raise Died(self._ending())
            if monotonic() >= deadline:
                raise TimeoutError
            if self.resident > most_bytes:
                raise MemoryError
        try:
            return self._connection.recv()
        except (EOFError, OSError):
            raise Died(self._ending()) from None

    def locate(self, patience: float) -> tuple[Phase | None, str]:
        """The phase and the Python stack of a child that is about to be killed."""
        self._popen.send_signal(whereabouts.STACK_SIGNAL)
        return whereabouts.of_hang(self._scratch, patience)

    def stop(self, patience: float) -> None:
        """Kill it and whatever it started, after `patience` seconds at most for it to tear its fixtures down."""
        self._connection.close()
        try:
            with suppress(subprocess.TimeoutExpired):
                self._popen.wait(patience)
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, signal.SIGKILL)
            self._popen.communicate()
            self.capture.close()
            self._temporary.cleanup()

    def _send(self, message: object) -> None:
        # If the child is dead, waiting for its answer says so.
        with suppress(ConnectionError):
            self._connection.send(message)

    def _ending(self) -> str:
        try:
            code = self._popen.wait(30)
        except subprocess.TimeoutExpired:
            return "a closed connection"
        return signal.Signals(-code).name if -code in list(signal.Signals) else f"exit status {code}"
