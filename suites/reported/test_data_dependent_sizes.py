"""Reported faults of TensorFlow on an axis whose size depends on the data, with the ops around them.

XLA pads such an axis to an upper bound. `suites/test_dynamic_sizes.py` has the basic ops on one.
"""

import colorsys

import numpy as np
import pytest

import jitconform as jc

from ..frameworks import tf

pytestmark = pytest.mark.jit_depth("default")
full = pytest.mark.jit_depth("full")

MASK = np.array([0, 1, 1, 0, 0, 1, 0, 1], bool)
ALL = np.ones(8, bool)
ONE = np.arange(8) == 5
IDS = np.int32([9, 1, 1, 7, 7, 2, 7, 3])


def on_selected(function, reference=None, *, row=(3,), x=None, mask=MASK):
    """`function` of the rows that `mask` selects. Without a `reference`, it also has to take NumPy arrays."""
    return jc.case(
        tf=lambda x, keep: function(tf.boolean_mask(x, keep)),
        reference=lambda x, keep: (reference or function)(x[keep]),
        args=(jc.floats(len(mask), *row) if x is None else x, mask),
        dtypes="float32" if x is None else None,
        checks="values",
    )


def unique_in_order(x):
    values = list(dict.fromkeys(x))
    return np.array(values), np.int32([values.index(value) for value in x])


def means_of_neighbours(x):
    return np.stack([x[max(i - 1, 0) : i + 2].mean(0) for i in range(len(x))])


# Each of these runs on half of the rows, and at full depth on all of them, where there is no padding.
KERNELS = {
    "average_pool": (lambda x: tf.nn.avg_pool1d(x[None], 3, 1, "SAME")[0], means_of_neighbours),
    "halved": (
        lambda x: tf.image.resize(x[..., None], [2, 3])[..., 0],
        lambda x: (x[len(x) // 4 - 1 :: len(x) // 2] + x[len(x) // 4 :: len(x) // 2]) / 2,
    ),
    "contrast": (lambda x: tf.image.adjust_contrast(x[..., None], 2.0)[..., 0], lambda x: 2 * x - x.mean()),
    "last_two": (lambda x: x[-2:], None),
    "identity_matrix": (lambda x: tf.eye(tf.shape(x)[0]) + x[0, 0], lambda x: np.eye(len(x)) + x[0, 0]),
}
of_some = {name: on_selected(*functions) for name, functions in KERNELS.items()}
of_all = [pytest.param(on_selected(*pair, mask=ALL), id=name, marks=full) for name, pair in KERNELS.items()]

distinct_of_some = on_selected(lambda x: tuple(tf.unique(x)), unique_in_order, x=IDS)
distinct_of_all = full(on_selected(lambda x: tuple(tf.unique(x)), unique_in_order, x=IDS, mask=ALL))
places_on_a_diagonal = full(
    on_selected(lambda x: tf.where(tf.experimental.numpy.diagflat(x)), lambda x: np.argwhere(np.diag(x)), x=IDS)
)

# Slices. In TensorFlow 2.21, tf.slice was reported to lose the rows, and an end before the beginning to crash.
all_but_the_last = full(on_selected(lambda x: x[:-1]))
a_block = on_selected(lambda x: tf.slice(x, [1, 0], [2, 1]), lambda x: x[1:3, :1])
an_end_before_the_beginning = on_selected(
    lambda x: tf.concat([x, tf.strided_slice(x, [-1, 0], [0, 3])], 0), lambda x: x
)
an_end_past_the_array = jc.case(
    tf=lambda x, steps: x[steps[0] : tf.reduce_sum(steps)],
    reference=lambda x, steps: x[steps[0] : steps.sum()],
    args=(jc.floats(8), np.int32([5, 9])),
    dtypes="float32",
    checks="values",
)


# A selection of one element broadcasts like any other axis of size 1.
def less_the_selected(first, second):
    """`x[first] - x[second]`, where a mask of None leaves the size static."""

    def difference(x, first, second):
        return (x if first is None else x[first]) - (x if second is None else x[second])

    args = (jc.floats(8), first, second)
    return jc.case(tf=difference, reference=difference, args=args, dtypes="float32", checks="values")


broadcast = {
    "static_less_one": less_the_selected(None, ONE),
    "one_less_static": full(less_the_selected(ONE, None)),
    "some_less_one": less_the_selected(MASK, ONE),
}

# The selection meets a static size that is equal to its own.
plus_a_static_array = full(on_selected(lambda x: x + np.float32([[1], [2], [3], [4]])))
times_a_static_matrix = on_selected(
    lambda x: tf.matmul(x, tf.ones((4, 2)), transpose_a=True), lambda x: x.T @ np.ones((4, 2))
)
broadcast_to_a_static_shape = on_selected(
    lambda x: tf.broadcast_to(x, [2, 4]), lambda x: np.broadcast_to(x, (2, 4)), row=()
)
unstacked = full(on_selected(lambda x: tf.unstack(x, 4), list))
as_channels = on_selected(
    lambda x: tf.image.hsv_to_rgb(x),
    lambda x: np.array(colorsys.hsv_to_rgb(*x)),
    x=np.linspace(0.1, 0.8, 8, dtype=np.float32),
    mask=MASK & ~ONE,
)

# Ops that XLA cannot pad.
spectrum = full(on_selected(lambda x: tf.signal.fft(tf.complex(x, x)), lambda x: np.fft.fft(x + 1j * x), row=()))
bytes_of_integers = full(on_selected(lambda x: tf.bitcast(x, tf.uint8), lambda x: x[:, None].view(np.uint8), x=IDS))


# The elements of a TensorArray.
def joined_selections(x, first, second):
    array = tf.TensorArray(x.dtype, 2, infer_shape=False)
    return array.write(0, x[first]).write(1, x[second]).concat()


def joined_chunks(x):
    _, array = tf.while_loop(
        lambda i, _: i < 3,
        lambda i, array: (i + 1, array.write(i, x[3 * i : 3 * i + 3])),
        (0, tf.TensorArray(x.dtype, 3, infer_shape=False)),
    )
    return array.concat()


selections_in_an_array = {
    name: jc.case(
        tf=joined_selections,
        reference=lambda x, first, second: np.concatenate([x[first], x[second]]),
        args=(jc.floats(8), *masks),
        dtypes="float32",
        checks="values",
    )
    for name, masks in {"equal": (MASK, ~MASK), "longer_first": (MASK, ONE), "longer_last": (ONE, MASK)}.items()
}
chunks_in_an_array = {
    name: jc.case(tf=joined_chunks, reference=lambda x: x, args=(jc.floats(size),), dtypes="float32", checks="values")
    for name, size in {"equal": 9, "short_last": 8}.items()
}
