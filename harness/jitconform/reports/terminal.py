"""The summary at the end of a run, on one screen: each suite under each framework, then what needs attention."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from rich import box
from rich.console import Group
from rich.table import Column, Table
from rich.text import Text

from jitconform.backends.gpus import REHEARSAL
from jitconform.ledger.ledger import Entry
from jitconform.model.installed import FRAMEWORKS, why_missing
from jitconform.model.result import COMPILE_ONLY, Outcome, Result
from jitconform.model.wording import counted, describe, rerun_command, shortened, visible
from jitconform.reports import screen
from jitconform.reports.environment import Environment
from jitconform.reports.groups import Section, caveats, is_new_failure, new_failures
from jitconform.reports.models import screen as model_screen
from jitconform.reports.models.building import summarised
from jitconform.reports.results_file import RunRecord
from jitconform.reports.scores import Standing, by_suite, frameworks_of, standing, tallies

_MOST_SUITES, _MOST_CAUSES, _MOST_CAVEATS, _MOST_STALE, _MOST_INTERCEPTED = 16, 10, 5, 5, 5
_LONGEST_SUITE, _UNLIMITED = 40, 1000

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
    """Yield the lines of the summary. Unless it is `verbose`, each list is cut to a few entries."""
    if record.model:
        yield from model_screen.lines(summarised(record), verbose=verbose)
        return
    width, _ = screen.size()
    if items := [result for result in record.results if not result.caller]:
        table = _table(items, record.environment, _WIDE)
        yield from table if max(map(len, table)) <= width else _table(items, record.environment, _NARROW)
    if count := sum(result.check == COMPILE_ONLY for result in record.results):
        yield f"{counted(count, 'cell')} only compiled for a GPU. Nothing was executed there, and no value was checked."
    if REHEARSAL in record.environment.flags:
        yield "This was a rehearsal: a CPU device stood in for the GPU."
    yield from version_notes(record)
    if calls := [r for r in record.results if r.caller and not (r.is_intercepted or r.built_in)]:
        yield _calls(calls)
    if intercepted := [result for result in record.results if result.is_intercepted]:
        yield from _intercepted(
            RunRecord(record.environment, tuple(intercepted)).readable().results, record.repeated_calls, verbose
        )
    # A failing call has failed its test, for which pytest has shown it.
    failures = new_failures(RunRecord(record.environment, tuple(items)).readable())
    yield from _section(failures, width, None if verbose else _MOST_CAUSES)
    # The caveats of the built-in suites are intended, and a user can do nothing about them.
    own = RunRecord(record.environment, tuple(r for r in record.results if verbose or not r.built_in))
    yield from _section(caveats(own.readable()), width, None if verbose else _MOST_CAVEATS)
    if stale:
        yield "\nStale ledger entries, whose cells ran and no longer fail that way:"
        shown = stale if verbose else stale[:_MOST_STALE]
        yield from ("  " + visible(f"{entry.name}, in {entry.file.name}") for entry in shown)
        yield from _and_more(len(stale) - len(shown))
    if record.errors:
        yield f"\n{record.verdict}:"
        yield from (f"  {line}" for line in record.complaints(everything=verbose))


def _calls(calls: Sequence[Result]) -> str:
    """Count the calls of `check`. A failure is left out if its test read the report and passed, so expected it."""
    counts = Counter(standing(r) for r in calls if not (r.xfail and r.was_read))
    parts = {**_NARROW, "failed in a test that never read the report": [Standing.EXPECTED]}
    totals = ", ".join(f"{n:,} {name}" for name, some in parts.items() if (n := sum(counts[each] for each in some)))
    checked = f"{counted(len(calls), 'cell')} checked inside {counted(len({r.caller for r in calls}), 'test')}"
    return checked + f": {totals}" * bool(totals)


def version_notes(record: RunRecord) -> Iterator[str]:
    """Name each framework that could not be used, and each version that the built-in ledger was not made for."""
    for name, framework in FRAMEWORKS.items():
        own = [result for result in record.results if result.framework == name]
        is_ledgered = record.environment.version(name) in framework.in_ledger
        if own and (reason := why_missing(name)):
            yield f"{reason}. Its cells were skipped."
        elif any(result.built_in for result in own) and record.environment.ledger and not is_ledgered:
            made_for = f"The ledger was made for {framework.title} {', '.join(framework.in_ledger)}"
            advice = "To see what an upgrade changes, compare two runs with `jitconform diff`"
            yield f"{made_for}, and this is {record.environment.version(name)}. {advice}."


def _intercepted(results: Sequence[Result], repeated: int, verbose: bool) -> Iterator[str]:
    """Count the intercepted calls, and show their failures. pytest has shown none, since their tests passed."""
    judged = [result for result in results if result.outcome is not Outcome.SKIPPED]
    counts = Counter("FAILED" if r.fails_the_run else "known" if r.known else str(r.outcome) for r in judged)
    totals = ", ".join(f"{n:,} {name}" for name, n in counts.most_common())
    yield f"Intercepted and judged {counted(len(judged), 'call')}" + f": {totals}" * bool(totals)
    reasons = Counter((r.message or "").partition(":")[0] for r in results if r.outcome is Outcome.SKIPPED)
    yield from (f"  {n:,} left out: {visible(reason)}" for reason, n in reasons.most_common())
    if repeated:
        yield f"  {repeated:,} left out: it repeats a function and signature, and only the first call is judged"
    failures = [result for result in judged if result.fails_the_run]
    for result in failures if verbose else failures[:_MOST_INTERCEPTED]:
        headline, *details = map(visible, describe(result, rerun_command(result, ())).splitlines())
        yield from ("", headline, *(f"  {line}" for line in details))
    yield from _and_more(0 if verbose else max(len(failures) - _MOST_INTERCEPTED, 0))
    if failures:
        yield f"\nThe run fails for {counted(len(failures), 'intercepted call')}, whatever their tests say."


def _suites(results: Sequence[Result]) -> Mapping[str, Sequence[Result]]:
    """Return the results for each row. Where there are too many suites, those with new failures keep their rows."""
    suites = by_suite(results, _MOST_SUITES)
    if len(suites) <= _MOST_SUITES:
        return suites
    names = sorted(suites, key=lambda name: not any(map(is_new_failure, suites[name])))
    kept, rest = sorted(names[: _MOST_SUITES - 1]), names[_MOST_SUITES - 1 :]
    return {name: suites[name] for name in kept} | {f"{len(rest)} more": [r for name in rest for r in suites[name]]}


def _table(results: Sequence[Result], environment: Environment, headings: _Headings) -> list[str]:
    total = tallies(results)
    present = {each for tally in total.values() for each in tally}
    columns = {name: parts for name, parts in headings.items() if name in _ALWAYS or present.intersection(parts)}
    rows = [(shortened(name, _LONGEST_SUITE), tallies(some)) for name, some in _suites(results).items()]
    rows += [("total", total)] if len(rows) > 1 else []

    def block(framework: str) -> Group:
        counts = Table.grid(*(Column(justify="right") for _ in columns), padding=(0, 1))
        counts.add_row(*columns)
        for _, row in rows:
            counts.add_row(*(str(sum(row[framework][each] for each in parts) or ".") for parts in columns.values()))
        return Group(Text(visible(environment.title(framework))), counts)

    table = Table(box=box.ASCII, show_header=False, show_edge=False, pad_edge=False)
    table.add_row(Text("\n".join(["", "suite", *(label for label, _ in rows)])), *map(block, frameworks_of(results)))
    return screen.plain_lines(table, _UNLIMITED)


def _section(section: Section, width: int, most: int | None) -> Iterator[str]:
    """Yield about `most` lines. Where there are few groups, each may take several."""
    if shown := section.groups[:most]:
        rows = screen.Rows(shown, width)
        yield f"\n{section.title}: {counted(section.cells, 'cell')}"
        yield from (line for group in shown for line in rows.lines(group, most and most // len(shown)))
        yield from _and_more(len(section.groups) - len(shown))


def _and_more(hidden: int) -> list[str]:
    return [f"  and {hidden:,} more, which -v lists"] if hidden else []
