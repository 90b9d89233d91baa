"""Cells that kept their verdicts on the same inputs, and yet changed."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from jitconform.model.result import Result
from jitconform.model.wording import figure
from jitconform.reports import precision
from jitconform.reports.document import Finding, grouped, largest_first
from jitconform.reports.wording import ending, in_brief, subject

_Both = tuple[Result, Result]
_MOST_OPS = 6
"""How many ops get a line each for becoming less accurate, and how many for becoming more so."""


def findings(pairs: Sequence[_Both]) -> list[Finding]:
    """Each pair is the old result and the new."""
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
        return "other bits" if new.ok else "still wrong, with other bits"
    return f"{_conduct(old)} -> {_conduct(new)}"


def _conduct(result: Result) -> str:
    return f"{result.outcome} ({', '.join(result.rules)})" if result.rules else ending(result)


def _moved(trend: str, pairs: Sequence[_Both]) -> Iterator[Finding]:
    by_op = grouped(pairs, lambda pair: subject(pair[1]))
    each = precision.findings(pairs, "->")
    apart = each if len(each) <= _MOST_OPS + 1 else each[:_MOST_OPS]
    for finding in apart:
        yield replace(_together(trend, by_op.pop(finding.where)), where=finding.where, what=f"{trend}, {finding.what}")
    if by_op:
        yield _together(f"{trend} too", [pair for alike in by_op.values() for pair in alike])


def _together(trend: str, pairs: Sequence[_Both]) -> Finding:
    """The line has the errors of the cell that changed most. Each cell's own are its remark."""
    results = [new for _, new in pairs]
    changed = max(pairs, key=_change)
    if errors := _errors(*changed):
        several = f"largest change {errors}, in {subject(changed[1])}" if _change(changed) > 1 else "the same errors"
        trend += f"; {several if len(pairs) > 1 else errors}"
    return Finding(in_brief(results), trend, results, remarks=[_errors(*pair) for pair in pairs])


def _errors(old: Result, new: Result) -> str:
    return f"{figure(old.accuracy.ulp)} -> {figure(new.accuracy.ulp)} ULP" if old.accuracy and new.accuracy else ""


def _change(pair: _Both) -> float:
    ulps = [max(result.accuracy.ulp, precision.ROUNDING) for result in pair if result.accuracy]
    return max(ulps) / min(ulps) if len(ulps) == len(pair) else 0
