"""The parent's side: start a child, wait for it, and turn its death into a result."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from multiprocessing import Pipe
from pathlib import Path
from tempfile import TemporaryDirectory
from time import monotonic
from typing import Any

from jitconform.model.errors import SetupError
from jitconform.model.result import Outcome, Result
from jitconform.model.run import Phase
from jitconform.runner.messages import CannotStart, Finished, Launch, Request
from jitconform.runner.output import Capture, Output

START_SECONDS = 600
"""For collecting and for importing the frameworks, which a cell's own time limit does not cover."""
_MAIN = "from jitconform.runner.child import main; main()"


class Supervisor:
    """Starts a child when one is needed, and another after each that dies."""

    def __init__(self, args: tuple[str, ...], files: tuple[str, ...], folder: Path, timeout: float) -> None:
        self._args, self._files, self._folder, self._timeout = args, files, folder, timeout
        self._child: _Child | None = None

    def run(self, request: Request) -> tuple[Finished | Result, Output]:
        """The item's reports, or a result that says how the child died; and its output. Raises `SetupError`."""
        self._child = self._child or _Child(self._args, self._files, self._folder)
        try:
            self._child.begin(request)
            answer, output = self._child.finish(self._timeout)
        except BaseException:
            self.close(patience=0)
            raise
        if isinstance(answer, Result):
            self.close(patience=0)
        return answer, output

    def close(self, patience: float = 30) -> None:
        """Stop the child, after `patience` seconds at most for it to tear its fixtures down."""
        child, self._child = self._child, None
        if child:
            child.stop(patience)


class _Child:
    def __init__(self, args: tuple[str, ...], files: tuple[str, ...], folder: Path) -> None:
        self._scratch = TemporaryDirectory(prefix="jitconform-", ignore_cleanup_errors=True)
        self._capture = Capture(Path(self._scratch.name))
        self._connection, theirs = Pipe()
        with theirs:
            # Spawned, since a fork of a process that has run XLA hangs; and in a session of its own,
            # so that Ctrl-C reaches the parent alone and one signal stops whatever the child started.
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-u", "-c", _MAIN, str(theirs.fileno())],
                cwd=folder,
                stdin=subprocess.PIPE,
                stdout=self._capture.files[0],
                stderr=self._capture.files[1],
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        own = ("--capture=no", f"--basetemp={Path(self._scratch.name, 'tmp')}")
        end = args.index("--") if "--" in args else len(args)
        self._send(Launch((*args[:end], *own, *args[end:]), files, tuple(sys.path)))

    def begin(self, request: Request) -> None:
        self._send(request)
        try:
            answer = self._receive(monotonic() + START_SECONDS)
        except TimeoutError:
            raise SetupError(f"the runner did not start within {START_SECONDS} seconds") from None
        except EOFError:
            ending = self._ending()
            last_words = self._capture.take().last_words
            raise SetupError(f"the runner ended with {ending} as it started{last_words}") from None
        if isinstance(answer, CannotStart):
            raise SetupError(answer.reason)

    def finish(self, timeout: float) -> tuple[Finished | Result, Output]:
        phase, deadline = None, monotonic() + timeout
        try:
            while isinstance(answer := self._receive(deadline), Phase):
                phase = answer
        except TimeoutError:
            answer = Result(Outcome.TIMED_OUT, f"stopped after {timeout:g} seconds{_at(phase)}", phase=phase)
        except EOFError:
            ending, output = self._ending(), self._capture.take()
            message = f"{ending}{_at(phase)}{output.last_words}"
            return Result(Outcome.CRASHED, message, phase=phase, error=ending), output
        return answer, self._capture.take()

    def stop(self, patience: float) -> None:
        self._connection.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(patience)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.communicate()
        self._capture.close()
        self._scratch.cleanup()

    def _send(self, message: object) -> None:
        # If the child is dead, the next receive says so.
        with suppress(ConnectionError):
            self._connection.send(message)

    def _receive(self, deadline: float) -> Any:
        # Something that the child forked may hold the pipe open, so its own exit is watched too.
        while not self._connection.poll(min(max(deadline - monotonic(), 0), 1)):
            if self._process.poll() is not None:
                raise EOFError
            if monotonic() >= deadline:
                raise TimeoutError
        try:
            return self._connection.recv()
        except ConnectionError:
            raise EOFError from None

    def _ending(self) -> str:
        code = self._process.wait()
        return signal.Signals(-code).name if -code in list(signal.Signals) else f"exit status {code}"


def _at(phase: Phase | None) -> str:
    return f" at {phase}" if phase else ""
