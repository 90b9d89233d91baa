"""Test inputs and indexing functions for the ops that work along an axis, such as reductions, scans and sorts."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from jitconform.model import dtypes
from jitconform.model.dtypes import Array, DType
from jitconform.ops.samples import Operand, insert_specials, operand, ordinary, row_specials

Filler = Callable[..., Operand]
"""A function from a shape to an operand of ordinary values, among which special values are then inserted."""

_WIDTH = 9
_BOTH_ZEROS = ((0.0, -0.0), (-0.0, 0.0)) * 2
_FLOAT_MIXTURES = (
    (-0.0,),
    (np.inf, -np.inf),
    (-np.inf, 1.0),
    (-np.inf,),
    (np.inf,),
    (np.nan,),
    (np.nan, 1.0, np.inf),
    (1.0, 2.0),
    (-1.0, 0.0),
)


def from_front(axis: int, x: Any) -> int:
    """Make a negative axis positive, as `jax.lax` requires. An axis that is out of range stays out of range."""
    return axis + int(x.ndim) if axis < 0 else axis


def along(x: Any, axis: int, key: int | slice) -> Any:
    """Index one axis of `x` with `key`."""
    return x[(slice(None),) * (axis % x.ndim) + (key,)]


def rows(filler: Filler = ordinary, *, both_zeros: bool = True) -> Operand:
    """Draw 72 rows of 9 values.

    The first rows have one special value each, in every position. The next have only special values, and the rest are
    ordinary.
    """
    plain = filler(72, _WIDTH)

    def draw(rng: np.random.Generator, dtype: DType) -> Array:
        values = plain.sample(rng, dtype)
        for row, mixture in enumerate(_mixtures(dtype, both_zeros), insert_specials(values)):
            values[row] = np.append(mixture, rng.choice(mixture, _WIDTH - len(mixture)))
        return values

    return replace(plain, sample=draw, for_gradients=plain.for_gradients or plain.sample)


def long_rows(length: int, filler: Filler = ordinary) -> Operand:
    """Draw six rows, of which the first four have one special value each.

    NaN, or the least integer, is at the start of the first row, anywhere in the second, and at the end of the third.
    The fourth ends in -inf, or the greatest integer.
    """
    plain = filler(6, length)

    def draw(rng: np.random.Generator, dtype: DType) -> Array:
        values = plain.sample(rng, dtype)
        if len(specials := row_specials(dtype)):
            values[np.arange(4), np.array([0, rng.integers(length), -1, -1])] = specials[[0, 0, 0, 1]]
        return values

    return replace(plain, sample=draw, for_gradients=plain.for_gradients or plain.sample)


def product_terms(*shape: int) -> Operand:
    """Draw values whose product along the last axis stays near 1, or for integers never wraps to zero."""

    def draw(rng: np.random.Generator, dtype: DType) -> Array:
        values = ordinary(*shape).sample(rng, dtype)
        if not dtypes.is_inexact(dtype):
            return np.asarray(values | 1)
        signs = rng.choice([-1, 1], shape)
        return np.asarray(signs * np.exp(dtypes.widen(values) / np.sqrt(max(shape[-1], _WIDTH)))).astype(dtype)

    return operand(shape, draw)


def distinct(*shape: int) -> Operand:
    """Draw values without ties, so that sorting them has a derivative. Up to 256 are distinct in any float dtype."""

    def draw(rng: np.random.Generator, dtype: DType) -> Array:
        if not dtypes.is_float(dtype):
            return ordinary(*shape).sample(rng, dtype)
        size = int(np.prod(shape))
        return np.asarray((rng.permutation(size).reshape(shape) - size // 2) / 32).astype(dtype)

    return operand(shape, draw)


def float_literals(values: Sequence[float]) -> Operand:
    """Draw these values, as `fixed` does. In integer dtypes NaN and infinities, whose cast is undefined, become 9."""

    def draw(rng: np.random.Generator, dtype: DType) -> Array:
        exact = np.array(values)
        return np.where(np.isfinite(exact) | dtypes.is_inexact(dtype), exact, 9).astype(dtype)

    return operand((len(values),), draw)


def _mixtures(dtype: DType, both_zeros: bool) -> list[Array]:
    """Return sets of special values, each of which fills one row.

    For integers they are neighbours at the ends of the range, which a detour through floats would make equal.
    """
    if dtypes.kind(dtype) == "integer":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        return [np.array(values, dtype) for values in ((high - 1, high), (low + 1, low), (low, high), (low,), (high,))]
    mixtures = _BOTH_ZEROS + _FLOAT_MIXTURES if both_zeros else _FLOAT_MIXTURES
    return [np.array(values, dtype) for values in mixtures if dtypes.is_float(dtype)]
