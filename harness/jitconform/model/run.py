"""How one call of a function ended."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Self, TypeAlias

from jitconform.model.dtypes import Array
from jitconform.model.errors import MissingOp

Arrays: TypeAlias = Mapping[str, Array]
"""A result's arrays by their paths in its nest."""


class Phase(StrEnum):
    TRACE = "trace"
    LOWER = "lower"
    COMPILE = "compile"
    RUN = "run"


phase_listeners: list[Callable[[Phase], None]] = []
"""Told of each phase as it starts, so that the supervisor knows where a crash happened."""


def enter(phase: Phase) -> Phase:
    for listener in phase_listeners:
        listener(phase)
    return phase


@dataclass(frozen=True)
class Returned:
    arrays: Arrays
    variables: Arrays = field(default_factory=dict)
    """By name, the final values of the variables that the call changed."""
    devices: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """For a replica, the devices whose memory holds each array."""
    outside_xla: str | None = None
    """What part of the work the compiler did not do."""


@dataclass(frozen=True)
class Raised:
    phase: Phase
    classes: tuple[str, ...]
    """The exception's class, then its bases."""
    text: str
    missing_op: bool = False
    """The framework says that it has no such op, or derivative, for this dtype."""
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
        lines = [line.strip() for line in self.text.splitlines() if line.strip()] or [""]
        # AutoGraph and graph execution put a stack first and the cause last.
        line = lines[-1] if lines[0].startswith(("in user code", "Graph execution error")) else lines[0]
        line = re.sub(r"\{\{(function_)?node [^}]*\}\} ?|\[_XlaMustCompile[^\]]*\]", "", line)
        return line.removeprefix(f"{self.error}: ")[:300]

    def __str__(self) -> str:
        return f"{self.error}: {self.gist}"


@dataclass(frozen=True)
class Uncompiled:
    """The call was not made, since it would not have gone through the compiler for this device."""

    reason: str


Run: TypeAlias = Returned | Raised


@dataclass(frozen=True)
class Perturbation:
    """What to disturb inside a function, to learn which elements of its result depend on it."""

    seed: int = 0
    rounding: bool = False
    """Move the result of each arithmetic op by about its rounding error."""
    ideal: bool = False
    """Round each elementary function correctly. A framework with eager kernels of its own declines."""
    conversions: bool = False
    """Give arbitrary values to conversions from float to integer that are out of range."""
    draws: float | None = None
    """Fix at this level, from 0 to 1, each random draw whose stream may change with compilation."""
    all_draws: bool = False
    """Fix the other draws too."""
