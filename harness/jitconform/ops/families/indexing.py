"""Slicing, gathering and sorting."""

from typing import Any

import numpy as np

from jitconform.model.dtypes import Array
from jitconform.ops.op import ANY, REAL, Op
from jitconform.ops.samples import indices, ordinary, sample, seasoned


def _getitem(x: Array, key: Any) -> Array:
    parts = key if isinstance(key, tuple) else (key,)
    if not all(part is None or part is ... or isinstance(part, int | np.integer | slice) for part in parts):
        raise ValueError("an index is made of integers, slices, None and ...; gather with xp.take")
    return np.asarray(x[key])


def _dynamic_slice(x: Array, start: Array, size: int) -> Array:
    """A window of the first axis, moved back inside where it would stick out."""
    first = int(np.clip(start, 0, len(x) - size))
    return x[first : first + size]


def _window_pullback(xp: Any, g: Any, x: Any, start: Any, size: int) -> tuple[Any, None]:
    rows = xp.dynamic_slice(xp.arange(x.shape[0]), start, size)
    return xp.scatter_add(g, rows, x.shape, 0), None


def _tf_dynamic_slice(tf: Any, x: Any, start: Any, size: int) -> Any:
    return tf.slice(x, [start] + [0] * (len(x.shape) - 1), [size, *x.shape[1:]])


# fmt: off
OPS = [
    Op("getitem", _getitem, tf=lambda tf, x, key: x[key], jax=lambda jax, x, key: x[key], kinds=ANY,
       pullback=lambda xp, g, x, key: xp.embed(g, x.shape, key),
       samples=sample(seasoned(6, 5, 3), key=(slice(None, None, -2), None, slice(1, 4), -1))),
    # JAX documents the clamp. TensorFlow raises eagerly instead, and is held to that.
    Op("take", lambda x, indices, axis=0: np.take(x, indices, axis, mode="clip"),
       tf=lambda tf, x, indices, axis: tf.gather(x, indices, axis=axis),
       jax=lambda jax, x, indices, axis: jax.numpy.take(x, indices, axis, mode="clip"),
       kinds=ANY, arity=2, data=slice(1), samples=sample(seasoned(20, 3), indices(4, 9, high=20)),
       pullback=lambda xp, g, x, indices, axis: (xp.scatter_add(g, indices, x.shape, axis), None)),
    Op("dynamic_slice", _dynamic_slice, tf=_tf_dynamic_slice,
       jax=lambda jax, x, start, size: jax.lax.dynamic_slice_in_dim(x, start, size, allow_negative_indices=False),
       kinds=ANY, arity=2, data=slice(1), pullback=_window_pullback,
       samples=sample(seasoned(20, 3), indices(high=8), size=12)),
    # -0 and +0 tie, so they may come in either order.
    Op("sort", lambda x, axis=-1: np.sort(x, axis), tf="sort", jax="numpy.sort", kinds=REAL, signs_zero=False,
       pullback=lambda xp, g, x, axis: xp.unsort(g, x, axis), samples=sample(ordinary(8, 33))),
]
# fmt: on
