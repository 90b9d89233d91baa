"""The partial sums of an op that adds many terms, when it adds them in order.

Each addition rounds at the size of the partial sum. That can be far above the result, as when an edge filter first adds
the bright side of an image and then subtracts the dark side.
"""

from collections.abc import Callable, Iterable
from math import prod

import numpy as np

from jitconform.model.dtypes import Array

_FRACTIONS = np.arange(1, 9) * (5**0.5 - 1) / 2 % 1
"""Where a sum is sampled. The steps are uneven, since even ones would meet a periodic sum only at its zeros."""


def overshoot(partial_sum: Callable[[float], Array], result: Array) -> Array:
    """Return the root mean square of how far the partial sums exceed the result in magnitude."""
    size = np.abs(result)
    squares = sum(np.fmax(np.abs(partial_sum(fraction)) - size, 0) ** 2 for fraction in _FRACTIONS)
    return np.asarray(np.sqrt(squares / len(_FRACTIONS)))


def first(fraction: float, x: Array, axes: Iterable[int]) -> Array:
    """Keep the first `fraction` of the elements along `axes`, in row-major order, and set the others to zero."""
    summed = {axis % x.ndim for axis in axes}
    shape = [size if axis in summed else 1 for axis, size in enumerate(x.shape)]
    return np.where(np.arange(count := prod(shape)).reshape(shape) < fraction * count, x, 0)


def first_of_each(fraction: float, rows: Array, ids: Array) -> Array:
    """Keep the first `fraction` of the rows that have each id, and set the others to zero."""
    _, groups, counts = np.unique(ids, return_inverse=True, return_counts=True)
    ranks = np.argsort(np.argsort(groups, stable=True)) - (np.cumsum(counts) - counts)[groups]
    return np.where(ranks < fraction * counts[groups], rows.T, 0).T
