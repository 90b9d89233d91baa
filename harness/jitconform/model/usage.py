"""How production calls a model: the calls that a cell makes of it besides the first."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from jitconform.model.dtypes import Array


@dataclass(frozen=True)
class Variation:
    """Other inputs for a model, or another way to trace it."""

    words: str
    """For valid inputs a noun, such as "a batch of one". For invalid ones a clause, such as "`age` is NaN"."""
    arrays: Sequence[Array]
    """They take the place of the call's first arrays. The weights, which come after them, stay."""
    checks: tuple[str, ...] = ("values",)
    function: Callable[..., Any] | None = None
    """Takes the place of the case's function."""
    otherwise: "Variation | None" = None
    """What to try if the model raises on this one without XLA too."""
    is_optional: bool = False
    """Whether the model may well raise on it, as on a size that the harness has made up."""


@dataclass(frozen=True)
class Usage:
    valid: Sequence[Variation] = ()
    """These count for the verdict."""
    invalid: Sequence[Variation] = ()
    """What XLA changes on these is only measured."""
    frozen: tuple[str, ...] = ()
    """The names of the arguments that hold weights which are not trained."""
    wrapped: dict[str, Any] = field(default_factory=dict, compare=False)
    """The `Call.wrapped` that all of the case's cells share, so that they trace and compile each shape once."""
