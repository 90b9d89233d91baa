"""Classify what became of each cell between two runs."""

import re
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

from jitconform.model.faults import Kind
from jitconform.model.result import DEATHS, PASSES, Outcome, Result
from jitconform.reports.results_file import RunError, RunRecord


class Fate(StrEnum):
    REGRESSED = "regressed"
    MISSING = "missing"
    FIXED = "fixed"
    ERROR_CHANGED = "error changed"
    NEW_CAVEAT = "new caveat"
    DRIFTED = "drifted"
    ADDED = "added"
    OTHER_INPUTS = "on other inputs"
    """The verdict is the same, but the inputs differ, so the bits cannot be compared."""
    ONE_DEVICE = "confined to one device"
    UNCHANGED = "unchanged"


GATING = (Fate.REGRESSED, Fate.MISSING)

_QUIET = (Fate.UNCHANGED, Fate.OTHER_INPUTS, Fate.DRIFTED)
_SKIPS = (Outcome.SKIPPED, Outcome.INCONCLUSIVE)
_COMPARED_LENGTH = 250
_MORE_VALUES, _FEW, _LARGER_ERROR = 1.5, 2, 4
"""A failure may grow by this much, since another release rounds differently and moves a few values over budget."""


@dataclass(frozen=True)
class CellChange:
    """A cell's results in the old run and in the new. At least one of the two is present."""

    fate: Fate
    old: Result | None
    new: Result | None


def changes(old: RunRecord, new: RunRecord) -> list[CellChange]:
    """Return each cell's fate. If each run used a single, different device, match the cells across devices."""
    # A file without a status is from before caveats and calls of `check` were recorded, so it cannot have any.
    both_recent = old.status is not None and new.status is not None
    if not both_recent:
        old, new = (replace(run, results=tuple(r for r in run.results if not r.caller)) for run in (old, new))
    devices = [{result.device for result in record.results} for record in (old, new)]
    across = len(devices[0]) == len(devices[1]) == 1 and devices[0] != devices[1]
    before, after = (_keyed(record.results, across) for record in (old, new))
    cases = [set(map(_case, record.results)) for record in (old, new)]
    confined = cases[0] ^ cases[1] if across else set()
    frameworks = {r.framework for r in old.results} & {r.framework for r in new.results}
    entries = {fault.name for fault in new.environment.ledger}

    found = []
    for key, either in (before | after).items():
        was, now = before.get(key), after.get(key)
        is_confined = _case(either) in confined and either.framework in frameworks
        fate = Fate.ONE_DEVICE if is_confined else _fate(was, now, entries)
        if fate in _QUIET and both_recent and was and now and set(now.caveats) - set(was.caveats):
            fate = Fate.NEW_CAVEAT
        found.append(CellChange(fate, was, now))
    return found


def gating_errors(old: RunRecord, new: RunRecord) -> list[RunError]:
    """Return the new run's errors that cut it short, or that the old run did not have."""
    before = {(error.kind, error.where) for error in old.errors}
    return [error for error in new.errors if error.cuts_short or (error.kind, error.where) not in before]


def _case(result: Result) -> Hashable:
    return result.suite, result.case, result.framework


def _keyed(results: Sequence[Result], across_devices: bool) -> dict[Hashable, Result]:
    """Key each result by its identity and a count, since a user's file may share its ids with a built-in suite."""
    keyed: dict[Hashable, Result] = {}
    seen: Counter[Hashable] = Counter()
    for result in sorted(results, key=lambda result: not result.built_in):
        name = (_case(result), result.check, result.tested_dtype, result.variant) if across_devices else result.id
        seen[name] += 1
        keyed[name, seen[name]] = result
    return keyed


def _fate(old: Result | None, new: Result | None, entries: set[str]) -> Fate:
    if old is None or old.outcome is Outcome.NOT_RUN:
        return Fate.ADDED if new and new.outcome is not Outcome.NOT_RUN else Fate.UNCHANGED
    if new is None or new.outcome is Outcome.NOT_RUN:
        return Fate.MISSING
    if set(new.disallowed) - set(old.disallowed):
        return Fate.REGRESSED
    if new.outcome is Outcome.INCONCLUSIVE and old.outcome is Outcome.DIVERGES and old.input_digest == new.input_digest:
        # The elements that can be judged are the same few as before, and now none of them is wrong.
        return Fate.FIXED if new.elements else Fate.MISSING
    if new.outcome in _SKIPS:
        return Fate.UNCHANGED if old.outcome in _SKIPS else Fate.MISSING
    if old.ok != new.ok:
        return Fate.REGRESSED if old.ok else Fate.FIXED
    if old.outcome in _SKIPS:
        return Fate.ADDED
    if old.outcome in PASSES and (old.outcome is Outcome.UNDEFINED) != (new.outcome is Outcome.UNDEFINED):
        return Fate.FIXED if old.outcome is Outcome.UNDEFINED else Fate.REGRESSED
    fate = _same_verdict(old, new)
    return Fate.REGRESSED if not new.ok and _is_worse(old, new, fate, entries) else fate


def _same_verdict(old: Result, new: Result) -> Fate:
    if (old.error, old.phase) != (new.error, new.phase) or (not new.ok and old.outcome is not new.outcome):
        return Fate.ERROR_CHANGED
    if old.input_digest and new.input_digest and old.input_digest != new.input_digest:
        return Fate.OTHER_INPUTS
    if old.kinds != new.kinds or (new.error and _is_reworded(old, new)):
        return Fate.ERROR_CHANGED
    if old.observed != new.observed:
        return Fate.DRIFTED if new.ok and not new.error else Fate.ERROR_CHANGED
    other_bits = old.output_digest and new.output_digest and old.output_digest != new.output_digest
    return Fate.DRIFTED if other_bits or old.outcome is not new.outcome else Fate.UNCHANGED


def _is_reworded(old: Result, new: Result) -> bool:
    """Return whether the messages differ, other than in a source line's number or in where a long one was cut."""
    before, after = (re.sub(r"(\.(?:py|cc|h)):\d+", r"\1", result.message or "") for result in (old, new))
    return before[:_COMPARED_LENGTH] != after[:_COMPARED_LENGTH]


def _is_worse(old: Result, new: Result, fate: Fate, entries: set[str]) -> bool:
    """Return whether a failure has become a crash or a hang, has grown, or no longer fits its ledger entry."""
    outgrown = bool(old.known) and not new.known and entries.issuperset(old.known) and fate is not Fate.UNCHANGED
    has_grown = (
        fate in (Fate.DRIFTED, Fate.ERROR_CHANGED) and old.input_digest == new.input_digest and _has_grown(old, new)
    )
    return outgrown or has_grown or (new.outcome in DEATHS and old.outcome not in DEATHS)


def _has_grown(old: Result, new: Result) -> bool:
    """Return whether the new values are wrong in a new way, in many more places, or by much more."""
    if not (old.worst and new.worst):
        return False
    counts = [sum(fault.count for fault in each.faults) for each in (old, new)]
    errors = [max(fault.ulp or 0 for fault in each.faults) for each in (old, new)]
    is_wider = counts[1] > _MORE_VALUES * counts[0] + _FEW
    return bool(set(new.kinds) - {*old.kinds, Kind.ZERO_SIGN}) or is_wider or errors[1] > _LARGER_ERROR * errors[0]
