"""A worker's own side: what it sets up as it starts, and the loop in which it answers calls."""

import faulthandler
import fcntl
import inspect
import os
import select
import signal
import sys
import threading
import traceback
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from time import process_time
from types import FrameType
from typing import Any, NoReturn

from jitconform.model.errors import InputError, SetupError
from jitconform.model.run import phase_listeners
from jitconform.worker.phases import PhaseRecorder

_CALLS_USERS_CODE = ("jitconform.", "_pytest.", "unittest.case")


@dataclass(frozen=True)
class Answer:
    value: Any = None
    error: Exception | None = None
    seconds: float = 0.0
    """The CPU time that the call took."""

    def unwrap(self) -> Any:
        if self.error:
            raise self.error
        return self.value


def become_worker(lifeline: int) -> None:
    """Set up a process that leads a session of its own. `lifeline` is a pipe that closes when its parent ends."""
    _die_with_parent(lifeline)
    # If memory runs out, the kernel should kill this process, which loses one call, and not its parent, which would
    # lose the run.
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    faulthandler.enable()
    os.register_at_fork(after_in_child=_confine_fork)


def serve(connection: Connection, folder: Path, survives: type[Exception]) -> None:
    """Answer calls until the supervisor hangs up. An exception of the class `survives` is sent as the answer."""
    recorder, pid = PhaseRecorder(folder), os.getpid()
    phase_listeners.append(recorder.enter)
    with suppress(EOFError):
        while True:
            function, arguments = connection.recv()
            try:
                start, value = process_time(), function(*arguments)
                answer = Answer(value, seconds=process_time() - start)
            except (InputError, SetupError) as error:
                answer = Answer(error=InputError(str(error)))
            except survives:
                answer = Answer(error=RuntimeError(f"in a worker:\n{traceback.format_exc()}"))
            if os.getpid() != pid:  # This is a child that native code forked, which runs no at-fork hook.
                os._exit(0)
            recorder.enter(None)
            connection.send(answer)


def _die_with_parent(lifeline: int) -> None:
    """Have this process group killed once `lifeline` is readable. Nothing writes to it, so that means it has closed."""

    def watch() -> None:
        os.read(lifeline, 1)
        os.killpg(0, signal.SIGKILL)

    if sys.platform == "linux":
        # The kernel sends the signal itself. A thread has to wait for the GIL, which a hang may hold.
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpgrp())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
        if select.select([lifeline], [], [], 0)[0]:
            watch()
    else:
        threading.Thread(target=watch, daemon=True).start()


def _confine_fork() -> None:
    """Make a fork of the worker exit as soon as the user's code that forked returns to its caller.

    The fork would otherwise tear down fixtures that the worker still uses, and answer in the worker's place. A test, a
    fixture, a traced function and a module each have a different caller, so the caller is found on the stack.
    """
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        module = str(frame.f_globals.get("__name__"))
        if module.startswith("multiprocessing."):
            return  # multiprocessing ends its own child processes.
        if module.startswith(_CALLS_USERS_CODE):
            frame.f_trace_opcodes, frame.f_trace = True, _exit_fork
            sys.settrace(lambda *_: None)  # A frame's trace function is called only while there is a global one.
            return


def _exit_fork(_: FrameType, event: str, argument: Any) -> NoReturn:
    """Exit with the status that a script would have after this event."""
    error = argument[1] if event == "exception" else None
    if isinstance(error, SystemExit) and isinstance(error.code, int | None):
        os._exit(error.code or 0)
    if error is None or isinstance(error, StopIteration):  # A fixture's teardown ends with StopIteration.
        os._exit(0)
    try:
        traceback.print_exception(error)
    finally:
        os._exit(1)
