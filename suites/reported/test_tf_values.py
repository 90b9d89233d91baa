"""Values that TensorFlow was reported to get wrong under XLA, from arguments whose shapes are static."""

import numpy as np
import pytest

import jitconform as jc

from ..frameworks import tf

pytestmark = pytest.mark.jit_depth("default")
full = pytest.mark.jit_depth("full")


def values(function, reference, *args, **options):
    return jc.case(tf=function, reference=reference, args=args, checks="values", **options)


# tf.image.rot90 chooses among four branches, so the sides of an oblong image come out with dynamic sizes.
def halved(image):
    height, width, channels = image.shape
    return image.reshape(height // 2, 2, width // 2, 2, channels).mean((1, 3))


def after_turning(function, reference, shape=(4, 6), turns=1):
    return values(
        lambda x: function(tf.image.rot90(x, turns)),
        lambda x: reference(np.rot90(x, turns)),
        jc.floats(*shape, 2),
        dtypes="float32",
    )


turned = full(after_turning(lambda x: x, lambda x: x))
turned_and_resized = {
    "oblong": after_turning(lambda x: tf.image.resize(x, [3, 2]), halved),
    "square": after_turning(lambda x: tf.image.resize(x, [2, 2]), halved, shape=(4, 4)),
    "half_turn": full(after_turning(lambda x: tf.image.resize(x, [2, 3]), halved, turns=2)),
}
turned_and_contrasted = full(
    after_turning(lambda x: tf.image.adjust_contrast(x, 2.0), lambda x: 2 * x - x.mean((0, 1)))
)
last_column_of_a_turned_image = full(after_turning(lambda x: x[:, -1], lambda x: x[:, -1]))
spectrum_of_a_turned_image = full(after_turning(lambda x: tf.signal.rfft(x), np.fft.rfft))
running_sum_of_a_turned_image = full(after_turning(lambda x: tf.cumsum(tf.reshape(x, [-1])), np.cumsum))


@jc.behaviour
@pytest.mark.parametrize("place", ["before", "after"])
@pytest.mark.parametrize("name", ["argmax", "argmin"])
def an_extreme_beside_a_nan_is_found(backend, name, place):
    """NumPy gives the NaN's index, and TensorFlow's eager kernel that of the extreme number. Either will do."""
    x = np.float32([1, np.nan, 9, 4, 5] if place == "before" else [1, 9, np.nan, 4, 5])
    x = x if name == "argmax" else -x
    found = int(backend.jit(backend.native(lambda xp, x: getattr(xp, name)(x, 0)))(backend.array(x)))
    assert found in (1, 2), f"the index is that of neither the NaN nor the extreme, but of {x[found]}"


QUANTISERS = {
    "attributes": lambda x, end: tf.quantization.fake_quant_with_min_max_args(x, -end, end),
    "tensors": lambda x, end: tf.quantization.fake_quant_with_min_max_vars(x, -end, end),
    "channels": lambda x, end: tf.quantization.fake_quant_with_min_max_vars_per_channel(x, [-end], [end]),
}


@jc.behaviour(frameworks=["tf"])
@pytest.mark.parametrize("end", [1.0, 6.0, pytest.param(0.5, marks=full), pytest.param(0.75, marks=full)])
@pytest.mark.parametrize("limits", QUANTISERS)
def a_symmetric_range_is_quantised_as_it_is_eagerly(backend, limits, end):
    """Zero is halfway between two of the 256 levels, so the range has to move by half a step, up or down."""
    x = backend.array([[-10.0], [10.0]], "float32")
    compiled = backend.numpy(backend.jit(QUANTISERS[limits])(x, end))
    eager = backend.numpy(QUANTISERS[limits](x, end))
    steps = round(float(np.abs(compiled - eager).max()) / (2 * end / 255))
    assert steps == 0, f"the ends of the range are {steps} step from the eager ones"


@jc.behaviour(frameworks=["tf"])
@pytest.mark.parametrize("rows", [0, 3])
def rows_without_columns_are_gathered_in_the_shape_of_the_indices(backend, rows):
    table, indices = tf.zeros((rows, 0)), tf.zeros((2, 4), tf.int32)
    shape = tuple(backend.jit(tf.gather)(table, indices).shape)
    assert shape == (2, 4, 0), f"the shape is {shape}"


# These were reported to be wrong, or to crash, in TensorFlow 2.21.
mean_of_large_integers = {
    dtype: values(lambda x: tf.reduce_mean(x), lambda x: x.mean().astype(x.dtype), np.array([2e9, 2e9, 5e8], dtype))
    for dtype in ("int32", "uint32")
}
magnitude_of_a_square_that_wraps = values(
    lambda x: tf.where(x * x < 0, tf.abs(x * x), x * x), lambda x: np.abs(x * x), np.int8([3, 14, 15])
)
eigenvalues_of_a_huge_matrix = values(
    lambda x: tf.linalg.eigvalsh(x), np.linalg.eigvalsh, np.float32([[2e20, 1e20], [1e20, 2e20]])
)
a_zero_point_of_two_and_a_half = values(
    lambda x, low, high: tf.quantization.fake_quant_with_min_max_vars(x, low, high, num_bits=4),
    lambda x, low, high: np.clip(np.round(x), -3, 12),
    np.float32([-9, 1.3, 19]),
    np.array(-2.5, np.float32),
    np.array(12.5, np.float32),
)


@jc.behaviour(frameworks=["tf"])
def no_boxes_are_suppressed_to_none(backend):
    kept = backend.jit(lambda boxes, scores: tf.image.non_max_suppression(boxes, scores, 3))
    assert kept(tf.zeros((0, 4)), tf.zeros(0)).shape == (0,)
