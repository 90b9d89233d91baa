"""Telling values that cancel from values that are chaotic. Both are smaller than their budget.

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
"""Below this share of its budget, a value is zero in exact arithmetic. Rounded inputs would leave far more."""
_BESIDE_OTHERS = 0.25
"""Such a zero is held closely enough if its budget is at most this share of the result's other values."""
_AMPLIFIED = 0.03
"""Rounding is amplified to this relative size. The error of a cancelled value grows in step, and chaos does not."""
_IN_STEP = 1 / 32
"""The share of that growth which must show. One run strays less than the budget, which is twice the worst of many."""
NEAR = 8
"""In an array that cancels, the values within so many budgets of zero are what is left of its terms."""


def scale_of(comparisons: Sequence[Comparison], *, is_gradient: bool) -> float:
    """The typical size of a gradient's largest array. Other arrays need not share a unit, so there it is the median."""
    inexact = [c for c in comparisons if dtypes.is_inexact(c.band.dtype)]
    if not any(c.unjudged.any() or (c.resolution or 0) >= 1 for c in inexact):
        return 0.0
    sizes = [size for c in inexact if (size := typical(c.band.right[np.abs(c.band.right) > c.band.budget]))]
    return float((max(sizes) if is_gradient else np.median(sizes)) if sizes else 0)


def noted(c: Comparison, scale: float, amplified: Callable[[float], Arrays]) -> Comparison:
    """Mark the elements that cancel, if most of the array's do. `amplified` is a run with the noise multiplied."""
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
    if not (is_zero and usual <= _BESIDE_OTHERS * scale):
        # In 16 bits rounding is nearly as large as `_AMPLIFIED`, so growth alone would tell too little.
        if dtypes.bits(band.dtype) < 32 and not is_zero:
            return c
        gain = max(_AMPLIFIED / dtypes.eps(band.dtype), 2 / _IN_STEP)
        strayed = np.abs(amplified(gain)[c.path] - band.right)[small] / budget[small]
        if not np.quantile(np.nan_to_num(strayed, nan=0, posinf=0), 0.75) >= _IN_STEP * gain:
            return c
    cancelled = np.asarray((magnitude < NEAR * budget) & is_settled)
    return replace(c, cancelled=cancelled, unjudged=np.asarray(c.unjudged & ~cancelled))
