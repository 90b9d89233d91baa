"""Keeping a healthy child, and turning its death into a result."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from time import monotonic

from jitconform.model.errors import SetupError
from jitconform.model.result import Outcome, Result
from jitconform.model.run import Phase
from jitconform.worker import memory
from jitconform.worker.messages import Absent, CannotStart, Finished, Load, Request
from jitconform.worker.output import Output
from jitconform.worker.process import Died, Process

START_SECONDS = 600
"""For collecting and for importing a framework, which a cell's own time limit does not cover."""
_MAP_COUNT_SECONDS = 2
"""Counting maps takes milliseconds, and no compiler can use half of them up in this time."""


@dataclass(frozen=True)
class Limits:
    """Of one item."""

    seconds: float
    gigabytes: float


class _DiedLoading(SetupError):
    """It was killed, or an earlier item may have damaged it. So a new runner gets one try."""


class Supervisor:
    """Starts a child when one is needed, and another when that one has died or grown too large."""

    def __init__(self, start: Callable[[], Process], limits: Limits) -> None:
        self._start, self._limits = start, limits
        self._runner: _Runner | None = None

    def run(self, request: Request) -> tuple[Finished | Absent | Result, Output]:
        """The item's reports, or a result that says how the child died; and its output. Raises `SetupError`."""
        if self._runner and self._runner.is_spent():
            self.close()
        try:
            return self._run(request)
        except _DiedLoading:
            return self._run(request)

    def _run(self, request: Request) -> tuple[Finished | Absent | Result, Output]:
        try:
            self._runner = self._runner or _Runner(self._start())
            answer, output = self._runner.run(request, self._limits)
        except BaseException:
            self.close(patience=0)
            raise
        if isinstance(answer, Result):
            self.close(patience=0)
        return answer, output

    def close(self, patience: float = 30) -> None:
        runner, self._runner = self._runner, None
        if runner:
            runner.process.stop(patience)


class _Runner:
    """One child, with what it has loaded and how it has worn."""

    def __init__(self, process: Process) -> None:
        self.process = process
        self._loaded: dict[Load, object] = {}
        self._resident = self._growth = 0
        self._maps_counted = monotonic()

    def is_spent(self) -> bool:
        if not self.process.is_alive or self._growth > memory.MOST_GROWTH:
            return True
        if monotonic() < self._maps_counted + _MAP_COUNT_SECONDS:
            return False
        self._maps_counted = monotonic()
        return memory.is_short_of_maps(self.process.pid)

    def run(self, request: Request, limits: Limits) -> tuple[Finished | Absent | Result, Output]:
        is_first = any(need not in self._loaded for need in request.needs)
        for need in request.needs:
            if need not in self._loaded:
                self._loaded[need] = self._load(need)
            if isinstance(answer := self._loaded[need], Absent):
                return answer, Output()
        outcome = self._attempt(request, limits)
        before, self._resident = self._resident, self.process.resident
        # What a framework's first item takes, with its fixtures, the next runner would take again.
        self._growth += 0 if is_first else self._resident - before
        return outcome

    def _load(self, need: Load) -> object:
        try:
            answer = self.process.ask(need, START_SECONDS)
        except TimeoutError:
            raise SetupError(f"the runner did not start within {START_SECONDS} seconds") from None
        except Died as death:
            last_words = self.process.capture.take().last_words
            kind = _DiedLoading if self._loaded or str(death) == "SIGKILL" else SetupError
            raise kind(f"the runner ended with {death} as it started{last_words}") from None
        if isinstance(answer, CannotStart):
            raise SetupError(answer.reason)
        self.process.capture.take()  # What a framework prints as it loads belongs to no item.
        self._resident = self.process.resident
        return answer

    def _attempt(self, request: Request, limits: Limits) -> tuple[Finished | Result, Output]:
        process = self.process
        try:
            answer = process.ask(request, limits.seconds, self._resident + limits.gigabytes * memory.GB)
        except Died as death:
            phase, output = process.phase, process.capture.take()
            message = f"{death}{_at(phase)}{output.last_words}"
            return Result(Outcome.CRASHED, message, phase=phase, error=str(death)), output
        except TimeoutError:
            return self._stopped(Result(Outcome.TIMED_OUT, f"stopped after {limits.seconds:g} seconds"))
        except MemoryError:
            message = f"stopped past the memory limit of {limits.gigabytes:g} GB"
            return self._stopped(Result(Outcome.CRASHED, message, error="memory limit"), patience=0.2)
        return answer, process.capture.take()

    def _stopped(self, result: Result, patience: float = 2) -> tuple[Result, Output]:
        (phase, stack), output = self.process.locate(patience), self.process.capture.take()
        result = replace(result, message=f"{result.message}{_at(phase)}", phase=phase)
        return result, replace(output, stderr=output.stderr + stack)


def _at(phase: Phase | None) -> str:
    return f" at {phase}" if phase else ""
