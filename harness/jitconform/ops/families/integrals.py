"""Special functions that frameworks compose of other ops: the normal distribution, gamma functions and integrals."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import scipy  # SciPy loads a subpackage at its first use, so collecting tests loads none.

from jitconform.model import dtypes
from jitconform.model.dtypes import Array
from jitconform.ops.budgets import Application, ulps
from jitconform.ops.elementwise import elementwise, map_operand
from jitconform.ops.op import Op, Open
from jitconform.ops.refined import allowing_for_scipy
from jitconform.ops.smooth import OPERAND_ROUNDINGS, smooth


def _special(name: str, *first: Any, part: int | None = None) -> Callable[[Array], Array]:
    """Return a function of `scipy.special` with its first arguments fixed. `part` selects one of several results."""
    return lambda x: getattr(scipy.special, name)(*first, x)[... if part is None else part]


def _dawsn(x: Array) -> Array:
    """Compute Dawson's integral, using its series near zero, where SciPy's is off by 60 ULP."""
    series = x * np.polyval(np.cumprod([1, *(-2 / np.arange(3, 19, 2))])[::-1], x * x)
    return np.where(np.abs(x) < 0.1, series, scipy.special.dawsn(x))


def _hyp2f1(x: Array) -> Array:
    """Compute hyp2f1(0.5, 1.25, 2.5, x), using mpmath near 1, where SciPy's is off by 140 ULP."""
    import mpmath

    values, near = np.array(scipy.special.hyp2f1(0.5, 1.25, 2.5, x)), (x > 0.9) & (x < 1)
    values[near] = [float(mpmath.hyp2f1(0.5, 1.25, 2.5, each)) for each in x[near].tolist()]
    return values


def _fresnel(part: int) -> Callable[[Array], Array]:
    """Return a Fresnel integral. It clips x, since SciPy gives NaN where x * x overflows, long after convergence."""
    return lambda x: scipy.special.fresnel(np.clip(x, -1e100, 1e100))[part]


def _fresnel_condition(applied: Application) -> Array:
    """Bound |x f'(x)| for a Fresnel integral.

    The bound is capped, since rounding x cannot move the result by more than the height of its oscillation, 2 / (pi x).
    """
    x = np.abs(applied.operands[0])
    return np.asarray(np.fmin(x, 2 / (np.pi * x) / (OPERAND_ROUNDINGS * dtypes.eps(applied.dtype))))


def _continued_fraction(op: Op) -> Op:
    """Remove tiny operands and bfloat16 from the op's inputs, since JAX's continued fraction never ends on them.

    The suite `kernels` has one such input.
    """
    away = map_operand(op.samples, 0, lambda x: np.where((x != 0) & (np.abs(x) < 1 / 16), np.sign(x) / 16 + x, x))
    return replace(op, samples=away, kinds=("float16", "float32", "float64"))


def _erfcinv(mp: Any, p: Any) -> Any:
    if not 0 < p < 2:
        return mp.nan
    return mp.findroot(lambda x: mp.log(mp.erfc(x) / p), scipy.special.erfcinv(float(p)), solver="newton")


def _at_a_pole(x: Array) -> Array:
    return np.asarray((x <= 0) & (x == np.floor(x)))


def _not_modest(*operands: Array) -> Array:
    """Mask the elements with an operand outside (1e-30, 80), where SciPy's functions of two parameters lose digits."""
    return np.asarray(np.any(np.broadcast_arrays(*(~((x > 1e-30) & (x < 80)) for x in operands)), axis=0))


_POSITIVE = (0, 20)

