"""Slicing and gathering.

The references clamp an index that is out of range, as JAX documents. Eager TensorFlow raises instead, so compiled
TensorFlow must raise too.
"""

from typing import Any

import numpy as np

from jitconform.model import dtypes
from jitconform.model.dtypes import Array
from jitconform.model.errors import MissingOp
from jitconform.model.installed import is_older
from jitconform.ops.op import ANY, INTEGER, MOVES, Op
from jitconform.ops.samples import (
    Invalid,
    at_lengths,
    fixed,
    full_depth,
    indices,
    invalid,
    ordinary,
    sample,
    with_fields,
    with_specials,
)


def out_of_range(x: Any, shape: tuple[int, ...], *others: Any, **options: Any) -> list[Invalid]:
    """Return invalid inputs whose indices, of this shape, lie beyond either end of `x`. JAX defines their result.

    TensorFlow documents an error on the CPU alone. On a GPU it gives 0, or ignores the index.
    """
    beyond, before = indices(*shape, low=max(x.shape), high=99), indices(*shape, low=-2, high=0)
    options |= {"defined_in": ["jax"], "tolerated_in": ["tf-gpu"]}
    return invalid("out_of_range", x, beyond, *others, **options) + invalid(
        "negative_index", x, before, *others, **options
    )


def _one_bad_index() -> list[Invalid]:
    """Return inputs with one bad index and one good one. `tf.gather` documents that XLA does not check its indices."""
    options: Any = {"defined_in": ["jax"], "tolerated_in": ["tf"], "keeps": [None, 20]}
    table, bad = fixed([10, 20, 30]), {"out_of_range": 7, "negative_index": -2}
    return [each for name in bad for each in invalid(name, table, np.array([bad[name], 1], np.int32), **options)]


def _getitem(x: Array, key: Any) -> Array:
    parts = key if isinstance(key, tuple) else (key,)
    if not all(part is None or part is ... or isinstance(part, int | np.integer | slice) for part in parts):
        raise ValueError("an index is made of integers, slices, None and ...; gather with xp.take")
    return np.asarray(x[key])


def _take_along_axis(x: Array, indices: Array, axis: int = -1) -> Array:
    return np.take_along_axis(x, np.clip(indices, 0, x.shape[axis] - 1), axis)


def _tf_take_along_axis(tf: Any, x: Any, indices: Any, axis: int) -> Any:
    last = len(x.shape) - 1
    if -last - 1 <= axis < last and axis != -1:
        raise MissingOp("tf.gather's batch axes come first, so it takes along the last axis only")
    return tf.gather(x, indices, axis=axis, batch_dims=last)


def _jax_take_along_axis(jax: Any, x: Any, indices: Any, axis: int) -> Any:
    if is_older("jax", "0.10.2"):
        # Those releases always wrap a negative index.
        return jax.numpy.take_along_axis(x, jax.numpy.maximum(indices, 0), axis, mode="clip")
    return jax.numpy.take_along_axis(x, indices, axis, mode="clip", wrap_negative_indices=False)


def _gather_nd(x: Array, indices: Array) -> Array:
    """Gather at the coordinates in the last axis of `indices`, which index the first axes of `x`."""
    inside = np.clip(indices, 0, np.array(x.shape[: indices.shape[-1]]) - 1)
    return np.asarray(x[tuple(np.moveaxis(inside, -1, 0))])


def _jax_gather_nd(jax: Any, x: Any, indices: Any) -> Any:
    return x.at[jax.numpy.unstack(indices, axis=-1)].get(mode="clip", wrap_negative_indices=False)


def _window(x: Array, start: Array, size: int) -> slice:
    """Return a slice of `size` rows from `start`, moved back inside `x` where it would stick out."""
    if size > len(x):
        raise ValueError(f"{len(x)} rows have no window of {size}")
    first = int(np.clip(start, 0, len(x) - size))
    return slice(first, first + size)


def _window_pullback(xp: Any, g: Any, x: Any, start: Any, size: int) -> tuple[Any, None]:
    return xp.dynamic_update_slice(xp.zeros_like(x), start, g), None


def _dynamic_update_slice(x: Array, start: Array, update: Array) -> Array:
    if update.shape[1:] != x.shape[1:]:
        raise ValueError("the update must be whole rows of the array")
    result = x.copy()
    result[_window(x, start, len(update))] = update
    return result


def _tf_dynamic_slice(tf: Any, x: Any, start: Any, size: int) -> Any:
    return tf.slice(x, [start] + [0] * (len(x.shape) - 1), tf.concat([[size], tf.shape(x)[1:]], 0))


def _tf_dynamic_update_slice(tf: Any, x: Any, start: Any, update: Any) -> Any:
    end = start + tf.shape(update)[0]
    return tf.raw_ops.TensorStridedSliceUpdate(input=x, begin=[start], end=[end], strides=[1], value=update)


def _jax_dynamic_update_slice(jax: Any, x: Any, start: Any, update: Any) -> Any:
    return jax.lax.dynamic_update_slice_in_dim(x, update, start, 0, allow_negative_indices=False)


