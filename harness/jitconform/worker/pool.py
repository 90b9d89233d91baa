"""Fresh processes to experiment in, each under XLA flags of its own. A death is an answer like any other."""

import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import AbstractContextManager, suppress
from itertools import count, islice
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from multiprocessing.reduction import send_handle
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event, Lock
from time import monotonic
from typing import Any, TypeVar

from jitconform.model.errors import InputError
from jitconform.model.result import Outcome, Result
from jitconform.model.run import Phase
from jitconform.worker.fork_server import Answer, Fork, Reap
from jitconform.worker.output import Output

T = TypeVar("T")

_MAIN = "from jitconform.worker.fork_server import main; main()"
_LIFETIME = 400
"""Calls after which a worker is replaced. Neither framework frees all that a compile takes."""


class WorkerPool(AbstractContextManager["WorkerPool"]):
    """Hands out workers that have these frameworks imported. Threads may share it."""

    def __init__(self, frameworks: Iterable[str], timeout: float = 300) -> None:
        self.timeout = timeout
        self._scratch = TemporaryDirectory(prefix="jitconform-", ignore_cleanup_errors=True)
        self._numbers, self._lock = count(), Lock()
        self._control, theirs = Pipe()
        # A cache would serve code without compiling it, and threads of NumPy's would not survive a fork.
        environment = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false", "OPENBLAS_NUM_THREADS": "1"}
        with theirs:
            self._nursery = subprocess.Popen(
                [sys.executable, "-P", "-c", _MAIN, str(theirs.fileno())],
                env=environment | {"TMPDIR": self._scratch.name},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        drivers = [f"jitconform.backends.{name}.driver" for name in frameworks]
        try:
            _unwrapped(self._ask((sys.path, [*drivers, "jitconform.diagnosis.specimen"])))
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *_: object) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._nursery.pid, signal.SIGKILL)
        self._nursery.wait()
        with self._lock:
            self._control.close()
        self._scratch.cleanup()

    def path(self) -> Path:
        """A new name for a scratch file or folder."""
        return Path(self._scratch.name, str(next(self._numbers)))

    def once(self, function: Callable[..., T], *arguments: Any, flags: str = "") -> T | Result:
        """One call in a process of its own."""
        with Worker(self, flags) as worker:
            return worker.call(function, *arguments)

    def share(self, jobs: Iterable[T], work: Callable[["Worker", T], object], workers: int) -> None:
        """Do the jobs on that many threads, each with a worker. A job is taken only when a thread is free."""
        queue, lock, stopped = iter(jobs), Lock(), Event()

        def serve() -> None:
            with Worker(self) as worker:
                while not stopped.is_set():
                    with lock:
                        taken = list(islice(queue, 1))
                    if not taken:
                        return
                    work(worker, taken[0])

        # After an error or Ctrl-C, the threads end when the pool closes and their workers die.
        threads = ThreadPoolExecutor(workers)
        try:
            for done in as_completed([threads.submit(serve) for _ in range(workers)]):
                done.result()
        finally:
            stopped.set()
            threads.shutdown(wait=False)

    def _ask(self, request: object, attachment: Connection | None = None) -> Any:
        with self._lock:
            try:
                self._control.send(request)
                if attachment:
                    send_handle(self._control, attachment.fileno(), self._nursery.pid)
                return self._control.recv()
            except (EOFError, OSError):
                raise InputError(f"the process that starts workers ended with {ending(self._nursery.wait())}") from None


class Worker(AbstractContextManager["Worker"]):
    """Starts a process when one is needed, and another after each that dies."""

    def __init__(self, pool: WorkerPool, flags: str = "") -> None:
        self._pool, self._flags, self._log = pool, flags, pool.path()
        self._process: tuple[int, Connection] | None = None
        self._calls = 0
        self.seconds = 0.0
        """The CPU time of its calls so far. One that did not return counts with its wall-clock time."""

    def __exit__(self, *_: object) -> None:
        with suppress(InputError):
            self._stop()

    def call(self, function: Callable[..., T], *arguments: Any) -> T | Result:
        """What a module-level function returns there, or a result that says how the process died."""
        connection, timeout = self._connection(), self._pool.timeout
        start, phase = monotonic(), None
        try:
            connection.send((function, arguments))
            while connection.poll(max(start + timeout - monotonic(), 0)):
                if isinstance(message := connection.recv(), Answer):
                    self.seconds += message.seconds
                    value: T = _unwrapped(message)
                    return value
                phase = message if isinstance(message, Phase) else phase
        except (EOFError, ConnectionError):
            self.seconds += monotonic() - start
            how, words = ending(self._stop()), Output("", self._log.read_text(errors="replace")).last_words
            return Result(Outcome.CRASHED, f"{how}{_at(phase)}{words}", phase=phase, error=how)
        self._stop()
        self.seconds += timeout
        return Result(Outcome.TIMED_OUT, f"stopped after {timeout:g} seconds{_at(phase)}", phase=phase)

    def _connection(self) -> Connection:
        self._calls += 1
        if self._calls % _LIFETIME == 0:
            self._stop()
        if self._process is None:
            ours, theirs = Pipe()
            with theirs:
                self._process = self._pool._ask(Fork(self._flags, str(self._log)), theirs), ours
        return self._process[1]

    def _stop(self) -> int:
        process, self._process = self._process, None
        if process is None:
            return 0
        with process[1]:
            return int(self._pool._ask(Reap(process[0])))


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def ending(code: int) -> str:
    return signal.Signals(-code).name if -code in list(signal.Signals) else f"exit status {code}"


def _at(phase: Phase | None) -> str:
    return f" at {phase}" if phase else ""


def _unwrapped(answer: Answer) -> Any:
    if answer.error:
        raise answer.error
    return answer.value
