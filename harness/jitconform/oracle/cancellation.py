"""Telling values that cancel from values that are chaotic. Both are smaller than their budget (their tolerance).

A sum that cancels, such as a residual, is still held to the rounding of its terms, so it counts as judged. The result
of a chaotic map could be anything, so it does not.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from jitconform.model import dtypes
from jitconform.model.run import Arrays
from jitconform.oracle.band import typical
from jitconform.oracle.comparison import Comparison

_ZERO = 1e-3
"""A value below this fraction of its budget is zero in exact arithmetic. Rounded inputs would leave far more."""
_MAX_BUDGET_OF_ZERO = 0.25
"""Such a zero counts as judged if its budget is at most this fraction of the result's other values."""
_AMPLIFIED = 0.03
"""Noise is amplified to this relative size. The error grows in proportion if a value cancels, but not in chaos."""
_MIN_GROWTH = 1 / 32
"""The fraction of that growth which must show. One run deviates less than the budget, twice the worst of many runs."""
NEAR = 8
"""In an array that cancels, a value within this many budgets of zero counts as cancelled."""


def scale_of(comparisons: Sequence[Comparison], *, is_gradient: bool) -> float:
    """Return the scale of a result's values: the typical size of a gradient's largest array.

    The arrays of any other result need not share a unit, so its scale is the median of their typical sizes.
    """
    inexact = [c for c in comparisons if dtypes.is_inexact(c.band.dtype)]
    if not any(c.unjudged.any() or (c.resolution or 0) >= 1 for c in inexact):
        return 0.0
    sizes = [size for c in inexact if (size := typical(c.band.right[np.abs(c.band.right) > c.band.budget]))]
    return float((max(sizes) if is_gradient else np.median(sizes)) if sizes else 0)


def noted(c: Comparison, scale: float, amplified: Callable[[float], Arrays] | None = None) -> Comparison:
    """Mark the elements that cancel, if most of the array does.

    `amplified(gain)` is a run with amplified noise. Without it, only an array that is exactly zero counts.
    """
    band = c.band
    if not dtypes.is_inexact(band.dtype) or not (c.unjudged.any() or (c.resolution or 0) >= 1):
        return c
    magnitude, budget = np.abs(band.right), np.broadcast_to(band.budget, band.right.shape)
    is_settled = ~np.asarray(band.unsettled | c.left_open)
    small = np.asarray((magnitude < budget) & is_settled)
    if not small.any() or 2 * np.count_nonzero(small) < np.count_nonzero(budget):
        return c
    usual = float(np.median(budget[small]))
    is_zero = np.median(magnitude[small]) < _ZERO * usual
    if not (is_zero and usual <= _MAX_BUDGET_OF_ZERO * scale):
        # In 16 bits rounding is nearly as large as `_AMPLIFIED`, so growth alone would tell too little.
        if amplified is None or (dtypes.bits(band.dtype) < 32 and not is_zero):
            return c
        gain = max(_AMPLIFIED / dtypes.eps(band.dtype), 2 / _MIN_GROWTH)
        strayed = np.abs(amplified(gain)[c.path] - band.right)[small] / budget[small]
        if not np.quantile(np.nan_to_num(strayed, nan=0, posinf=0), 0.75) >= _MIN_GROWTH * gain:
            return c
    cancelled = np.asarray((magnitude < NEAR * budget) & is_settled)
    return replace(c, cancelled=cancelled, unjudged=np.asarray(c.unjudged & ~cancelled))
