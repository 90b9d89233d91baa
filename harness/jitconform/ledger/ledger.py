"""Known faults, each with the cells that it covers and the way in which they fail, and matching results to them."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import copysign, inf, isnan, nextafter
from pathlib import Path
from typing import Self

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from jitconform.model import dtypes
from jitconform.model.faults import Fault, Kind, Span
from jitconform.model.findings import Severity
from jitconform.model.installed import FRAMEWORKS
from jitconform.model.result import COMPILE_ONLY, FAILURES, PASSES, Outcome, Result
from jitconform.model.run import Phase

SEEN, EXPECTED = "seen", "expected"
MAGNITUDES: dict[str, Callable[[float, float], tuple[float, float]]] = {
    "subnormal": lambda tiny, largest: (5e-324, nextafter(tiny, 0)),
    "barely-normal": lambda tiny, largest: (tiny, 4 * tiny),
    "tiny": lambda tiny, largest: (tiny, tiny**0.5),
    "huge": lambda tiny, largest: (largest**0.5, largest),
}
"""Ranges of either sign, from the smallest and the largest normal number of the cell's dtype."""


@dataclass(frozen=True)
class Entry:
    """One known fault. `files.FaultTable` describes each field."""

    name: str
    cells: tuple[str, ...]
    reason: str
    outcome: Outcome
    file: Path
    versions: Mapping[str, SpecifierSet] = field(default_factory=dict)
    upstream: str | None = None
    error: str | None = None
    phase: Phase | None = None
    message: str | None = None
    kinds: tuple[Kind, ...] = ()
    inputs: tuple[Span | str, ...] = ()
    """Ranges, and the names of `MAGNITUDES`."""
    max_ulp: float | None = None
    max_count: int | None = None
    max_error: float | None = None
    max_share: float | None = None
    severity: Severity | None = None
    way_round: str | None = None
    part_of: str | None = None
    """The entry whose cause it shares, and whose severity, way round and link it has unless it gives its own."""
    devices: Mapping[str, str] = field(default_factory=dict)
    """Those that its cause reaches, each as `SEEN` or `EXPECTED`. Without any, its patterns alone decide."""
    only_on: str | None = None
    """In words, the machines that show it, where not all do."""
    ops: tuple[tuple[str, ...], ...] = ()
    """What its cells are made of, where they are not the catalogue's: an op, and then what feeds it."""
    operand: int | None = None
    out_of_range: frozenset[str] = frozenset()
    """The frameworks whose cells it does not cover in the installed versions."""

    def under(self, version: Callable[[str], str | None]) -> Self:
        """The entry as it stands for these versions. A nightly counts as the release that it leads to."""
        unmet = {
            package
            for package, allowed in self.versions.items()
            if (found := version(package)) is None or Version(found).base_version not in allowed
        }

        def is_out(framework: str) -> bool:
            # A fault of XLA reaches each framework in its own releases, so each answers to its own range.
            others = {f.module for name, f in FRAMEWORKS.items() if name != framework}
            return bool(unmet - others if FRAMEWORKS[framework].module in self.versions else unmet)

        return replace(self, out_of_range=frozenset(filter(is_out, FRAMEWORKS)))

    def names(self, result: Result) -> bool:
        if result.framework in self.out_of_range or (self.devices and result.device not in self.devices):
            return False
        if result.check == COMPILE_ONLY and self.outcome is Outcome.DIVERGES:
            return False
        ids = (result.id or "", result.id_on_cpu) if self.devices and result.device == "gpu" else (result.id or "",)
        return any(map(self._pattern.fullmatch, ids))

    def is_due(self, result: Result) -> bool:
        """Whether it names the cell, on a device where it has been seen."""
        return self.devices.get(result.device or "") != EXPECTED and self.names(result)

    def reaches_beyond(self, suites: Collection[str], left_out: Collection[str]) -> bool:
        """Whether it names one of the `left_out` ids, or a suite that is not among `suites`."""
        named = {pattern.partition("::")[0] for pattern in self.cells if "::" in pattern}
        has_run = (any(re.fullmatch(_translate(f"{each}::"), f"{suite}::") for suite in suites) for each in named)
        return not all(has_run) or any(map(self._pattern.fullmatch, left_out))

    def ends_like(self, result: Result) -> bool:
        return (
            result.outcome is self.outcome
            and self.error in (None, result.error)
            and self.phase in (None, result.phase)
            and (self.message or "") in (result.message or "")
        )

    def explains(self, fault: Fault, dtype: str | None = None) -> bool:
        small_enough = self.max_ulp is None or fault.ulp is None or fault.ulp <= self.max_ulp
        small_enough &= self.max_error is None or fault.error is None or fault.error <= self.max_error
        confined = not self.inputs or any(_inside(seen, known) for seen in fault.inputs for known in self.spans(dtype))
        return fault.kind in self.kinds and small_enough and confined and fault.count <= (self.max_count or fault.count)

    def most_in(self, result: Result) -> float:
        """How many of the result's elements its share comes to."""
        return self.max_share * result.elements if self.max_share and result.elements else inf

    def allows(self, counts: Sequence[int], result: Result) -> bool:
        """Whether it may account for so many elements in each of the result's faults."""
        return 0 < sum(counts) <= self.most_in(result) and max(counts) <= (self.max_count or inf)

    def spans(self, dtype: str | None) -> list[Span]:
        """The inputs that it is confined to."""
        return [span for known in self.inputs for span in _spans(known, dtype)]

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        return re.compile("|".join(map(_translate, self.cells)), re.DOTALL)


