"""Elementwise functions that the frameworks compose of other ops, by formulas that may cancel or overflow."""

from typing import Any

import numpy as np
import scipy  # SciPy loads a subpackage at its first use, so collecting tests loads none.

from jitconform.model.dtypes import Array
from jitconform.ops.smooth import smooth


def _softplus(x: Array) -> Array:
    return np.asarray(np.logaddexp(x, 0))


def _sinc(x: Array) -> Array:
    """Compute sinc, reducing x exactly before it is multiplied by pi."""
    whole = np.rint(x)
    return np.where(x == 0, 1, np.sin(np.pi * (x - whole)) * (1 - 2 * (whole % 2)) / np.pi / x)


def _squareplus(x: Array) -> Array:
    larger = np.abs(x) / 2 + np.hypot(x / 2, 1)
    return np.where(x > 0, larger, 1 / larger)


def _log1mexp(x: Array) -> Array:
    return np.where(x < np.log(2), np.log(-np.expm1(-x)), np.log1p(-np.exp(-x)))


def _clipped(x: Any, low: float, high: float) -> Any:
    return min(max(x, low), high)


def _kl_div(x: Array, y: Array) -> Array:
    """Compute in extended precision, since the terms cancel where x is near y, and x / y may leave float64's range."""
    x, y = x.astype(np.longdouble), y.astype(np.longdouble)
    logarithm = np.where(np.abs(x - y) < y / 2, np.log1p((x - y) / y), np.log(x) - np.log(y))
    return np.asarray(x * logarithm - (x - y), np.float64)


def _is_infinite(*operands: Array) -> Array:
    """Mask the elements with an infinite operand, where a formula may give either NaN or its limit."""
    return np.asarray(np.any(np.broadcast_arrays(*map(np.isinf, operands)), axis=0))


def _not_positive(*operands: Array) -> Array:
    return np.asarray(np.any(np.broadcast_arrays(*((x <= 0) | np.isinf(x) for x in operands)), axis=0))


_UNIT, _POSITIVE = (0, 1), (0, 20)

