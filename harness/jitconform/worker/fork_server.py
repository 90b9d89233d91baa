"""The process that runners are forked from, and a runner's own side of the pipe.

XLA reads its flags once in a process, so each experiment needs a new one, and importing TensorFlow takes
seconds. A fork of a process that has run an op hangs, but this one only imports: a runner costs 0.2 seconds.
"""

import os
import signal
import sys
import traceback
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle
from time import process_time
from typing import NoReturn

from jitconform.model.errors import InputError, SetupError
from jitconform.model.run import phase_listeners


@dataclass(frozen=True)
class Fork:
    """Followed by the runner's end of its pipe. The answer is its process id."""

    flags: str
    log: str


@dataclass(frozen=True)
class Reap:
    """The answer is the runner's exit code."""

    pid: int


@dataclass(frozen=True)
class Answer:
    value: object = None
    error: Exception | None = None
    seconds: float = 0.0
    """Of CPU time."""


def main() -> NoReturn:
    control = Connection(int(sys.argv[1]))
    try:
        sys.path[:], modules = control.recv()
        try:
            for module in modules:
                import_module(module)
        except Exception as error:
            control.send(Answer(error=InputError(f"{module} does not import: {type(error).__name__}: {error}")))
        else:
            control.send(Answer())
            while True:
                control.send(_obey(control.recv(), control))
    finally:
        # The pipe closes when its owner ends, however it does. No runner outlives that.
        os.killpg(0, signal.SIGKILL)
        os._exit(1)


def _obey(request: Fork | Reap, control: Connection) -> int:
    if isinstance(request, Reap):
        os.kill(request.pid, signal.SIGKILL)
        return os.waitstatus_to_exitcode(os.waitpid(request.pid, 0)[1])
    with Connection(recv_handle(control)) as connection:
        if pid := os.fork():
            return pid
        try:
            control.close()
            _serve(connection, request)
        finally:
            os._exit(1)


def _serve(connection: Connection, request: Fork) -> None:
    log = os.open(request.log, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    os.dup2(log, 2)
    os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} {request.flags}".strip()
    phase_listeners.append(connection.send)
    with suppress(EOFError):
        while True:
            function, arguments = connection.recv()
            os.ftruncate(log, 0)
            try:
                start, value = process_time(), function(*arguments)
                connection.send(Answer(value, seconds=process_time() - start))
            except (InputError, SetupError) as error:
                connection.send(Answer(error=InputError(str(error))))
            except Exception:
                connection.send(Answer(error=RuntimeError(f"in a runner:\n{traceback.format_exc()}")))