# fmt: off
OPS = [
    smooth("ndtr", _special("ndtr"), lambda mp, x: mp.ncdf(x), (-14, 8), jax="scipy.special.ndtr", conditioned=True),
    smooth("log_ndtr", _special("log_ndtr"), lambda mp, x: mp.log1p(-mp.ncdf(-x)) if x > 0 else mp.log(mp.ncdf(x)),
           (-25, 14), jax="scipy.special.log_ndtr", conditioned=True),
    smooth("erfcinv", _special("erfcinv"), _erfcinv, (0, 2), tf="math.erfcinv"),
    smooth("erfcx", _special("erfcx"), lambda mp, x: mp.exp(x * x) * mp.erfc(x), jax="scipy.special.erfcx",
           jax_since="0.10.1", conditioned=True),
    smooth("dawsn", _dawsn, lambda mp, x: mp.sqrt(mp.pi) / 2 * mp.exp(-x * x) * mp.erfi(x),
           tf="math.special.dawsn", jax="scipy.special.dawsn", jax_since="0.10.2"),
    # Narrower dtypes are left out because, as in SciPy, their result is float32.
    Op("owens_t", lambda x: scipy.special.owens_t(x.astype(np.float64), 0.5).astype(x.dtype),
       jax=lambda jax, x: jax.scipy.special.owens_t(x, 0.5), kinds=("float32", "float64"), signs_zero=False,
       jax_since="0.10.1",
       budget=allowing_for_scipy(lambda a: ulps(8, 4)(a) * (2 + np.minimum(np.square(a.operands[0]), 2000)), 1)),

    smooth("gamma", _special("gamma"), lambda mp, x: mp.gamma(x), jax="scipy.special.gamma", outside=_at_a_pole,
           conditioned=True),
    smooth("factorial", lambda x: scipy.special.gamma(x + 1), lambda mp, x: mp.factorial(x), _POSITIVE,
           jax="scipy.special.factorial", outside=lambda x: x < 0, conditioned=True),
    Op("gammasgn", lambda x: np.where(x < 0, 1 - 2 * (np.floor(x) % 2), np.sign(x)), jax="scipy.special.gammasgn",
       open=Open("outside-domain", _at_a_pole), samples=elementwise(1, (-9, 0))),
    smooth("multigammaln", lambda x: np.log(np.pi) / 2 + scipy.special.gammaln(x) + scipy.special.gammaln(x - 0.5),
           lambda mp, x: mp.log(mp.pi) / 2 + mp.loggamma(x) + mp.loggamma(x - 0.5), _POSITIVE,
           jax=lambda jax, x: jax.scipy.special.multigammaln(x, 2), outside=lambda x: x <= 0.5, conditioned=True),
    smooth("beta", lambda a, b: scipy.special.beta(a, b), lambda mp, a, b: mp.beta(a, b), _POSITIVE, _POSITIVE,
           jax="scipy.special.beta", outside=_not_modest, conditioned=True),
    smooth("betaln", lambda a, b: scipy.special.betaln(a, b), lambda mp, a, b: mp.log(mp.beta(a, b)), _POSITIVE,
           _POSITIVE, jax="scipy.special.betaln", outside=_not_modest, conditioned=True),
    smooth("poch", lambda x, m: scipy.special.poch(x, m), lambda mp, x, m: mp.rf(x, m), _POSITIVE, _POSITIVE,
           jax="scipy.special.poch", outside=_not_modest, conditioned=True),
    smooth("comb", lambda n: n * (n - 1) * (n - 2) / 6, lambda mp, n: mp.binomial(n, 3), (3, 60),
           jax=lambda jax, n: jax.scipy.special.comb(n, 3), jax_since="0.10.2",
           outside=lambda n: (n < 3) | np.isinf(n), conditioned=True),

    smooth("bessel_i0", _special("i0"), lambda mp, x: mp.besseli(0, x), tf="math.bessel_i0", jax="scipy.special.i0",
           outside=np.isinf),
    smooth("bessel_i1", _special("i1"), lambda mp, x: mp.besseli(1, x), tf="math.bessel_i1", jax="scipy.special.i1",
           outside=np.isinf),
    *map(_continued_fraction, [
        smooth("expi", _special("expi"), lambda mp, x: mp.ei(x), tf="math.special.expint", jax="scipy.special.expi",
               outside=lambda x: (x <= 0) | np.isinf(x), conditioned=True),
        smooth("exp1", _special("exp1"), lambda mp, x: mp.e1(x), _POSITIVE, jax="scipy.special.exp1",
               outside=lambda x: x <= 0, conditioned=True),
        smooth("expn", _special("expn", 2), lambda mp, x: mp.exp(-x) - x * mp.e1(x), _POSITIVE,
               jax=lambda jax, x: jax.scipy.special.expn(2, x), outside=lambda x: x <= 0, conditioned=True),
    ]),
    smooth("sine_integral", _special("sici", part=0), lambda mp, x: mp.si(x),
           jax=lambda jax, x: jax.scipy.special.sici(x)[0]),
    smooth("cosine_integral", _special("sici", part=1), lambda mp, x: mp.ci(x), _POSITIVE,
           jax=lambda jax, x: jax.scipy.special.sici(x)[1], outside=lambda x: x <= 0,
           conditioned=lambda applied: np.ones_like(applied.result)),
    smooth("fresnel_sin", _fresnel(0), lambda mp, x: mp.fresnels(x), tf="math.special.fresnel_sin",
           jax=lambda jax, x: jax.scipy.special.fresnel(x)[0], conditioned=_fresnel_condition),
    smooth("fresnel_cos", _fresnel(1), lambda mp, x: mp.fresnelc(x), tf="math.special.fresnel_cos",
           jax=lambda jax, x: jax.scipy.special.fresnel(x)[1], conditioned=_fresnel_condition),
    smooth("spence", _special("spence"), lambda mp, x: mp.re(mp.polylog(2, 1 - x)), _POSITIVE, tf="math.special.spence",
           jax="scipy.special.spence", outside=lambda x: (x <= 0) | np.isinf(x)),
    smooth("hyp1f1", lambda x: scipy.special.hyp1f1(1.5, 2.25, np.clip(x, -1e3, 1e3)),
           lambda mp, x: mp.hyp1f1(1.5, 2.25, x), jax=lambda jax, x: jax.scipy.special.hyp1f1(1.5, 2.25, x),
           outside=lambda x: np.abs(x) > 1e3, conditioned=True),
    smooth("hyp2f1", _hyp2f1, lambda mp, x: mp.hyp2f1(0.5, 1.25, 2.5, x), (-1, 1),
           jax=lambda jax, x: jax.scipy.special.hyp2f1(0.5, 1.25, 2.5, x), outside=lambda x: np.abs(x) >= 1),
]
# fmt: on
