"""Documents and summaries as GitHub's Markdown, in which names and messages stay text whatever they contain."""

import re
from collections.abc import Iterable, Iterator, Sequence
from html import escape

from jitconform.model.wording import counted, shortened, visible
from jitconform.reports.environment import KnownFault
from jitconform.reports.groups import CellGroup, Document, Section, caveats, new_failures
from jitconform.reports.models import summary as model
from jitconform.reports.models.building import summarised
from jitconform.reports.results_file import RunRecord
from jitconform.reports.scores import Score, Standing, scoreboard

_MOST_GROUPS, _LONGEST_CELL = 100, 500
"""These limits keep a job summary within GitHub's 1 MiB. `--all` lifts them."""

# An underscore inside a word is plain already. The colon and the dot would make links and emoji.
_SPECIAL = re.compile(r"[\\`*\[\]|~$#@]|(?<![^\W_])_|_(?![^\W_])|:(?=//|[\w+-]+:)|(?<=www)\.")


def text(words: str) -> str:
    plain = visible(words).replace("&", "&amp;").replace("<", "&lt;")
    return _SPECIAL.sub(r"\\\g<0>", plain)


def table(headings: Sequence[str], rows: Iterable[Sequence[str]], numeric: Iterable[int] = ()) -> str:
    """Lay out cells that are Markdown already. `numeric` are the columns to align to the right."""
    rule = ["--:" if column in numeric else "---" for column in range(len(headings))]
    return "\n".join(f"| {' | '.join(row)} |" for row in (headings, rule, *rows))


def render(document: Document, *, everything: bool = False) -> str:
    blocks = [f"## {text(document.title)}", *map(text, document.notes), *_sections(document.sections, everything)]
    return "\n\n".join(blocks) + "\n"


def summary(record: RunRecord) -> str:
    """Return a model's summary; or a run's verdict, errors and score, its new failures, and its caveats."""
    if record.model:
        return "\n\n".join(filter(None, _model(summarised(record)))) + "\n"
    record = record.readable()
    board = scoreboard(record)
    headings = ["Suite", *(text(record.environment.title(name)) for name in board.frameworks)]
    rows = [[text(name), *map(_in_words, scores)] for name, scores in board.suites]
    blocks = [
        f"## jitconform\n\n**{record.verdict}.**",
        "\n".join(f"- {text(line)}" for line in record.complaints()),
        table(headings, [*rows, ["**Total**", *map(_in_words, board.total)]]),
        *_sections([new_failures(record), caveats(record)], everything=False),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _model(summary: model.ModelSummary) -> Iterator[str]:
    yield from (f"## {text(summary.name)}", f"**{text(summary.verdict)}**", _list(summary.inputs))
    yield from (_model_table(summary.checks), _list(summary.evidence))
    for section in (*summary.failures, *summary.limits):
        yield from (f"### {text(section.title)}", _list(section.lines))
    yield _model_table(summary.speeds)
    for chart in summary.charts:
        rows = ([text(words) for words in (row.name, row.error, row.budget, row.remark)] for row in chart.rows)
        yield f"<details><summary>{escape(visible(chart.title))}</summary>"
        yield from (text(chart.note), table(("", "error", "budget", ""), rows, numeric=[1, 2]), "</details>")
    yield ", ".join(text(f"{line.label} {line.text}") for line in summary.environment)


def _model_table(given: model.Table) -> str:
    rows = [[text(entry.text) for entry in row] for row in given.rows]
    return table(list(map(text, given.headings)), rows) if rows else ""


def _list(lines: Iterable[model.Line]) -> str:
    def item(line: model.Line) -> str:
        words = f"**{text(line.label)}:** " * bool(line.label) + text(line.text) + f" <{line.link}>" * bool(line.link)
        # An indented block needs no fence, so nothing in the code can end it.
        code = line.code if line.code.isprintable() else visible(line.code)
        return f"- {words}".rstrip() + f"\n\n      {code}\n" * bool(code)

    return "\n".join(map(item, lines)).rstrip()


def _sections(found: Sequence[Section], everything: bool) -> Iterator[str]:
    for section in (section for section in found if section.groups):
        shown = section.groups if everything else section.groups[:_MOST_GROUPS]
        yield f"### {text(section.title)}: {counted(section.cells, 'cell')}"
        yield table(("Cells", "Where", "What"), (_row(group, everything) for group in shown), numeric=[0])
        if hidden := len(section.groups) - len(shown):
            yield f"And {counted(hidden, 'more line')}, which `--all` shows."


def reason(fault: KnownFault) -> str:
    return text(fault.reason) + (f" [Upstream]({fault.link})" if fault.link else "")


def _row(group: CellGroup, everything: bool) -> tuple[str, str, str]:
    where, what = (text(w if everything else shortened(w, _LONGEST_CELL)) for w in (group.where, group.what))
    return f"{len(group.results):,}", where, "<br>".join(filter(None, [what, *map(reason, group.faults)]))


def _in_words(score: Score) -> str:
    words = [f"{score.right:,} of {score.judged:,} right"] if score.judged else []
    for each, form in (
        (Standing.KNOWN, "{:,} known"),
        (Standing.NOT_RUN, "**{:,} not run**"),
        (Standing.FAILED, "**{:,} failed**"),
    ):
        words += [form.format(score.tally[each])] if score.tally[each] else []
    return ", ".join(words)
