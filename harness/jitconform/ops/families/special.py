"""Error, gamma, beta, zeta and Bessel functions.

Their formulas add terms that cancel, or exponentiate a rounded sum. So a budget is some ULP of the
result, plus some ε of those terms.
"""

from collections.abc import Callable
from math import factorial, pi, sqrt
from typing import Any

import numpy as np
import scipy  # SciPy loads a subpackage at its first use, so collecting tests loads none.

from jitconform.model import dtypes
from jitconform.model.depth import Depth
from jitconform.model.dtypes import Array
from jitconform.ops.budgets import Application, Budget, ulps
from jitconform.ops.elementwise import elementwise, map_operand
from jitconform.ops.families.complex import allowing_flushed_terms
from jitconform.ops.families.transcendental import COMPOSED, log1p
from jitconform.ops.op import INEXACT, Op, Open
from jitconform.ops.refined import Refined, allowing_for_scipy
from jitconform.ops.samples import Sample, with_fields


def _budget(
    count: float, epsilons: Callable[..., Any] = lambda y, *operands: 0, half: float = 1, in_scipy: float = 1
) -> Budget:
    """Allow `count` ULP, plus ε times `epsilons(|result|, *operands, **options)`.

    In 16 bits, allow `half` ULP and use float32's ε. `in_scipy` is the number of budgets added for SciPy's own error.
    """

    def budget(applied: Application) -> Array:
        eps = min(dtypes.eps(applied.dtype), dtypes.eps(np.dtype(np.float32)))
        operands = (x.astype(np.float64) for x in applied.operands)
        terms = np.nan_to_num(epsilons(np.abs(applied.result), *operands, **applied.options), posinf=0)
        return np.asarray(ulps(count, half)(applied) + eps * terms)

    return allowing_for_scipy(budget, in_scipy)


def _hurwitz(s: Any, q: Array) -> Array:
    """Compute the Hurwitz zeta function. SciPy returns NaN where the first term underflows, so use that term there.

    Below q = 1 the first term is added apart, since SciPy ends the sum once a term is small beside it.
    """
    positive = np.where(q > 0, q, np.nan)
    first = positive**-s
    values = scipy.special.zeta(s, positive + (q < 1)) + np.where(q < 1, first, 0)
    return np.asarray(np.where(np.isnan(values) & (s > 1), first, values))


def _zeta_budget(applied: Application) -> Array:
    """Allow for each base being rounded before its power is taken, and for the ten leading terms being flushed to 0."""
    flushed = 10 * dtypes.tiny(np.dtype(np.float32) if applied.is_half else applied.dtype)
    return np.asarray(_budget(16, lambda y, x, q: y * x)(applied) + flushed)


def _scipy_lgamma(x: Array) -> Array:
    """Near 0 SciPy takes the logarithm of 1 / x, which overflows for a subnormal x."""
    finite = np.where(np.abs(x) < 1e-300, -np.log(np.abs(x)), scipy.special.gammaln(x))
    return np.where(np.isinf(x), np.inf, finite)


def _scipy_digamma(x: Array) -> Array:
    """Compute digamma with a separate reflection formula, since SciPy's loses digits just right of a pole."""
    reflected = scipy.special.digamma(1 - x) - pi / np.tan(pi * (x - np.rint(x)))
    return np.asarray(np.where(x < 0, reflected, scipy.special.digamma(x)))


def _scipy_polygamma(x: Array, n: int) -> Array:
    """Compute polygamma. The terms left of zero are summed as a difference of two zetas, not one by one as in SciPy."""
    s = np.float64(n + 1)
    reflected = _hurwitz(s, x - np.floor(x)) + (-1) ** s * (_hurwitz(s, np.ceil(x) - x) - _hurwitz(s, 1 - x))
    return np.asarray((-1) ** s * factorial(n) * np.where(x > 0, _hurwitz(s, x), reflected))


def _igamma_terms(y: Array, a: Array, x: Array) -> Array:
    return np.asarray(2 * y * (np.abs(scipy.special.xlogy(a, x)) + x + np.abs(scipy.special.gammaln(a))))


def _igamma_by_a(a: Array, x: Array) -> Array:
    """Differentiate igamma with respect to a, by a fourth-order central difference of the smaller tail's logarithm."""
    a, x = a.astype(np.float64), x.astype(np.float64)
    lower, step = scipy.special.gammainc(a, x) < 0.5, 1e-3 * np.minimum(a, 10)
    tails = [
        np.where(lower, scipy.special.gammainc(a + k * step, x), scipy.special.gammaincc(a + k * step, x))
        for k in range(-2, 3)
    ]
    log_derivative = (8 * np.log(tails[3] / tails[1]) - np.log(tails[4] / tails[0])) / (12 * step)
    return np.asarray(np.where(lower, 1, -1) * tails[2] * log_derivative)


def _igamma_derivatives(xp: Any, a: Any, x: Any) -> tuple[Any, Any]:
    return xp.igamma_by_a(a, x), xp.exp((a - 1) * xp.log(x) - x - xp.lgamma(a))


