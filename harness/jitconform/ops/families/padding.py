"""Padding, and moving blocks of an image into its channels or its batch."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jitconform.model.dtypes import Array
from jitconform.ops.axes import along
from jitconform.ops.op import ANY, MOVES, Op
from jitconform.ops.samples import full_depth, invalid, ordinary, sample, with_specials

Widths = Sequence[tuple[int, int]]
_NONE = ((0, 0), (0, 0))


def _cropped(x: Any, widths: Widths) -> Any:
    return x[tuple(slice(before, size - after) for (before, after), size in zip(widths, x.shape, strict=True))]


def _interior_pad(x: Array, widths: Sequence[tuple[int, int, int]], constant_values: float = 0) -> Array:
    """Pad each axis before, after and between its elements, as `lax.pad` does. A negative count crops."""
    for axis, (before, after, between) in enumerate(widths):
        size, start = max(x.shape[axis] * (between + 1) - between, 0), max(before, 0)
        wide = np.full((*x.shape[:axis], start + size + max(after, 0), *x.shape[axis + 1 :]), constant_values, x.dtype)
        along(wide, axis, slice(start, start + size, between + 1))[...] = x
        x = along(wide, axis, slice(start - before, start + size + after))
    return x


def _blocks(x: Array, size: int) -> Array:
    """Reshape to (batch, row of blocks, row in the block, column of blocks, column in the block, channels)."""
    batch, height, width, channels = x.shape
    return x.reshape(batch, height // size, size, width // size, size, channels)


def _space_to_depth(x: Array, size: int) -> Array:
    blocks = _blocks(x, size).swapaxes(2, 3)
    return blocks.reshape(*blocks.shape[:3], size * size * x.shape[3])


def _depth_to_space(x: Array, size: int) -> Array:
    batch, height, width, _ = x.shape
    return (
        x.reshape(batch, height, width, size, size, -1).swapaxes(2, 3).reshape(batch, height * size, width * size, -1)
    )


def _space_to_batch(x: Array, size: int, pad_width: Widths = _NONE) -> Array:
    blocks = _blocks(np.pad(x, [(0, 0), *pad_width, (0, 0)]), size).transpose(2, 4, 0, 1, 3, 5)
    return blocks.reshape(-1, *blocks.shape[3:])


def _batch_to_space(x: Array, size: int, crops: Widths = _NONE) -> Array:
    _, height, width, channels = x.shape
    blocks = x.reshape(size, size, -1, height, width, channels).transpose(2, 3, 0, 4, 1, 5)
    return np.asarray(_cropped(blocks.reshape(-1, height * size, width * size, channels), [(0, 0), *crops, (0, 0)]))


_BLOCK, _WIDTHS = with_specials(4, 5, 3), ((0, 0), (2, 1), (0, 2))
_IMAGE, _ODD_IMAGE = with_specials(2, 4, 6, 3), ordinary(1, 3, 4, 3)

# fmt: off
OPS = [
    Op("pad", lambda x, pad_width, constant_values=0: np.pad(x, pad_width, constant_values=constant_values),
       tf=lambda tf, x, pad_width, constant_values: tf.pad(x, pad_width, constant_values=constant_values),
       jax="numpy.pad", kinds=ANY, pullback=lambda xp, g, x, pad_width, constant_values: _cropped(g, pad_width),
       invalid=invalid("negative_width", ordinary(4), pad_width=((-1, 2),)),
       samples=sample(_BLOCK, pad_width=_WIDTHS) + sample(_BLOCK, pad_width=_WIDTHS, constant_values=7, variant="seven")
       + full_depth(sample(ordinary(0, 2), pad_width=((1, 2), (0, 1)), constant_values=7, variant="empty"))),
    Op("mirror_pad", lambda x, pad_width, mode="reflect": np.pad(x, pad_width, mode),
       tf=lambda tf, x, pad_width, mode: tf.pad(x, pad_width, mode), jax="numpy.pad", kinds=ANY, pullback=MOVES,
       invalid=invalid("wider_than_the_array", ordinary(3), pad_width=((3, 0),), defined_in=["jax"]),
       samples=sample(_BLOCK, pad_width=_WIDTHS)
       + sample(_BLOCK, pad_width=((4, 1), (0, 0), (1, 3)), mode="symmetric", variant="symmetric")),
    Op("interior_pad", _interior_pad,
       jax=lambda jax, x, widths, constant_values: jax.lax.pad(x, x.dtype.type(constant_values), widths),
       kinds=ANY, pullback=MOVES, invalid=invalid("negative_interior", ordinary(4), widths=((0, 0, -1),)),
       samples=sample(_BLOCK, widths=((1, 0, 0), (0, 2, 1), (1, 1, 2)), constant_values=1)
       + sample(_BLOCK, widths=((-1, 0, 0), (-3, 2, 1), (1, -2, 2)), variant="cropping")),
    Op("space_to_depth", _space_to_depth, tf=lambda tf, x, size: tf.nn.space_to_depth(x, size), kinds=ANY,
       pullback=MOVES, samples=sample(_IMAGE, size=2), invalid=invalid("bad_size", _ODD_IMAGE, size=2)),
    Op("depth_to_space", _depth_to_space, tf=lambda tf, x, size: tf.nn.depth_to_space(x, size), kinds=ANY,
       pullback=MOVES, samples=sample(with_specials(2, 2, 3, 18), size=3),
       invalid=invalid("bad_size", _ODD_IMAGE, size=2)),
    Op("space_to_batch", _space_to_batch,
       tf=lambda tf, x, size, pad_width: tf.space_to_batch(x, [size, size], pad_width), kinds=ANY, pullback=MOVES,
       samples=sample(_IMAGE, size=3, pad_width=((2, 0), (1, 2))), invalid=invalid("bad_size", _ODD_IMAGE, size=2)),
    Op("batch_to_space", _batch_to_space,
       tf=lambda tf, x, size, crops: tf.batch_to_space(x, [size, size], crops), kinds=ANY, pullback=MOVES,
       samples=sample(with_specials(8, 2, 3, 3), size=2, crops=((1, 0), (1, 2))),
       invalid=invalid("bad_size", _ODD_IMAGE, size=2)),
]
# fmt: on
