"""The further calls that a cell makes of a model, to imitate how production would call it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from jitconform.model.dtypes import Array


@dataclass(frozen=True)
class Variation:
    """Other inputs for a model, or another way to trace it."""

    words: str
    """The variation's name in reports: a noun for valid inputs, such as "a batch of one", and a clause for invalid
    inputs, such as "`age` is NaN"."""
    arrays: Sequence[Array]
    """The arrays that replace the call's first arrays. The weights, which come after them, are kept."""
    checks: tuple[str, ...] = ("values",)
    function: Callable[..., Any] | None = None
    """A function that replaces the case's function."""
    otherwise: "Variation | None" = None
    """The variation to try instead if the model raises on this variation even without XLA."""
    is_optional: bool = False
    """True if the model is allowed to raise on this variation, as on a size that the harness has made up."""


@dataclass(frozen=True)
class Usage:
    valid: Sequence[Variation] = ()
    """The variations with valid inputs, whose results count towards the verdict."""
    invalid: Sequence[Variation] = ()
    """The variations with invalid inputs. What XLA changes on them is reported, and does not affect the verdict."""
    frozen: tuple[str, ...] = ()
    """The names of the arguments that hold weights which are not trained."""
    wrapped: dict[str, Any] = field(default_factory=dict, compare=False)
    """The `Call.wrapped` that all of the case's cells share, so that they trace and compile each shape once."""
