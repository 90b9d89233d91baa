"""The summary at the end of a run, on one screen: each suite under each framework, then what needs attention."""

from collections.abc import Iterator, Mapping, Sequence

from jitconform.ledger.entry import Entry
from jitconform.model.result import Result
from jitconform.model.wording import counted, shortened, visible
from jitconform.reports.causes import new_failures
from jitconform.reports.columns import Columns, screen_size
from jitconform.reports.results_file import RunRecord
from jitconform.reports.standing import Standing, by_suite, frameworks_of, standing, tallies

_MOST_SUITES, _MOST_CAUSES, _MOST_STALE = 16, 10, 5
_LONGEST_SUITE = 40

_Headings = Mapping[str, Sequence[Standing]]
_PASSING = (Standing.CONFORMS, Standing.DIFFERS, Standing.UNDEFINED)
_OTHERS: _Headings = {
    "known": [Standing.KNOWN],
    "skipped": [Standing.SKIPPED],
    "not-run": [Standing.NOT_RUN],
    "FAILED": [Standing.FAILED],
}
_WIDE: _Headings = {**{str(each): [each] for each in _PASSING}, **_OTHERS}
_NARROW: _Headings = {"passed": _PASSING, **_OTHERS}
_ALWAYS = ("conforms", "passed", "known", "FAILED")


def summary(record: RunRecord, stale: Sequence[Entry], *, verbose: bool = False) -> Iterator[str]:
    width, _ = screen_size()
    suites = _suites(record.results)
    table = _table(record, suites, _WIDE)
    yield from table if max(map(len, table)) <= width else _table(record, suites, _NARROW)
    yield from _failures(record, width, None if verbose else _MOST_CAUSES)
    if stale:
        yield "\nStale ledger entries, whose cells ran and no longer fail that way:"
        shown = stale if verbose else stale[:_MOST_STALE]
        yield from ("  " + visible(f"{entry.name}, in {entry.file.name}") for entry in shown)
        yield from _and_more(len(stale) - len(shown))


def _suites(results: Sequence[Result]) -> Mapping[str, Sequence[Result]]:
    """Where there are too many, those with new failures keep their rows."""
    suites = by_suite(results, _MOST_SUITES)
    if len(suites) <= _MOST_SUITES:
        return suites
    names = sorted(suites, key=lambda name: Standing.FAILED not in map(standing, suites[name]))
    kept, rest = sorted(names[: _MOST_SUITES - 1]), names[_MOST_SUITES - 1 :]
    return {name: suites[name] for name in kept} | {f"{len(rest)} more": [r for name in rest for r in suites[name]]}


def _table(record: RunRecord, suites: Mapping[str, Sequence[Result]], headings: _Headings) -> list[str]:
    frameworks, total = frameworks_of(record.results), tallies(record.results)
    present = {each for tally in total.values() for each in tally}
    columns = {name: parts for name, parts in headings.items() if name in _ALWAYS or present.intersection(parts)}
    labelled = [(shortened(name, _LONGEST_SUITE), tallies(results)) for name, results in suites.items()]
    labelled += [("total", total)] if len(suites) > 1 else []

    def block(framework: str) -> list[str]:
        counts = [[sum(row[framework][p] for p in parts) for parts in columns.values()] for _, row in labelled]
        cells = [list(columns), *([str(count or ".") for count in row] for row in counts)]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        return [record.environment.title(framework), *(" ".join(map(str.rjust, row, widths)) for row in cells)]

    blocks = [["", "suite", *(label for label, _ in labelled)], *map(block, frameworks)]
    widths = [max(map(len, each)) for each in blocks]
    return [" | ".join(map(str.ljust, row, widths)).rstrip() for row in zip(*blocks, strict=True)]


def _failures(record: RunRecord, width: int, most: int | None) -> Iterator[str]:
    """Where there are few causes, each may take several lines."""
    section = new_failures(record.readable())
    if shown := section.findings[:most]:
        columns = Columns.fitting(shown, width)
        yield f"\n{section.title}: {counted(section.cells, 'cell')}"
        yield from (line for finding in shown for line in columns.lines(finding, most and most // len(shown)))
        yield from _and_more(len(section.findings) - len(shown))


def _and_more(hidden: int) -> list[str]:
    return [f"  and {hidden:,} more, which -v lists"] if hidden else []
