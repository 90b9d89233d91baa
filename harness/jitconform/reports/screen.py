"""A document on a terminal. Unless all of it is asked for, it is cut down to one screen."""

from collections.abc import Iterator, Sequence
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
    yield from (visible(result.id or "") for result in finding.results if result.id != finding.where)


def _within(sections: Sequence[Section], columns: Columns, room: int) -> list[Text]:
    """Findings give up their later lines first. Then the blank lines go, and then the last findings."""
    if sum(len(section.findings) for section in sections) < room:
        for most in (None, 3, 2, 1):
            body = []
            for section in sections:
                body += [Text(), _title(section)]
                body += [Text(line) for finding in section.findings for line in columns.lines(finding, most)]
            body += [Text(_CUT, "dim")] if most else []
            if len(body) <= room:
                return body
    body = []
    for section, quota in zip(sections, _quotas(sections, room - len(sections) - 1), strict=True):
        body.append(_title(section, len(section.findings) - quota))
        body += [Text(*columns.lines(finding, 1)) for finding in section.findings[:quota]]
    return [*body, Text(_CUT, "dim")]


def _quotas(sections: Sequence[Section], room: int) -> list[int]:
    """Each section gets a line, then the urgent ones take turns, then the rest do."""
    turns = sorted(
        (rank > 0, not section.urgent, rank, index)
        for index, section in enumerate(sections)
        for rank in range(len(section.findings))
    )
    granted = [index for *_, index in turns[: max(room, len(sections))]]
    return [granted.count(index) for index in range(len(sections))]
