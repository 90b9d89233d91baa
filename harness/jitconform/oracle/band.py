"""The band of a result array: each element's right value, give or take its budget (its tolerance)."""

from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

import numpy as np

from jitconform.model import dtypes
from jitconform.model.case import Tolerance
from jitconform.model.dtypes import Array, DType, Mask

MARGIN = 2
"""A budget is this multiple of the largest deviation in the runs with noise, since a sample misses the worst case."""
_MAX_POOLING_FACTOR = 1000
"""In a large program, an element's deviation is lifted towards its array's median by at most this factor."""
_SAMPLE_SIZE = 2**16

Index: TypeAlias = slice | Array
"""Positions in a flattened array."""


@dataclass(frozen=True)
class Band:
    """The values `right`, give or take `budget`. NaN, infinities and the sign of zero must match exactly."""

    right: Array
    """The right values. Floats and complex numbers are held in higher precision than `dtype`."""
    dtype: DType
    budget: Array | float = 0.0
    unsettled: Mask | bool = False
    """Elements that are finite, infinite or NaN depending on rounding. Any value is accepted there."""
    signed: Mask | bool = True
    """Elements where a zero must have the right sign."""

    def at(self, index: Index) -> "Band":
        """Return the band of the elements at `index`, as a flat array."""
        parts = (part(each, index, self.right.shape) for each in (self.budget, self.unsettled, self.signed))
        return Band(np.asarray(part(self.right[None], index)), self.dtype, *parts)

    def error(self, got: Array) -> Array:
        wide = self.right.dtype if dtypes.is_inexact(self.dtype) else np.longdouble
        return np.asarray(np.abs(got.astype(wide) - self.right.astype(wide, copy=False)))

    def rejects(self, got: Array) -> Mask:
        return np.asarray(~(self._accepts(got) | self.unsettled))

    def accepts_all(self, got: Array, but: Mask | bool = False) -> bool:
        return not (self.rejects(got) & ~np.asarray(but)).any()

    def _accepts(self, got: Array) -> Mask:
        right = self.right
        if not dtypes.is_inexact(self.dtype):
            return np.asarray((got == right) | (np.any(self.budget) and self.error(got) <= self.budget))
        close = (
            (np.abs(got.astype(right.dtype, copy=False) - right) <= self.budget) & np.isfinite(right) & np.isfinite(got)
        )
        if not np.any(self.signed) and close.all():
            return np.asarray(close)
        got = got.astype(right.dtype)
        overflows = np.abs(right) + self.budget >= dtypes.overflow_threshold(self.dtype)
        if not dtypes.is_float(self.dtype):
            # C leaves most of the non-finite complex results open, beyond their being non-finite.
            return np.asarray(close | (~np.isfinite(got) & (overflows | ~np.isfinite(right))))
        same_sign = np.signbit(got) == np.signbit(right)
        sign_lost = (got == 0) & (right == 0) & ~same_sign & self.signed
        infinite = np.isinf(got) & same_sign & (overflows | np.isinf(right))
        return np.asarray((close & ~sign_lost) | infinite | (np.isnan(got) & np.isnan(right)))

    def too_loose(self) -> Mask:
        """Return a mask of the elements whose budget is too wide for a pass to mean much.

        A float's budget is too wide if it exceeds both the element's magnitude and the array's median. An integer's is
        if more than its two neighbours would pass, and a boolean's if either value would.
        """
        if not dtypes.is_inexact(self.dtype):
            is_wide = np.asarray(self.budget) > (0 if dtypes.kind(self.dtype) == "bool" else 1)
            return np.broadcast_to(is_wide, self.right.shape)
        if not self.right.size:
            return np.zeros(self.right.shape, bool)
        magnitude = np.abs(self.right)
        too_loose = (self.budget > magnitude) & (self.budget > dtypes.tiny(self.dtype))
        if not too_loose.any():
            return np.asarray(too_loose)
        return np.asarray(too_loose & (self.budget > median(magnitude)))

    def for_gradient(self) -> Self:
        """Return the band for a gradient: a zero has no sign, and a non-finite derivative is not judged."""
        return replace(self, signed=False, unsettled=self.unsettled | ~np.isfinite(self.right))

    def within(self, tolerance: Tolerance | None) -> Self:
        if tolerance is None:
            return self
        return replace(self, budget=tolerance.atol + tolerance.rtol * np.abs(self.right))


