"""Matching results to known faults."""

from collections.abc import Sequence
from dataclasses import dataclass

from jitconform.ledger.entry import Entry
from jitconform.model.result import FAILURES, PASSES, Fault, Outcome, Result


@dataclass(frozen=True)
class Ledger:
    entries: tuple[Entry, ...] = ()

    def cover(self, result: Result) -> tuple[Entry, ...]:
        """The entries that account for a failure. None do unless, together, they account for all of it."""
        candidates = self._candidates(result)
        if result.outcome is not Outcome.DIVERGES:
            return candidates
        if self.unexplained(result):
            return ()
        return tuple(entry for entry in candidates if any(entry.explains(f, result.dtype) for f in result.faults))

    def unexplained(self, result: Result) -> tuple[Fault, ...]:
        candidates = self._candidates(result)
        return tuple(f for f in result.faults if not any(entry.explains(f, result.dtype) for entry in candidates))

    def naming(self, result: Result) -> tuple[Entry, ...]:
        return tuple(entry for entry in self.entries if entry.names(result))

    def stale(self, results: Sequence[Result]) -> list[Entry]:
        """The entries whose cells ran, and neither needed them nor failed in some new way."""
        used = {name for result in results for name in result.known}
        ran = [result for result in results if result.outcome in (*PASSES, *FAILURES)]
        due = (entry for entry in self.entries if entry.name not in used and not entry.only_on)
        unused = ((entry, list(filter(entry.names, ran))) for entry in due)
        return [entry for entry, cells in unused if cells and all(r.ok or r.known for r in cells)]

    def _candidates(self, result: Result) -> tuple[Entry, ...]:
        return tuple(entry for entry in self.entries if entry.ends_like(result) and entry.names(result))
