"""What the ops that work along an axis share: their inputs, and ways to say which axis."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from jitconform.model import dtypes
from jitconform.model.dtypes import Array, DType
from jitconform.ops.samples import Operand, insert_specials, operand, ordinary, row_specials

Filler = Callable[..., Operand]
"""Takes a shape, and gives the ordinary values among which special ones are put."""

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
    """Make a negative axis positive, as `jax.lax` requires. An axis that is out of range stays so."""
    return axis + int(x.ndim) if axis < 0 else axis


def along(x: Any, axis: int, key: int | slice) -> Any:
    """Index one axis of `x` with `key`."""
    return x[(slice(None),) * (axis % x.ndim) + (key,)]


def rows(filler: Filler = ordinary, *, both_zeros: bool = True) -> Operand:
    """Short rows: first with one special value at each position, then of special values only, then ordinary."""
    plain = filler(72, _WIDTH)

    def draw(rng: np.random.Generator, dtype: DType) -> Array:
        values = plain.sample(rng, dtype)
        for row, mixture in enumerate(_mixtures(dtype, both_zeros), insert_specials(values)):
            values[row] = np.append(mixture, rng.choice(mixture, _WIDTH - len(mixture)))
        return values

    return replace(plain, sample=draw, for_gradients=plain.for_gradients or plain.sample)


def long_rows(length: int, filler: Filler = ordinary) -> Operand:
    """Six rows, with NaN or the least integer first in one, anywhere in the next and last in the third."""
    plain = filler(6, length)

    def draw(rng: np.random.Generator, dtype: DType) -> Array:
        values = plain.sample(rng, dtype)
        if len(specials := row_specials(dtype)):
            values[np.arange(4), np.array([0, rng.integers(length), -1, -1])] = specials[[0, 0, 0, 1]]
        return values

    return replace(plain, sample=draw, for_gradients=plain.for_gradients or plain.sample)


def product_terms(*shape: int) -> Operand:
    """Values whose product along the last axis stays near 1, or for integers never wraps to zero."""

    def draw(rng: np.random.Generator, dtype: DType) -> Array:
        values = ordinary(*shape).sample(rng, dtype)
        if not dtypes.is_inexact(dtype):
            return np.asarray(values | 1)
        signs = rng.choice([-1, 1], shape)
        return np.asarray(signs * np.exp(dtypes.widen(values) / np.sqrt(max(shape[-1], _WIDTH)))).astype(dtype)

    return operand(shape, draw)


def distinct(*shape: int) -> Operand:
    """Values without ties in any float dtype, for up to 256 elements, so that an order has a derivative."""

    def draw(rng: np.random.Generator, dtype: DType) -> Array:
        if not dtypes.is_float(dtype):
            return ordinary(*shape).sample(rng, dtype)
        size = int(np.prod(shape))
        return np.asarray((rng.permutation(size).reshape(shape) - size // 2) / 32).astype(dtype)

    return operand(shape, draw)


def float_literals(values: Sequence[float]) -> Operand:
    """Like `fixed`, but in integer dtypes NaN and the infinities become 9, since casting them is undefined."""

    def draw(rng: np.random.Generator, dtype: DType) -> Array:
        exact = np.array(values)
        return np.where(np.isfinite(exact) | dtypes.is_inexact(dtype), exact, 9).astype(dtype)

    return operand((len(values),), draw)


def _mixtures(dtype: DType, both_zeros: bool) -> list[Array]:
    """Sets of values that each fill a row. Integers get neighbours at the range's ends, which floats would confuse."""
    if dtypes.kind(dtype) == "integer":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        return [np.array(each, dtype) for each in ((high - 1, high), (low + 1, low), (low, high), (low,), (high,))]
    mixtures = _BOTH_ZEROS + _FLOAT_MIXTURES if both_zeros else _FLOAT_MIXTURES
    return [np.array(each, dtype) for each in mixtures if dtypes.is_float(dtype)]