class Spread:
    """The largest deviation of each element from `centre`, over several evaluations of one array."""

    def __init__(self, centre: Array) -> None:
        self.centre, self.runs = centre, 0
        self.size = np.zeros(centre.shape, np.abs(centre).dtype if dtypes.is_inexact(centre.dtype) else float)
        self.unsettled = np.zeros(centre.shape, bool)
        self.signed = np.ones(centre.shape, bool)

    def add(self, other: Array) -> None:
        centre, self.runs = self.centre, self.runs + 1
        if not dtypes.is_inexact(centre.dtype):
            # An integer at a rounding boundary may be off by as much as some run was, and not by far more.
            moved = np.abs(other.astype(np.longdouble) - centre.astype(np.longdouble)).astype(float)
            self.size = np.maximum(self.size, np.where(moved == 1, 1 / MARGIN, moved))
            return
        deviation = np.abs(other.astype(centre.dtype, copy=False) - centre)
        if not (finite := np.isfinite(deviation)).all():
            deviation, self.unsettled = np.where(finite, deviation, 0), self.unsettled | ~finite & differ(other, centre)
        self.size = np.maximum(self.size, deviation)
        if dtypes.is_float(centre.dtype) and self.signed.any():
            self.signed = self.signed & (other == 0) & (np.signbit(other) == np.signbit(centre))


def pooled(deviation: Array, usual: float, suspects: Array | None) -> Array:
    """Raise the deviations that are below `usual`, the array's median, towards it.

    Among millions of elements, a few runs underestimate the deviation of some by far.

    `suspects` are the right values of the elements that failed the variance screen. If noise hardly moves such an
    element, it is never raised so far that an error as large as its value could pass.
    """
    lifted = np.minimum(_MAX_POOLING_FACTOR * deviation, usual)
    if suspects is not None:
        most = np.abs(suspects) / (2 * MARGIN)
        lifted = np.where(2 * MARGIN * deviation < most, np.minimum(lifted, most), lifted)
    return np.asarray(np.maximum(deviation, lifted))


def part(values: Any, index: Index, shape: tuple[int, ...] | None = None) -> Any:
    """Return some elements of an array, which is first broadcast to `shape`. A single number stands for all."""
    if not np.ndim(values):
        return values
    values = np.broadcast_to(values, shape or values.shape)
    return values.reshape(-1)[index] if values.flags.c_contiguous else values.flat[index]


def differ(a: Array, b: Array) -> Mask:
    """Return a mask of the elements that differ. NaN equals NaN here."""
    return np.asarray((a != b) & ((a == a) | (b == b)))


def thinned(values: Array, among: Mask) -> Array:
    """Return the values that the mask `among` selects. If there are very many, return an even sample of them."""
    step = int(np.count_nonzero(among)) // _SAMPLE_SIZE | 1
    return np.asarray(np.ravel(values)[::step][np.ravel(among)[::step]])


def median(magnitudes: Array) -> float:
    """Return the median of the finite, nonzero magnitudes. The zeros of a sparse or one-hot array would dominate it."""
    sample = thinned(magnitudes, (magnitudes > 0) & (magnitudes < np.inf))
    return float(np.median(sample)) if sample.size else 0.0


def typical(values: Array) -> float:
    """Return the root mean square of the finite values, with the largest tenth clipped to the 90th percentile."""
    magnitudes = np.abs(thinned(values, np.isfinite(values)))
    magnitudes = magnitudes if magnitudes.any() else np.abs(values[np.isfinite(values)])
    if not magnitudes.any():
        return 0.0
    top = np.quantile(magnitudes[magnitudes > 0], 0.9, method="lower")
    return float(top * np.sqrt(np.mean(np.square(np.minimum(magnitudes, top) / top))))