@dataclass(frozen=True)
class Ledger:
    entries: tuple[Entry, ...] = ()

    def cover(self, result: Result) -> tuple[Entry, ...]:
        """The entries that account for a failure. None do unless, together, they account for all of it."""
        if result.outcome not in FAILURES:
            return ()
        candidates = self._candidates(result)
        if result.outcome is not Outcome.DIVERGES:
            return candidates
        needed, unexplained = _matched(result, candidates)
        return () if unexplained else needed

    def unexplained(self, result: Result) -> tuple[Fault, ...]:
        """The result's faults that no entry accounts for."""
        return _matched(result, self._candidates(result))[1] if result.faults else ()

    def naming(self, result: Result) -> tuple[Entry, ...]:
        return tuple(entry for entry in self.entries if entry.names(result))

    def stale(self, results: Sequence[Result], left_out: Collection[str] = ()) -> list[Entry]:
        """The entries whose cells all ran, and neither needed them nor failed in some new way.

        `left_out` has the ids of the cells that the run did not select. One of those may need an entry.
        """
        used = {name for result in results for name in result.known}
        ran = [result for result in results if result.outcome in (*PASSES, *FAILURES)]
        due = (entry for entry in self.entries if entry.name not in used and not entry.only_on)
        unused = ((entry, list(filter(entry.is_due, ran))) for entry in due)
        unneeded = (entry for entry, cells in unused if cells and all(r.ok or r.known for r in cells))
        suites = {(result.id or "").partition("::")[0] for result in results}
        return [entry for entry in unneeded if not entry.reaches_beyond(suites, left_out)]

    def _candidates(self, result: Result) -> tuple[Entry, ...]:
        return tuple(entry for entry in self.entries if entry.ends_like(result) and entry.names(result))


def _matched(result: Result, entries: Sequence[Entry]) -> tuple[tuple[Entry, ...], tuple[Fault, ...]]:
    """Return the entries that account for some of the result's wrong elements, and the faults that have others."""
    divided = [_by_cause(fault, entries, result) for fault in result.faults]

    def counts(at: int) -> list[int]:
        return [sum(count for causes, count in parts.items() if at in causes) for parts in divided]

    allowed = [at for at, entry in enumerate(entries) if entry.allows(counts(at), result)]
    pairs = zip(result.faults, divided, strict=True)
    unexplained = (fault for fault, parts in pairs if any(causes.isdisjoint(allowed) for causes in parts))
    return tuple(entries[at] for at in allowed), tuple(unexplained)


def _by_cause(fault: Fault, entries: Sequence[Entry], result: Result) -> Mapping[frozenset[int], int]:
    """Count a fault's elements by the positions of the entries that explain them.

    Two causes can meet in one fault. Each element then counts for the entry that explains it and has the most room.
    """

    def causes(part: Fault) -> list[int]:
        return [at for at, entry in enumerate(entries) if entry.explains(part, result.dtype)]

    whole, parts = causes(fault), Counter[frozenset[int]]()
    room = [min(entry.max_count or inf, entry.most_in(result)) for entry in entries]
    for own in map(causes, () if whole else fault.elements):
        if not own:
            return {frozenset(): fault.count}
        parts[frozenset([max(own, key=room.__getitem__)])] += 1
    return parts or {frozenset(whole): fault.count}


def _translate(pattern: str) -> str:
    """A pattern as a regular expression. `*` is anything and `{a,b}` either. Without a suite, any suite will do."""
    # Splitting leaves what was in braces at the odd places.
    parts = enumerate(re.split("[{}]", pattern))
    choices = ([each.strip() for each in part.split(",")] if place % 2 else [part] for place, part in parts)
    regex = "".join(f"(?:{'|'.join(map(re.escape, choice))})" for choice in choices).replace(r"\*", ".*")
    return regex if "::" in pattern else f".*::{regex}"


def _spans(known: Span | str, dtype: str | None) -> list[Span]:
    if isinstance(known, Span):
        return [known]
    if dtype is None or not dtypes.is_inexact(resolved := dtypes.resolve(dtype)):
        return []
    low, high = MAGNITUDES[known](dtypes.tiny(resolved), dtypes.largest(resolved))
    return [Span(low, high), Span(-high, -low)]


def _inside(seen: Span, known: Span) -> bool:
    if isnan(seen.low) or isnan(known.low):
        return isnan(seen.low) and isnan(known.low)
    # The two zeros are told apart only where an entry names one alone.
    if known.low == known.high == seen.low == 0 and copysign(1, known.low) == copysign(1, known.high):
        return seen.high == 0 and copysign(1, known.low) == copysign(1, seen.low)
    return known.low <= seen.low and seen.high <= known.high
