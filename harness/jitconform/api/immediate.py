"""`check` and `assert_conforms`: a case judged at once, in the caller's process."""

import warnings
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from jitconform import checks
from jitconform.api.building import Options, build
from jitconform.model.case import Cell, Function
from jitconform.model.errors import CaseError, InputError, NotApplicable
from jitconform.model.result import FAILURES, PASSES, Outcome, Result
from jitconform.model.wording import describe

if TYPE_CHECKING:
    from jitconform.diagnosis.explanation import Explanation


@dataclass(frozen=True, repr=False)
class Report:
    """The results of all of a case's cells. Printing it explains each."""

    results: tuple[Result, ...]
    _cells: tuple[Cell, ...] = field(default=(), compare=False)

    @property
    def ok(self) -> bool:
        """Whether no outcome is a failure or an error."""
        return all(result.ok for result in self.results)

    def explain(
        self, result: Result | None = None, *, output: str | PathLike[str] = "explained", absltest: bool = False
    ) -> "Explanation":
        """Do for one of the failures, by default the first, what `jitconform explain` does for a cell.

        The script and the bug report go in a new folder under `output`. Print what it returns.
        """
        from jitconform.diagnosis.explanation import Request, explain_here

        result = result or next((each for each in self.results if each.outcome in FAILURES), None)
        if result is None or result not in self.results:
            raise InputError("the report has no such failure to explain")
        cell = next(cell for cell in self._cells if cell.name == result.id)
        return explain_here(cell, result, Request(Path(output), absltest))

    def __repr__(self) -> str:
        counts = Counter(result.outcome for result in self.results)
        totals = ", ".join(f"{counts[outcome]} {outcome}" for outcome in Outcome if outcome in counts)
        return "\n".join([*map(describe, sorted(self.results, key=lambda result: result.ok)), totals])


class ConformanceError(AssertionError):
    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.report = report

    def __str__(self) -> str:
        return "\n".join(describe(result) for result in self.report.results if not result.ok)


def check(function: Function | None = None, /, **options: Unpack[Options]) -> Report:
    """Run a function under the compilers now, and report on it. No ledger is consulted.

    It takes the same arguments as `case`, and warns where it could not judge.
    """
    __tracebackhide__ = True
    return _judge(function, options)


def assert_conforms(function: Function | None = None, /, **options: Unpack[Options]) -> Report:
    """As `check`, but raise an `AssertionError` that explains any failure."""
    __tracebackhide__ = True
    report = _judge(function, options)
    if not report.ok:
        raise ConformanceError(report)
    return report


def _judge(function: Function | None, options: Mapping[str, Any]) -> Report:
    __tracebackhide__ = True
    try:
        case = build(function, options)
    except CaseError as error:
        raise error.with_traceback(None) from None
    results, inapplicable = [], []
    cells = tuple(case.cells(case.devices or ("cpu",)))
    for cell in cells:
        try:
            results.append(checks.run(cell, seed=0))
        except NotApplicable as reason:
            inapplicable.append(cell.labelled(Result(Outcome.SKIPPED, str(reason))))
    # By default the checks are all that apply. One that was asked for is accounted for.
    results += [r for r in inapplicable if case.checks or r.check != "gradients"]

    unjudged = [result for result in results if result.outcome is Outcome.INCONCLUSIVE]
    if not any(result.outcome in PASSES or not result.ok for result in results):
        unjudged = results
    for result in unjudged:
        warnings.warn(describe(result), stacklevel=3)
    return Report(tuple(results), cells)
