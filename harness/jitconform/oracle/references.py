"""The band around the value of a user's `reference`. The function's own program gives the budget (the tolerance)."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from jitconform.model import dtypes
from jitconform.model.dtypes import Array, Mask
from jitconform.model.run import Arrays
from jitconform.ops.calculus import TAIL
from jitconform.oracle.band import Band, typical

_OWN_ERROR = 8
"""The error allowed to the reference itself, in ULP of float64, in which it computes."""


def moved(own: Band, exact: Array, theirs: Array, keeps_digits: Callable[[], Mask]) -> Band:
    """Move the band `own` of the function's program, whose exact value is `exact`, to the reference's value `theirs`.

    The two formulas may cancel in different places, so no element gets less than the array's typical budget. But a
    value below `TAIL` must keep its leading digit wherever the reference does in the tested dtype.
    """
    if not dtypes.is_inexact(own.dtype):
        return replace(own, right=theirs.astype(own.dtype))
    theirs = theirs.astype(own.right.dtype)
    # `own` may come from an arithmetic that flushes subnormals. The band then keeps its offset from the exact value.
    right = np.where(np.isfinite(exact) & (own.right != exact), own.right + (theirs - exact), theirs)
    unit, budget = dtypes.ulp(right, own.dtype), np.asarray(own.budget)
    floor = np.maximum(typical(budget), 2 * unit) + _OWN_ERROR * dtypes.ulp(right, dtypes.doubled(own.dtype))
    is_faint = np.abs(right) < dtypes.eps(own.dtype) ** 2 * TAIL * typical(right)
    budget = np.maximum(budget, np.where(is_faint, 2 * unit, floor))
    if (is_small := (right != 0) & (np.abs(right) < TAIL)).any():
        leading_digit = np.abs(right) / 8 + 10 * unit
        budget = np.where(is_small & keeps_digits(), np.minimum(budget, leading_digit), budget)
    return replace(own, right=right, budget=budget)


def keeping_digits(
    evaluate: Callable[[Sequence[Array]], Arrays], arrays: Sequence[Array], exact: Arrays, rng: np.random.Generator
) -> dict[str, Mask]:
    """Find where a reference is right to 1 in 64 in the tested dtype too, also for inputs that are an ULP off."""
    kept = {path: np.ones(array.shape, bool) for path, array in exact.items()}
    for _ in range(8):
        narrow = evaluate([_an_ulp_off(array, rng) for array in arrays])
        for path, right in exact.items():
            if dtypes.is_inexact(right.dtype):
                is_alike = path in narrow and narrow[path].shape == right.shape
                kept[path] &= is_alike and np.abs(narrow[path].astype(right.dtype) - right) < np.abs(right) / 64
    return kept


def _an_ulp_off(array: Array, rng: np.random.Generator) -> Array:
    if not dtypes.is_inexact(array.dtype):
        return array
    wide = dtypes.widen(array)
    unit = np.where(wide == 0, dtypes.eps(array.dtype) * (typical(wide) or 1), dtypes.ulp(wide, array.dtype))
    return np.asarray(wide + unit * rng.integers(-1, 2, array.shape)).astype(array.dtype)
