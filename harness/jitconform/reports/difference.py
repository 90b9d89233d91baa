"""Describe how one run differs from another, for `jitconform diff`."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import takewhile
from operator import eq

from jitconform.backends import FRAMEWORKS
from jitconform.model.result import Result
from jitconform.model.wording import counted, ending, figure, subject
from jitconform.reports import precision
from jitconform.reports.changes import GATING, CellChange, Fate
from jitconform.reports.environment import Environment
from jitconform.reports.groups import (
    Both,
    CellGroup,
    Document,
    Section,
    by_cause,
    by_caveat,
    grouped,
    in_brief,
    is_new_failure,
    largest_first,
    likeness,
    named,
)
from jitconform.reports.results_file import RunRecord
from jitconform.reports.scores import frameworks_of

_LISTED = (Fate.REGRESSED, Fate.MISSING, Fate.FIXED, Fate.ERROR_CHANGED, Fate.NEW_CAVEAT, Fate.DRIFTED, Fate.ADDED)
_FEW_SUITES = 2
_MOST_OPS = 6
"""This many ops get a line each for becoming less accurate, and as many for becoming more accurate."""


def difference(found: Sequence[CellChange], old_run: RunRecord, new_run: RunRecord) -> Document:
    old, new = old_run.environment, new_run.environment
    frameworks = frameworks_of(map(_latest, found))
    fates = grouped(found, lambda change: change.fate)
    sections = []
    for fate in _LISTED:
        groups = []
        for framework, alike in grouped(fates.get(fate, []), lambda change: _latest(change).framework or "").items():
            groups += named(_groups(fate, alike, old, new), framework if len(frameworks) > 1 else None)
        sections.append(Section(fate.capitalize(), groups, urgent=fate in GATING))

    totals = ", ".join(f"{len(fates[fate]):,} {fate}" for fate in Fate if fate in fates)
    notes = [f"{counted(len(found), 'cell')}: {totals}."]
    for age, run in (("new", new_run), ("old", old_run)):
        notes += [f"The {age} run failed: {line}" for line in run.complaints()]
    notes += _settings(old, new)
    if Fate.OTHER_INPUTS in fates:
        notes.append("Cells whose inputs changed kept their verdicts, but their bits cannot be compared.")
    return Document(", ".join(_heading(framework, old, new) for framework in frameworks), notes, sections)


def _latest(change: CellChange) -> Result:
    result = change.new or change.old
    assert result is not None
    return result


def _heading(framework: str, old: Environment, new: Environment) -> str:
    after = new.version(framework)
    return old.title(framework) + ("" if old.version(framework) == after else f" -> {after}")


def _settings(old: Environment, new: Environment) -> Iterator[str]:
    before, after = old.facts(), new.facts()
    headed = {framework.module for framework in FRAMEWORKS.values()}
    names = [name for name in before | after if before.get(name) != after.get(name) and name not in headed]
    if names:
        changed = (f"{name} {before.get(name, '(none)')} -> {after.get(name, '(none)')}" for name in names)
        yield f"Environment: {'; '.join(changed)}."


def _groups(fate: Fate, found: Sequence[CellChange], old: Environment, new: Environment) -> list[CellGroup]:
    both = [(change.old, change.new) for change in found if change.old and change.new]
    match fate:
        case Fate.REGRESSED:
            failing = by_cause([now for _, now in both if not now.ok], new)
            lost = _by([pair for pair in both if pair[1].ok], lambda _, now: f"now {ending(now)}")
            return [*_with_history(failing, both), *lost]
        case Fate.FIXED:
            mended = by_cause([was for was, _ in both if not was.ok], old)
            gained = _by([pair for pair in both if pair[0].ok], lambda *_: "no longer undefined")
            return [*(replace(group, what=f"was {group.what}") for group in mended), *gained]
        case Fate.ERROR_CHANGED:
            return _errors(both)
        case Fate.NEW_CAVEAT:
            earlier = {id(now): was.caveats for was, now in both}
            return by_caveat((now for _, now in both), lambda now, name: name not in earlier[id(now)])
        case Fate.DRIFTED:
            return _drift(both)
        case Fate.MISSING:
            return _missing(found)
    added = grouped(map(_latest, found), is_new_failure)
    return [*by_cause(added.get(True, []), new), *_one_group(added.get(False, []), "new")]


def _with_history(groups: Sequence[CellGroup], both: Sequence[Both]) -> Iterator[CellGroup]:
    earlier = {id(now): was for was, now in both}
    for group in groups:
        olds = [(earlier[id(now)], now) for now in group.results]
        if all(not was.ok for was, _ in olds):
            group = replace(group, what=f"{group.what}; was {ending(olds[0][0])}")
        if all(was.input_digest and now.input_digest not in (None, was.input_digest) for was, now in olds):
            group = replace(group, what=f"on other inputs, {group.what}")
        yield group


def _by(pairs: Sequence[Both], words: Callable[[Result, Result], str]) -> list[CellGroup]:
    return largest_first(_group(alike, what) for what, alike in grouped(pairs, lambda pair: words(*pair)).items())


def _group(pairs: Sequence[Both], what: str) -> CellGroup:
    results = [now for _, now in pairs]
    return CellGroup(in_brief(results), what, results)


def _errors(pairs: Sequence[Both]) -> list[CellGroup]:
    """Group the cells whose error changed. A new class, phase or kind of fault comes before a new wording."""
    reworded = [pair for pair in pairs if _failure_mode(pair[0]) == _failure_mode(pair[1])]
    others = [pair for pair in pairs if _failure_mode(pair[0]) != _failure_mode(pair[1])]
    groups = _by(others, lambda was, now: f"{_failure_mode(was)} -> {_failure_mode(now)}")
    alike = grouped(reworded, lambda pair: tuple(map(likeness, pair))).values()
    return groups + largest_first(_group(each, _rewording(*each[0])) for each in alike)


def _failure_mode(result: Result) -> str:
    words = ending(result)
    unsaid = [fact for fact in (result.error, result.phase, result.observed) if fact and fact not in words]
    return ", ".join([words, *unsaid])


def _rewording(old: Result, new: Result) -> str:
    """Quote both messages, from the first word in which they differ."""
    before, after = (old.message or "").split(), (new.message or "").split()
    shared = sum(takewhile(bool, map(eq, before, after)))
    lead = "... " if shared else ""
    return f"{new.error} reworded: {lead}{' '.join(after[shared:])}; was: {lead}{' '.join(before[shared:])}"


def _missing(found: Sequence[CellChange]) -> list[CellGroup]:
    gone = [change.old for change in found if change.old and not change.new]
    unjudged = grouped(
        (change.new for change in found if change.new), lambda result: (result.outcome, likeness(result))
    )
    reasons = [(alike, f"now {alike[0].outcome}: {alike[0].message}") for alike in unjudged.values()]
    return largest_first(
        g for results, what in [(gone, "not in the new run"), *reasons] for g in _one_group(results, what)
    )


def _one_group(results: Sequence[Result], what: str) -> list[CellGroup]:
    """Return one group for cells that were added or removed. If they span many suites, name the suites instead."""
    suites = dict.fromkeys(result.suite or "" for result in results)
    where = f"suites {', '.join(suites)}" if len(suites) > _FEW_SUITES else in_brief(results)
    return [CellGroup(where, what, results)] if results else []


def _drift(pairs: Sequence[Both]) -> list[CellGroup]:
    """Group the cells that changed but kept their verdicts and inputs. Each pair is the old result and the new."""
    trends = grouped(pairs, lambda pair: _trend(*pair))
    less, more = (list(_moved(trend, trends.pop(trend, []))) for trend in ("less accurate", "more accurate"))
    return [*less, *more, *largest_first(_together(trend, alike) for trend, alike in trends.items())]


def _trend(old: Result, new: Result) -> str:
    other_bits = old.output_digest and new.output_digest and old.output_digest != new.output_digest
    if other_bits and precision.is_better(old, new):
        return "less accurate"
    if other_bits and precision.is_better(new, old):
        return "more accurate"
    if other_bits and old.outcome is new.outcome:
        return "different bits" if new.ok else "still wrong, with different bits"
    return f"{_behaviour(old)} -> {_behaviour(new)}"


def _behaviour(result: Result) -> str:
    return f"{result.outcome} ({', '.join(result.rules)})" if result.rules else ending(result)


def _moved(trend: str, pairs: Sequence[Both]) -> Iterator[CellGroup]:
    by_op = grouped(pairs, lambda pair: subject(pair[1]))
    each = precision.by_op(pairs, "->")
    apart = each if len(each) <= _MOST_OPS + 1 else each[:_MOST_OPS]
    for group in apart:
        yield replace(_together(trend, by_op.pop(group.where)), where=group.where, what=f"{trend}, {group.what}")
    if by_op:
        yield _together(f"{trend} too", [pair for alike in by_op.values() for pair in alike])


def _together(trend: str, pairs: Sequence[Both]) -> CellGroup:
    """Return one group that quotes the errors of the cell that changed most. Each cell's remark has its own."""
    results = [new for _, new in pairs]
    changed = max(pairs, key=_change)
    if errors := _ulps(*changed):
        several = f"largest change {errors}, in {subject(changed[1])}" if _change(changed) > 1 else "the same errors"
        trend += f"; {several if len(pairs) > 1 else errors}"
    return CellGroup(in_brief(results), trend, results, remarks=[_ulps(*pair) for pair in pairs])


def _ulps(old: Result, new: Result) -> str:
    return f"{figure(old.accuracy.ulp)} -> {figure(new.accuracy.ulp)} ULP" if old.accuracy and new.accuracy else ""


def _change(pair: Both) -> float:
    ulps = [max(result.accuracy.ulp, precision.ROUNDING) for result in pair if result.accuracy]
    return max(ulps) / min(ulps) if len(ulps) == len(pair) else 0