def _betainc_terms(y: Array, a: Array, b: Array, x: Array) -> Array:
    gammas = sum(np.abs(scipy.special.gammaln(each)) for each in (a, b, a + b))
    return np.asarray(2 * y * (np.abs(scipy.special.xlogy(a, x)) + np.abs(scipy.special.xlog1py(b, -x)) + gammas))


def _betainc_derivatives(xp: Any, a: Any, b: Any, x: Any) -> tuple[Any, ...]:
    log_beta = xp.lgamma(a) + xp.lgamma(b) - xp.lgamma(a + b)
    return None, None, xp.exp((a - 1) * xp.log(x) + (b - 1) * xp.log1p(-x) - log_beta)


def _parameters(*within: tuple[float, float]) -> list[Sample]:
    """Return a sample with no negative operand, and no finite one above 10,000, for which the series take too long."""

    def folded(x: Array) -> Array:
        size = np.abs(x.astype(np.float64))
        return np.where(size > 1e4, np.log(size), size)

    samples = elementwise(len(within), *within)
    for position in range(len(within)):
        samples = map_operand(samples, position, folded)
    return samples


def _order(n: int, variant: str | None = None) -> list[Sample]:
    """Return a sample for polygamma of order n. It stops at -10,000: TensorFlow's eager kernel counts up from x."""
    return map_operand(elementwise(1, n=n, variant=variant), 0, lambda x: np.where(x < -1e4, -np.log(np.abs(x)), x))


def _not_a_parameter(a: Array) -> Array:
    return np.asarray((a <= 0) | np.isinf(a))


erf = Refined(lambda x: scipy.special.erf(x), lambda mp, x: mp.erf(x))
erfc = Refined(lambda x: scipy.special.erfc(x), lambda mp, x: mp.erfc(x))
_erfinv = Refined(lambda x: np.copysign(scipy.special.erfinv(x), x), lambda mp, x: mp.erfinv(x))
_ndtri = Refined(
    lambda p: scipy.special.ndtri(p),
    lambda mp, p: mp.findroot(lambda x: mp.log(mp.ncdf(x) / p), scipy.special.ndtri(float(p))),
)
_lgamma = Refined(_scipy_lgamma, lambda mp, x: mp.loggamma(x))
_digamma = Refined(_scipy_digamma, lambda mp, x: mp.digamma(x))
_polygamma = Refined(_scipy_polygamma, lambda mp, x, n: mp.psi(n, x))
_zeta = Refined(_hurwitz, lambda mp, x, q: mp.extraprec(int(x * mp.log(1 + q, 2)))(mp.zeta)(x, q))


def _keeping_nan(name: str) -> Callable[[Array, Array], Array]:
    """Wrap SciPy's incomplete gamma function to propagate NaN, which SciPy 1.14 drops at the function's limits."""
    return lambda a, x: np.where(np.isnan(a) | np.isnan(x), np.nan, getattr(scipy.special, name)(a, x))


_igamma = Refined(_keeping_nan("gammainc"), lambda mp, a, x: mp.gammainc(a, 0, x, regularized=True))
_igammac = Refined(_keeping_nan("gammaincc"), lambda mp, a, x: mp.gammainc(a, x, regularized=True))
_betainc = Refined(
    lambda a, b, x: scipy.special.betainc(a, b, x), lambda mp, a, b, x: mp.betainc(a, b, 0, x, regularized=True)
)
_i0e = Refined(lambda x: scipy.special.i0e(x), lambda mp, x: mp.besseli(0, x) * mp.exp(-abs(x)))
_i1e = Refined(lambda x: np.copysign(scipy.special.i1e(x), x), lambda mp, x: mp.besseli(1, x) * mp.exp(-abs(x)))

_POLES = Open("outside-domain", lambda x, **options: (x <= 0) & (x == np.floor(x)))
# For x = 0 and y = NaN, TensorFlow documents 0, whereas JAX follows SciPy, which documents NaN.
_ZERO_TIMES_NAN = Open("outside-domain", lambda x, y: (x == 0) & np.isnan(y))
_NO_INTEGRAL = Open("outside-domain", lambda a, x: _not_a_parameter(a) | (x < 0))
# Near x = 1, and for a below about 1, SciPy is off by up to 8 budgets.
_IGAMMA = _budget(16, _igamma_terms, in_scipy=12)
_SHAPES_AND_LIMITS = _parameters((0, 20), (0, 20))

