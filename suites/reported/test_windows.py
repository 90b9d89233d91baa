"""Pooling and convolution windows whose operand is cropped by a negative padding, or dilated."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import jitconform as jc

from ..frameworks import lax

pytestmark = pytest.mark.jit_depth("default")

FULL = pytest.mark.jit_depth("full")
NONE = (0, 0)


def padded(x, widths, fill=0):
    """`np.pad`, in which a negative width crops."""
    x = np.pad(x, np.maximum(widths, 0), constant_values=fill)
    return x[tuple(slice(max(-low, 0), n - max(-high, 0)) for n, (low, high) in zip(x.shape, widths, strict=True))]


def window_sums(x, size, strides=(1, 1), widths=(NONE, NONE), dilation=(1, 1)):
    spread = np.zeros([(n - 1) * step + 1 for n, step in zip(x.shape, dilation, strict=True)], x.dtype)
    spread[:: dilation[0], :: dilation[1]] = x
    return sliding_window_view(padded(spread, widths), size)[:: strides[0], :: strides[1]].sum(axis=(2, 3))


def jax_window_sums(x, size, strides=(1, 1), widths=(NONE, NONE), dilation=(1, 1)):
    return lax.reduce_window(x, x.dtype.type(0), lax.add, size, strides, widths, dilation)


def positive(*shape):
    return jc.floats(*shape, low=1, high=2)


def window_case(*args, portable=None, dtypes="float32", **options):
    return jc.case(portable, args=args, checks="values", dtypes=dtypes, **options)


# A dilated operand


def dilated(shape, size, strides, dilation=(1, 3)):
    options = {"size": size, "strides": strides, "dilation": dilation}
    return window_case(
        positive(*shape), jax=lambda x: jax_window_sums(x, **options), reference=lambda x: window_sums(x, **options)
    )


# Large enough for YNNPACK, with a window and a stride of 1 along the dilated axis.
dilated_axis_without_a_window = {
    "columns": dilated((48, 96), (3, 1), (3, 1)),
    "rows": pytest.param(dilated((96, 48), (1, 3), (1, 3), (2, 1)), marks=FULL),
}

dilated_axis = {
    "small": dilated((6, 6), (3, 1), (3, 1)),
    "with_a_window": dilated((48, 96), (3, 2), (3, 1)),
    "overlapping": pytest.param(dilated((48, 96), (3, 1), (1, 1)), marks=FULL),
}


# A crop, and then a window that pads the same side


def crop_then_pool(crop, interior):
    """The interior padding is on an axis of one element, so it changes nothing but the simplifier's path."""

    def function(xp, x):
        image = xp.interior_pad(x, ((0, 0, 0), (0, 0, interior), (*crop, 0), (0, 0, 0)))
        return xp.sum_pool(image, (1, 3), (1, 1), "SAME")

    return window_case(positive(1, 1, 7, 2), portable=function, frameworks="jax")


def crop_then_convolve(crop, interior):
    def function(xp, x, kernel):
        return xp.conv2d(xp.interior_pad(x, ((0, 0, 0), (0, 0, interior), (*crop, 0), (0, 0, 0))), kernel, "SAME")

    return window_case(positive(1, 1, 7, 2), positive(1, 3, 2, 2), portable=function, frameworks="jax")


def crop_by_a_window(sums):
    return lambda x: sums(sums(x, (1, 1), widths=((1, 0), (-2, 0))), (1, 3), widths=(NONE, (1, 1)))


crop_left_as_a_pad = {
    "pool": crop_then_pool((-2, 0), interior=1),
    "convolution": crop_then_convolve((-2, 0), interior=1),
    "pool_at_the_end": pytest.param(crop_then_pool((0, -2), interior=1), marks=FULL),
    "convolution_at_the_end": pytest.param(crop_then_convolve((0, -2), interior=1), marks=FULL),
    "window_of_one": window_case(
        positive(5, 7), jax=crop_by_a_window(jax_window_sums), reference=crop_by_a_window(window_sums)
    ),
}

crop_turned_into_a_slice = {
    "pool": crop_then_pool((-2, 0), interior=0),
    "convolution": pytest.param(crop_then_convolve((-2, 0), interior=0), marks=FULL),
}


# A convolution that crops one end of a row and pads the other


def cropping_convolution(widths, size=1, channels=8, dtypes="float32"):
    """Only every other row is convolved, so a window that overruns its row stays within the array."""

    def function(x, kernel):
        return lax.conv_general_dilated(x, kernel, (2, 1), (NONE, widths), dimension_numbers=("NHWC", "HWIO", "NHWC"))

    def reference(x, kernel):
        windows = sliding_window_view(padded(x, (NONE, NONE, widths, NONE)), (size, size), axis=(1, 2))
        return np.einsum("nhwcij,ijco->nhwo", windows[:, ::2], kernel)

    arguments = positive(1, 10, 4 + 3 * size, channels), positive(size, size, channels, channels)
    return window_case(*arguments, jax=function, reference=reference, dtypes=dtypes)


padded_less_than_cropped = {
    "pointwise": cropping_convolution((-3, 1)),
    "3_by_3": pytest.param(cropping_convolution((-3, 2), size=3), marks=FULL),
    "float16": pytest.param(cropping_convolution((-3, 1), dtypes="float16"), marks=FULL),
}

cropped_convolution = {
    "padded_more": cropping_convolution((-1, 2)),
    "at_the_end": pytest.param(cropping_convolution((1, -3)), marks=FULL),
    "not_padded": pytest.param(cropping_convolution((-3, 0)), marks=FULL),
}
