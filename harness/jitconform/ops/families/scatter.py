"""Scatters and segment reductions, which combine rows at the positions that their indices name.

The references drop a row whose index is out of range, as JAX documents. TensorFlow documents that only for a negative
segment id. Otherwise eager TensorFlow raises, so compiled TensorFlow must raise too.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from jitconform.model import dtypes
from jitconform.model.dtypes import Array
from jitconform.model.generators import integers
from jitconform.ops.axes import Filler, product_terms
from jitconform.ops.budgets import Application, accumulated
from jitconform.ops.families.indexing import out_of_range
from jitconform.ops.families.reductions import extreme, max_pullback, min_pullback, prod_pullback, product_budget
from jitconform.ops.op import ANY, INTEGER, LINEAR, MOVES, NUMBER, REAL, Op, Open
from jitconform.ops.partial_sums import Prefix
from jitconform.ops.samples import (
    Sample,
    at_lengths,
    full_depth,
    indices,
    invalid,
    ordinary,
    sample,
    shuffled,
    with_fields,
    with_specials,
)


def _combined(combine: np.ufunc, x: Array, indices: Array, updates: Array) -> Array:
    result, inside = x.copy(), (indices >= 0) & (indices < len(x))
    combine.at(result, indices[inside], updates[inside])
    return result


def _index(combine: np.ufunc) -> Callable[..., Array]:
    def reference(x: Array, indices: Array, updates: Array) -> Array:
        def fold(ufunc: np.ufunc, both: Array) -> Array:
            return _combined(ufunc, both[: len(x)], indices, both[len(x) :])

        both = np.concatenate([x, updates])
        return extreme(combine, fold, both) if combine.identity is None else fold(combine, both)

    return reference


def _segment(combine: np.ufunc, start: float) -> Callable[..., Array]:
    def reference(x: Array, ids: Array, count: int) -> Array:
        first: Any = start
        if np.isinf(start) and not dtypes.is_inexact(x.dtype):
            first = np.iinfo(x.dtype).min if start < 0 else np.iinfo(x.dtype).max
        return _index(combine)(np.full((count, *x.shape[1:]), first, x.dtype), ids, x)

    return reference


def _index_update(x: Array, indices: Array, updates: Array) -> Array:
    result, inside = x.copy(), (indices >= 0) & (indices < len(x))
    result[indices[inside]] = updates[inside]
    return result


def _scatter_nd(updates: Array, indices: Array, shape: Sequence[int]) -> Array:
    """Add the updates to zeros, at the coordinates along the last axis of `indices`."""
    result, inside = np.zeros(shape, updates.dtype), np.all((indices >= 0) & (indices < shape[: indices.shape[1]]), 1)
    np.add.at(result, tuple(indices[inside].T), updates[inside])
    return result


def _partial_scatter_nd(prefix: Prefix, updates: Array, indices: Array, shape: Sequence[int]) -> Array:
    ids = indices @ np.cumprod([1, *shape])[: indices.shape[1]]
    return _scatter_nd(prefix.of_each(updates, ids), indices, shape)


def stitch(arrays: list[Array], places: Sequence[Sequence[int]]) -> Array:
    """Put each array's rows at its `places`, as `tf.dynamic_stitch` does. Later rows overwrite earlier ones."""
    every = np.concatenate(places)
    return _index_update(np.zeros((every.max() + 1, *arrays[0].shape[1:]), arrays[0].dtype), every, np.concat(arrays))


def _hits(x: Array, indices: Array, count: int) -> Array:
    """Count the rows that go to each index, shaped to broadcast against the result."""
    return _SUM(np.ones((len(indices), *[1] * (x.ndim - 1))), indices, count)


def _most_hits(a: Application) -> int:
    return 1 + int(np.unique_counts(a.operands[1]).counts.max(initial=0))


def _by_segment(pullback: Callable[..., Any], start: float, xp: Any, g: Any, x: Any, ids: Any, count: int) -> Any:
    """Pull back through a segment op. Each segment is a reduction of all rows, with other segments' set to `start`."""
    mask = xp.reshape(xp.arange(count, dtype=ids.dtype)[:, None] == ids, (count, len(x), *[1] * (x.ndim - 1)))
    return xp.sum(xp.where(mask, pullback(xp, g, xp.where(mask, x, start), 1), 0), 0), None


