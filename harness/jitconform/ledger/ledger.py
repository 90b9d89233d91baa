"""Ledger entries, and matching results to them.

An entry is a known fault of a framework, with patterns for the cells that it covers and the way in which they fail. A
cell is one case under one check, framework, device and dtype.
"""

import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import copysign, inf, isnan, nan, nextafter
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
from jitconform.model.wording import position

SEEN, EXPECTED = "seen", "expected"
MAGNITUDES: dict[str, Callable[[float, float], tuple[float, float]]] = {
    "subnormal": lambda tiny, largest: (5e-324, nextafter(tiny, 0)),
    "barely-normal": lambda tiny, largest: (tiny, 4 * tiny),
    "tiny": lambda tiny, largest: (tiny, tiny**0.5),
    "huge": lambda tiny, largest: (largest**0.5, largest),
}
"""The named ranges of inputs, of either sign, as functions of the dtype's smallest and largest normal numbers."""
NAN_IN_ROW = "nan-in-row"
"""The name for the inputs that share a row with a NaN. It suits an op that works along the last axis."""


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
    """Ranges, the names of `MAGNITUDES`, and `NAN_IN_ROW`."""
    max_ulp: float | None = None
    max_count: int | None = None
    max_error: float | None = None
    max_share: float | None = None
    gives: tuple[str, ...] = ()
    severity: Severity | None = None
    way_round: str | None = None
    part_of: str | None = None
    """The entry with the same cause. Its severity, workaround and link apply unless this entry has its own."""
    devices: Mapping[str, str] = field(default_factory=dict)
    """The devices that have the fault, each as `SEEN` or `EXPECTED`. If there are none, only the patterns decide."""
    only_on: str | None = None
    """A description of the machines that show the fault, where not all do."""
    ops: tuple[tuple[str, ...], ...] = ()
    """The ops that have the fault, where the cells are not the catalogue's. Each is an op and then what feeds it."""
    operand: int | None = None
    """The position of the op's operand that `inputs` describes. Without it, any operand may be within them."""
    out_of_range: frozenset[str] = frozenset()
    """The frameworks whose cells the entry does not cover in the installed versions."""

    def under(self, version: Callable[[str], str | None]) -> Self:
        """Return the entry as it applies to these versions. A nightly counts as the release that it leads to."""
        unmet = {
            package
            for package, allowed in self.versions.items()
            if (installed := version(package)) is None or Version(installed).base_version not in allowed
        }

        def is_out(framework: str) -> bool:
            # A fault of XLA reaches each framework in its own releases, so each is held only to its own range.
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
        """Return whether the entry names the cell, on a device where the fault is not merely expected."""
        return self.devices.get(result.device or "") != EXPECTED and self.names(result)

    def reaches_beyond(self, suites: Collection[str], left_out: Collection[str]) -> bool:
        """Return whether the entry names one of the `left_out` ids, or a suite that is not among `suites`."""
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
        confined |= fault.nan_in_row and NAN_IN_ROW in self.inputs
        return fault.kind in self.kinds and small_enough and confined and fault.count <= (self.max_count or fault.count)

    def most_in(self, result: Result) -> float:
        """Return how many of the result's elements `max_share` allows to be wrong."""
        return self.max_share * result.elements if self.max_share and result.elements else inf

    def allows(self, counts: Sequence[int], result: Result) -> bool:
        """Return whether the entry's limits allow `counts`: how many elements it explains in each fault."""
        return 0 < sum(counts) <= self.most_in(result) and max(counts) <= (self.max_count or inf)

    def spans(self, dtype: str | None) -> list[Span]:
        """Return the ranges of inputs that the fault is confined to, in this dtype."""
        return [span for known in self.inputs for span in _spans(known, dtype)]

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        return re.compile("|".join(map(_translate, self.cells)), re.DOTALL)


