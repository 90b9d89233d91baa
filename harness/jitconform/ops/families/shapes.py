"""Ops that only move elements."""

from itertools import accumulate
from typing import Any

import numpy as np

from jitconform.ops.op import ANY, Op
from jitconform.ops.samples import sample, seasoned


def _reshaped_back(xp: Any, g: Any, x: Any, **options: Any) -> Any:
    return xp.reshape(g, x.shape)


def _along(x: Any, axis: int, key: int | slice) -> Any:
    return x[(slice(None),) * (axis % x.ndim) + (key,)]


def _split(xp: Any, g: Any, arrays: list[Any], axis: int) -> tuple[Any, ...]:
    ends = accumulate(x.shape[axis] for x in arrays)
    return tuple(_along(g, axis, slice(end - x.shape[axis], end)) for x, end in zip(arrays, ends, strict=True))


def _cropped(xp: Any, g: Any, x: Any, pad_width: Any) -> Any:
    return g[tuple(slice(before, before + size) for (before, _), size in zip(pad_width, x.shape, strict=True))]


_BLOCK = seasoned(4, 5, 3)

# fmt: off
OPS = [
    Op("reshape", lambda x, shape: x.reshape(shape),
       tf=lambda tf, x, shape: tf.reshape(x, shape), jax=lambda jax, x, shape: jax.numpy.reshape(x, shape),
       kinds=ANY, pullback=_reshaped_back, samples=sample(_BLOCK, shape=(6, -1))),
    Op("expand_dims", lambda x, axis=0: np.expand_dims(x, axis), tf="expand_dims", jax="numpy.expand_dims",
       kinds=ANY, pullback=_reshaped_back, samples=sample(_BLOCK, axis=-2)),
    Op("squeeze", lambda x, axis: np.squeeze(x, axis), tf="squeeze", jax="numpy.squeeze",
       kinds=ANY, pullback=_reshaped_back, samples=sample(seasoned(20, 1, 3), axis=1)),
    Op("broadcast_to", lambda x, shape: np.broadcast_to(x, shape), tf="broadcast_to", jax="numpy.broadcast_to",
       kinds=ANY, pullback=lambda xp, g, x, shape: g, samples=sample(seasoned(20, 1, 3), shape=(2, 20, 4, 3))),
    Op("permute_dims", lambda x, axes: np.transpose(x, axes),
       tf=lambda tf, x, axes: tf.transpose(x, axes), jax="numpy.permute_dims", kinds=ANY,
       pullback=lambda xp, g, x, axes: xp.permute_dims(g, np.argsort(np.mod(axes, x.ndim)).tolist()),
       samples=sample(_BLOCK, axes=(2, 0, 1))),
    Op("flip", lambda x, axis: np.flip(x, axis),
       tf=lambda tf, x, axis: tf.reverse(x, [axis]), jax="numpy.flip", kinds=ANY,
       pullback=lambda xp, g, x, axis: xp.flip(g, axis), samples=sample(_BLOCK, axis=1)),
    Op("concat", lambda arrays, axis=0: np.concatenate(arrays, axis), tf="concat", jax="numpy.concat",
       kinds=ANY, arity=None, pullback=_split, samples=sample([_BLOCK, seasoned(4, 2, 3)], axis=1)),
    Op("stack", lambda arrays, axis=0: np.stack(arrays, axis), tf="stack", jax="numpy.stack",
       kinds=ANY, arity=None, samples=sample([_BLOCK, _BLOCK], axis=-1),
       pullback=lambda xp, g, arrays, axis: tuple(_along(g, axis, i) for i in range(len(arrays)))),
    Op("pad", lambda x, pad_width: np.pad(x, pad_width),
       tf=lambda tf, x, pad_width: tf.pad(x, pad_width), jax="numpy.pad", kinds=ANY,
       pullback=_cropped, samples=sample(_BLOCK, pad_width=((0, 0), (2, 1), (0, 3)))),
]
# fmt: on