def _one_hot(x: Array, classes: int, axis: int = -1, dtype: Any = "float32") -> Array:
    """One-hot encode `x`. For an index out of range, both frameworks document a row of zeros."""
    return np.asarray(np.moveaxis(x[..., None] == np.arange(classes), -1, axis), dtypes.resolve(dtype))


_BLOCK, _TABLE, _SMALL = with_specials(6, 5, 3), with_specials(20, 3), ordinary(4, 3)
_PAST_THE_END = indices(low=3, high=9)

# fmt: off
OPS = [
    Op("getitem", _getitem, tf=lambda tf, x, key: x[key], jax=lambda jax, x, key: x[key], kinds=ANY,
       pullback=lambda xp, g, x, key: xp.embed(g, x.shape, key),
       invalid=invalid("out_of_range", fixed([[1, 2], [3, 4]]), key=4, tolerated_in=["jax"], keeps=[3, 4])
       + invalid("zero_step", _SMALL, key=np.s_[::0]),
       samples=sample(_BLOCK, key=np.s_[::-2, None, 1:4, -1])
       + sample(_BLOCK, key=np.s_[-99:99:4, ..., 99:-99:-2], variant="beyond_the_ends")
       + full_depth(sample(_BLOCK, key=np.s_[4:2, 1:3:-1], variant="empty")
                    + sample(_BLOCK, key=(5, -5, 0), variant="one"))),
    Op("take", lambda x, indices, axis=0: np.take(x, indices, axis, mode="clip"),
       tf=lambda tf, x, indices, axis: tf.gather(x, indices, axis=axis),
       jax=lambda jax, x, indices, axis: jax.numpy.take(x, indices, axis, mode="clip"),
       kinds=ANY, arity=2, data=slice(1), invalid=_one_bad_index(),
       pullback=lambda xp, g, x, indices, axis: (xp.scatter_add(g, indices, x.shape, axis), None),
       samples=sample(_TABLE, indices(4, 9, high=20))
       + sample(_BLOCK, indices(7, high=5), axis=-2, variant="inner_axis")
       + full_depth(sample(_BLOCK, indices(high=6), variant="one") + sample(_BLOCK, indices(0, high=6), variant="empty")
                    + at_lengths(lambda n: sample(ordinary(n), indices(n, high=n))))),
    Op("take_along_axis", _take_along_axis, tf=_tf_take_along_axis, jax=_jax_take_along_axis,
       kinds=ANY, arity=2, data=slice(1), pullback=MOVES, invalid=_one_bad_index(),
       samples=sample(_BLOCK, indices(6, 5, 4, high=3))
       + full_depth(sample(_BLOCK, indices(2, 5, 3, high=6), axis=0, variant="outer_axis"))),
    Op("gather_nd", _gather_nd, tf="gather_nd", jax=_jax_gather_nd, kinds=ANY, arity=2, data=slice(1),
       pullback=MOVES, invalid=out_of_range(_SMALL, (3, 2)), samples=sample(_BLOCK, indices(4, 9, 2, high=5))
       + full_depth(sample(_BLOCK, indices(9, 3, high=3), variant="elements")
                    + sample(_BLOCK, indices(0, 2, high=3), variant="empty"))),
    Op("dynamic_slice", lambda x, start, size: x[_window(x, start, size)], tf=_tf_dynamic_slice,
       jax=lambda jax, x, start, size: jax.lax.dynamic_slice_in_dim(x, start, size, allow_negative_indices=False),
       kinds=ANY, arity=2, data=slice(1), pullback=_window_pullback,
       invalid=invalid("out_of_range", _SMALL, _PAST_THE_END, size=2, defined_in=["jax"])
       + invalid("too_long", _SMALL, indices(high=1), size=5),
       samples=sample(_TABLE, indices(low=1, high=8), size=12)
       + full_depth(sample(_TABLE, indices(high=8), size=0, variant="empty"))),
    Op("dynamic_update_slice", _dynamic_update_slice, tf=_tf_dynamic_update_slice, jax=_jax_dynamic_update_slice,
       kinds=ANY, arity=3, data=slice(0, None, 2), pullback=MOVES,
       invalid=invalid("out_of_range", _SMALL, _PAST_THE_END, ordinary(2, 3), defined_in=["jax"]),
       samples=sample(_TABLE, indices(low=1, high=8), with_specials(12, 3))
       + full_depth(sample(_SMALL, indices(high=1), _SMALL, variant="whole"))),
    Op("one_hot", _one_hot, tf=lambda tf, x, classes, axis, dtype: tf.one_hot(x, classes, axis=axis, dtype=dtype),
       jax=lambda jax, x, classes, axis, dtype: jax.nn.one_hot(x, classes, axis=axis, dtype=dtype), kinds=INTEGER,
       samples=sample(_TABLE, classes=7)
       + with_fields(sample(fixed(list(range(128))), classes=300, variant="more_classes_than_a_byte"), every_dtype=True)
       + full_depth(sample(_TABLE, classes=7, axis=1, dtype="int32", variant="inner_axis"))),
]
# fmt: on
