"""Bands (right values with tolerances) that come from no program: from an eager run, listed values or other draws."""

from dataclasses import replace

import ml_dtypes
import numpy as np

from jitconform.model import dtypes
from jitconform.model.dtypes import Array, Mask
from jitconform.oracle.band import Band, differ, part, typical
from jitconform.oracle.blocks import blocks, sample_of
from jitconform.oracle.comparison import Comparison

_FEW_ULP = 8
"""The budget of the valid elements beside an invalid one, in ULP of the largest. They are a few ops from the inputs."""
_COARSER, _MANY = 32, 16
"""With at least `_MANY` values, the typical errors of two correct runs differ by a factor of less than `_COARSER`."""
_SAME_ORDER = 8
"""A correct run's error is within this factor of another's error at that element plus the other's typical error."""


def as_near_as(honest: Array, exact: Array, least: Array | float) -> Band:
    """Return the band of the runs that are about as near the exact result as `honest`. `least` adds to its budget."""
    if not dtypes.is_inexact(honest.dtype):
        return Band(exact, honest.dtype, least, unsettled=np.asarray(honest != exact))
    error = np.nan_to_num(np.abs(honest.astype(exact.dtype) - exact), posinf=0)
    return Band(exact, honest.dtype, least + near_budget(error, typical(error)), signed=False)


def near_budget(error: Array, usual: float) -> Array:
    """Return the budget of an element at which a correct run has `error`, if its array's typical error is `usual`."""
    return _SAME_ORDER * (error + usual)


def of_unknown_conditioning(right: Array) -> Band:
    """Return the band for a function that cannot be imported: its conditioning is unknown, so half the digits count."""
    if not dtypes.is_inexact(right.dtype):
        return Band(right, right.dtype)
    wide = dtypes.widen(right)
    return Band(wide, right.dtype, dtypes.eps(right.dtype) ** 0.5 * (np.abs(wide) + typical(wide)), signed=False)


def of_listed_values(right: Array, is_open: Mask) -> Band:
    largest = float(np.abs(right[np.isfinite(right)]).max(initial=0))
    budget = _FEW_ULP * dtypes.eps(right.dtype) * largest if dtypes.is_inexact(right.dtype) else 0
    return Band(dtypes.widen(right), right.dtype, budget, is_open, signed=False)


def within_what_draws_give(path: str, got: Array, with_other_draws: list[Array]) -> Comparison:
    """Compare an array whose random draws are unknown. Almost any value is possible, so none counts as judged.

    But no draw gives NaN, an infinity or the least integer, unless the function gives those for other draws too.
    """

    def is_extreme(values: Array) -> Mask:
        if dtypes.kind(values.dtype) == "integer":
            least = ml_dtypes.iinfo(values.dtype).min
            return np.asarray((values == least) & (least < -(2**16)))
        return np.asarray(~np.isfinite(values)) if dtypes.is_inexact(values.dtype) else np.zeros(values.shape, bool)

    alike = [each for each in with_other_draws if each.shape == got.shape]
    is_possible = not alike or any(is_extreme(each).any() for each in with_other_draws)
    wrong = is_extreme(got) & (not is_possible)
    band = Band(dtypes.widen(alike[0] if alike else got), got.dtype, unsettled=~wrong)
    return Comparison.of(path, band, got, alike[0] if alike else None)


def is_coarser_than(c: Comparison, values: Array, eager: Array) -> bool:
    """Return whether `values` is far less accurate overall than the eager run. The same kernels would err alike."""
    if band := c.in_blocks:
        return is_coarser_than(c.sample, part(values, band.positions), part(eager, band.positions))
    if not dtypes.is_inexact(c.band.dtype) or np.count_nonzero(np.abs(c.band.right) > 0) < _MANY:
        return False
    return _typical_error(c, values) > _COARSER * _typical_error(c, eager)


def count_apart(c: Comparison, one: Array, other: Array, *, has_its_draws: bool) -> int:
    """Count the values at which two runs differ by far more than the largest error of the compiled run in `c`.

    Every value counts if the runs typically differ by far more than the compiled run's typical error, or if only one of
    them is finite somewhere. If `other` has the compiled run's draws, its values that are in the band do not count.
    """
    if dtypes.same_bits(one, other):
        return 0
    if not dtypes.is_inexact(one.dtype) or one.shape != other.shape:
        return one.size
    seen, eps = c.sample, dtypes.eps(one.dtype)
    error = np.nan_to_num(seen.band.error(seen.got), posinf=0)
    worst, positions, far_in_blocks = error.max(initial=0), sample_of(one)[0], [np.zeros(0, int)]
    sample = dtypes.widen(part(one, positions)) - dtypes.widen(part(other, positions))
    if np.count_nonzero(sample) >= _MANY and typical(sample) > _SAME_ORDER * (
        typical(error) + eps * typical(seen.band.right)
    ):
        return one.size
    flat = one.reshape(-1), other.reshape(-1)
    for block in blocks(one.size):
        a, b = (dtypes.widen(each[block]) for each in flat)
        if not np.isfinite(apart := np.abs(a - b)).all() and (~np.isfinite(apart) & differ(a, b)).any():
            return one.size
        far_in_blocks.append(block.start + np.flatnonzero(apart > _SAME_ORDER * (worst + eps * np.abs(a))))
    if (far := np.concatenate(far_in_blocks)).size and has_its_draws:
        return int(np.count_nonzero(c.band.at(far).rejects(flat[1][far])))
    return far.size


def held_to_eager(c: Comparison, eager: Array) -> Comparison:
    """Compare with the eager run, to within a multiple of that run's own typical error."""
    right = dtypes.widen(eager)
    budget = _COARSER / 2 * _typical_error(c, eager) * np.maximum(np.abs(right), typical(right))
    compared = Comparison.of(c.path, Band(right, c.band.dtype, budget, signed=False), c.got, eager)
    return replace(compared, unjudged=c.unjudged)


def _typical_error(c: Comparison, values: Array) -> float:
    """Return the typical error of `values`, relative to the array's typical size. It is at least one rounding."""
    return max(typical(c.band.error(values)) / (typical(c.band.right) or np.inf), dtypes.eps(c.band.dtype) / 2)
