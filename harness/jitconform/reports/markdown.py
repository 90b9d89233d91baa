"""Documents and summaries as GitHub's Markdown, in which names and messages stay text whatever they contain."""

import re
from collections.abc import Iterable, Iterator, Sequence

from jitconform.model.wording import counted, shortened, visible
from jitconform.reports.environment import KnownFault
from jitconform.reports.groups import CellGroup, Document, Section, caveats, new_failures
from jitconform.reports.results_file import RunRecord
from jitconform.reports.scores import Score, Standing, scoreboard

_MOST_GROUPS, _LONGEST_CELL = 100, 500
"""Unless all is asked for. With these, a job summary stays within GitHub's 1 MiB."""

# An underscore inside a word is plain already. The colon and the dot would make links and emoji.
_SPECIAL = re.compile(r"[\\`*\[\]|~$#@]|(?<![^\W_])_|_(?![^\W_])|:(?=//|[\w+-]+:)|(?<=www)\.")


def text(words: str) -> str:
    plain = visible(words).replace("&", "&amp;").replace("<", "&lt;")
    return _SPECIAL.sub(r"\\\g<0>", plain)


def table(headings: Sequence[str], rows: Iterable[Sequence[str]], numeric: Iterable[int] = ()) -> str:
    """A table of cells that are Markdown already. `numeric` are the columns to align to the right."""
    rule = ["--:" if column in numeric else "---" for column in range(len(headings))]
    return "\n".join(f"| {' | '.join(row)} |" for row in (headings, rule, *rows))


def render(document: Document, *, everything: bool = False) -> str:
    blocks = [f"## {text(document.title)}", *map(text, document.notes), *_sections(document.sections, everything)]
    return "\n\n".join(blocks) + "\n"


def summary(record: RunRecord) -> str:
    """A run's verdict and errors, its score, the failures that the ledger does not know, and the caveats."""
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
