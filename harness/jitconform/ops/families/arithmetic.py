"""Sums, products, signs, extremes and rounding."""

from typing import Any

import numpy as np

from jitconform.model import dtypes
from jitconform.model.dtypes import Array, DType
from jitconform.ops.budgets import correctly_rounded, ulps
from jitconform.ops.families.complex import allowing_flushed_terms, angle_pullback, by_kind, is_complex
from jitconform.ops.op import ANY, NUMBER, REAL, Op, Open


def _maximum(x1: Array, x2: Array) -> Array:
    """Compute IEEE 754's maximum, which unlike NumPy's puts -0 below +0."""
    return np.where((x1 == 0) & (x2 == 0), x1 + x2, np.maximum(x1, x2))


def _minimum(x1: Array, x2: Array) -> Array:
    return np.where((x1 == 0) & (x2 == 0), -(-x1 - x2), np.minimum(x1, x2))


def _clamp(x: Array, low: Array, high: Array) -> Array:
    if {low.shape, high.shape} - {(), x.shape}:
        raise ValueError("each bound must be a scalar, or have the shape of x")
    return np.asarray(np.minimum(np.maximum(x, low), high))


def _clamp_derivatives(xp: Any, x: Any, low: Any, high: Any) -> tuple[Any, ...]:
    below_high = xp.where(low <= high, xp.step(high - xp.maximum(x, low)), xp.nan)
    return xp.step(x - low) * below_high, xp.step(low - x) * below_high, 1 - below_high


def _sign(x: Array) -> Array:
    """Compute StableHLO's sign. Unlike NumPy's, it keeps a zero's sign, and gives a complex infinity no direction."""
    return np.where(x == 0, x, x / np.abs(x) if is_complex(x) else np.sign(x))


def _sign_pullback(xp: Any, g: Any, x: Any) -> Any:
    """Return None for a real sign, which has no gradient. A complex sign is exp(i * angle), so use the angle's."""
    return angle_pullback(xp, -xp.imag(g * xp.sign(x)), x) if is_complex(x) else None


def _abs_pullback(xp: Any, g: Any, x: Any) -> Any:
    if is_complex(x):
        return xp.chain(xp.astype(g, x.dtype), xp.conj(x) / xp.astype(xp.abs(x), x.dtype))
    return xp.chain(g, 2 * xp.step(x) - 1)


def _round_away(x: Array) -> Array:
    fraction, whole = np.modf(x)
    return np.where(np.abs(fraction) >= 0.5, whole + np.sign(x), whole)


def _nextafter(x1: Array, x2: Array, *, tested: DType) -> Array:
    stepped = np.nextafter(x1.astype(tested), x2.astype(tested)).astype(x1.dtype)
    return np.where(x1 == x2, x2, stepped)


def _zero_derivative(xp: Any, x: Any) -> Any:
    return xp.zeros_like(x)


# fmt: off
OPS = [
    Op("add", np.add, tf="math.add", jax="numpy.add", kinds=NUMBER, arity=2,
       budget=correctly_rounded, fuses=True, pullback=lambda xp, g, a, b: (g, g)),
    Op("subtract", np.subtract, tf="math.subtract", jax="numpy.subtract", kinds=NUMBER, arity=2,
       budget=correctly_rounded, fuses=True, pullback=lambda xp, g, a, b: (g, -g)),
    Op("multiply", np.multiply, tf="math.multiply", jax="numpy.multiply", kinds=NUMBER, arity=2,
       budget=allowing_flushed_terms(correctly_rounded), derivatives=lambda xp, a, b: (b, a)),
    Op("square", np.square, tf="math.square", jax="numpy.square", kinds=NUMBER,
       budget=allowing_flushed_terms(correctly_rounded), derivatives=lambda xp, x: 2 * x),
    # In the budget, the rounding of the difference counts twice and that of the square once.
    Op("squared_difference", lambda x1, x2: np.square(x1 - x2), tf="math.squared_difference", kinds=REAL, arity=2,
       budget=ulps(3, half=3), derivatives=lambda xp, a, b: (2 * (a - b), 2 * (b - a))),
    Op("negative", np.negative, tf="math.negative", jax="numpy.negative", kinds=NUMBER,
       pullback=lambda xp, g, x: -g),
    # A complex modulus is a square root, and a complex sign divides by that root. The real ops are exact.
    Op("abs", np.absolute, tf="math.abs", jax="numpy.abs", kinds=NUMBER,
       budget=by_kind(None, ulps(2)), pullback=_abs_pullback),
    Op("sign", _sign, tf="math.sign", jax="numpy.sign", kinds=NUMBER,
       budget=by_kind(None, ulps(4.5)), pullback=_sign_pullback),
    Op("maximum", _maximum, tf="math.maximum", jax="numpy.maximum", kinds=REAL, arity=2,
       derivatives=lambda xp, a, b: (xp.step(a - b), xp.step(b - a))),
    Op("minimum", _minimum, tf="math.minimum", jax="numpy.minimum", kinds=REAL, arity=2,
       derivatives=lambda xp, a, b: (xp.step(b - a), xp.step(a - b))),
    Op("clamp", _clamp,
       tf=lambda tf, x, low, high: tf.raw_ops.ClipByValue(t=x, clip_value_min=low, clip_value_max=high),
       jax=lambda jax, x, low, high: jax.lax.clamp(low, x, high), kinds=REAL, arity=3, derivatives=_clamp_derivatives,
       open=Open("outside-domain", lambda x, low, high: ~(low <= high)), signs_zero=False),
    Op("floor", np.floor, tf="math.floor", jax="numpy.floor", derivatives=_zero_derivative),
    Op("ceil", np.ceil, tf="math.ceil", jax="numpy.ceil", derivatives=_zero_derivative),
    # The raw op is called because tf.round returns integers unchanged, without running any op.
    Op("round", lambda x: np.rint(x) if dtypes.is_float(x.dtype) else x, tf=lambda tf, x: tf.raw_ops.Round(x=x),
       jax="numpy.round", kinds=REAL, derivatives=_zero_derivative),
    Op("round_away", _round_away, jax="lax.round", derivatives=_zero_derivative),
    Op("nextafter", _nextafter, tf="math.nextafter", jax="numpy.nextafter", arity=2,
       pullback=lambda xp, g, a, b: (g, None)),
    Op("stop_gradient", lambda x: x, tf="stop_gradient", jax="lax.stop_gradient", kinds=ANY,
       pullback=lambda xp, g, x: None),
]
# fmt: on
