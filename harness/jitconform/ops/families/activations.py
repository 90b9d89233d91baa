"""Elementwise activations."""

from math import pi, sqrt
from typing import Any

import numpy as np

from jitconform.model import dtypes
from jitconform.model.dtypes import Array
from jitconform.ops.budgets import Application, ulps
from jitconform.ops.calculus import sigmoid
from jitconform.ops.elementwise import elementwise
from jitconform.ops.families.complex import by_kind
from jitconform.ops.families.special import erfc
from jitconform.ops.families.transcendental import COMPOSED
from jitconform.ops.op import INEXACT, REAL, Op, Open

_SELU_SCALE = np.longdouble("1.0507009873554804934193349852946")
_SELU_ALPHA = np.longdouble("1.6732632423543772848170429916717")
_CUBIC = "0.044715"
# At these infinities the documented formula gives NaN, but its limit is a number. Frameworks return either.
_AT_INFINITY = Open("outside-domain", np.isinf)
_AT_MINUS_INFINITY = Open("outside-domain", lambda x, **options: x == -np.inf)


def _complex_sigmoid_budget(applied: Application) -> Array:
    """Allow more near the poles, where 1 + exp(-x) cancels."""
    return np.asarray(COMPOSED(applied) * (1 + np.abs(1 - applied.result)))


def _silu_budget(applied: Application) -> Array:
    """Allow for the sigmoid being subnormal, and so losing digits or being flushed, while x times it is not."""
    lost = dtypes.tiny(applied.dtype) * (dtypes.eps(applied.dtype) if applied.dtype == np.float16 else 1)
    return np.asarray(COMPOSED(applied) + lost * np.clip(-applied.operands[0], 0, 1000))


def _gelu(x: Array, approximate: bool = False) -> Array:
    number = x.dtype.type
    if approximate:
        return np.asarray(x * sigmoid(np.sqrt(2 / np.arctan(number(1))) * (x + number(_CUBIC) * x**3)))
    return np.asarray(x * (erfc(-x / np.sqrt(number(2))) / 2))


def _gelu_budget(applied: Application) -> Array:
    """Allow 2ε times |x| more, since GELU is x times a probability whose error of about ε is absolute, not relative."""
    return np.asarray(COMPOSED(applied) + 2 * dtypes.eps(applied.dtype) * np.abs(applied.operands[0]))


def _gelu_derivative(xp: Any, x: Any, approximate: bool) -> Any:
    if approximate:
        tanh = xp.tanh(sqrt(2 / pi) * (x + float(_CUBIC) * x * x * x))
        return 0.5 * (1 + tanh) + 0.5 * x * (1 - tanh * tanh) * sqrt(2 / pi) * (1 + 3 * float(_CUBIC) * x * x)
    return 0.5 * (1 + xp.erf(x / sqrt(2))) + x * xp.exp(-0.5 * x * x) / sqrt(2 * pi)


def _selu(x: Array) -> Array:
    return np.asarray(_SELU_SCALE * np.where(x > 0, x, _SELU_ALPHA * np.expm1(x)), x.dtype)


def _selu_derivative(xp: Any, x: Any) -> Any:
    below = float(_SELU_ALPHA) * xp.tail(xp.exp(xp.where(x > 0, 0, x)))
    return float(_SELU_SCALE) * (xp.step(x) + xp.step(-x) * below)


# fmt: off
OPS = [
    Op("sigmoid", sigmoid, tf="math.sigmoid", jax="nn.sigmoid", kinds=INEXACT,
       budget=by_kind(COMPOSED, _complex_sigmoid_budget), derivatives=lambda xp, x: xp.sigmoid_derivative(x)),
    Op("log_sigmoid", lambda x: -np.logaddexp(-x, 0), tf="math.log_sigmoid", jax="nn.log_sigmoid", budget=COMPOSED,
       derivatives=lambda xp, x: xp.sigmoid(-x), signs_zero=False),
    Op("softplus", lambda x: np.logaddexp(x, 0), tf="math.softplus", jax="nn.softplus", budget=COMPOSED,
       derivatives=lambda xp, x: xp.sigmoid(x)),
    # The budget covers the roundings of a sum and of a quotient.
    Op("softsign", lambda x: x / (1 + np.abs(x)), tf="nn.softsign", jax="nn.soft_sign", budget=ulps(3.5, half=2.5),
       derivatives=lambda xp, x: 1 / (1 + xp.abs(x)) - xp.abs(x) / xp.square(1 + xp.abs(x)), open=_AT_INFINITY),
    Op("relu", lambda x: np.maximum(x, 0), tf="nn.relu", jax="nn.relu", kinds=REAL, signs_zero=False,
       derivatives=lambda xp, x: xp.step(x)),
    Op("relu6", lambda x: np.clip(x, 0, 6), tf="nn.relu6", jax="nn.relu6", signs_zero=False,
       derivatives=lambda xp, x: xp.step(x) * xp.step(6 - x)),
    # The budget covers rounding the option `slope`, and then the product.
    Op("leaky_relu", lambda x, slope=0.2: np.where(x < 0, slope * x, x), budget=ulps(1.5, half=1.5), signs_zero=False,
       tf=lambda tf, x, slope: tf.nn.leaky_relu(x, slope), jax=lambda jax, x, slope: jax.nn.leaky_relu(x, slope),
       derivatives=lambda xp, x, slope: xp.step(x) + slope * xp.step(-x),
       samples=[*elementwise(1), *elementwise(1, slope=1.5, variant="steep")]),
    Op("elu", lambda x: np.where(x > 0, x, np.expm1(x)), tf="nn.elu", jax="nn.elu", budget=COMPOSED, signs_zero=False,
       derivatives=lambda xp, x: xp.where(x > 0, 1, xp.tail(xp.exp(xp.where(x > 0, 0, x))))),
    Op("selu", _selu, tf="nn.selu", jax="nn.selu", budget=COMPOSED, derivatives=_selu_derivative, signs_zero=False),
    Op("silu", lambda x: x * sigmoid(x), tf="nn.silu", jax="nn.silu", budget=_silu_budget, open=_AT_MINUS_INFINITY,
       derivatives=lambda xp, x: xp.sigmoid(x) + x * xp.sigmoid_derivative(x)),
    Op("gelu", _gelu, tf=lambda tf, x, approximate: tf.nn.gelu(x, approximate),
       jax=lambda jax, x, approximate: jax.nn.gelu(x, approximate), budget=_gelu_budget, derivatives=_gelu_derivative,
       samples=[*elementwise(1), *elementwise(1, approximate=True, variant="approximate")], open=_AT_MINUS_INFINITY),
]
# fmt: on
