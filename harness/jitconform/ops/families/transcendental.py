"""Roots, powers, exponentials and trigonometry.

StableHLO promises no accuracy for these ops, so this project sets their budgets: 2 ULP for a root, 4 for a function
with one polynomial kernel, and 8 for a function that is composed of two or three kernels.
"""

from math import log
from typing import Any

import numpy as np

from jitconform.model import dtypes
from jitconform.model.depth import Depth
from jitconform.model.dtypes import Array
from jitconform.ops.budgets import Application, from_the_rounded_result, ulps
from jitconform.ops.elementwise import elementwise, from_parts, map_operand
from jitconform.ops.families.complex import allowing_flushed_terms, by_kind, is_complex
from jitconform.ops.families.division import DIVISION, quotient
from jitconform.ops.op import INEXACT, NUMBER, Op, Open
from jitconform.ops.samples import fixed, invalid, sample, with_fields

ROOT, KERNEL, COMPOSED = ulps(2), ulps(4), ulps(8, half=4)
_TRIGONOMETRIC = by_kind(KERNEL, COMPOSED)


def log1p(x: Array) -> Array:
    """Compute log(1 + x) accurately for small complex x too, where NumPy's `log1p` adds 1 first."""
    if not is_complex(x):
        return np.asarray(np.log1p(x))
    a, b = x.real, x.imag
    small = from_parts(np.log1p(a * (2 + a) + b * b) / 2, np.arctan2(b, 1 + a), x.dtype)
    return np.where(np.abs(x) < 0.5, small, np.log(from_parts(1 + a, b, x.dtype)))


def _expm1(x: Array) -> Array:
    """Compute exp(x) - 1. As in C, it is -1 at a real part of -inf, whatever the imaginary part."""
    return np.where(x.real == -np.inf, -1, np.expm1(x))


def _complex_power_budget(exponent: Array, applied: Application) -> Array:
    """Return the budget of exp(exponent), in which the exponent's own error of a few ε becomes a relative error."""
    relative = np.expm1(np.minimum(4 * dtypes.eps(applied.dtype) * np.abs(exponent), 50))
    return np.asarray(COMPOSED(applied) + np.nan_to_num(relative) * np.abs(applied.result))


def _pow(x1: Array, x2: Array) -> Array:
    # For a scalar exponent of 0.5 NumPy takes a square root, which differs at -0 and -inf. Broadcasting avoids that.
    base, exponent = (x.flatten() for x in np.broadcast_arrays(x1, x2))
    powers = np.power(base, exponent if dtypes.is_inexact(x2.dtype) else np.maximum(exponent, 0))
    if dtypes.is_float(x1.dtype):  # glibc's long double power makes -inf ** -(2**63) infinite.
        powers = np.where((base == -np.inf) & (exponent == -(2.0**63)), 0, powers)
    return np.reshape(powers, np.broadcast_shapes(x1.shape, x2.shape))


def _no_power(x1: Array, x2: Array) -> Any:
    """Mask the elements whose power is unspecified. In C, a complex power is so where x2 * log(x1) is not finite."""
    if is_complex(x1):
        return ~np.isfinite(x2 * np.log(x1))
    # From 64 on, only the powers of -1, 0 and 1 fit in an integer, and JAX drops the exponent's higher bits.
    return not dtypes.is_float(x2.dtype) and (x2 < 0) | ((x2 >= 64) & ((x1 < -1) | (x1 > 1)))


def _integer_pow(x: Array, exponent: int) -> Array:
    return quotient(1, x**-exponent) if exponent < 0 else x**exponent


def _integer_pow_budget(applied: Application) -> Array:
    """Allow one rounding for each factor after the first, however the products are arranged."""
    exponent = applied.options["exponent"]
    count = max(abs(exponent) - 1, 0) * (1 if dtypes.is_float(applied.dtype) else 2)
    return np.asarray(ulps(count, half=count)(applied) + (exponent < 0) * DIVISION(applied))


_HIGH_POWERS = with_fields(
    sample(fixed([[-1], [0], [1]]), fixed([63, 64, 65, 127]), variant="large_exponents"),
    every_dtype=True,
    gradients=False,
)
"""Exponents up to 127, with the only bases whose powers then fit in an integer."""

