"""Arithmetic, rounding and conversion."""

from typing import Any

import ml_dtypes
import numpy as np

from jitconform.model import dtypes
from jitconform.model.dtypes import Array
from jitconform.ops.budgets import correctly_rounded, ulps
from jitconform.ops.elementwise import altered, elementwise
from jitconform.ops.op import ANY, INEXACT, INTEGER, NUMBER, REAL, Op, Open
from jitconform.ops.samples import fixed, invalid


def _maximum(x1: Array, x2: Array) -> Array:
    """IEEE 754's maximum, which unlike NumPy's puts -0 below +0."""
    return np.where((x1 == 0) & (x2 == 0), x1 + x2, np.maximum(x1, x2))


def _minimum(x1: Array, x2: Array) -> Array:
    return np.where((x1 == 0) & (x2 == 0), -(-x1 - x2), np.minimum(x1, x2))


def _astype(x: Array, dtype: Any) -> Array:
    """Floats stay wide: the budget stands for their rounding."""
    target = dtypes.resolve(dtype)
    return x.astype(np.result_type(x, np.longdouble)) if dtypes.is_inexact(target) else x.astype(target)


def _does_not_fit(x: Array, dtype: Any) -> Any:
    target = dtypes.resolve(dtype)
    if not (dtypes.is_float(x.dtype) and dtypes.kind(target) == "integer"):
        return False
    limits = ml_dtypes.iinfo(target)
    return ~((np.trunc(x) >= limits.min) & (np.trunc(x) < float(limits.max + 1)))


def _flat(xp: Any, x: Any) -> Any:
    return xp.zeros_like(x)


_NO_QUOTIENT = Open("integer-division", lambda a, b: (b == 0) | ((a == np.iinfo(a.dtype).min) & (b == -1)))
_NO_ZEROS = altered(elementwise(2), 1, lambda divisor: np.where(divisor == 0, 3, divisor))
_BY_ZERO = invalid("by_zero", fixed([9, 4]), fixed([0, 2]), tolerated_in=["jax"], in_dtype="int32")
# Compilers multiply by a rounded reciprocal, and GPUs divide to within 2 ULP.
_DIVISION = ulps(2.5, half=1.5)

# fmt: off
OPS = [
    Op("add", np.add, tf="math.add", jax="numpy.add", kinds=NUMBER, arity=2,
       budget=correctly_rounded, fuses=True, pullback=lambda xp, g, a, b: (g, g)),
    Op("subtract", np.subtract, tf="math.subtract", jax="numpy.subtract", kinds=NUMBER, arity=2,
       budget=correctly_rounded, fuses=True, pullback=lambda xp, g, a, b: (g, -g)),
    Op("multiply", np.multiply, tf="math.multiply", jax="numpy.multiply", kinds=NUMBER, arity=2,
       budget=correctly_rounded, slopes=lambda xp, a, b: (b, a)),
    Op("divide", np.divide, tf="math.truediv", jax="numpy.divide", kinds=INEXACT, arity=2,
       budget=_DIVISION, slopes=lambda xp, a, b: (1 / b, -(a / b) / b)),
    Op("reciprocal", np.reciprocal, tf="math.reciprocal", jax="numpy.reciprocal", kinds=INEXACT,
       budget=_DIVISION, slopes=lambda xp, x: -xp.square(1 / x)),
    Op("floor_divide", np.floor_divide, tf="math.floordiv", jax="numpy.floor_divide", kinds=INTEGER, arity=2,
       open=_NO_QUOTIENT, samples=_NO_ZEROS, invalid=_BY_ZERO),
    Op("remainder", np.remainder, tf="math.floormod", jax="numpy.remainder", kinds=INTEGER, arity=2,
       open=_NO_QUOTIENT, samples=_NO_ZEROS, invalid=_BY_ZERO),
    Op("pow", np.power, tf="math.pow", jax="lax.pow", arity=2, budget=ulps(4),
       slopes=lambda xp, a, b: (b * a ** (b - 1), xp.chain(a**b, xp.log(a)))),
    Op("square", np.square, tf="math.square", jax="numpy.square", kinds=NUMBER,
       budget=correctly_rounded, slopes=lambda xp, x: 2 * x),
    Op("negative", np.negative, tf="math.negative", jax="numpy.negative", kinds=NUMBER,
       pullback=lambda xp, g, x: -g),
    Op("abs", np.absolute, tf="math.abs", jax="numpy.abs", kinds=REAL,
       slopes=lambda xp, x: 2 * xp.step(x) - 1),
    # StableHLO keeps the sign of a zero, where NumPy drops it.
    Op("sign", lambda x: np.where(x == 0, x, np.sign(x)), tf="math.sign", jax="numpy.sign", kinds=REAL,
       slopes=_flat),
    Op("maximum", _maximum, tf="math.maximum", jax="numpy.maximum", kinds=REAL, arity=2,
       slopes=lambda xp, a, b: (xp.step(a - b), xp.step(b - a))),
    Op("minimum", _minimum, tf="math.minimum", jax="numpy.minimum", kinds=REAL, arity=2,
       slopes=lambda xp, a, b: (xp.step(b - a), xp.step(a - b))),
    Op("floor", np.floor, tf="math.floor", jax="numpy.floor", slopes=_flat),
    Op("ceil", np.ceil, tf="math.ceil", jax="numpy.ceil", slopes=_flat),
    Op("round", np.rint, tf="math.round", jax="numpy.round", slopes=_flat),
    Op("astype", _astype, tf=lambda tf, x, dtype: tf.cast(x, dtype),
       jax=lambda jax, x, dtype: jax.lax.convert_element_type(x, dtype), kinds=ANY,
       budget=correctly_rounded, open=Open("out-of-range-conversion", _does_not_fit),
       pullback=lambda xp, g, x, dtype: xp.astype(g, x.dtype),
       samples=[s for to in ("float32", "int32")
                for s in elementwise(1, dtype=to, variant=f"to_{to}")]),
    Op("stop_gradient", lambda x: x, tf="stop_gradient", jax="lax.stop_gradient", kinds=ANY,
       pullback=lambda xp, g, x: None),
]
# fmt: on
