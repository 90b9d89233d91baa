"""Making a failing reproducer smaller and simpler, while it still fails in the same way."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import islice
from math import inf
from time import monotonic

from jitconform.diagnosis.edits import inputs, programs
from jitconform.diagnosis.reproducer import Proposal, Reproducer
from jitconform.diagnosis.symptom import Symptom
from jitconform.model.faults import Blame, Kind
from jitconform.model.result import Result
from jitconform.oracle.evaluation import values_of

Proposer = Callable[[Reproducer, Result], Iterable[Proposal]]

OF_PROGRAMS: tuple[Proposer, ...] = (
    programs.plainer_calls,
    programs.halves,
    programs.earlier_outputs,
    programs.fewer_steps,
)
EVERYTHING = (*OF_PROGRAMS, inputs.smaller, inputs.plainer, programs.plainer_constants)


@dataclass
class Shrinker:
    """Holds the smallest reproducer so far, with its result."""

    reproducer: Reproducer
    result: Result
    failure: Symptom
    judge: Callable[[Reproducer], Result]
    is_known: Callable[[Result], bool] = lambda _: False
    """Says whether a ledger covers a result. It keeps a new failure from shrinking into a known one."""
    clock: Callable[[], float] = monotonic
    attempts: int = 0
    exhausted: bool = False
    """True if shrinking stopped at a limit, and not for lack of proposals."""
    _tried: set[bytes] = field(default_factory=set)

    def run(self, proposers: Iterable[Proposer] = EVERYTHING, attempts: int = 600, seconds: float = inf) -> None:
        limit, deadline, progress = self.attempts + attempts, self.clock() + seconds, self._can_be_shrunk
        progress &= self.reproducer.program is not None
        while progress:
            progress = False
            for proposer in proposers:
                # After a success the proposals are generated again, and the earlier ones are skipped for this round.
                done = 0
                while tried := self._first(islice(proposer(self.reproducer, self.result), done, None), limit, deadline):
                    done, progress = (done + tried - 1) * (proposer is not programs.halves), True

    @property
    def _can_be_shrunk(self) -> bool:
        """False if the failure is a missing or wrong error that only the case itself says is due.

        An edit can make the inputs valid, and the error would then still seem to be missing.
        """
        kind, eagerly_too = self.failure.kind, self.failure.blame is not Blame.COMPILATION
        is_promised = self.reproducer.cell.case.expect or self.reproducer.has_invalid_input
        is_bare = kind in (Kind.NOT_REFUSED, Kind.WRONG_ERROR) or (kind is Kind.ERROR_DROPPED and eagerly_too)
        return not (is_promised and is_bare)

    def _first(self, proposals: Iterable[Proposal], limit: int, deadline: float) -> int:
        """Accept the first proposal that still fails, and return its position from 1. Return 0 if none fails."""
        for count, proposal in enumerate(proposals, 1):
            if self.attempts >= limit or self.clock() >= deadline:
                self.exhausted = True
                break
            try:
                _require_termination(candidate := proposal())
            except Exception:  # An op's reference may reject ill-formed operands in any way.
                continue
            if (key := candidate.fingerprint) in self._tried:
                continue
            self._tried.add(key)
            self.attempts += 1
            if self._accepts(result := self.judge(candidate)):
                self.reproducer, self.result = candidate, result
                return count
        return 0

    def _accepts(self, result: Result) -> bool:
        stays_in_front = self.failure.leads(result) or not self.failure.leads(self.result)
        return self.failure.recurs_in(result) and stays_in_front and not self.is_known(result)


def _require_termination(candidate: Reproducer) -> None:
    """Raise if an edit has made a loop endless. The NumPy reference soon gives up, where a framework would hang."""
    if candidate.program and "while_loop" in candidate.program.ops:
        values_of(candidate.program, list(candidate.arrays.values()))