@dataclass(frozen=True)
class Ledger:
    entries: tuple[Entry, ...] = ()

    def cover(self, result: Result) -> tuple[Entry, ...]:
        """Return the entries that account for a failure, or none unless together they account for all of it."""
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
        """Return the entries that are no longer needed: all their cells ran, and passed or matched another entry.

        `left_out` has the ids of the cells that the run did not select. An entry that names such a cell is not stale,
        since that cell may need it.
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


def wrong_answer(fault: Fault) -> str | None:
    """Describe a fault as the key `gives` does. Three digits leave room for another machine's rounding."""
    if fault.worst is None:
        return None
    value = re.sub(r"\d+\.\d*(e[-+]?\d+)?", lambda number: f"{float(number[0]):.3g}", fault.worst.compiled)
    return f"{position(fault.worst)} = {value}, {fault.count} wrong"


def _matched(result: Result, entries: Sequence[Entry]) -> tuple[tuple[Entry, ...], tuple[Fault, ...]]:
    """Return the entries that account for some of the wrong elements, and the faults that are not fully explained."""
    divided = [_by_cause(fault, entries, result) for fault in result.faults]

    def counts(at: int) -> list[int]:
        return [sum(count for causes, count in parts.items() if at in causes) for parts in divided]

    allowed = [at for at, entry in enumerate(entries) if entry.allows(counts(at), result)]
    pairs = zip(result.faults, divided, strict=True)
    unexplained = (fault for fault, parts in pairs if any(causes.isdisjoint(allowed) for causes in parts))
    return tuple(entries[at] for at in allowed), tuple(unexplained)


def _by_cause(fault: Fault, entries: Sequence[Entry], result: Result) -> Mapping[frozenset[int], int]:
    """Count a fault's elements by the positions of the entries that explain them.

    One fault can have elements from two causes. Each element then counts for the entry that allows the most elements,
    among the entries that explain it.
    """

    def causes(part: Fault) -> list[int]:
        explaining = ((at, entry) for at, entry in enumerate(entries) if entry.explains(part, result.dtype))
        return [at for at, entry in explaining if not entry.gives or wrong_answer(part) in entry.gives]

    whole, parts = causes(fault), Counter[frozenset[int]]()
    room = [min(entry.max_count or inf, entry.most_in(result)) for entry in entries]
    for explaining in map(causes, () if whole else fault.elements):
        if not explaining:
            return {frozenset(): fault.count}
        parts[frozenset([max(explaining, key=room.__getitem__)])] += 1
    return parts or {frozenset(whole): fault.count}


def _translate(pattern: str) -> str:
    """Return a pattern as a regular expression.

    `*` matches anything, and `{a,b}` matches `a` or `b`. A pattern that names no suite matches in every suite.
    """
    # After the split, the text that was in braces is at the odd indices.
    parts = enumerate(re.split("[{}]", pattern))
    choices = ([each.strip() for each in part.split(",")] if at % 2 else [part] for at, part in parts)
    regex = "".join(f"(?:{'|'.join(map(re.escape, choice))})" for choice in choices).replace(r"\*", ".*")
    return regex if "::" in pattern else f".*::{regex}"


def _spans(known: Span | str, dtype: str | None) -> list[Span]:
    if isinstance(known, Span):
        return [known]
    if known == NAN_IN_ROW:
        return [Span(nan, nan)]
    if dtype is None or not dtypes.is_inexact(resolved := dtypes.resolve(dtype)):
        return []
    low, high = MAGNITUDES[known](dtypes.tiny(resolved), dtypes.largest(resolved))
    return [Span(low, high), Span(-high, -low)]


def _inside(seen: Span, known: Span) -> bool:
    if isnan(seen.low) or isnan(known.low):
        return isnan(seen.low) and isnan(known.low)
    # 0 and -0 are told apart only where an entry names just one of them.
    if known.low == known.high == seen.low == 0 and copysign(1, known.low) == copysign(1, known.high):
        return seen.high == 0 and copysign(1, known.low) == copysign(1, seen.low)
    return known.low <= seen.low and seen.high <= known.high
