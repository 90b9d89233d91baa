"""Elementwise activations."""

from math import pi, sqrt
from typing import Any

import numpy as np
from scipy import special

from jitconform.model import dtypes
from jitconform.model.dtypes import Array
from jitconform.ops.budgets import Application
from jitconform.ops.families.transcendental import COMPOSED, erfc
from jitconform.ops.op import Op


def _gelu_budget(applied: Application) -> Array:
    """GELU is x times a probability, and a probability is good to an epsilon, not to its own ULP."""
    return np.asarray(COMPOSED(applied) + 2 * dtypes.eps(applied.dtype) * np.abs(applied.operands[0]))


def _gelu_slope(xp: Any, x: Any) -> Any:
    return 0.5 * (1 + xp.erf(x / sqrt(2))) + x * xp.exp(-0.5 * x * x) / sqrt(2 * pi)


# fmt: off
OPS = [
    Op("sigmoid", special.expit, tf="math.sigmoid", jax="nn.sigmoid", budget=COMPOSED,
       slopes=lambda xp, x: xp.sigmoid_slope(x)),
    Op("softplus", lambda x: np.logaddexp(x, 0), tf="math.softplus", jax="nn.softplus", budget=COMPOSED,
       slopes=lambda xp, x: xp.sigmoid(x)),
    Op("relu", lambda x: np.maximum(x, 0), tf="nn.relu", jax="nn.relu", signs_zero=False,
       slopes=lambda xp, x: xp.step(x)),
    Op("gelu", lambda x: np.where(x == -np.inf, np.nan, x * erfc(-x / np.sqrt(x.dtype.type(2))) / 2),
       tf="nn.gelu", jax=lambda jax, x: jax.nn.gelu(x, approximate=False),
       budget=_gelu_budget, slopes=_gelu_slope),
]
# fmt: on
