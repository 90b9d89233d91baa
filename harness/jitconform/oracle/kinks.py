"""Gradients at points where a function has no derivative: a kink, such as `relu` at 0, or a pole."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from jitconform.model import dtypes
from jitconform.model.dtypes import Array, Mask
from jitconform.model.run import Arrays
from jitconform.oracle.band import Spread, typical
from jitconform.oracle.comparison import Comparison, any_wrong

_MARGIN = 4
"""The margin on the range seen at a kink. Random fractions of a derivative seldom reach the ends, but frameworks do."""
_NUDGE = 2.0**-30

Gradient: TypeAlias = Callable[[Sequence[Array]], Arrays]
"""A function that evaluates the exact gradient on other arrays."""


def ranges(right: Arrays, mixed: Callable[[], Arrays], *, is_large: bool) -> dict[str, Array]:
    """Return, by path, how far a mix of the one-sided derivatives can move each element.

    `mixed` evaluates the gradient with a random mix at each kink.
    """
    spreads = {path: Spread(exact) for path, exact in right.items()}
    for _ in range(4 if is_large else 16):
        for path, value in mixed().items():
            spreads[path].add(value)
    margin = _MARGIN * (4 if is_large else 1)
    return {path: np.where(s.unsettled, np.inf, margin * s.size) for path, s in spreads.items()}


def within_range(compared: list[Comparison], at_a_kink: Mapping[str, Mask], ranges: Arrays) -> dict[str, Mask]:
    """Return those elements at a kink whose value some mix of the one-sided derivatives could give."""
    beyond = {c.path: c.band.error(c.got) > c.band.budget + ranges[c.path] for c in compared}
    return {path: at_a_kink[path] & ~mask for path, mask in beyond.items()}


def leaving_out_infinite_ranges(compared: list[Comparison], ranges: Arrays) -> list[Comparison]:
    """Leave out an infinite gradient at a kink with infinite one-sided derivatives, as of log(abs(x)) at 0."""
    return [c.leaving_out(np.isinf(c.got) & np.isinf(ranges[c.path])) for c in compared]


def leaving_out_jumps(
    compared: list[Comparison], gradient: Gradient, arrays: Sequence[Array], right: Arrays, rng: np.random.Generator
) -> list[Comparison]:
    """Leave out the wrong elements that jump when the inputs move a little.

    At a kink each framework has its own convention, and a trace contains only one of them.
    """
    for _ in range(4):
        if not any_wrong(compared):
            break
        moved = gradient([_nudged(array, rng) for array in arrays])
        compared = [
            c.leaving_open(c.wrong & _jumps(moved[c.path], right[c.path])) if c.path in right else c for c in compared
        ]
    return compared


def leaving_out_poles(compared: list[Comparison], gradient: Gradient, arrays: Sequence[Array]) -> list[Comparison]:
    """Leave out a NaN gradient at a pole, where the derivative is huge close by and does not exist at the point.

    The oracle gives zero there, since it counts zero times an infinite derivative as zero.
    """
    for step in (_NUDGE, -_NUDGE):
        suspect = {c.path: c.wrong & np.isnan(c.got) & (c.band.right == 0) for c in compared}
        if not any(mask.any() for mask in suspect.values()):
            break
        beside = gradient([dtypes.widen(a) + step if dtypes.is_inexact(a.dtype) else a for a in arrays])
        compared = [c.leaving_out(suspect[c.path] & (np.abs(beside[c.path]) > 1)) for c in compared]
    return compared


def _nudged(array: Array, rng: np.random.Generator) -> Array:
    if not dtypes.is_inexact(array.dtype):
        return array
    wide = dtypes.widen(array)
    return np.asarray(wide + _NUDGE * rng.uniform(-1, 1, wide.shape) * np.where(wide == 0, typical(wide) or 1, wide))


def _jumps(moved: Array, exact: Array) -> Mask:
    """Return a mask of the elements that changed by far more than the inputs did."""
    return np.asarray(np.abs(moved - exact) > _NUDGE**0.5 * (np.abs(exact) + typical(exact)))
