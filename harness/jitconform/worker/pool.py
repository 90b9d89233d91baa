"""Workers for experiments, each with its own XLA flags, forked from a server that has imported the frameworks.

XLA reads its flags once in a process, so each experiment needs a new process, and importing TensorFlow takes seconds. A
fork of a process that has run an op hangs, but the server only imports, so a new worker costs 0.2 seconds.

multiprocessing's forkserver will not do: the user's whole process shares that one server, its children run the user's
`__main__` again, and they outlive a parent that is killed.
"""

import os
import signal
import sys
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import AbstractContextManager
from functools import partial
from importlib import import_module
from itertools import count, islice
from math import inf
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle, send_handle
from pathlib import Path
from subprocess import DEVNULL
from tempfile import TemporaryDirectory
from threading import Event, Lock
from typing import Any, NoReturn, TypeVar

from jitconform.backends import variables
from jitconform.model.errors import InputError
from jitconform.model.result import Result
from jitconform.worker.output import Capture
from jitconform.worker.process import Started, ending, spawn, xla_flags
from jitconform.worker.serving import Answer, become_worker, serve
from jitconform.worker.supervisor import Worker

__all__ = ["Worker", "WorkerPool", "cores", "ending"]

T = TypeVar("T")


class WorkerPool(AbstractContextManager["WorkerPool"]):
    """The `Launcher` of workers that have these frameworks imported. Threads may share it.

    Unless the pool is given an `environment`, its workers see only the CPU.
    """

    def __init__(
        self,
        frameworks: Iterable[str],
        timeout: float = 300,
        memory: float = 8,
        environment: Mapping[str, str] | None = None,
    ) -> None:
        self.timeout, self.memory, self.teardown_seconds = timeout, memory, 0.0
        self._scratch = TemporaryDirectory(prefix="jitconform-", ignore_cleanup_errors=True)
        self._numbers, self._lock = count(), Lock()
        self._control, theirs = Pipe()
        # JAX's cache would serve code without compiling it, and NumPy's threads would not survive a fork.
        overrides = {"JAX_ENABLE_COMPILATION_CACHE": "false", "OPENBLAS_NUM_THREADS": "1", "TMPDIR": self._scratch.name}
        overrides.update(environment or variables.for_worker(["cpu"]))
        with theirs:
            self._server = spawn(
                _main, theirs, env=os.environ | overrides, stdin=DEVNULL, stdout=DEVNULL, stderr=DEVNULL
            )
        drivers = [f"jitconform.backends.{name}.driver" for name in frameworks]
        try:
            self._ask(_ForkServer.preload, sys.path, [*drivers, "jitconform.checks"])
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *_: object) -> None:
        self._server.kill()  # Its workers die with it.
        self._server.wait()
        with self._lock:
            self._control.close()
        self._scratch.cleanup()

    def path(self) -> Path:
        """A new name for a scratch file or folder."""
        return Path(self._scratch.name, str(next(self._numbers)))

    def once(self, function: Callable[..., T], *arguments: Any, flags: str = "", timeout: float = inf) -> T | Result:
        """Make one call in a process of its own."""
        with Worker(self, flags) as worker:
            return worker.call(function, *arguments, timeout=timeout)

    def share(self, jobs: Iterable[T], work: Callable[[Worker, T], object], workers: int) -> None:
        """Do the jobs on `workers` threads, each with its own `Worker`. A job is taken only when a thread is free."""
        queue, lock, stopped = iter(jobs), Lock(), Event()

        def take_jobs() -> None:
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
            for done in as_completed([threads.submit(take_jobs) for _ in range(workers)]):
                done.result()
        finally:
            stopped.set()
            threads.shutdown(wait=False)

    def start(self, connection: Connection, folder: Path, flags: str) -> Started:
        pid = self._ask(_ForkServer.fork, folder, flags, attachment=connection)
        return pid, partial(self._ask, _ForkServer.reap, pid)

    def _ask(self, method: Callable[..., object], *arguments: object, attachment: Connection | None = None) -> Any:
        """Call a method of the server."""
        with self._lock:
            try:
                self._control.send((method, arguments))
                if attachment:
                    send_handle(self._control, attachment.fileno(), self._server.pid)
                return self._control.recv().unwrap()
            except (EOFError, OSError):
                raise InputError(f"the process that starts workers ended with {ending(self._server.wait())}") from None


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class _ForkServer:
    """Runs in the process that workers are forked from."""

    def __init__(self, control: Connection) -> None:
        self._control = control
        self._lifelines: dict[int, int] = {}
        """Maps a worker's process id to the pipe whose closing kills that worker and all that it started."""

    def preload(self, path: list[str], modules: list[str]) -> Answer:
        sys.path[:] = path
        for module in modules:
            try:
                import_module(module)
            except Exception as error:
                return Answer(error=InputError(f"{module} does not import: {type(error).__name__}: {error}"))
        return Answer()

    def fork(self, folder: Path, flags: str) -> Answer:
        """Start a worker on the connection that follows the request. The answer is its process id."""
        with Connection(recv_handle(self._control)) as connection:
            theirs, ours = os.pipe()
            if pid := os.fork():
                os.close(theirs)
                self._lifelines[pid] = ours
                return Answer(pid)
            try:
                os.setsid()
                self._control.close()
                for lifeline in (ours, *self._lifelines.values()):
                    os.close(lifeline)
                for descriptor, file in enumerate(Capture(folder).files, start=1):
                    os.dup2(file.fileno(), descriptor)
                os.environ.update(xla_flags(flags))
                become_worker(theirs)
                serve(connection, folder, survives=Exception)
            finally:
                os._exit(1)

    def reap(self, pid: int) -> Answer:
        """Kill a worker. The answer is its exit code."""
        os.kill(pid, signal.SIGKILL)
        os.close(self._lifelines.pop(pid))
        return Answer(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))


def _main() -> NoReturn:
    control = Connection(int(sys.argv[1]))
    server = _ForkServer(control)
    try:
        while True:
            method, arguments = control.recv()
            control.send(method(server, *arguments))
    finally:
        os._exit(1)  # The connection closes when the pool's owner ends, however it does.
