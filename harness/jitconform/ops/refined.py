"""References for special functions. SciPy stops at float64, so in float64 cells mpmath recomputes some elements."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from jitconform.model import dtypes
from jitconform.model.dtypes import Array, Mask
from jitconform.ops.budgets import Application, Budget

_ONE_IN = 8
_MAGNITUDES = (1e-30, 100)
"""mpmath is used only between these magnitudes. Beyond them the functions are near a limit, and it can take seconds."""


def is_refined(operands: Sequence[Array]) -> Mask:
    """Mask the elements that mpmath computes, which are those whose first operand ends in three zero bits.

    That selects the round numbers and an eighth of the others. The mask depends on the values alone, so the budget can
    compute it again.
    """
    chosen = operands[0].astype(np.float64).view(np.uint64) % _ONE_IN == 0
    for x in operands:
        # An operand that float64 cannot represent has been perturbed, so no exact answer is needed for it.
        chosen = chosen & (x == x.astype(np.float64)) & (np.abs(x) > _MAGNITUDES[0]) & (np.abs(x) < _MAGNITUDES[1])
    return np.asarray(chosen)


@dataclass(frozen=True)
class Refined:
    """A reference that calls SciPy, and in extended precision replaces some elements with mpmath's."""

    scipy: Callable[..., Any]
    mpmath: Callable[..., Any]
    """A function of `(mpmath, *operands, **options)` for one element. It is called only where SciPy's value is
    finite."""

    def __call__(self, *operands: Array, **options: Any) -> Array:
        arrays = np.broadcast_arrays(*operands)
        values = np.array(self.scipy(*(x.astype(np.float64) for x in arrays), **options), arrays[0].dtype)
        if values.dtype != np.float64:
            chosen = is_refined(arrays) & np.isfinite(values)
            points = zip(*(x[chosen].astype(float).tolist() for x in arrays), strict=True)
            values[chosen] = [_exactly(self.mpmath, *point, **options) for point in points]
        return values


def allowing_for_scipy(budget: Budget, times: float) -> Budget:
    """Add `times` the budget for float64 elements whose reference is SciPy's, which has an error of its own."""

    def allowed(applied: Application) -> Array:
        if dtypes.bits(applied.dtype) < 64:
            return budget(applied)
        return np.asarray(budget(applied) * np.where(is_refined(applied.operands), 1, 1 + times))

    return allowed


@lru_cache(maxsize=20_000)
def _exactly(function: Callable[..., Any], *point: float, **options: Any) -> np.longdouble:
    import mpmath

    with mpmath.workprec(80):
        return np.longdouble(mpmath.nstr(mpmath.re(function(mpmath, *map(mpmath.mpf, point), **options)), 24))
