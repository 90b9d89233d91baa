"""Classify each result after the ledger is applied, and score each framework, in total and by suite."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from math import floor

from jitconform.backends import FRAMEWORKS
from jitconform.model.result import PASSES, Outcome, Result
from jitconform.reports.results_file import RunRecord

_MOST_SUITES = 24


class Standing(StrEnum):
    """How a result is counted. The members are in order, and the last needs the most attention."""

    SKIPPED = "skipped"
    EXPECTED = "expected"
    """A `check` failed, inside a test that did not."""
    UNDEFINED = "undefined"
    CONFORMS = "conforms"
    DIFFERS = "differs"
    NOT_RUN = "not-run"
    KNOWN = "known"
    FAILED = "failed"


def standing(result: Result) -> Standing:
    if result.ok:
        return Standing(result.outcome) if result.outcome in PASSES else Standing.SKIPPED
    if result.outcome is Outcome.NOT_RUN:
        return Standing.NOT_RUN
    if result.fails_the_run:
        return Standing.FAILED
    return Standing.EXPECTED if result.caller and not result.known else Standing.KNOWN


def counting(results: Sequence[Result]) -> list[Result]:
    """Return the results that count towards a framework's score.

    That leaves out a `check` that is meant to fail, and one inside a behaviour, which has a result of its own.
    """
    ids = {result.id for result in results}
    return [r for r in results if not r.caller or (r.caller not in ids and standing(r) is not Standing.EXPECTED)]


def frameworks_of(results: Iterable[Result]) -> list[str]:
    found = {result.framework for result in results if result.framework}
    return [name for name in FRAMEWORKS if name in found] + sorted(found - set(FRAMEWORKS))


def tallies(results: Iterable[Result]) -> dict[str | None, Counter[Standing]]:
    """Count the results of each standing, by framework."""
    found: dict[str | None, Counter[Standing]] = defaultdict(Counter)
    for result in results:
        found[result.framework][standing(result)] += 1
    return found


def by_suite(results: Sequence[Result], most: int) -> Mapping[str, list[Result]]:
    """Group the results by suite. If that gives more than `most` groups, use ever higher folders instead."""
    names = {result.suite or "": result.suite or "" for result in results}
    levels = max((name.count("/") for name in names), default=0)
    for level in range(levels, 0, -1):
        if len(set(names.values())) > most:
            names = {suite: "/".join(suite.split("/")[:level]) for suite in names}
    found: dict[str, list[Result]] = {name: [] for name in sorted(names.values())}
    for result in results:
        found[names[result.suite or ""]].append(result)
    return found


@dataclass(frozen=True)
class Score:
    """The share of judged cells that are right.

    A known failure is still a failure. What is undefined or skipped counts neither way.
    """

    tally: Counter[Standing]
    is_whole: bool
    """This is false if the run was cut short. A percentage would then mislead, so there is none."""

    @property
    def right(self) -> int:
        return self.tally[Standing.CONFORMS] + self.tally[Standing.DIFFERS]

    @property
    def judged(self) -> int:
        return self.right + self.tally[Standing.KNOWN] + self.tally[Standing.FAILED]

    @property
    def percentage(self) -> str:
        """Return the share, rounded down so that 100% means every cell."""
        return f"{floor(1000 * self.right / self.judged) / 10:g}%" if self.judged and self.is_whole else "-"


@dataclass(frozen=True)
class Scoreboard:
    frameworks: Sequence[str]
    total: Sequence[Score]
    suites: Sequence[tuple[str, Sequence[Score]]]


def scoreboard(record: RunRecord) -> Scoreboard:
    frameworks, results = frameworks_of(record.results), counting(record.results)
    is_whole = not any(error.cuts_short for error in record.errors)
    counted = [(name, tallies(some)) for name, some in [("", results), *by_suite(results, _MOST_SUITES).items()]]
    (_, total), *suites = ((name, [Score(counts[each], is_whole) for each in frameworks]) for name, counts in counted)
    return Scoreboard(frameworks, total, suites)
