"""How one call of a function ended."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Self, TypeAlias

from jitconform.model.dtypes import Array
from jitconform.model.errors import MissingOp

Arrays: TypeAlias = Mapping[str, Array]
"""A result's arrays, keyed by their paths in the result's pytree."""


class Phase(StrEnum):
    TRACE = "trace"
    LOWER = "lower"
    COMPILE = "compile"
    RUN = "run"


phase_listeners: list[Callable[[Phase], None]] = []
"""The functions that are called as each phase starts, so that the supervisor knows in which phase a crash happened."""


def enter(phase: Phase) -> Phase:
    for listener in phase_listeners:
        listener(phase)
    return phase


@dataclass(frozen=True)
class Returned:
    arrays: Arrays
    variables: Arrays = field(default_factory=dict)
    """The final values of the variables that the call changed, keyed by name."""
    devices: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The devices whose memory holds each array. Only a replica's result has them."""
    outside_xla: str | None = None
    """What part of the work the compiler did not do."""


@dataclass(frozen=True)
class Raised:
    phase: Phase
    classes: tuple[str, ...]
    """The exception's class, then its bases."""
    text: str
    missing_op: bool = False
    """True if the framework says that it has no such op, or no such derivative, for this dtype."""
    exception: BaseException | None = field(default=None, compare=False, repr=False)

    @classmethod
    def of(cls, error: BaseException, phase: Phase, *, missing_op: bool = False) -> Self:
        missing_op = missing_op or isinstance(error, MissingOp)
        return cls(phase, tuple(base.__name__ for base in type(error).__mro__), str(error), missing_op, error)

    @property
    def error(self) -> str:
        return self.classes[0]

    @property
    def gist(self) -> str:
        """The line that says what went wrong, without the graph bookkeeping around it."""
        text = re.sub(r"\x1b\[\d*m|\{\{(function_)?node [^}]*\}\} ?|\[_XlaMustCompile[^\]]*\]", "", self.text)
        text = text.partition("Arguments received by")[0]
        lines = [line.strip() for line in text.splitlines() if line.strip()] or [""]
        # AutoGraph and graph execution put a stack first and the cause last. Keras first names each layer on the way.
        causes = [line for line in lines if not line.startswith("[[")] or lines
        line = causes[-1] if lines[0].startswith(("in user code", "Graph execution error")) else lines[0]
        if re.fullmatch(r"[A-Z_]+:", line) and len(lines) > 1:  # XLA's status code, with its text on the next line.
            line = f"{line} {lines[1]}"
        if layers := [at for at, each in enumerate(lines[:-1]) if "Exception encountered when calling" in each]:
            line = f"{lines[layers[-1]]} {lines[layers[-1] + 1]}"
        reason = re.search(
            r"attributes didn't match\) Requested Attributes: (.*?)(, _|, index|\)|$)", text, re.MULTILINE
        )
        return line.removeprefix(f"{self.error}: ")[:300] + (f" with {reason[1]})" if reason else "")

    def __str__(self) -> str:
        return f"{self.error}: {self.gist}"


@dataclass(frozen=True)
class Uncompiled:
    """The call was not made, since it would not have gone through the compiler for this device."""

    reason: str


Run: TypeAlias = Returned | Raised
