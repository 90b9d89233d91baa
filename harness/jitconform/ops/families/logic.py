"""Comparison, classification, logic and selection."""

import numpy as np

from jitconform.model.generators import booleans
from jitconform.ops.op import ANY, BOOL, REAL, Op
from jitconform.ops.samples import sample, with_specials

# fmt: off
OPS = [
    Op("equal", np.equal, tf="math.equal", jax="numpy.equal", kinds=ANY, arity=2),
    Op("not_equal", np.not_equal, tf="math.not_equal", jax="numpy.not_equal", kinds=ANY, arity=2),
    Op("less", np.less, tf="math.less", jax="numpy.less", kinds=REAL, arity=2),
    Op("less_equal", np.less_equal, tf="math.less_equal", jax="numpy.less_equal", kinds=REAL, arity=2),
    Op("greater", np.greater, tf="math.greater", jax="numpy.greater", kinds=REAL, arity=2),
    Op("greater_equal", np.greater_equal, tf="math.greater_equal", jax="numpy.greater_equal", kinds=REAL,
       arity=2),
    Op("isnan", np.isnan, tf="math.is_nan", jax="numpy.isnan"),
    Op("isinf", np.isinf, tf="math.is_inf", jax="numpy.isinf"),
    Op("isfinite", np.isfinite, tf="math.is_finite", jax="numpy.isfinite"),
    Op("logical_and", np.logical_and, tf="math.logical_and", jax="numpy.logical_and", kinds=BOOL, arity=2),
    Op("logical_or", np.logical_or, tf="math.logical_or", jax="numpy.logical_or", kinds=BOOL, arity=2),
    Op("logical_xor", np.logical_xor, tf="math.logical_xor", jax="numpy.logical_xor", kinds=BOOL, arity=2),
    Op("logical_not", np.logical_not, tf="math.logical_not", jax="numpy.logical_not", kinds=BOOL),
    Op("where", lambda condition, x1, x2: np.where(condition, x1, x2), tf="where", jax="numpy.where",
       kinds=ANY, arity=3, data=slice(1, None),
       pullback=lambda xp, g, condition, a, b: (None, xp.where(condition, g, 0), xp.where(condition, 0, g)),
       samples=sample(booleans(40, 7), with_specials(40, 7), with_specials(7))),
]
# fmt: on
