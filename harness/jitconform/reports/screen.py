"""A document on a terminal. Unless all of it is asked for, it is cut down to one screen."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest
from textwrap import wrap

from rich.console import Console
from rich.text import Text

from jitconform.reports.columns import Columns, screen_size
from jitconform.reports.document import Document, Finding, Section
from jitconform.reports.wording import counted, visible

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
    """The room goes to a line for each finding, then to blank lines, then to the rest of each finding."""
    room -= len(sections) + 1
    # Each section gets a line. Then the urgent ones take turns, and then the others do.
    turns = sorted(
        (rank > 0, not section.urgent, rank, index)
        for index, section in enumerate(sections)
        for rank in range(len(section.findings))
    )
    shown = {(index, rank): 1 for *_, rank, index in turns[: max(room, len(sections))]}
    room -= len(shown)
    spaced = room >= len(sections)
    room -= len(sections) if spaced else 0
    wanted = {(index, rank): len(columns.lines(sections[index].findings[rank])) for index, rank in shown}
    further = sorted((line, turn, key) for turn, key in enumerate(shown) for line in range(1, wanted[key]))
    for *_, key in further[: max(room, 0)]:
        shown[key] += 1

    for index, section in enumerate(sections):
        findings = [(f, shown[index, rank]) for rank, f in enumerate(section.findings) if (index, rank) in shown]
        yield from [Text()] * spaced
        yield _title(section, len(section.findings) - len(findings))
        yield from (Text(line) for finding, most in findings for line in columns.lines(finding, most))
    if len(shown) < len(turns) or shown != wanted:
        yield Text(_CUT, "dim")