# fmt: off
OPS = [
    smooth("log2", lambda x: np.log2(x), lambda mp, x: mp.log(x, 2), _POSITIVE, jax="numpy.log2", kinks=[0]),
    smooth("log10", lambda x: np.log10(x), lambda mp, x: mp.log10(x), _POSITIVE, jax="numpy.log10", kinks=[0]),
    smooth("deg2rad", lambda x: np.deg2rad(x), lambda mp, x: mp.radians(x), jax="numpy.deg2rad"),
    smooth("rad2deg", lambda x: np.rad2deg(x), lambda mp, x: mp.degrees(x), jax="numpy.rad2deg"),
    smooth("sinc", _sinc, lambda mp, x: mp.sincpi(x), jax="numpy.sinc", outside=_is_infinite,
           conditioned=lambda applied: np.minimum(np.square(np.pi * applied.operands[0]), 1)),
    smooth("hypot", lambda a, b: np.hypot(a, b), lambda mp, a, b: mp.hypot(a, b) or mp.nan, jax="numpy.hypot",
           kinks=[0]),
    # The result cancels to nearly 0 where the exponentials add up to 1, so the budget allows for the condition.
    smooth("logaddexp", lambda a, b: np.logaddexp(a, b), lambda mp, a, b: max(a, b) + mp.log1p(mp.exp(-abs(a - b))),
           jax="numpy.logaddexp", conditioned=True),
    smooth("logaddexp2", lambda a, b: np.logaddexp2(a, b),
           lambda mp, a, b: max(a, b) + mp.log1p(2 ** -abs(a - b)) / mp.ln2, jax="numpy.logaddexp2", conditioned=True),

    smooth("celu", lambda x: np.where(x > 0, x, 2 * np.expm1(x / 2)), lambda mp, x: x if x > 0 else 2 * mp.expm1(x / 2),
           jax=lambda jax, x: jax.nn.celu(x, 2), kinks=[0]),
    smooth("hard_sigmoid", lambda x: np.clip(x + 3, 0, 6) / 6, lambda mp, x: _clipped(x + 3, 0, 6) / mp.mpf(6),
           jax="nn.hard_sigmoid", kinks=[-3, 3]),
    smooth("hard_silu", lambda x: x * (np.clip(x + 3, 0, 6) / 6), lambda mp, x: x * _clipped(x + 3, 0, 6) / 6,
           jax="nn.hard_silu", kinks=[-3, 3], outside=_is_infinite),
    smooth("hard_tanh", lambda x: np.clip(x, -1, 1), lambda mp, x: _clipped(x, -1, 1), jax="nn.hard_tanh",
           kinks=[-1, 1]),
    smooth("mish", lambda x: x * np.tanh(_softplus(x)), lambda mp, x: x * mp.tanh(mp.log1p(mp.exp(x))), jax="nn.mish",
           outside=_is_infinite),
    smooth("squareplus", _squareplus, lambda mp, x: (x + mp.sqrt(x * x + 4)) / 2, jax="nn.squareplus",
           outside=_is_infinite),
    smooth("sparse_plus", lambda x: np.where(x < 1, np.square(np.maximum(x, -1) + 1) / 4, x),
           lambda mp, x: (max(x, -1) + 1) ** 2 / 4 if x < 1 else x, jax="nn.sparse_plus", kinks=[-1, 1]),
    smooth("sparse_sigmoid", lambda x: np.clip(x + 1, 0, 2) / 2, lambda mp, x: _clipped(x + 1, 0, 2) / 2,
           jax="nn.sparse_sigmoid", kinks=[-1, 1]),
    smooth("log1mexp", _log1mexp, lambda mp, x: mp.log(-mp.expm1(-x)) if x < 1 else mp.log1p(-mp.exp(-x)), _POSITIVE,
           jax="nn.log1mexp", outside=lambda x: x <= 0),

    smooth("logit", lambda x: scipy.special.logit(x), lambda mp, x: mp.log(x / (1 - x)), _UNIT,
           jax="scipy.special.logit", kinks=[0, 1]),
    smooth("entr", lambda x: scipy.special.entr(x), lambda mp, x: -x * mp.log(x), _POSITIVE, jax="scipy.special.entr",
           kinks=[0]),
    smooth("rel_entr", lambda x, y: scipy.special.rel_entr(x, y), lambda mp, x, y: x * mp.log(x / y), _POSITIVE,
           _POSITIVE, jax="scipy.special.rel_entr", outside=_not_positive, conditioned=True),
    smooth("kl_div", _kl_div, lambda mp, x, y: x * mp.log(x / y) - x + y, _POSITIVE, _POSITIVE,
           jax="scipy.special.kl_div", outside=_not_positive, conditioned=True),
    smooth("boxcox", lambda x, power: scipy.special.boxcox(x, power),
           lambda mp, x, power: mp.expm1(power * mp.log(x)) / power if power else mp.log(x), _POSITIVE, (-2, 2),
           jax="scipy.special.boxcox", jax_since="0.10.2",
           outside=lambda x, power: _not_positive(x) | np.isinf(power), conditioned=True),
    smooth("boxcox1p", lambda x, power: scipy.special.boxcox1p(x, power),
           lambda mp, x, power: mp.expm1(power * mp.log1p(x)) / power if power else mp.log1p(x), (-1, 20), (-2, 2),
           jax="scipy.special.boxcox1p", outside=lambda x, power: _not_positive(1 + x) | np.isinf(power),
           jax_since="0.10.2", conditioned=True),

    # Each loss has a fixed label, chosen so that a careless formula loses accuracy.
    smooth("log_poisson_loss", lambda x: np.exp(x) - 2 * np.minimum(x, 1e3), lambda mp, x: mp.exp(x) - 2 * x,
           outside=_is_infinite,
           tf=lambda tf, x: tf.nn.log_poisson_loss(tf.fill(tf.shape(x), tf.constant(2, x.dtype)), x)),
    smooth("weighted_cross_entropy", lambda x: 3 * _softplus(-x), lambda mp, x: 3 * mp.log1p(mp.exp(-x)),
           tf=lambda tf, x: tf.nn.weighted_cross_entropy_with_logits(tf.ones_like(x), x, 3), outside=_is_infinite),
]
# fmt: on
