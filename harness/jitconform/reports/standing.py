"""What a result counts as in a score, once the ledger has had its say."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from enum import StrEnum
from typing import TypeAlias

from jitconform.backends import FRAMEWORKS
from jitconform.model.result import PASSES, Outcome, Result


class Standing(StrEnum):
    """From the least to the most in need of attention."""

    SKIPPED = "skipped"
    UNDEFINED = "undefined"
    CONFORMS = "conforms"
    DIFFERS = "differs"
    NOT_RUN = "not-run"
    KNOWN = "known"
    FAILED = "failed"


Tally: TypeAlias = Counter[Standing]


def standing(result: Result) -> Standing:
    if result.outcome in (*PASSES, Outcome.NOT_RUN):
        return Standing(result.outcome)
    if result.ok:
        return Standing.SKIPPED
    return Standing.KNOWN if result.known or result.xfail else Standing.FAILED


def frameworks_of(results: Iterable[Result]) -> list[str]:
    found = {result.framework for result in results if result.framework}
    return [name for name in FRAMEWORKS if name in found] + sorted(found - set(FRAMEWORKS))


def tallies(results: Iterable[Result]) -> dict[str | None, Tally]:
    """By framework."""
    found: dict[str | None, Tally] = defaultdict(Counter)
    for result in results:
        found[result.framework][standing(result)] += 1
    return found


def by_suite(results: Sequence[Result], most: int) -> Mapping[str, list[Result]]:
    """Suites stand under their folder's name, as far up as it takes to have at most `most`."""
    names = {result.suite or "": result.suite or "" for result in results}
    levels = max((name.count("/") for name in names), default=0)
    for level in range(levels, 0, -1):
        if len(set(names.values())) > most:
            names = {suite: "/".join(suite.split("/")[:level]) for suite in names}
    found: dict[str, list[Result]] = {name: [] for name in sorted(names.values())}
    for result in results:
        found[names[result.suite or ""]].append(result)
    return found
