"""Convolution. Images are (batch, *spatial, channels), and kernels (*spatial, channels of a group, features)."""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

import numpy as np

from jitconform.model.dtypes import Array
from jitconform.ops.budgets import Application
from jitconform.ops.families.linear_algebra import products
from jitconform.ops.op import NUMBER, Composed, Op
from jitconform.ops.partial_sums import Prefix
from jitconform.ops.samples import at_lengths, full_depth, invalid, ordinary, sample, with_specials
from jitconform.ops.windows import Windows, per_axis

# A convolution and its gradients with respect to the image and to the kernel are all bilinear. The pullback of each of
# the three is made of the other two.


_Matmul = Callable[[Array, Array], Array]
_MOST_AT_ONCE = 2**21
"""The windows hold many times as many values as the image, so a convolution copies only about this many at a time."""


def _im2col(contents: Array, taps: int, groups: int) -> Array:
    """Return one matrix for each group, with a row for each window."""
    channels = contents.shape[-1] // groups
    rows = contents.reshape(-1, taps, groups, channels)
    return rows.transpose(2, 0, 1, 3).reshape(groups, len(rows), taps * channels)


def _by_group(features: Array, groups: int) -> Array:
    return features.reshape(-1, groups, features.shape[-1] // groups).transpose(1, 0, 2)


def _correlated(matmul: _Matmul, x: Array, kernel: Array, windows: Windows, groups: int) -> Array:
    def of_rows(rows: Array) -> Array:
        products = matmul(_im2col(rows, windows.taps, groups), matrices)
        return np.asarray(products.transpose(1, 0, 2).reshape(*rows.shape[: x.ndim - 1], kernel.shape[-1]))

    contents, matrices = windows.viewed(x), _by_group(kernel, groups)
    count = max(min(contents.size // _MOST_AT_ONCE, contents.shape[1]), 1)
    return np.concatenate(list(map(of_rows, np.array_split(contents, count, 1))), 1)


def _by_image(matmul: _Matmul, g: Array, kernel: Array, windows: Windows, groups: int) -> Array:
    products = matmul(_by_group(g, groups), _by_group(kernel, groups).mT).reshape(groups, -1, kernel.shape[-2])
    return windows.overlaid(products.transpose(1, 0, 2).reshape(*g.shape[:-1], windows.taps, groups * kernel.shape[-2]))


def _by_kernel(matmul: _Matmul, x: Array, g: Array, windows: Windows, groups: int) -> Array:
    products = matmul(_im2col(windows.viewed(x), windows.taps, groups).mT, _by_group(g, groups))
    return np.asarray(products.transpose(1, 0, 2).reshape(*windows.size, x.shape[-1] // groups, g.shape[-1]))


def _conv_op(
    name: str, function: Callable[..., Array], kept_axis: int, count: Callable[..., int], pullback: Callable[..., Any]
) -> Op:
    """Return the op for a convolution or one of its two gradients. `count` gives the number of products in each sum.

    Each sum runs over all axes of the second operand except `kept_axis`. `function` takes the matmul to use.
    """
    reference = partial(function, np.matmul)

    def partial_sum(prefix: Prefix, x: Array, y: Array, **options: Any) -> Array:
        return function(prefix.matmul, x, prefix.of(y, set(range(-y.ndim, 0)) - {kept_axis}), **options)

    def budget(applied: Application) -> Array:
        direct = products(applied, reference, count(*applied.operands, applied.options["groups"]))
        # cuDNN may use Winograd's method or an FFT. Both spread the error of large sums over their small neighbours.
        return direct + direct.max(initial=0, where=np.isfinite(direct)) if applied.on_gpu else direct

    return Op(
        name, reference, kinds=NUMBER, arity=2, budget=budget, partial_sum=partial_sum, is_product=True,
        signs_zero=False, pullback=pullback
    )  # fmt: skip


def _conv(xp: Any, x: Any, kernel: Any, padding: Any = "SAME", strides: Any = 1, dilation: Any = 1) -> Any:
    windows = Windows.over(x.shape, kernel.shape[:-2], strides, padding, dilation)
    return xp.correlated(x, kernel, windows, max(x.shape[-1] // kernel.shape[-2], 1))


def _depthwise(xp: Any, x: Any, kernel: Any, padding: Any = "SAME", strides: int = 1) -> Any:
    """Compute a depthwise convolution, whose kernel is (height, width, channels, features for each channel)."""
    return _conv(xp, x, xp.reshape(kernel, (*kernel.shape[:2], 1, -1)), padding, strides)


def _upsampled(extent: Any, size: int, padding: str, strides: int) -> Any:
    return extent * strides + (max(size - strides, 0) if padding == "VALID" else 0)


def _transpose(xp: Any, x: Any, kernel: Any, padding: str = "SAME", strides: int = 1) -> Any:
    """Compute a transposed convolution. The kernel is that of the convolution which it transposes."""
    extent = (_upsampled(x.shape[axis + 1], kernel.shape[axis], padding, strides) for axis in (0, 1))
    return xp.correlated_by_image(x, kernel, Windows.over((1, *extent, 1), kernel.shape[:2], strides, padding), 1)


def _tf_conv2d(tf: Any, x: Any, kernel: Any, padding: Any, strides: Any, dilation: Any) -> Any:
    padding = padding if isinstance(padding, str) else [[0, 0], *map(list, padding), [0, 0]]
    return tf.nn.conv2d(x, kernel, strides, padding, dilations=dilation)


def _tf_conv3d(tf: Any, x: Any, kernel: Any, padding: str, strides: Any, dilation: Any) -> Any:
    return tf.nn.conv3d(x, kernel, (1, *per_axis(strides, 3), 1), padding, dilations=(1, *per_axis(dilation, 3), 1))


def _tf_transpose(tf: Any, x: Any, kernel: Any, padding: str, strides: int) -> Any:
    """Call `conv2d_transpose`, which must be told the result's shape."""
    image, sizes = tf.shape(x), tf.shape(kernel)
    extra = tf.maximum(sizes[:2] - strides, 0) if padding == "VALID" else 0
    shape = tf.concat([image[:1], image[1:3] * strides + extra, sizes[2:3]], 0)
    return tf.nn.conv2d_transpose(x, kernel, shape, strides, padding)


def _jax_conv(jax: Any, x: Any, kernel: Any, padding: Any, strides: Any, dilation: Any = 1) -> Any:
    axes = "DHW"[2 - x.ndim :]
    strides, dilation = (per_axis(value, len(axes)) for value in (strides, dilation))
    layouts, groups = (f"N{axes}C", f"{axes}IO", f"N{axes}C"), x.shape[-1] // kernel.shape[-2]
    return jax.lax.conv_general_dilated(x, kernel, strides, padding, None, dilation, layouts, groups)


def _jax_transpose(jax: Any, x: Any, kernel: Any, padding: str, strides: int) -> Any:
    return jax.lax.conv_transpose(x, kernel, (strides, strides), padding, transpose_kernel=True)


_IMAGE, _KERNEL = ordinary(2, 7, 6, 3), ordinary(3, 2, 3, 4)

# fmt: off
OPS = [
    Op("conv1d", Composed(_conv), jax=_jax_conv, kinds=NUMBER, arity=2, is_product=True,
       tf=lambda tf, x, kernel, padding, strides, dilation: tf.nn.conv1d(x, kernel, strides, padding, "NWC", dilation),
       samples=sample(with_specials(3, 17, 2), ordinary(4, 2, 3), strides=2)
       + at_lengths(lambda n: sample(ordinary(1, n, 1), ordinary(3, 1, 2)))[::2]),
    Op("conv2d", Composed(_conv), tf=_tf_conv2d, jax=_jax_conv, kinds=NUMBER, arity=2, is_product=True,
       samples=sample(with_specials(2, 7, 6, 3), _KERNEL)
       + sample(_IMAGE, _KERNEL, strides=(2, 3), padding=((0, 2), (3, 1)), variant="strided")
       + sample(with_specials(2, 5, 4, 4), ordinary(2, 2, 2, 6), variant="grouped")
       + full_depth(sample(with_specials(2, 7, 6, 3), _KERNEL, dilation=(2, 3), padding="VALID", variant="dilated")
                    + sample(ordinary(1, 3, 3, 257), ordinary(1, 1, 257, 2), variant="pointwise")
                    + sample(ordinary(1, 2, 1, 3), ordinary(5, 4, 3, 2), variant="large_kernel")
                    + sample(ordinary(0, 7, 6, 3), _KERNEL, variant="empty")),
       invalid=invalid("bad_channels", ordinary(1, 4, 4, 4), _KERNEL)),
    Op("conv3d", Composed(_conv), tf=_tf_conv3d, jax=_jax_conv, kinds=NUMBER, arity=2, is_product=True,
       samples=sample(with_specials(3, 4, 5, 3, 2), ordinary(2, 3, 2, 2, 3), strides=(1, 2, 1))),
    Op("depthwise_conv2d", Composed(_depthwise), kinds=NUMBER, arity=2, is_product=True,
       tf=lambda tf, x, kernel, padding, strides: tf.nn.depthwise_conv2d(x, kernel, (1, strides, strides, 1), padding),
       jax=lambda jax, x, kernel, **options: _jax_conv(jax, x, kernel.reshape(*kernel.shape[:2], 1, -1), **options),
       samples=sample(with_specials(2, 7, 6, 3), ordinary(3, 2, 3, 2))
       + sample(_IMAGE, ordinary(2, 3, 3, 1), strides=2, padding="VALID", variant="strided")),
    Op("conv2d_transpose", Composed(_transpose), tf=_tf_transpose, jax=_jax_transpose, kinds=NUMBER, arity=2,
       is_product=True, samples=sample(with_specials(3, 3, 4, 4), _KERNEL, strides=2)
       + sample(ordinary(2, 3, 2, 4), _KERNEL, strides=3, padding="VALID", variant="gaps")),
]
CALCULUS = [
    _conv_op("correlated", _correlated, -1, lambda x, kernel, groups: prod(kernel.shape[:-1]),
             lambda xp, g, x, k, **o: (xp.correlated_by_image(g, k, **o), xp.correlated_by_kernel(x, g, **o))),
    _conv_op("correlated_by_image", _by_image, -2, lambda g, kernel, groups: kernel.size // (kernel.shape[-2] * groups),
             lambda xp, h, g, kernel, **o: (xp.correlated(h, kernel, **o), xp.correlated_by_kernel(h, g, **o))),
    _conv_op("correlated_by_kernel", _by_kernel, -1, lambda x, g, groups: prod(g.shape[:-1]),
             lambda xp, h, x, g, **o: (xp.correlated_by_image(g, h, **o), xp.correlated(x, h, **o))),
]
# fmt: on
