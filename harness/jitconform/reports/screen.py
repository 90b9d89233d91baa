"""A document on a terminal. Unless all of it is asked for, it is cut down to one screen."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from textwrap import wrap

from rich.console import Console
from rich.text import Text

from jitconform.model.wording import counted, visible
from jitconform.reports.columns import Columns, screen_size
from jitconform.reports.document import Document, Finding, Section

_CUT = "Cut to fit the screen. --all shows everything; --family and --op narrow it."


def show(document: Document, *, everything: bool) -> None:
    width, height = screen_size()
    head = [Text(visible(document.title), "bold")]
    head += [Text(line) for note in document.notes for line in wrap(visible(note), width)]
    sections = [section for section in document.sections if section.findings]
    columns = Columns.fitting([finding for section in sections for finding in section.findings], width)
    # One line is left for the prompt.
    body = _in_full(sections, columns, width) if everything else _within(sections, columns, height - len(head) - 1)
    Console().print(Text("\n").join([*head, *body]), soft_wrap=True)


def _title(section: Section, hidden: int = 0) -> Text:
    more = f" ({counted(hidden, 'more line')})" if hidden else ""
    style = "bold red" if section.urgent else "bold"
    return Text.assemble((section.title, style), f": {counted(section.cells, 'cell')}", (more, "dim"))


def _in_full(sections: Sequence[Section], columns: Columns, width: int) -> Iterator[Text]:
    indent = columns.indent + "  "
    for section in sections:
        yield from (Text(), _title(section))
        for finding in section.findings:
            yield from map(Text, columns.lines(finding))
            if details := list(_details(finding, width - len(indent))):
                yield Text("\n".join(indent + line for line in details), "dim")


def _details(finding: Finding, width: int) -> Iterator[str]:
    for fault in finding.faults:
        yield from wrap(visible(f"{fault.reason} {fault.upstream or ''}"), width, break_on_hyphens=False)
    for result, remark in zip_longest(finding.results, finding.remarks, fillvalue=None):
        if result and result.id != finding.where:
            yield visible(f"{result.id} {remark or ''}")


def _within(sections: Sequence[Section], columns: Columns, room: int) -> Iterator[Text]:
    room -= len(sections) + 1
    wanted = {
        (index, rank): len(columns.lines(finding))
        for index, section in enumerate(sections)
        for rank, finding in enumerate(section.findings)
    }
    # Each section gets a line. Then come the urgent ones, and then the others: in each, a line for each
    # finding by turns, and then the rest of each finding. Blank lines take what is left.
    turns = sorted(
        (rank + line > 0, not sections[index].urgent, line, rank, index)
        for (index, rank), lines in wanted.items()
        for line in range(lines)
    )
    shown = Counter((index, rank) for *_, rank, index in turns[: max(room, len(sections))])
    spaced = room - shown.total() >= len(sections)

    for index, section in enumerate(sections):
        findings = [(f, shown[index, rank]) for rank, f in enumerate(section.findings) if (index, rank) in shown]
        yield from [Text()] * spaced
        yield _title(section, len(section.findings) - len(findings))
        yield from (Text(line) for finding, most in findings for line in columns.lines(finding, most))
    if shown.total() < len(turns):
        yield Text(_CUT, "dim")
