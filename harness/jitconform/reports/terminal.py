"""The summary at the end of a run: each suite with the frameworks side by side, then what needs attention."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from jitconform.backends import FRAMEWORKS, version
from jitconform.ledger.entry import Entry
from jitconform.model.result import PASSES, Outcome, Result

_COLUMNS = ("conforms", "differs", "undefined", "known", "skipped", "not-run", "FAILED")
_ALWAYS = ("conforms", "known", "FAILED")
_MOST_CAUSES = 10


def summary(results: Sequence[Result], stale: Sequence[Entry]) -> Iterator[str]:
    yield from _table(results)
    yield from _new_failures([r for r in results if _column(r) == "FAILED"])
    if stale:
        yield "\nStale ledger entries, whose cells ran and no longer fail that way:"
        yield from (f"  {entry.name}, in {entry.file.name}" for entry in stale)


def _column(result: Result) -> str:
    if result.known or result.xfail:
        return "known"
    if result.outcome in (*PASSES, Outcome.NOT_RUN):
        return result.outcome
    return "skipped" if result.ok else "FAILED"


def _table(results: Sequence[Result]) -> Iterator[str]:
    counts = Counter((suite, r.framework, _column(r)) for r in results for suite in (r.suite, None))
    columns = [c for c in _COLUMNS if c in _ALWAYS or any(key[2] == c for key in counts)]
    frameworks = [name for name in FRAMEWORKS if any(key[1] == name for key in counts)]
    suites = sorted({result.suite or "" for result in results})
    width = max(map(len, [*suites, "suite"]))
    heading = " ".join(columns)

    def line(label: str, blocks: Sequence[str]) -> str:
        return " | ".join([label.ljust(width), *(block.ljust(len(heading)) for block in blocks)]).rstrip()

    def numbers(suite: str | None, framework: str) -> str:
        return " ".join(str(counts[suite, framework, column] or ".").rjust(len(column)) for column in columns)

    yield line("", [f"{FRAMEWORKS[f].title} {version(FRAMEWORKS[f].module) or '(missing)'}" for f in frameworks])
    yield line("suite", [heading] * len(frameworks))
    for suite in suites:
        yield line(suite, [numbers(suite, framework) for framework in frameworks])
    if len(suites) > 1:
        yield line("total", [numbers(None, framework) for framework in frameworks])


def _new_failures(failures: Sequence[Result]) -> Iterator[str]:
    causes: dict[str, list[Result]] = defaultdict(list)
    for result in failures:
        how = result.error or ", ".join(sorted({fault.kind for fault in result.faults}))
        causes[f"{result.case} in {result.framework}: {result.outcome}" + (f" ({how})" if how else "")].append(result)
    if causes:
        yield "\nNot in the ledger:"
    for cause, cells in sorted(causes.items())[:_MOST_CAUSES]:
        yield f"  {cause}" + (f", {len(cells)} cells" if len(cells) > 1 else "")
    if len(causes) > _MOST_CAUSES:
        yield f"  and {len(causes) - _MOST_CAUSES} more"
