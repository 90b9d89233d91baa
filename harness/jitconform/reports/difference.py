"""One run against another: what `jitconform diff` says."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import takewhile
from operator import eq

from jitconform.backends import FRAMEWORKS
from jitconform.model.result import Result
from jitconform.model.wording import counted
from jitconform.reports import drift
from jitconform.reports.causes import by_cause, gist, named
from jitconform.reports.changes import GATING, Change, Fate
from jitconform.reports.document import Document, Finding, Section, grouped, largest_first
from jitconform.reports.environment import Environment
from jitconform.reports.standing import Standing, frameworks_of, standing
from jitconform.reports.wording import ending, in_brief

_Both = tuple[Result, Result]
_LISTED = (Fate.REGRESSED, Fate.MISSING, Fate.FIXED, Fate.ERROR_CHANGED, Fate.DRIFTED, Fate.ADDED)
_FEW_SUITES = 2


def difference(found: Sequence[Change], old: Environment, new: Environment) -> Document:
    frameworks = frameworks_of(map(_latest, found))
    fates = grouped(found, lambda change: change.fate)
    sections = []
    for fate in _LISTED:
        findings = []
        for framework, alike in grouped(fates.get(fate, []), lambda change: _latest(change).framework or "").items():
            findings += named(_findings(fate, alike, old, new), framework if len(frameworks) > 1 else None)
        sections.append(Section(fate.capitalize(), findings, urgent=fate in GATING))

    totals = ", ".join(f"{len(fates[fate]):,} {fate}" for fate in Fate if fate in fates)
    notes = [f"{counted(len(found), 'cell')}: {totals}.", *_settings(old, new)]
    if Fate.OTHER_INPUTS in fates:
        notes.append("Cells on other inputs kept their verdicts, but their bits cannot be compared.")
    return Document(", ".join(_heading(framework, old, new) for framework in frameworks), notes, sections)


def _latest(change: Change) -> Result:
    result = change.new or change.old
    assert result is not None
    return result


def _heading(framework: str, old: Environment, new: Environment) -> str:
    before, after = old.title(framework), new.title(framework)
    return before if before == after else f"{before} -> {after.rpartition(' ')[2]}"


def _settings(old: Environment, new: Environment) -> Iterator[str]:
    before, after = old.facts(), new.facts()
    headed = {framework.module for framework in FRAMEWORKS.values()}
    names = [name for name in before | after if before.get(name) != after.get(name) and name not in headed]
    if names:
        changed = (f"{name} {before.get(name, '(none)')} -> {after.get(name, '(none)')}" for name in names)
        yield f"Environment: {'; '.join(changed)}."


def _findings(fate: Fate, found: Sequence[Change], old: Environment, new: Environment) -> list[Finding]:
    both = [(change.old, change.new) for change in found if change.old and change.new]
    match fate:
        case Fate.REGRESSED:
            failing = by_cause([now for _, now in both if not now.ok], new)
            lost = _by([pair for pair in both if pair[1].ok], lambda _, now: f"now {ending(now)}")
            return [*_with_history(failing, both), *lost]
        case Fate.FIXED:
            mended = by_cause([was for was, _ in both if not was.ok], old)
            gained = _by([pair for pair in both if pair[0].ok], lambda *_: "no longer undefined")
            return [*(replace(finding, what=f"was {finding.what}") for finding in mended), *gained]
        case Fate.ERROR_CHANGED:
            return _errors(both)
        case Fate.DRIFTED:
            return drift.findings(both)
        case Fate.MISSING:
            return _missing(found)
    added = grouped(map(_latest, found), lambda result: standing(result) is Standing.FAILED)
    return [*by_cause(added.get(True, []), new), *_lot(added.get(False, []), "new")]


def _with_history(findings: Sequence[Finding], both: Sequence[_Both]) -> Iterator[Finding]:
    earlier = {id(now): was for was, now in both}
    for finding in findings:
        olds = [(earlier[id(now)], now) for now in finding.results]
        if all(not was.ok for was, _ in olds):
            finding = replace(finding, what=f"{finding.what}; was {ending(olds[0][0])}")
        if all(was.input_digest and now.input_digest not in (None, was.input_digest) for was, now in olds):
            finding = replace(finding, what=f"on other inputs, {finding.what}")
        yield finding


def _by(pairs: Sequence[_Both], words: Callable[[Result, Result], str]) -> list[Finding]:
    return largest_first(_finding(alike, what) for what, alike in grouped(pairs, lambda pair: words(*pair)).items())


def _finding(pairs: Sequence[_Both], what: str) -> Finding:
    results = [now for _, now in pairs]
    return Finding(in_brief(results), what, results)


def _errors(pairs: Sequence[_Both]) -> list[Finding]:
    """Another class, phase or kind of fault matters more than another wording."""
    reworded = [pair for pair in pairs if _manner(pair[0]) == _manner(pair[1])]
    others = [pair for pair in pairs if _manner(pair[0]) != _manner(pair[1])]
    findings = _by(others, lambda was, now: f"{_manner(was)} -> {_manner(now)}")
    alike = grouped(reworded, lambda pair: tuple(map(gist, pair))).values()
    return findings + largest_first(_finding(each, _rewording(*each[0])) for each in alike)


def _manner(result: Result) -> str:
    words = ending(result)
    unsaid = [fact for fact in (result.error, result.phase, result.observed) if fact and fact not in words]
    return ", ".join([words, *unsaid])


def _rewording(old: Result, new: Result) -> str:
    """From the word at which the messages part."""
    before, after = (old.message or "").split(), (new.message or "").split()
    shared = sum(takewhile(bool, map(eq, before, after)))
    lead = "... " if shared else ""
    return f"{new.error} reworded: {lead}{' '.join(after[shared:])}; was: {lead}{' '.join(before[shared:])}"


def _missing(found: Sequence[Change]) -> list[Finding]:
    gone = [change.old for change in found if change.old and not change.new]
    unjudged = grouped((change.new for change in found if change.new), lambda result: (result.outcome, gist(result)))
    reasons = [(alike, f"now {alike[0].outcome}: {alike[0].message}") for alike in unjudged.values()]
    return largest_first(f for results, what in [(gone, "not in the new run"), *reasons] for f in _lot(results, what))


def _lot(results: Sequence[Result], what: str) -> list[Finding]:
    """Cells come and go by the suite, so that many of them read best by its name."""
    suites = dict.fromkeys(result.suite or "" for result in results)
    where = f"suites {', '.join(suites)}" if len(suites) > _FEW_SUITES else in_brief(results)
    return [Finding(where, what, results)] if results else []
