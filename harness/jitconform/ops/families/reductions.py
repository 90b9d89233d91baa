"""Reductions and scans."""

from collections.abc import Callable
from math import prod
from operator import attrgetter
from typing import Any

import numpy as np

from jitconform.model.dtypes import Array
from jitconform.model.generators import booleans
from jitconform.ops.budgets import Application, Budget, accumulated
from jitconform.ops.op import NUMBER, REAL, Op, Open
from jitconform.ops.samples import ordinary, sample, seasoned


def _reference(reduce: Callable[..., Any]) -> Callable[..., Array]:
    return lambda x, axis=None, keepdims=False: np.asarray(reduce(x, axis=axis, keepdims=keepdims), x.dtype)


def _call(name: str) -> Callable[..., Any]:
    return lambda module, x, axis, keepdims: attrgetter(name)(module)(x, axis=axis, keepdims=keepdims)


def _summed(reduce: Callable[..., Any]) -> Budget:
    def terms(a: Application) -> tuple[Array, int]:
        return reduce(np.abs(a.operands[0]), **a.options), a.operands[0].size // max(a.result.size, 1)

    return accumulated(terms)


def _running_terms(a: Application) -> tuple[Array, int]:
    x, axis = a.operands[0], a.options["axis"]
    return np.cumsum(np.abs(x), axis), x.shape[axis]


def _spread(xp: Any, g: Any, x: Any, axis: Any, keepdims: bool = False) -> Any:
    """A reduction's cotangent, repeated along the reduced axes."""
    reduced = range(x.ndim) if axis is None else np.atleast_1d(axis) % x.ndim
    kept = [1 if index in reduced else size for index, size in enumerate(x.shape)]
    return xp.broadcast_to(xp.reshape(g, kept), x.shape)


_ROWS = sample(seasoned(60, 9), axis=-1)
_LONG = sample(ordinary(3, 4099, 2), axis=(0, 1), keepdims=True, variant="long")
_HAS_NAN = Open("order-of-nan", lambda x, axis: np.isnan(x).any(axis))

# fmt: off
OPS = [
    Op("sum", _reference(np.sum), tf=_call("math.reduce_sum"), jax=_call("numpy.sum"), kinds=NUMBER,
       budget=_summed(np.sum), signs_zero=False, pullback=_spread, samples=_ROWS + _LONG),
    Op("mean", _reference(np.mean), tf=_call("math.reduce_mean"), jax=_call("numpy.mean"),
       budget=_summed(np.mean), signs_zero=False, samples=_ROWS + _LONG,
       pullback=lambda xp, g, x, **o: _spread(xp, g, x, **o) * (prod(g.shape) / max(prod(x.shape), 1))),
    Op("max", _reference(np.max), tf=_call("math.reduce_max"), jax=_call("numpy.max"), kinds=REAL,
       samples=_ROWS + _LONG,
       pullback=lambda xp, g, x, axis, keepdims: xp.chain(_spread(xp, g, x, axis), xp.share_of_max(x, axis))),
    Op("min", _reference(np.min), tf=_call("math.reduce_min"), jax=_call("numpy.min"), kinds=REAL,
       samples=_ROWS + _LONG,
       pullback=lambda xp, g, x, axis, keepdims: xp.chain(_spread(xp, g, x, axis), xp.share_of_max(-x, axis))),
    Op("any", _reference(np.any), tf=_call("math.reduce_any"), jax=_call("numpy.any"), kinds=("bool",),
       samples=sample(booleans(64, 3, p=0.2), axis=1)),
    Op("all", _reference(np.all), tf=_call("math.reduce_all"), jax=_call("numpy.all"), kinds=("bool",),
       samples=sample(booleans(64, 3, p=0.8), axis=1)),
    Op("argmax", lambda x, axis: np.asarray(np.argmax(x, axis), np.int32),
       tf=lambda tf, x, axis: tf.math.argmax(x, axis, output_type=tf.int32),
       jax=lambda jax, x, axis: jax.lax.argmax(x, axis % x.ndim, np.int32), kinds=REAL,
       open=_HAS_NAN, samples=_ROWS),
    Op("cumulative_sum", lambda x, axis=0: np.cumsum(x, axis, x.dtype),
       tf=lambda tf, x, axis: tf.math.cumsum(x, axis), jax=lambda jax, x, axis: jax.numpy.cumsum(x, axis),
       kinds=NUMBER, budget=accumulated(_running_terms), signs_zero=False, samples=_ROWS,
       pullback=lambda xp, g, x, axis: xp.flip(xp.cumulative_sum(xp.flip(g, axis), axis), axis)),
]
# fmt: on