# fmt: off
OPS = [
    Op("erf", lambda x: erf(x), tf="math.erf", jax="lax.erf", budget=_budget(8),
       derivatives=lambda xp, x: 2 / sqrt(pi) * xp.exp(-x * x)),
    Op("erfc", lambda x: erfc(x), tf="math.erfc", jax="lax.erfc", budget=_budget(8, lambda y, x: y * x * x * (x > 0)),
       derivatives=lambda xp, x: -2 / sqrt(pi) * xp.exp(-x * x), samples=elementwise(1, (0, 27))),
    Op("erfinv", lambda x: _erfinv(x), tf="math.erfinv", jax="lax.erf_inv", budget=_budget(8),
       derivatives=lambda xp, x: sqrt(pi) / 2 * xp.exp(xp.square(xp.erfinv(x))), samples=elementwise(1, (-1, 1))),
    Op("ndtri", lambda x: _ndtri(x), tf="math.ndtri", jax="scipy.special.ndtri", budget=_budget(8, half=4),
       derivatives=lambda xp, x: sqrt(2 * pi) * xp.exp(xp.square(xp.ndtri(x)) / 2), samples=elementwise(1, (0, 1))),
    Op("lgamma", lambda x: _lgamma(x), tf="math.lgamma", jax="lax.lgamma",
       budget=_budget(8, lambda y, x: 8 * (1 + np.abs(scipy.special.gammaln(1 + np.abs(x))))),
       derivatives=lambda xp, x: xp.digamma(x)),
    Op("digamma", lambda x: _digamma(x), tf="math.digamma", jax="lax.digamma", open=_POLES,
       budget=_budget(8, lambda y, x: 8 * (1 + np.log1p(np.abs(x)))), derivatives=lambda xp, x: xp.polygamma(x, 1)),
    Op("polygamma", lambda x, n: _polygamma(x, n=n),
       tf=lambda tf, x, n: tf.math.polygamma(tf.constant(n, x.dtype), x),
       jax=lambda jax, x, n: jax.scipy.special.polygamma(n, x), open=_POLES,
       budget=_budget(16, lambda y, x, n: 16 * factorial(n) * 2 ** (n + 1) * (x < 0)),
       derivatives=lambda xp, x, n: xp.polygamma(x, n + 1),
       samples=[*_order(1), *_order(2, "second"), *with_fields(_order(7, "seventh"), depth=Depth.FULL)]),
    Op("zeta", lambda x, q: _zeta(x, q), tf="math.zeta", jax="scipy.special.zeta", arity=2,
       budget=_zeta_budget, wrt=("q",),
       derivatives=lambda xp, x, q: (None, xp.where(x > 1, -x, xp.nan) * xp.zeta(x + 1, q)),
       open=Open("outside-domain", lambda x, q: (x <= 1) | np.isinf(x) | _not_a_parameter(q)),
       samples=_parameters((1, 12), (0, 20))),
    Op("igamma", lambda a, x: _igamma(a, x), tf="math.igamma", jax="scipy.special.gammainc", arity=2,
       budget=_IGAMMA, derivatives=_igamma_derivatives, open=_NO_INTEGRAL, samples=_SHAPES_AND_LIMITS),
    Op("igammac", lambda a, x: _igammac(a, x), tf="math.igammac", jax="scipy.special.gammaincc", arity=2,
       budget=_IGAMMA, derivatives=lambda xp, a, x: tuple(-each for each in _igamma_derivatives(xp, a, x)),
       open=_NO_INTEGRAL, samples=_SHAPES_AND_LIMITS),
    Op("betainc", lambda a, b, x: _betainc(a, b, x), tf="math.betainc", jax="scipy.special.betainc", arity=3,
       budget=_budget(16, _betainc_terms), derivatives=_betainc_derivatives, wrt=("x",),
       open=Open("outside-domain", lambda a, b, x: _not_a_parameter(a) | _not_a_parameter(b) | (x < 0) | (x > 1)),
       samples=map_operand(_parameters((0, 20), (0, 20), (0, 1)), 2, lambda x: np.where(x > 1, 1 / x, x),
                           only="small")),
    Op("bessel_i0e", lambda x: _i0e(x), tf="math.bessel_i0e", jax="lax.bessel_i0e", budget=_budget(8),
       derivatives=lambda xp, x: xp.bessel_i1e(x) - (2 * xp.step(x) - 1) * xp.bessel_i0e(x)),
    Op("bessel_i1e", lambda x: _i1e(x), tf="math.bessel_i1e", jax="lax.bessel_i1e", budget=_budget(8),
       derivatives=lambda xp, x: xp.bessel_i0e(x) - xp.bessel_i1e(x) * (xp.sign(x) + 1 / x)),
    Op("xlogy", lambda x, y: np.where(x == 0, 0, x * np.log(y)), tf="math.xlogy", jax="scipy.special.xlogy",
       kinds=INEXACT, arity=2, budget=allowing_flushed_terms(COMPOSED), open=_ZERO_TIMES_NAN,
       derivatives=lambda xp, x, y: (xp.log(y), x / y), signs_zero=False),
    Op("xlog1py", lambda x, y: np.where(x == 0, 0, x * log1p(y)), tf="math.xlog1py", jax="scipy.special.xlog1py",
       kinds=INEXACT, arity=2, budget=allowing_flushed_terms(COMPOSED), open=_ZERO_TIMES_NAN,
       derivatives=lambda xp, x, y: (xp.log1p(y), x / (1 + y)), signs_zero=False),
]

CALCULUS = [
    # The difference quotient keeps eight digits.
    Op("igamma_by_a", _igamma_by_a, arity=2, budget=lambda a: _IGAMMA(a) + 1e-8 * np.abs(a.result)),
]
# fmt: on
