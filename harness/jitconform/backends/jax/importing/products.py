"""Matmuls and convolutions, in the dtypes and at the precision that JAX asks XLA for."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import ml_dtypes
import numpy as np

from jitconform.backends import compositions as c
from jitconform.backends.jax import precisions
from jitconform.model import dtypes
from jitconform.ops.windows import Windows


def _dot_general(xp: Any, a: Any, b: Any, dimension_numbers: Any, precision: Any, preferred_element_type: Any) -> Any:
    result = np.dtype(preferred_element_type or max(a.dtype, b.dtype, key=_width))
    if a.dtype != b.dtype and not precisions.is_algorithm(precision) and not _are_float8(a, b):
        # JAX first converts operands of two dtypes to that of the result, even if that is narrower.
        a, b = c.cast(xp, a, result), c.cast(xp, b, result)
    dtype, precision = max((a.dtype, b.dtype, result), key=_width), precisions.of(precision)
    # A float16 dot algorithm has the range of float16 as well as its precision.
    is_float16 = precision.name.startswith("F16") and dtypes.is_float(dtype)
    a, b = (c.cast(xp, c.cast(xp, x, np.dtype(np.float16)) if is_float16 else x, dtype) for x in (a, b))
    with xp.at_precision(precision):
        product = c.contracted(xp, a, b, *dimension_numbers)
    return c.cast(xp, product, np.dtype(np.float16)) if is_float16 and precision.name.endswith("F16") else product


def _are_float8(*operands: Any) -> bool:
    return all(x.dtype.name.startswith("float8") for x in operands)


def _width(dtype: Any) -> tuple[bool, int, int]:
    """Return a key that orders dtypes by width. By its range, bfloat16 counts as wider than float16.

    XLA multiplies in the wider of the operands' dtype and the result's.
    """
    return dtypes.is_inexact(dtype), dtype.itemsize, ml_dtypes.finfo(dtype).maxexp if dtypes.is_float(dtype) else 0


def _convolution(
    xp: Any,
    x: Any,
    kernel: Any,
    dimension_numbers: Any,
    window_strides: Any,
    padding: Any,
    lhs_dilation: Any,
    rhs_dilation: Any,
    feature_group_count: int,
    batch_group_count: int,
    precision: Any,
    preferred_element_type: Any,
) -> Any:
    (batch, channel, *axes), (feature, inner, *taps), out = dimension_numbers
    dtype = max((x.dtype, np.dtype(preferred_element_type or x.dtype)), key=_width)
    x = c.permuted(xp, c.cast(xp, x, dtype), (batch, *axes, channel))
    kernel = c.permuted(xp, c.cast(xp, kernel, dtype), (*taps, inner, feature))
    if batch_group_count > 1:
        # Each group of the batch becomes a group of channels.
        x = xp.reshape(x, (batch_group_count, -1, *x.shape[1:]))
        x = xp.permute_dims(x, (*range(1, x.ndim - 1), 0, x.ndim - 1))
        x = xp.reshape(x, (*x.shape[:-2], -1))
    groups, size = batch_group_count * feature_group_count, kernel.shape[:-2]
    is_transposed = max(lhs_dilation, default=1) > 1 and max(window_strides) == groups == 1 and x.size
    # A convolution takes no dot algorithm, and gets the default precision in place of one.
    with xp.at_precision(precisions.of(precision if isinstance(precision, tuple) else None)):
        if is_transposed and (windows := _transposed_windows(x.shape[1:-1], size, padding, lhs_dilation, rhs_dilation)):
            # This skips the products with the zeros that dilation inserts: 255 of every 256 for ViT's patches.
            y = xp.correlated_by_image(x, reduce(xp.flip, range(len(size)), kernel).mT, windows, 1)
        else:
            widths = [(*pair, step - 1) for pair, step in zip(padding, lhs_dilation, strict=True)]
            x = xp.interior_pad(x, [(0, 0, 0), *widths, (0, 0, 0)]) if np.any(widths) else x
            y = xp.correlated(x, kernel, Windows.over(x.shape, size, window_strides, "VALID", rhs_dilation), groups)
    return c.permuted(xp, y, np.argsort([out[0], *out[2:], out[1]]).tolist())


def _transposed_windows(places: Any, size: Any, padding: Any, strides: Any, dilation: Any) -> Windows | None:
    """Return the windows of the strided convolution whose gradient is this convolution, or None if there is none."""
    reach, (low, high) = (np.array(size) - 1) * dilation, np.transpose(padding)
    extent = (np.array(places) - 1) * strides + 1 + low + high - reach
    widths = np.transpose([reach - low, np.maximum(reach - high, 0)])
    if widths.min() < 0 or extent.min() < 1:
        return None
    windows = Windows.over((1, *extent.tolist(), 1), size, strides, widths.tolist(), dilation)
    return windows if windows.places == tuple(places) else None


PRIMITIVES: dict[str, Callable[..., Any]] = {"dot_general": _dot_general, "conv_general_dilated": _convolution}