def _by_index(pullback: Callable[..., Any], start: float, xp: Any, g: Any, x: Any, indices: Any, updates: Any) -> Any:
    ids = xp.concat([xp.arange(len(x), dtype=indices.dtype), indices])
    both, _ = _by_segment(pullback, start, xp, g, xp.concat([x, updates]), ids, len(x))
    return both[: len(x)], None, both[len(x) :]


def _tf_index(name: str) -> Callable[..., Any]:
    return lambda tf, x, indices, updates: getattr(tf, f"tensor_scatter_nd_{name}")(x, indices[:, None], updates)


def _jax_index(name: str) -> Callable[..., Any]:
    return lambda jax, x, indices, updates: getattr(x.at[indices], name)(updates, wrap_negative_indices=False)


def _tf_segment(name: str) -> Callable[..., Any]:
    return lambda tf, x, ids, count: getattr(tf.math, f"unsorted_segment_{name}")(x, ids, count)


def _jax_segment(name: str) -> Callable[..., Any]:
    return lambda jax, x, ids, count: getattr(jax.ops, f"segment_{name}")(x, ids, count)


def _index_samples(filler: Filler = ordinary) -> list[Sample]:
    return sample(with_specials(20, 3), indices(30, high=20), with_specials(30, 3)) + full_depth(
        sample(filler(5, 3), indices(0, high=5), filler(0, 3), variant="empty")
        + at_lengths(lambda n: sample(filler(17), indices(n, high=17), filler(n)), most=4097)
    )


