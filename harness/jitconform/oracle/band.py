"""The values that one array of a result may hold."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from jitconform.model import dtypes
from jitconform.model.case import Tolerance
from jitconform.model.dtypes import Array, DType, Mask


@dataclass(frozen=True)
class Band:
    """`right`, give or take `budget`. NaN, infinities and the sign of zero are exact."""

    right: Array
    """Widened, if it is inexact."""
    dtype: DType
    budget: Array | float = 0.0
    unsettled: Mask | bool = False
    """Elements for which honest evaluations disagree on the class, so that anything goes."""
    signed: Mask | bool = True
    """Elements where the sign of a zero is settled."""

    def error(self, got: Array) -> Array:
        wide = self.right.dtype if dtypes.is_inexact(self.dtype) else np.longdouble
        return np.asarray(np.abs(got.astype(wide) - self.right.astype(wide, copy=False)))

    def rejects(self, got: Array) -> Mask:
        return np.asarray(~(self._accepts(got) | self.unsettled))

    def _accepts(self, got: Array) -> Mask:
        right = self.right
        if not dtypes.is_inexact(self.dtype):
            return np.asarray((got == right) | (np.any(self.budget) and self.error(got) <= self.budget))
        got = got.astype(right.dtype)
        close = (np.abs(got - right) <= self.budget) & np.isfinite(right) & np.isfinite(got)
        overflows = np.abs(right) + self.budget >= dtypes.overflow_threshold(self.dtype)
        if not dtypes.is_float(self.dtype):
            # C leaves most of the non-finite complex results open, beyond their being non-finite.
            return np.asarray(close | (~np.isfinite(got) & (overflows | ~np.isfinite(right))))
        same_sign = np.signbit(got) == np.signbit(right)
        sign_lost = (got == 0) & (right == 0) & ~same_sign & self.signed
        infinite = np.isinf(got) & same_sign & (overflows | np.isinf(right))
        return np.asarray((close & ~sign_lost) | infinite | (np.isnan(got) & np.isnan(right)))

    def too_loose(self) -> Mask:
        """Elements whose budget exceeds both their own value and the array's typical one, so that they show little."""
        if not dtypes.is_inexact(self.dtype) or not self.right.size:
            return np.zeros(self.right.shape, bool)
        magnitude = np.where(np.isfinite(self.right), np.abs(self.right), 0)
        too_loose = np.isfinite(self.right) & (self.budget > np.maximum(magnitude, dtypes.tiny(self.dtype)))
        if not too_loose.any():
            return np.asarray(too_loose)
        # In a sparse array, such as a one-hot code or an embedding's gradient, the zeros say nothing of the scale.
        return np.asarray(too_loose & (self.budget > np.median(magnitude[magnitude > 0] if magnitude.any() else 0)))

    def for_gradient(self) -> Self:
        """A derivative's zero has no sign, and where it is not finite it does not exist."""
        return replace(self, signed=False, unsettled=self.unsettled | ~np.isfinite(self.right))

    def within(self, tolerance: Tolerance | None) -> Self:
        if tolerance is None:
            return self
        return replace(self, budget=tolerance.atol + tolerance.rtol * np.abs(self.right))


class Spread:
    """How far several evaluations of one array stray from `centre`."""

    def __init__(self, centre: Array) -> None:
        self.centre = centre
        self.size = np.zeros(centre.shape, np.abs(centre).dtype if dtypes.is_inexact(centre.dtype) else float)
        self.unsettled = np.zeros(centre.shape, bool)
        self.signed = np.ones(centre.shape, bool)

    def add(self, other: Array) -> None:
        centre = self.centre
        if not dtypes.is_inexact(centre.dtype):
            self.unsettled |= other != centre
            return
        other = other.astype(centre.dtype)
        finite = np.isfinite(other) & np.isfinite(centre)
        self.size = np.maximum(self.size, np.where(finite, np.abs(other - centre), 0))
        self.unsettled |= ~finite & differ(other, centre)
        if dtypes.is_float(centre.dtype):
            self.signed &= (other == 0) & (np.signbit(other) == np.signbit(centre))


def differ(a: Array, b: Array) -> Mask:
    """Elementwise inequality, under which NaN equals NaN."""
    return np.asarray((a != b) & ((a == a) | (b == b)))
