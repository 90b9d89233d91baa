"""The partial sums of an op that adds many terms, when it adds them in order.

A sum's typical budget assumes that its rounding errors are independent, and that its partial sums stay near its result.
Real data breaks both. Equal terms all round the same way, so their errors add up. And an edge filter first adds the
bright side of an image and then subtracts the dark side, so it rounds at a size far above its result.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from math import ceil, prod

import numpy as np

from jitconform.model import dtypes
from jitconform.model.dtypes import Array, DType

_FRACTIONS = 1 - np.arange(9) * (5**0.5 - 1) / 2 % 1
"""Where a sum is sampled. The steps are uneven, since even ones would meet a periodic sum only at its zeros."""
_LONGEST_RUN = 32**3
"""A reduction may add this many terms in order, since XLA reduces windows of 32 along each axis. Longer runs would
lose so many digits that they hid faults."""
MOST_TERMS = 2**22
"""A product with more terms is left to NumPy, whose kernels add in order within blocks, as XLA's do."""


@dataclass(frozen=True)
class Prefix:
    """The first `fraction` of the terms of each sum. An op's `partial_sum` is written with these methods."""

    fraction: float
    in_order: bool
    """If true, terms are added one by one, so that the operands' dtype shows the rounding error of that order."""

    def of(self, x: Array, axes: Iterable[int]) -> Array:
        """Keep the first elements along `axes`, in row-major order, and set the others to zero."""
        summed = {axis % x.ndim for axis in axes}
        shape = [size if axis in summed else 1 for axis, size in enumerate(x.shape)]
        return np.where(np.arange(count := prod(shape)).reshape(shape) < self.fraction * count, x, 0)

    def of_each(self, rows: Array, ids: Array) -> Array:
        """Keep the first of the rows that have each id, and set the others to zero."""
        _, groups, counts = np.unique(ids, return_inverse=True, return_counts=True)
        ranks = np.argsort(np.argsort(groups, stable=True)) - (np.cumsum(counts) - counts)[groups]
        return np.where(ranks < self.fraction * counts[groups], rows.T, 0).T

    def sum(self, x: Array, axes: Iterable[int]) -> Array:
        """Add all of `x` along `axes`."""
        summed = sorted(axis % x.ndim for axis in axes)
        if not self.in_order:
            return np.asarray(x.sum(tuple(summed)))
        moved = np.moveaxis(x, summed, range(len(summed)))
        terms = moved.reshape(-1, *moved.shape[len(summed) :])
        return np.asarray(sum(map(_rows_in_order, np.array_split(terms, ceil(len(terms) / _LONGEST_RUN)))))

    def matmul(self, a: Array, b: Array) -> Array:
        """Multiply all of two matrices, or stacks of them."""
        if not self.in_order or max(a.size * b.shape[-1], b.size * a.shape[-2]) > MOST_TERMS:
            return np.asarray(a @ b)
        factors = (np.moveaxis(x, -2, 0) for x in np.broadcast_arrays(a[..., None], b[..., None, :, :]))
        return self.sum(np.multiply(*factors, order="C"), [0])


def _rows_in_order(terms: Array) -> Array:
    """Add the rows one by one. NumPy's `sum` does that, and quickly, unless the terms are adjacent in memory."""
    return np.asarray(np.ascontiguousarray(terms).sum(0) if terms[0].size > 1 else np.cumsum(terms, 0)[-1])


def measured(
    partial_sum: Callable[[Prefix, Sequence[Array]], Array], operands: Sequence[Array], result: Array, dtype: DType
) -> tuple[Array, Array]:
    """Return the overshoot and the drift of each sum in `result`, which the op returns in `dtype`.

    The overshoot is the root mean square of how far the partial sums exceed the result in magnitude. The drift is the
    largest error of a partial sum that is really added in order, scaled up to all the terms.
    """
    accumulator = np.promote_types(dtype, np.float32)
    rounded = [x.astype(accumulator) if dtypes.is_inexact(x.dtype) else x for x in operands]
    squares = drift = np.zeros(result.shape)
    for fraction in _FRACTIONS:
        exact = partial_sum(Prefix(fraction, in_order=False), operands).reshape(result.shape)
        added = partial_sum(Prefix(fraction, in_order=True), rounded).reshape(result.shape)
        squares = squares + np.fmax(np.abs(exact) - np.abs(result), 0) ** 2
        drift = np.maximum(drift, np.nan_to_num(np.abs(added - exact) / fraction, posinf=0))
    return np.sqrt(squares / len(_FRACTIONS)), drift
