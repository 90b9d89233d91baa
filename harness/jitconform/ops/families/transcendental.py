"""Roots, exponentials, trigonometry and special functions.

StableHLO promises no accuracy for these, so the budgets are this project's standard: 2 ULP for a
root, 4 for a function with one polynomial kernel, 8 for one that is composed from two or three.
"""

from collections.abc import Callable
from functools import lru_cache
from math import pi, sqrt

import numpy as np
from scipy import special

from jitconform.model.dtypes import Array
from jitconform.ops.budgets import ulps
from jitconform.ops.op import INEXACT, Op

ROOT, KERNEL, COMPOSED = ulps(2), ulps(4), ulps(8, half=4)

EXTENDED_LIMIT = 5000
"""The most elements for which mpmath is asked. It takes tens of microseconds for each."""


def special_function(name: str) -> Callable[[Array], Array]:
    """SciPy's function of that name, which stops at float64; mpmath's for small float64 arrays."""

    def reference(x: Array) -> Array:
        values = np.array(getattr(special, name)(x.astype(np.float64)), x.dtype)
        if x.dtype == np.float64 or x.size > EXTENDED_LIMIT:
            return values
        # Elsewhere SciPy's answer is a limit, or the input is already perturbed: nothing to refine.
        refine = (np.abs(x) < 30) & (x != 0) & (x == x.astype(np.float64))
        values[refine] = [_exactly(name, float(value)) for value in x[refine]]
        return values

    return reference


@lru_cache(maxsize=4 * EXTENDED_LIMIT)
def _exactly(name: str, x: float) -> np.longdouble:
    import mpmath

    with mpmath.workprec(80):
        return np.longdouble(mpmath.nstr(getattr(mpmath, name)(x), 24))


erf, erfc = special_function("erf"), special_function("erfc")

# fmt: off
OPS = [
    Op("sqrt", np.sqrt, tf="math.sqrt", jax="numpy.sqrt", kinds=INEXACT, budget=ROOT,
       slopes=lambda xp, x: 0.5 / xp.sqrt(x)),
    Op("rsqrt", lambda x: 1 / np.sqrt(x), tf="math.rsqrt", jax="lax.rsqrt", budget=ROOT,
       slopes=lambda xp, x: -0.5 * xp.rsqrt(x) / x),
    Op("exp", np.exp, tf="math.exp", jax="numpy.exp", kinds=INEXACT, budget=KERNEL,
       slopes=lambda xp, x: xp.exp(x)),
    Op("expm1", np.expm1, tf="math.expm1", jax="numpy.expm1", budget=COMPOSED,
       slopes=lambda xp, x: xp.tail(xp.exp(x))),
    Op("log", np.log, tf="math.log", jax="numpy.log", kinds=INEXACT, budget=KERNEL,
       slopes=lambda xp, x: 1 / x),
    Op("log1p", np.log1p, tf="math.log1p", jax="numpy.log1p", budget=COMPOSED,
       slopes=lambda xp, x: 1 / (1 + x)),
    Op("sin", np.sin, tf="math.sin", jax="numpy.sin", budget=KERNEL, slopes=lambda xp, x: xp.cos(x)),
    Op("cos", np.cos, tf="math.cos", jax="numpy.cos", budget=KERNEL, slopes=lambda xp, x: -xp.sin(x)),
    Op("tan", np.tan, tf="math.tan", jax="numpy.tan", budget=KERNEL,
       slopes=lambda xp, x: 1 + xp.square(xp.tan(x))),
    Op("asin", np.arcsin, tf="math.asin", jax="numpy.asin", budget=COMPOSED,
       slopes=lambda xp, x: xp.rsqrt(1 - x * x)),
    Op("acos", np.arccos, tf="math.acos", jax="numpy.acos", budget=COMPOSED,
       slopes=lambda xp, x: -xp.rsqrt(1 - x * x)),
    Op("atan", np.arctan, tf="math.atan", jax="numpy.atan", budget=KERNEL,
       slopes=lambda xp, x: 1 / (1 + x * x)),
    Op("atan2", np.arctan2, tf="math.atan2", jax="numpy.atan2", arity=2, budget=KERNEL,
       slopes=lambda xp, y, x: (x / (x * x + y * y), -y / (x * x + y * y))),
    Op("sinh", np.sinh, tf="math.sinh", jax="numpy.sinh", budget=COMPOSED, slopes=lambda xp, x: xp.cosh(x)),
    Op("cosh", np.cosh, tf="math.cosh", jax="numpy.cosh", budget=COMPOSED, slopes=lambda xp, x: xp.sinh(x)),
    # tanh is a quotient of two polynomials.
    Op("tanh", np.tanh, tf="math.tanh", jax="numpy.tanh", budget=ulps(8),
       slopes=lambda xp, x: xp.tanh_slope(x)),
    Op("erf", erf, tf="math.erf", jax="lax.erf", budget=ulps(8),
       slopes=lambda xp, x: 2 / sqrt(pi) * xp.exp(-x * x)),
]
# fmt: on
