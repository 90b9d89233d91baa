"""The score of each framework, in all and by suite."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import floor

from jitconform.reports import markdown
from jitconform.reports.causes import new_failures
from jitconform.reports.results_file import RunRecord
from jitconform.reports.standing import Standing, Tally, by_suite, frameworks_of, tallies

_MOST_SUITES = 24


@dataclass(frozen=True)
class Score:
    """A known failure is still a failure. What is undefined or skipped counts neither way."""

    tally: Tally

    @property
    def right(self) -> int:
        return self.tally[Standing.CONFORMS] + self.tally[Standing.DIFFERS]

    @property
    def judged(self) -> int:
        return self.right + self.tally[Standing.KNOWN] + self.tally[Standing.FAILED]

    @property
    def percentage(self) -> str:
        """Rounded down, so that 100% means every cell."""
        return f"{floor(1000 * self.right / self.judged) / 10:g}%" if self.judged else "-"


@dataclass(frozen=True)
class Scoreboard:
    frameworks: Sequence[str]
    total: Sequence[Score]
    suites: Sequence[tuple[str, Sequence[Score]]]


def scoreboard(record: RunRecord) -> Scoreboard:
    frameworks = frameworks_of(record.results)
    groups = [("", record.results), *by_suite(record.results, _MOST_SUITES).items()]
    counted = [(name, tallies(results)) for name, results in groups]
    (_, total), *suites = ((name, [Score(counts[each]) for each in frameworks]) for name, counts in counted)
    return Scoreboard(frameworks, total, suites)


def as_markdown(record: RunRecord) -> str:
    """The score, and the failures that the ledger does not know."""
    board = scoreboard(record)
    headings = ["Suite", *(markdown.text(record.environment.title(name)) for name in board.frameworks)]
    rows = [[markdown.text(name), *map(_in_words, scores)] for name, scores in board.suites]
    table = markdown.table(headings, [*rows, ["**Total**", *map(_in_words, board.total)]])
    failures = list(markdown.sections([new_failures(record.readable())], everything=False))
    return "\n\n".join(["## jitconform", table, *failures]) + "\n"


def _in_words(score: Score) -> str:
    words = [f"{score.right:,} of {score.judged:,} right"] if score.judged else []
    for each, form in (
        (Standing.KNOWN, "{:,} known"),
        (Standing.NOT_RUN, "**{:,} not run**"),
        (Standing.FAILED, "**{:,} failed**"),
    ):
        words += [form.format(score.tally[each])] if score.tally[each] else []
    return ", ".join(words)
