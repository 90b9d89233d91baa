"""Convolution and pooling. Images are (batch, height, width, channels)."""

from math import prod
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from jitconform.model.dtypes import Array
from jitconform.ops.budgets import bilinear
from jitconform.ops.op import Op
from jitconform.ops.samples import ordinary, sample


def _padding(kernel: tuple[int, ...], padding: str) -> list[tuple[int, int]]:
    if padding not in ("SAME", "VALID"):
        raise ValueError(f"padding is 'SAME' or 'VALID', not {padding!r}")
    spatial = [((k - 1) // 2, k // 2) if padding == "SAME" else (0, 0) for k in kernel[:2]]
    return [(0, 0), *spatial, (0, 0)]


def _conv2d(x: Array, kernel: Array, padding: str = "SAME") -> Array:
    windows = sliding_window_view(np.pad(x, _padding(kernel.shape, padding)), kernel.shape[:2], axis=(1, 2))
    return np.tensordot(windows, kernel, axes=([4, 5, 3], [0, 1, 2]))


def _conv2d_pullback(xp: Any, g: Any, x: Any, kernel: Any, padding: str) -> tuple[Any, Any]:
    """Both cotangents are convolutions too: with the flipped kernel, and of the input with g."""
    pads = _padding(kernel.shape, padding)
    rest = [(k - 1 - a, k - 1 - b) for k, (a, b) in zip((1, *kernel.shape[:2], 1), pads, strict=True)]
    by_x = xp.conv2d(xp.pad(g, rest), xp.permute_dims(kernel[::-1, ::-1], (0, 1, 3, 2)), "VALID")
    channels_first = xp.permute_dims(xp.pad(x, pads), (3, 1, 2, 0))
    by_kernel = xp.conv2d(channels_first, xp.permute_dims(g, (1, 2, 0, 3)), "VALID")
    return by_x, xp.permute_dims(by_kernel, (1, 2, 0, 3))


def _tiles(shape: tuple[int, ...], size: int) -> tuple[int, ...]:
    batch, height, width, channels = shape
    if height % size or width % size:
        raise ValueError(f"windows of {size} do not tile a {height} by {width} image")
    return batch, height // size, size, width // size, size, channels


def _max_pool_pullback(xp: Any, g: Any, x: Any, size: int) -> Any:
    shares = xp.share_of_max(xp.reshape(x, _tiles(x.shape, size)), (2, 4))
    return xp.reshape(xp.chain(g[:, :, None, :, None], shares), x.shape)


def _jax_conv2d(jax: Any, x: Any, kernel: Any, padding: str) -> Any:
    return jax.lax.conv_general_dilated(x, kernel, (1, 1), padding, dimension_numbers=("NHWC", "HWIO", "NHWC"))


def _jax_max_pool(jax: Any, x: Any, size: int) -> Any:
    return jax.lax.reduce_window(x, -np.inf, jax.lax.max, (1, size, size, 1), (1, size, size, 1), "VALID")


# fmt: off
OPS = [
    Op("conv2d", _conv2d, tf=lambda tf, x, kernel, padding: tf.nn.conv2d(x, kernel, 1, padding), jax=_jax_conv2d,
       arity=2, budget=bilinear(_conv2d, lambda x, kernel: prod(kernel.shape[:3])), signs_zero=False,
       pullback=_conv2d_pullback, samples=sample(ordinary(2, 7, 6, 3), ordinary(3, 2, 3, 4))),
    Op("max_pool", lambda x, size=2: x.reshape(_tiles(x.shape, size)).max((2, 4)),
       tf=lambda tf, x, size: tf.nn.max_pool2d(x, size, size, "VALID"), jax=_jax_max_pool, signs_zero=False,
       pullback=_max_pool_pullback, samples=sample(ordinary(2, 6, 8, 3))),
]
# fmt: on
