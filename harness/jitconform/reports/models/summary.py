"""Everything that is said about a checked model. Whatever draws it adds only layout."""

from dataclasses import dataclass
from enum import StrEnum

from jitconform.model.findings import LayerError


class Tone(StrEnum):
    GOOD = "good"
    QUALIFIED = "qualified"
    """It passed, but something was left out."""
    BAD = "bad"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class Line:
    text: str
    label: str = ""
    code: str = ""
    """A command, or a line of the user's source. It follows the text, and is never wrapped or cut."""
    link: str = ""
    """A web address that is safe to put in a page as it is."""


@dataclass(frozen=True)
class Section:
    title: str
    lines: tuple[Line, ...]


@dataclass(frozen=True)
class Entry:
    """One field of a table."""

    text: str = ""
    tone: Tone | None = None


@dataclass(frozen=True)
class Table:
    headings: tuple[str, ...]
    rows: tuple[tuple[Entry, ...], ...]
    """The first entry of a row is its name."""


@dataclass(frozen=True)
class LayerRow:
    name: str
    error: str
    budget: str
    remark: str
    tone: Tone
    measured: LayerError
    """The figures of `error` and `budget` as numbers, for drawing."""


@dataclass(frozen=True)
class LayerChart:
    """The layers of one check, in order."""

    title: str
    note: str
    """How the figures were made, or why there are none."""
    rows: tuple[LayerRow, ...]


@dataclass(frozen=True)
class ModelSummary:
    name: str
    verdict: str
    tone: Tone
    inputs: tuple[Line, ...]
    failures: tuple[Section, ...]
    """One for each cause: who is at fault, where, what was seen, and what to do next."""
    checks: Table
    evidence: tuple[Line, ...]
    limits: tuple[Section, ...]
    """What qualifies the verdict, such as gaps, caveats and what happens on invalid inputs."""
    speeds: Table
    charts: tuple[LayerChart, ...]
    environment: tuple[Line, ...]