# fmt: off
OPS = [
    Op("sqrt", np.sqrt, tf="math.sqrt", jax="numpy.sqrt", kinds=INEXACT, budget=ROOT,
       derivatives=lambda xp, x: 0.5 / xp.sqrt(x)),
    Op("rsqrt", lambda x: quotient(1, np.sqrt(x)), tf="math.rsqrt", jax="lax.rsqrt", kinds=INEXACT,
       budget=by_kind(ROOT, COMPOSED), derivatives=lambda xp, x: -0.5 * xp.rsqrt(x) / x),
    Op("cbrt", np.cbrt, jax="numpy.cbrt", budget=ROOT, derivatives=lambda xp, x: xp.cbrt(x) / (3 * x)),
    Op("pow", _pow, tf="math.pow", jax="numpy.pow", kinds=NUMBER, arity=2,
       budget=by_kind(from_the_rounded_result(KERNEL),
                      lambda a: _complex_power_budget(a.operands[1] * np.log(a.operands[0]), a)),
       derivatives=lambda xp, a, b: (b * a ** (b - 1), xp.chain(a**b, xp.log(a))),
       open=Open("outside-domain", _no_power),
       samples=map_operand(elementwise(2), 1, lambda x: x if dtypes.is_inexact(x.dtype) else x % 64) + _HIGH_POWERS,
       invalid=invalid("negative_exponent", fixed([2, 3]), fixed([-1, 2]), tolerated_in=["jax"], keeps=[None, 9],
                       in_dtype="int32")),
    Op("integer_pow", _integer_pow, jax=lambda jax, x, exponent: jax.lax.integer_pow(x, exponent), kinds=INEXACT,
       budget=allowing_flushed_terms(_integer_pow_budget),
       derivatives=lambda xp, x, exponent: exponent * xp.integer_pow(x, exponent - 1),
       samples=[*elementwise(1, exponent=3), *elementwise(1, exponent=-2, variant="negative"),
                *with_fields([*elementwise(1, exponent=0, variant="zeroth"),
                              *elementwise(1, exponent=13, variant="high")], depth=Depth.FULL)]),
    Op("exp", np.exp, tf="math.exp", jax="numpy.exp", kinds=INEXACT, budget=KERNEL,
       derivatives=lambda xp, x: xp.exp(x)),
    Op("exp2", np.exp2, jax="numpy.exp2", kinds=INEXACT,
       budget=by_kind(KERNEL, lambda a: _complex_power_budget(a.operands[0] * log(2), a)),
       derivatives=lambda xp, x: log(2) * xp.exp2(x)),
    Op("expm1", _expm1, tf="math.expm1", jax="numpy.expm1", kinds=INEXACT, budget=COMPOSED,
       derivatives=lambda xp, x: xp.tail(xp.exp(x))),
    Op("log", np.log, tf="math.log", jax="numpy.log", kinds=INEXACT, budget=KERNEL,
       derivatives=lambda xp, x: 1 / x),
    Op("log1p", log1p, tf="math.log1p", jax="numpy.log1p", kinds=INEXACT, budget=COMPOSED,
       derivatives=lambda xp, x: 1 / (1 + x)),
    Op("sin", np.sin, tf="math.sin", jax="numpy.sin", kinds=INEXACT, budget=_TRIGONOMETRIC,
       derivatives=lambda xp, x: xp.cos(x)),
    Op("cos", np.cos, tf="math.cos", jax="numpy.cos", kinds=INEXACT, budget=_TRIGONOMETRIC,
       derivatives=lambda xp, x: -xp.sin(x)),
    Op("tan", np.tan, tf="math.tan", jax="numpy.tan", kinds=INEXACT,
       budget=by_kind(from_the_rounded_result(KERNEL), COMPOSED),
       derivatives=lambda xp, x: 1 + xp.square(xp.tan(x))),
    Op("asin", np.arcsin, tf="math.asin", jax="numpy.asin", kinds=INEXACT, budget=COMPOSED,
       derivatives=lambda xp, x: xp.rsqrt(1 - x * x), samples=elementwise(1, (-1, 1))),
    Op("acos", np.arccos, tf="math.acos", jax="numpy.acos", kinds=INEXACT, budget=COMPOSED,
       derivatives=lambda xp, x: -xp.rsqrt(1 - x * x), samples=elementwise(1, (-1, 1))),
    Op("atan", np.arctan, tf="math.atan", jax="numpy.atan", kinds=INEXACT, budget=_TRIGONOMETRIC,
       derivatives=lambda xp, x: 1 / (1 + x * x)),
    Op("atan2", np.arctan2, tf="math.atan2", jax="numpy.atan2", arity=2, budget=KERNEL,
       derivatives=lambda xp, y, x: (x / (x * x + y * y), -y / (x * x + y * y))),
    Op("sinh", np.sinh, tf="math.sinh", jax="numpy.sinh", kinds=INEXACT, budget=COMPOSED,
       derivatives=lambda xp, x: xp.cosh(x)),
    Op("cosh", np.cosh, tf="math.cosh", jax="numpy.cosh", kinds=INEXACT, budget=COMPOSED,
       derivatives=lambda xp, x: xp.sinh(x)),
    # tanh is a quotient of two polynomials.
    Op("tanh", np.tanh, tf="math.tanh", jax="numpy.tanh", kinds=INEXACT, budget=ulps(8),
       derivatives=lambda xp, x: xp.tanh_derivative(x)),
    Op("asinh", np.arcsinh, tf="math.asinh", jax="numpy.asinh", kinds=INEXACT, budget=COMPOSED,
       derivatives=lambda xp, x: xp.rsqrt(1 + x * x)),
    # The root of x * x - 1 would be on the wrong branch in the left half of the plane.
    Op("acosh", np.arccosh, tf="math.acosh", jax="numpy.acosh", kinds=INEXACT, budget=COMPOSED,
       derivatives=lambda xp, x: xp.rsqrt(x - 1) * xp.rsqrt(x + 1), samples=elementwise(1, (1, 3))),
    Op("atanh", np.arctanh, tf="math.atanh", jax="numpy.atanh", kinds=INEXACT, budget=COMPOSED,
       derivatives=lambda xp, x: 1 / (1 - x * x), samples=elementwise(1, (-1, 1))),
]
# fmt: on
