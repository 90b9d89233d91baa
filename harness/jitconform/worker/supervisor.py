"""Calling functions in a worker: holding it to its limits, turning its death into a result, and replacing it."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from functools import partial
from math import inf
from multiprocessing.connection import Connection
from pathlib import Path
from time import monotonic
from typing import Any, Protocol, TypeVar

from jitconform.model import memory
from jitconform.model.errors import InputError, SetupError
from jitconform.model.result import Outcome, Result
from jitconform.worker import phases
from jitconform.worker.output import Output
from jitconform.worker.process import Died, Process, Started
from jitconform.worker.serving import Answer

T = TypeVar("T")

_START_SECONDS = 600
"""The time allowed for collecting and for importing a framework, which a call's own time limit does not cover."""
_MAP_COUNT_SECONDS = 2
"""The interval between counts of a worker's memory maps.

A count takes milliseconds, and no compiler can use up half of the system's limit within the interval.
"""


class Launcher(Protocol):
    """A way to start worker processes, with the limits of each call to them."""

    timeout: float
    """The time limit of one call, in seconds."""
    memory: float
    """The gigabytes that one call may add to its worker."""
    teardown_seconds: float
    """How long a worker that is no longer needed may take to end by itself."""

    def start(self, connection: Connection, folder: Path, flags: str) -> Started:
        """Start a process that serves `connection`, writes to the `Capture` of `folder`, and has these XLA flags."""


class _DiedLoading(SetupError):
    """The worker died while loading a framework, but it was killed or an earlier call may have damaged it.

    The call is therefore tried once more, in a new process.
    """


class Worker(AbstractContextManager["Worker"]):
    """Starts a process when one is needed, and another when that one has died or grown too large."""

    def __init__(self, launcher: Launcher, flags: str = "") -> None:
        self._launcher, self._flags = launcher, flags
        self._process: Process | None = None
        self.seconds = 0.0
        """The CPU time of the calls so far. A call that did not return counts with its wall-clock time."""
        self.output = Output()
        """What the last call printed."""

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._stop(self._launcher.teardown_seconds)

    def close_if_spent(self, most_bytes: float = inf) -> None:
        if self._process and (self._resident > most_bytes or self._is_spent(self._process)):
            self.close()

    def call(
        self,
        function: Callable[..., T],
        *arguments: Any,
        needs: Sequence[Callable[[], None]] = (),
        timeout: float = inf,
        follows_on: bool = False,
    ) -> T | Result:
        """Call a module-level function in the worker. Return its value, or a `Result` that says how the worker died.

        Each of `needs` is called first, once in each process and outside the limits. If one of them fails, this raises
        `SetupError`. `timeout` may shorten the launcher's time limit. `follows_on` says that the call uses what the
        last call compiled, so the process is kept even if it has grown large.
        """
        self._timeout = min(timeout, self._launcher.timeout)
        if not follows_on:
            self.close_if_spent()
        try:
            answer = self._attempt((function, arguments), needs)
        except _DiedLoading:
            answer = self._attempt((function, arguments), needs)
        value: T | Result = answer.unwrap()
        return value

    def _attempt(self, message: object, needs: Sequence[Callable[[], None]]) -> Answer:
        try:
            process = self._process or self._start()
            for need in needs:
                if need not in self._loaded:
                    self._load(process, need)
            answer = self._within_limits(process, message)
        except BaseException:
            self._stop()
            raise
        self.seconds += answer.seconds
        return answer

    def _start(self) -> Process:
        self._process = Process(partial(self._launcher.start, flags=self._flags))
        self._loaded: set[Callable[[], None]] = set()
        self._resident, self._growth, self._is_warm = self._process.resident, 0, False
        self._maps_counted = monotonic()
        return self._process

    def _stop(self, patience: float = 0) -> None:
        process, self._process = self._process, None
        if process:
            with suppress(InputError):  # The pool has closed, and that killed the process.
                process.stop(patience)

    def _is_spent(self, process: Process) -> bool:
        if not process.is_alive or self._growth > memory.MOST_GROWTH:
            return True
        if monotonic() < self._maps_counted + _MAP_COUNT_SECONDS:
            return False
        self._maps_counted = monotonic()
        return memory.is_short_of_maps(process.pid)

    def _load(self, process: Process, need: Callable[[], None]) -> None:
        try:
            process.ask((need, ()), _START_SECONDS).unwrap()
        except InputError as error:
            raise SetupError(str(error)) from None
        except TimeoutError:
            raise SetupError(f"the worker did not start within {_START_SECONDS} seconds") from None
        except Died as death:
            kind = _DiedLoading if self._loaded or str(death) == "SIGKILL" else SetupError
            raise kind(f"the worker ended with {death} as it started{process.capture.take().last_words}") from None
        self._loaded.add(need)
        process.capture.take()  # What a framework prints as it loads belongs to no call.
        self._resident, self._is_warm = process.resident, False

    def _within_limits(self, process: Process, message: object) -> Answer:
        start, timeout, gigabytes = monotonic(), self._timeout, self._launcher.memory
        try:
            answer = process.ask(message, timeout, self._resident + gigabytes * memory.GB)
        except Died as death:
            result = Result(Outcome.CRASHED, str(death), error=str(death))
            return self._lost(process, result, monotonic() - start, patience=None)
        except TimeoutError:
            return self._lost(process, Result(Outcome.TIMED_OUT, f"stopped after {timeout:g} seconds"), timeout, 2)
        except MemoryError:
            result = Result(Outcome.CRASHED, f"stopped past the memory limit of {gigabytes:g} GB", error="memory limit")
            return self._lost(process, result, monotonic() - start, patience=0.2)
        before, self._resident = self._resident, process.resident
        # The first call after a start or a load does not count as growth, since a new process would grow as much.
        self._growth += self._resident - before if self._is_warm else 0
        self._is_warm, self.output = True, process.capture.take()
        return answer

    def _lost(self, process: Process, result: Result, seconds: float, patience: float | None) -> Answer:
        """End the process, and answer with `result` and the phase that the process was in.

        `patience` is how many seconds a running process gets to write its stacks. It is None if the process is dead.
        """
        if patience is None:
            phase, self.output = phases.last_phase(process.folder), process.capture.take()
            last_words = self.output.last_words
        else:
            (phase, stack), output = phases.locate(process.pid, process.folder, patience), process.capture.take()
            self.output, last_words = replace(output, stderr=output.stderr + stack), ""
        self._stop()
        message = f"{result.message}{f' at {phase}' if phase else ''}{last_words}"
        return Answer(replace(result, message=message, phase=phase), seconds=seconds)
