"""Groups of cells on a terminal. Unless all of a document is asked for, it is cut down to one screen."""

import io
import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from textwrap import wrap

from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.table import Column, Table
from rich.text import Text

from jitconform.model.wording import counted, shortened, visible
from jitconform.reports.groups import CellGroup, Document, Section

_CUT = "Cut to fit the screen. --all shows everything; --family and --op narrow it."
_WHERE_SHARE = 0.4
_GAP, _MOST_LINES = 2, 3


def size() -> tuple[int, int]:
    """Return the terminal's columns and lines. A log has no size, and gets 120 by 40."""
    columns, lines = shutil.get_terminal_size((120, 40))
    return max(columns, 60), max(lines, 24)


def plain_lines(renderable: RenderableType, width: int) -> list[str]:
    text = io.StringIO()
    Console(file=text, width=width, height=1, color_system=None, force_jupyter=False).print(renderable)
    return [line.rstrip() for line in text.getvalue().splitlines()]


class Rows:
    """Lays groups out in the same three columns: how many cells, which, and what they have in common."""

    def __init__(self, groups: Sequence[CellGroup], width: int) -> None:
        lengths = ([len(text) for text in _texts(group)] for group in groups)
        count, where, what = map(max, zip([1, 1, 1], *lengths, [1, 1, 1], strict=True))
        room = width - count - 3 * _GAP
        where = min(where, max(room - what, int(room * _WHERE_SHARE)))
        self._width, self._widths = width, (count, where, room - where)
        self.indent = " " * (count + 2 * _GAP)

    def lines(self, group: CellGroup, most: int | None = None) -> list[str]:
        count, where, what = _texts(group)
        _, where_width, what_width = self._widths
        if most == 1:
            return self._row(count, shortened(where, where_width), shortened(what, what_width))[:1]
        if len(where) > where_width and " " not in where:
            # An id is of use only in one piece, so it takes a line of its own.
            lines = [self._row(count, "", "")[0] + " " * _GAP + where, *self._row("", "", what)]
        else:
            lines = self._row(count, where, what)
        if most and len(lines) > most:
            lines[most - 1 :] = [lines[most - 1][: self._width - 3] + "..."]
        return lines

    def _row(self, *texts: str) -> list[str]:
        table = Table.grid(*(Column(width=width + _GAP, overflow="fold") for width in self._widths))
        cells = (Text(text, justify="left" if column else "right") for column, text in enumerate(texts))
        table.add_row(*(Padding.indent(cell, _GAP) if n else cell for n, cell in enumerate(cells)))
        return plain_lines(table, self._width)


def _texts(group: CellGroup) -> tuple[str, str, str]:
    return f"{len(group.results):,}", visible(group.where), visible(group.what)


def show(document: Document, *, everything: bool) -> None:
    width, height = size()
    head = [Text(visible(document.title), "bold")]
    head += [Text(line) for note in document.notes for line in wrap(visible(note), width)]
    sections = [section for section in document.sections if section.groups]
    rows = Rows([group for section in sections for group in section.groups], width)
    # One line is left for the prompt.
    body = _in_full(sections, rows, width) if everything else _within(sections, rows, height - len(head) - 1)
    Console().print(Text("\n").join([*head, *body]), soft_wrap=True)


def _title(section: Section, hidden: int = 0) -> Text:
    more = f" ({counted(hidden, 'more line')})" if hidden else ""
    style = "bold red" if section.urgent else "bold"
    return Text.assemble((section.title, style), f": {counted(section.cells, 'cell')}", (more, "dim"))


def _in_full(sections: Sequence[Section], rows: Rows, width: int) -> Iterator[Text]:
    indent = rows.indent + "  "
    for section in sections:
        yield from (Text(), _title(section))
        for group in section.groups:
            yield from map(Text, rows.lines(group))
            if details := list(_details(group, width - len(indent))):
                yield Text("\n".join(indent + line for line in details), "dim")


def _details(group: CellGroup, width: int) -> Iterator[str]:
    for fault in group.faults:
        yield from wrap(visible(f"{fault.reason} {fault.upstream or ''}"), width, break_on_hyphens=False)
    for result, remark in zip_longest(group.results, group.remarks, fillvalue=None):
        if result and result.id != group.where:
            yield visible(f"{result.id} {remark or ''}")


def _within(sections: Sequence[Section], rows: Rows, room: int) -> Iterator[Text]:
    room -= len(sections) + 1
    wanted = {
        (index, rank): min(len(rows.lines(group)), _MOST_LINES)
        for index, section in enumerate(sections)
        for rank, group in enumerate(section.groups[: max(room, 1)])
    }
    # Each section gets a line. Then each urgent group gets one, and then the rest of its lines. The other groups follow
    # by turns, each of them whole, since a line that is cut says little. Blank lines take what is left.
    turns = sorted(
        (rank + line > 0, not sections[index].urgent, line if sections[index].urgent else 0, rank, index)
        for (index, rank), lines in wanted.items()
        for line in range(lines)
    )
    shown = Counter((index, rank) for *_, rank, index in turns[: max(room, len(sections))])
    spaced = room - shown.total() >= len(sections)

    for index, section in enumerate(sections):
        groups = [(g, shown[index, rank]) for rank, g in enumerate(section.groups) if (index, rank) in shown]
        yield from [Text()] * spaced
        yield _title(section, len(section.groups) - len(groups))
        yield from (Text(line) for group, most in groups for line in rows.lines(group, most))
    if shown.total() < len(turns) or len(shown) < sum(len(section.groups) for section in sections):
        yield Text(_CUT, "dim")
