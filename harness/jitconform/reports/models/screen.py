"""A model's summary on a terminal. Without `-v`, long lists are cut, and say so."""

from collections.abc import Iterator, Sequence
from textwrap import wrap

from jitconform.model.wording import visible
from jitconform.reports import screen
from jitconform.reports.models.limits import CAVEATS
from jitconform.reports.models.summary import LayerChart, Line, ModelSummary, Section, Table

_MOST_ENTRIES, _MOST_LINES = 4, 4


def lines(summary: ModelSummary, *, verbose: bool = False) -> Iterator[str]:
    yield visible(f"{summary.name}: {summary.verdict}")
    yield from (text for line in summary.inputs for text in _wrapped(line, "", verbose))
    yield from _table(summary.checks)
    yield from (text for line in summary.evidence for text in _wrapped(line, "", verbose))
    for section in summary.failures:
        yield from _section(section, verbose, most=None)
    yield from _table(summary.speeds)
    for section in summary.limits:
        yield from _section(section, verbose, most=None if verbose else _MOST_ENTRIES)
    if verbose:
        yield from (text for chart in summary.charts for text in _chart(chart))
        yield from _section(Section("Environment", summary.environment), verbose, most=None)
    elif summary.charts:
        yield "-v or --jit-html=PAGE also shows the layers, with errors and budgets"


def so_far(summary: ModelSummary, verdict: str) -> Iterator[str]:
    """Yield what the values of inference show, while the other checks are still to come."""
    caveats = [section for section in summary.limits if section.title == CAVEATS and section.lines]
    yield f"Inference values: {verdict}" + ", with the caveats below" * bool(caveats and not summary.failures)
    yield from (
        text for line in summary.evidence if line.label.startswith("Distance") for text in _wrapped(line, "", False)
    )
    for section in (*summary.failures, *caveats):
        yield from _section(section, False, most=None)


def _section(section: Section, verbose: bool, most: int | None) -> Iterator[str]:
    shown = section.lines[:most]
    hidden = f" ({len(shown)} of {len(section.lines)}; -v lists all)" * (shown != section.lines)
    yield from [visible(f"{section.title}{hidden}:")] * bool(shown)
    yield from (text for line in shown for text in _wrapped(line, "  ", verbose))


def _wrapped(line: Line, indent: str, verbose: bool) -> Iterator[str]:
    text = visible(f"{line.label}: " * bool(line.label) + line.text)
    yield from wrap(
        text,
        screen.size()[0],
        initial_indent=indent,
        subsequent_indent=indent + "  ",
        max_lines=None if verbose else _MOST_LINES,
        placeholder=" [-v shows the rest]",
        break_on_hyphens=False,
        break_long_words=False,
    )
    # A command keeps its spaces, so that it can be pasted.
    yield from (f"{indent}  {each if each.isprintable() else visible(each)}" for each in (line.code, line.link) if each)


def _table(table: Table) -> Iterator[str]:
    yield from _aligned([table.headings, *([entry.text for entry in row] for row in table.rows)]) if table.rows else ()


def _chart(chart: LayerChart) -> Iterator[str]:
    yield from _section(Section(chart.title, (Line(chart.note),)), True, most=None)
    yield from _aligned([("", "error", "budget", ""), *((r.name, r.error, r.budget, r.remark) for r in chart.rows)])


def _aligned(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    rows = [list(map(visible, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  " + "  ".join(text.ljust(width) for text, width in zip(row, widths, strict=True)).rstrip()
