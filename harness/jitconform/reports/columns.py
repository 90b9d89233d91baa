"""Findings as lines of a given width: how many cells, which, and what of them."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from textwrap import wrap
from typing import Self

from jitconform.model.wording import shortened, visible
from jitconform.reports.document import Finding

_WHERE_SHARE = 0.4
_GAP = "  "


def screen_size() -> tuple[int, int]:
    """Columns and lines. A log, which has no size, gets a roomy screen's."""
    columns, lines = shutil.get_terminal_size((120, 40))
    return max(columns, 60), max(lines, 24)


@dataclass(frozen=True)
class Columns:
    count: int
    where: int
    what: int

    @classmethod
    def fitting(cls, findings: Sequence[Finding], width: int) -> Self:
        count = max((len(_count(finding)) for finding in findings), default=1)
        where = max((len(visible(finding.where)) for finding in findings), default=1)
        what = max((len(visible(finding.what)) for finding in findings), default=1)
        room = width - count - 3 * len(_GAP)
        where = max(1, min(where, max(room - what, int(room * _WHERE_SHARE))))
        return cls(count, where, room - where)

    @property
    def indent(self) -> str:
        """What stands before the second column."""
        return " " * (self.count + 2 * len(_GAP))

    def lines(self, finding: Finding, most: int | None = None) -> list[str]:
        name = visible(finding.where)
        if most != 1 and len(name) > self.where and " " not in name:
            # An id is of use only in one piece, so it takes a line of its own.
            rest = _wrapped(finding.what, self.what, most and most - 1)
            return [self._line(_count(finding), name, ""), *(self._line("", "", line) for line in rest)]
        columns = [_count(finding)], _wrapped(name, self.where, most), _wrapped(finding.what, self.what, most)
        return [self._line(*each) for each in zip_longest(*columns, fillvalue="")]

    def _line(self, count: str, where: str, what: str) -> str:
        return _GAP.join(["", count.rjust(self.count), where.ljust(self.where), what]).rstrip()


def _count(finding: Finding) -> str:
    return f"{len(finding.results):,}"


def _wrapped(text: str, width: int, most: int | None) -> list[str]:
    lines = wrap(visible(text), width, break_on_hyphens=False)
    if most is None or len(lines) <= most:
        return lines
    head = lines[: most - 1]
    return [*head, shortened(visible(text)[len(" ".join(head)) :], width)]