def _segment_samples(filler: Filler = ordinary) -> list[Sample]:
    """Return samples for segment ops. In the first, every segment has rows, and some rows have the id -1."""
    return (
        sample(with_specials(39, 3), shuffled(np.arange(39) // 3 - 1, "int32"), count=12)
        + sample(filler(9, 2), indices(9, high=6), count=7, variant="empty_segment")
        + full_depth(at_lengths(lambda n: sample(filler(n), indices(n, high=min(n, 5)), count=min(n, 5)), most=4097))
    )


_SUM, _ADD, _UPDATED = _segment(np.add, 0), _index(np.add), slice(0, None, 2)
_BAD_INDICES = out_of_range(ordinary(4, 3), (2,), ordinary(2, 3))
_BAD_SEGMENT = invalid(
    "out_of_range", ordinary(3, 2), np.array([0, 2, 1], np.int32), count=2, defined_in=["jax"], tolerated_in=["tf-gpu"]
)
# For the max or min of an empty float segment, TensorFlow documents the last finite number, and JAX gives an infinity.
_NO_ROWS = Open("outside-domain", lambda x, ids, count: (_hits(x, ids, count) == 0) & dtypes.is_float(x.dtype))

# fmt: off
OPS = [
    Op("index_update", _index_update, tf=_tf_index("update"), jax=_jax_index("set"), kinds=ANY, arity=3, data=_UPDATED,
       open=Open("order-of-updates", lambda x, indices, updates: _hits(x, indices, len(x)) > 1), pullback=MOVES,
       invalid=_BAD_INDICES + invalid("bad_shapes", ordinary(4, 3), indices(2, high=4), ordinary(3, 3)),
       samples=sample(with_specials(20, 3), shuffled(np.arange(0, 20, 2), "int32"), with_specials(10, 3))
       + with_fields(sample(ordinary(20, 3), indices(12, high=20), ordinary(12, 3), variant="repeated"),
                     gradients=False)),
    Op("index_add", _ADD, tf=_tf_index("add"), jax=_jax_index("add"), kinds=NUMBER, arity=3, data=_UPDATED,
       budget=accumulated(lambda a: (_ADD(abs(a.operands[0]), a.operands[1], abs(a.operands[2])), _most_hits(a))),
       partial_sum=lambda prefix, x, indices, updates: _ADD(x, indices, prefix.of_each(updates, indices)),
       signs_zero=False, pullback=LINEAR, samples=_index_samples(), invalid=_BAD_INDICES),
    Op("index_multiply", _index(np.multiply), jax=_jax_index("multiply"), kinds=NUMBER, arity=3, data=_UPDATED,
       budget=product_budget(_most_hits), pullback=partial(_by_index, prod_pullback, 1),
       samples=_index_samples(product_terms), invalid=_BAD_INDICES),
    Op("index_max", _index(np.maximum), tf=_tf_index("max"), jax=_jax_index("max"), kinds=REAL, arity=3, data=_UPDATED,
       pullback=partial(_by_index, max_pullback, -np.inf), samples=_index_samples(), invalid=_BAD_INDICES),
    Op("index_min", _index(np.minimum), tf=_tf_index("min"), jax=_jax_index("min"), kinds=REAL, arity=3, data=_UPDATED,
       pullback=partial(_by_index, min_pullback, np.inf), samples=_index_samples(), invalid=_BAD_INDICES),
    Op("scatter_nd", _scatter_nd, tf=lambda tf, updates, indices, shape: tf.scatter_nd(indices, updates, shape),
       kinds=NUMBER, arity=2, data=slice(1), signs_zero=False, pullback=LINEAR,
       budget=accumulated(lambda a: (_scatter_nd(abs(a.operands[0]), a.operands[1], **a.options), len(a.operands[1]))),
       partial_sum=_partial_scatter_nd,
       samples=sample(with_specials(30, 3), indices(30, 2, high=4), shape=(5, 4, 3)),
       invalid=invalid("out_of_range", ordinary(2), np.array([[0, 1], [0, 3]], np.int32), shape=(2, 3),
                       tolerated_in=["tf-gpu"])),
    Op("segment_sum", _SUM, tf=_tf_segment("sum"), jax=_jax_segment("sum"), kinds=NUMBER, arity=2, data=slice(1),
       budget=accumulated(lambda a: (_SUM(abs(a.operands[0]), a.operands[1], **a.options), _most_hits(a))),
       partial_sum=lambda prefix, x, ids, count: _SUM(prefix.of_each(x, ids), ids, count),
       signs_zero=False, pullback=LINEAR, samples=_segment_samples(), invalid=_BAD_SEGMENT),
    Op("segment_prod", _segment(np.multiply, 1), tf=_tf_segment("prod"), jax=_jax_segment("prod"), kinds=NUMBER,
       arity=2, data=slice(1), budget=product_budget(_most_hits), pullback=partial(_by_segment, prod_pullback, 1),
       samples=_segment_samples(product_terms), invalid=_BAD_SEGMENT),
    Op("segment_max", _segment(np.maximum, -np.inf), tf=_tf_segment("max"), jax=_jax_segment("max"), kinds=REAL,
       arity=2, data=slice(1), open=_NO_ROWS, pullback=partial(_by_segment, max_pullback, -np.inf),
       samples=_segment_samples(), invalid=_BAD_SEGMENT),
    Op("segment_min", _segment(np.minimum, np.inf), tf=_tf_segment("min"), jax=_jax_segment("min"), kinds=REAL,
       arity=2, data=slice(1), open=_NO_ROWS, pullback=partial(_by_segment, min_pullback, np.inf),
       samples=_segment_samples(), invalid=_BAD_SEGMENT),
    # JAX counts a negative value as zero. The counts are int64, since JAX has no option for another dtype.
    Op("bincount", lambda x, length: _SUM(np.ones(x.shape, np.int64), np.maximum(x, 0), length),
       tf=lambda tf, x, length: tf.math.bincount(x, minlength=length, maxlength=length, dtype=tf.int64),
       jax="numpy.bincount", kinds=INTEGER, samples=sample(integers(300, high=19), length=17),
       invalid=invalid("negative_index", ordinary(30), length=9, defined_in=["jax"], in_dtype="int64")),
    Op("dynamic_stitch", stitch, tf=lambda tf, arrays, places: tf.dynamic_stitch(list(places), arrays), kinds=ANY,
       arity=None, pullback=MOVES,
       samples=sample([with_specials(5, 3), with_specials(3, 3)], places=([6, 0, 3, 2, 7], [1, 5, 4]))
       + sample([ordinary(3, 2), ordinary(2, 2)], places=([0, 1, 2], [1, 3]), variant="repeated")),
]
# fmt: on
