"""Ops that rearrange, join, cut and repeat whole arrays."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from jitconform.model.dtypes import Array
from jitconform.ops.axes import along, from_front
from jitconform.ops.op import ANY, MOVES, Op
from jitconform.ops.samples import (
    at_lengths,
    full_depth,
    indices,
    invalid,
    ordinary,
    sample,
    with_fields,
    with_specials,
)


def _reshaped_back(xp: Any, g: Any, x: Any, **options: Any) -> Any:
    return xp.reshape(g, x.shape)


def _cut_like(xp: Any, g: Any, arrays: list[Any], axis: int) -> tuple[Any, ...]:
    ends = accumulate(x.shape[axis] for x in arrays)
    return tuple(along(g, axis, slice(end - x.shape[axis], end)) for x, end in zip(arrays, ends, strict=True))


def _unstack(x: Array, axis: int = 0, count: int | None = None) -> tuple[Array, ...]:
    pieces = tuple(np.moveaxis(x, axis, 0))
    if count not in (None, len(pieces)):
        raise ValueError(f"count is {count}, but the axis has {len(pieces)} elements")
    return pieces


def _split(x: Array, sizes: Sequence[int], axis: int = 0) -> tuple[Array, ...]:
    if sum(sizes) != x.shape[axis]:
        raise ValueError(f"pieces of {sizes} do not make up an axis of {x.shape[axis]}")
    return tuple(np.split(x, np.cumsum(sizes[:-1], dtype=int), axis))


def _reverse_sequence(x: Array, lengths: Array) -> Array:
    """Reverse the first `lengths[i]` elements of row i."""
    return np.stack([np.concatenate([row[:n][::-1], row[n:]]) for row, n in zip(x, lengths, strict=True)])


_BLOCK, _EMPTY, _SMALL = with_specials(4, 5, 3), ordinary(2, 0, 3), ordinary(2, 3)

# fmt: off
OPS = [
    Op("reshape", lambda x, shape: x.reshape(shape),
       tf=lambda tf, x, shape: tf.reshape(x, shape), jax=lambda jax, x, shape: jax.numpy.reshape(x, shape),
       kinds=ANY, pullback=_reshaped_back, invalid=invalid("bad_size", _SMALL, shape=(4, -1)),
       samples=sample(_BLOCK, shape=(6, -1))
       + full_depth(sample(_EMPTY, shape=(-1, 6), variant="empty")
                    + sample(ordinary(1, 1), shape=(), variant="to_scalar"))),
    Op("expand_dims", lambda x, axis=0: np.expand_dims(x, axis), tf="expand_dims", jax="numpy.expand_dims",
       kinds=ANY, pullback=_reshaped_back,
       samples=sample(_BLOCK, axis=-2) + full_depth(sample(ordinary(), variant="of_scalar"))),
    Op("squeeze", lambda x, axis: np.squeeze(x, axis), tf="squeeze", jax="numpy.squeeze",
       kinds=ANY, pullback=_reshaped_back, invalid=invalid("axis_is_longer", _SMALL, axis=0),
       samples=sample(with_specials(20, 1, 3), axis=1)
       + full_depth(sample(ordinary(1, 3, 1), axis=None, variant="all_axes"))),
    Op("broadcast_to", lambda x, shape: np.broadcast_to(x, shape), tf="broadcast_to", jax="numpy.broadcast_to",
       kinds=ANY, pullback=lambda xp, g, x, shape: g,
       invalid=invalid("bad_shapes", _SMALL, shape=(2, 4)) + invalid("a_multiple", _SMALL, shape=(4, 3)),
       samples=sample(with_specials(20, 1, 3), shape=(2, 20, 4, 3))
       + full_depth(sample(ordinary(1, 3), shape=(0, 3), variant="empty"))),
    # The sample with negative axes has no gradient cells, since TensorFlow's gradient fails for it even eagerly.
    Op("permute_dims", lambda x, axes: np.transpose(x, axes),
       tf=lambda tf, x, axes: tf.transpose(x, axes), jax="numpy.transpose", kinds=ANY,
       pullback=lambda xp, g, x, axes: xp.permute_dims(g, np.argsort(np.mod(axes, x.ndim)).tolist()),
       invalid=invalid("repeated_axis", _SMALL, axes=(1, 1)),
       samples=sample(_BLOCK, axes=(2, 0, 1))
       + at_lengths(lambda n: sample(with_specials(17, n), axes=(1, 0)), most=4097)
       + full_depth(with_fields(sample(_BLOCK, axes=(-1, 0, -2), variant="negative_axes"), gradients=False))),
    Op("flip", lambda x, axis: np.flip(x, axis),
       tf=lambda tf, x, axis: tf.reverse(x, [axis]), jax="numpy.flip", kinds=ANY,
       pullback=lambda xp, g, x, axis: xp.flip(g, axis),
       samples=sample(_BLOCK, axis=1) + full_depth(at_lengths(lambda n: sample(ordinary(n), axis=-1)))),
    Op("concat", lambda arrays, axis=0: np.concatenate(arrays, axis), tf="concat", jax="numpy.concat",
       kinds=ANY, arity=None, pullback=_cut_like, invalid=invalid("bad_shapes", [_SMALL, ordinary(2, 4)]),
       samples=sample([_BLOCK, with_specials(4, 2, 3)], axis=1)
       + sample([ordinary(3, n) for n in (1, 0, 17, 2, 0, 64)], axis=-1, variant="uneven")),
    Op("stack", lambda arrays, axis=0: np.stack(arrays, axis), tf="stack", jax="numpy.stack", kinds=ANY, arity=None,
       pullback=lambda xp, g, arrays, axis: tuple(along(g, axis, i) for i in range(len(arrays))),
       invalid=invalid("bad_shapes", [_SMALL, ordinary(1, 3)]),
       samples=sample([_BLOCK, _BLOCK], axis=-1) + full_depth(sample([ordinary()] * 3, variant="of_scalars"))),
    Op("split", _split, tf=lambda tf, x, sizes, axis: tf.split(x, list(sizes), axis),
       jax=lambda jax, x, sizes, axis: jax.lax.split(x, sizes, from_front(axis, x)), kinds=ANY, pullback=MOVES,
       samples=sample(_BLOCK, sizes=(1, 0, 4), axis=-2), invalid=invalid("bad_sizes", _SMALL, sizes=(1, 2))),
    # TensorFlow must be told how many pieces there are wherever the size is unknown.
    Op("unstack", _unstack,
       tf=lambda tf, x, axis, count: tf.unstack(x, count, axis),
       jax=lambda jax, x, axis, count: jax.numpy.unstack(x, axis=axis), kinds=ANY, pullback=MOVES,
       samples=sample(_BLOCK, axis=-1, count=3)),
    Op("tile", lambda x, repetitions: np.tile(x, repetitions), tf=lambda tf, x, repetitions: tf.tile(x, repetitions),
       jax=lambda jax, x, repetitions: jax.numpy.tile(x, repetitions), kinds=ANY, pullback=MOVES,
       invalid=invalid("negative_count", _SMALL, repetitions=(1, -1)),
       samples=sample(_BLOCK, repetitions=(2, 1, 3))
       + full_depth(sample(ordinary(1, 3), repetitions=(4, 1), variant="broadcast")
                    + sample(_SMALL, repetitions=(0, 2), variant="empty"))),
    Op("repeat", lambda x, repeats, axis=None: np.repeat(x, repeats, axis), tf="repeat",
       jax=lambda jax, x, repeats, axis: jax.numpy.repeat(x, np.asarray(repeats), axis), kinds=ANY, pullback=MOVES,
       invalid=invalid("bad_shapes", _SMALL, repeats=(1, 2), axis=1),
       samples=sample(_BLOCK, repeats=3, axis=-2) + sample(_BLOCK, repeats=(2, 0, 1, 3), axis=0, variant="uneven")
       + full_depth(sample(_SMALL, repeats=2, variant="flattened"))),
    Op("roll", lambda x, shift, axis: np.roll(x, shift, axis), tf="roll", jax="numpy.roll", kinds=ANY,
       pullback=lambda xp, g, x, shift, axis: xp.roll(g, np.negative(shift).tolist(), axis),
       samples=sample(_BLOCK, shift=2, axis=-2) + sample(_BLOCK, shift=(-7, 11, 1), axis=(0, 1, 0), variant="far")
       + full_depth(sample(_EMPTY, shift=1, axis=1, variant="empty")
                    + sample(_BLOCK, shift=(2**31 - 1, -2**31), axis=(1, 2), variant="ends_of_int32"))),
    Op("reverse_sequence", _reverse_sequence, tf=lambda tf, x, lengths: tf.reverse_sequence(x, lengths, 1, 0),
       kinds=ANY, arity=2, data=slice(1), pullback=MOVES, samples=sample(with_specials(20, 4, 2), indices(20, high=5)),
       invalid=invalid("too_long", _SMALL, indices(2, low=4, high=6))),
]
# fmt: on
