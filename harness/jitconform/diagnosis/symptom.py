"""What makes two failures the same one, although their programs and inputs differ."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import sqrt
from typing import Self

from jitconform.model.faults import ELEMENT_KINDS, Blame, Fault, Kind
from jitconform.model.result import Outcome, Result
from jitconform.model.run import Phase
from jitconform.model.wording import gist

_GROSS = 1e6
"""An error in ULP beyond which no correct digit is left, so that all larger errors count as the same."""


@dataclass(frozen=True)
class Symptom:
    outcome: Outcome
    kind: Kind | None = None
    error: str | None = None
    phase: Phase | None = None
    words: str = ""
    """The error's message, without the names and numbers that change as a function shrinks."""
    blame: Blame | None = None
    least_ulp: float = 0.0
    """The smallest error that counts. It keeps a gross error from shrinking into a marginal one with another cause."""

    @classmethod
    def of(cls, result: Result, faults: Sequence[Fault] = ()) -> Self:
        """Return the symptom of the worst of `faults`, which are some of the result's faults, or by default all."""
        kind = worst_kind(faults or result.faults)
        ulp = max((fault.ulp or 0 for fault in faults or result.faults if fault.kind is kind), default=0)
        blame = result.blame if kind is worst_kind(result.faults) else None
        return cls(result.outcome, kind, result.error, result.phase, _words(result), blame, sqrt(min(ulp, _GROSS)))

    def recurs_in(self, result: Result) -> bool:
        ends = (self.outcome, self.error, self.phase, self.words)
        if ends != (result.outcome, result.error, result.phase, _words(result)):
            return False
        # A result's blame is that of its worst element.
        if self.leads(result) and self.blame not in (None, result.blame):
            return False
        return not self.kind or any(f.kind is self.kind and (f.ulp or 0) >= self.least_ulp for f in result.faults)

    def leads(self, result: Result) -> bool:
        return worst_kind(result.faults) is self.kind

    def __str__(self) -> str:
        return " ".join(filter(None, (self.kind or self.outcome, self.error and f"({self.error})")))


def worst_kind(faults: Sequence[Fault]) -> Kind | None:
    kinds = (fault.kind for fault in faults)
    return max(kinds, key=lambda kind: ELEMENT_KINDS.index(kind) if kind in ELEMENT_KINDS else 0, default=None)


def _words(result: Result) -> str:
    return gist(result) if result.error else ""
