"""What a command has to say, apart from whether it goes to a terminal, to Markdown or to a page."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from jitconform.model.result import Result
from jitconform.reports.environment import KnownFault

Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)


@dataclass(frozen=True)
class Finding:
    """One line: some cells, and the one thing that they have in common."""

    where: str
    what: str
    results: Sequence[Result]
    faults: Sequence[KnownFault] = ()
    """The ledger entries that explain it."""
    remarks: Sequence[str] = ()
    """If there are any, one for each result."""


@dataclass(frozen=True)
class Section:
    title: str
    findings: Sequence[Finding]
    """The most important first."""
    urgent: bool = False
    """It gets the room on a screen before the others do."""

    @property
    def cells(self) -> int:
        """A cell may stand in several findings."""
        return len({id(result) for finding in self.findings for result in finding.results})


@dataclass(frozen=True)
class Document:
    title: str
    notes: Sequence[str]
    sections: Sequence[Section]


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def largest_first(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: -len(finding.results))
