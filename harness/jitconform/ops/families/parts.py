"""The sign, whole part and exponent of a number, and other elementwise functions that are exact."""

from collections.abc import Callable

import numpy as np

from jitconform.model import dtypes
from jitconform.model.dtypes import Array, DType
from jitconform.ops.budgets import correctly_rounded
from jitconform.ops.elementwise import elementwise, map_operand
from jitconform.ops.families.division import DIVISION
from jitconform.ops.op import Op, Open


def _skipping_nan(pick: np.ufunc) -> Callable[[Array, Array], Array]:
    """Return `np.fmax` or `np.fmin`, but for any NaN. NumPy's own may keep a signalling one."""
    return lambda a, b: np.where(np.isnan(a), b, np.where(np.isnan(b), a, pick(a, b)))


def _nan_to_num(x: Array, *, tested: DType) -> Array:
    return np.asarray(np.nan_to_num(x, posinf=dtypes.largest(tested), neginf=-dtypes.largest(tested)))


def _spacing(x: Array, *, tested: DType) -> Array:
    """The step away from zero."""
    own = np.abs(x).astype(tested)
    return np.asarray(np.copysign(np.nextafter(own, tested.type(np.inf)).astype(x.dtype) - np.abs(x), x))


def _frexp(x: Array) -> tuple[Array, Array]:
    fraction, exponent = np.frexp(x)
    return fraction, np.where(np.isfinite(x), exponent, 0).astype(np.int32)


_SIGNED = ("int8", "int16", "int32", "int64")
# The magnitude of the lowest integer does not fit, so neither NumPy nor JAX has an answer for it.
_FACTORS = elementwise(2)
for _position in range(2):
    _FACTORS = map_operand(_FACTORS, _position, lambda x: np.maximum(x, -np.iinfo(x.dtype).max))

# fmt: off
OPS = [
    Op("trunc", np.trunc, jax="numpy.trunc", derivatives=lambda xp, x: xp.zeros_like(x)),
    Op("rint", np.rint, tf="math.rint", jax="numpy.rint"),
    Op("modf", lambda x: np.modf(x), jax="numpy.modf", signs_zero=False, open=Open("outside-domain", np.isinf)),
    Op("frexp", _frexp, jax="numpy.frexp", open=Open("outside-domain", lambda x: ~np.isfinite(x))),
    Op("ldexp", lambda x, exponent: np.ldexp(x, exponent), budget=correctly_rounded,
       jax=lambda jax, x, exponent: jax.numpy.ldexp(x, exponent),
       derivatives=lambda xp, x, exponent: xp.ldexp(xp.ones_like(x), exponent),
       samples=elementwise(1, exponent=5) + elementwise(1, exponent=-140, variant="beyond_the_range")),
    # In float16 NumPy steps up and not away from zero, and JAX follows it.
    Op("spacing", _spacing, jax="numpy.spacing", kinds=("bfloat16", "float32", "float64"),
       open=Open("outside-domain", lambda x: ~np.isfinite(x) | (x == 0))),
    Op("signbit", np.signbit, jax="numpy.signbit", open=Open("outside-domain", np.isnan)),
    Op("copysign", np.copysign, jax="numpy.copysign", arity=2, open=Open("outside-domain", lambda x, y: np.isnan(y)),
       derivatives=lambda xp, x, y: ((2 * xp.step(x) - 1) * (2 * xp.step(y) - 1), xp.zeros_like(y))),
    Op("heaviside", np.heaviside, jax="numpy.heaviside", arity=2),
    Op("fmax", _skipping_nan(np.maximum), jax="numpy.fmax", arity=2, signs_zero=False,
       derivatives=lambda xp, a, b: (xp.step(a - b), xp.step(b - a))),
    Op("fmin", _skipping_nan(np.minimum), jax="numpy.fmin", arity=2, signs_zero=False,
       derivatives=lambda xp, a, b: (xp.step(b - a), xp.step(a - b))),
    Op("nan_to_num", _nan_to_num, jax="numpy.nan_to_num", derivatives=lambda xp, x: xp.ones_like(x)),
    Op("isposinf", lambda x: np.isposinf(x), jax="numpy.isposinf"),
    Op("isneginf", lambda x: np.isneginf(x), jax="numpy.isneginf"),
    Op("gcd", np.gcd, jax="numpy.gcd", kinds=_SIGNED, arity=2, samples=_FACTORS),
    Op("lcm", np.lcm, jax="numpy.lcm", kinds=_SIGNED, arity=2, samples=_FACTORS,
       open=Open("outside-domain", lambda a, b: np.abs(a / np.gcd(a, b) * b) >= np.iinfo(a.dtype).max)),
    Op("multiply_no_nan", lambda x1, x2: np.where(x2 == 0, 0, x1 * x2), tf="math.multiply_no_nan", arity=2,
       budget=correctly_rounded, derivatives=lambda xp, a, b: (b, a), signs_zero=False),
    Op("reciprocal_no_nan", lambda x: np.where(x == 0, 0, 1 / x), tf="math.reciprocal_no_nan", budget=DIVISION,
       derivatives=lambda xp, x: -xp.square(1 / x), signs_zero=False),
]
# fmt: on
