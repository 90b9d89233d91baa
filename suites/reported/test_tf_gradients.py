"""Gradients that TensorFlow was reported to get wrong, or to refuse, under XLA."""

from functools import partial

import numpy as np
import pytest

import jitconform as jc

from ..frameworks import tf
from ..selections import on_selected

pytestmark = pytest.mark.jit_depth("default")
full = pytest.mark.jit_depth("full")

MASK = np.array([0, 1, 1, 0, 0, 1, 0, 1], bool)
DTYPES = ["float32", "float16", "float64", pytest.param("bfloat16", marks=full)]


def gradient_of_total(function):
    def gradient(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            total = tf.reduce_sum(function(x))
        return tape.gradient(total, x)

    return gradient


@jc.behaviour(frameworks=["tf"])
@pytest.mark.parametrize("dtype", DTYPES)
def a_resized_image_has_its_gradient(backend, dtype):
    """When an image is doubled in size, the weights of each of its pixels add up to exactly 4."""
    gradient = backend.jit(gradient_of_total(lambda x: tf.image.resize(x, [4, 4])))
    slopes = backend.numpy(gradient(tf.zeros((1, 2, 2, 1), dtype)))
    assert (slopes == 4).all(), f"the slopes are not 4 but {slopes.ravel()}"


def slopes_of_doubling(function, dtype):
    return jc.case(
        tf=gradient_of_total(function),
        reference=lambda x: 4 * (1 - np.tanh(x) ** 2),
        args=(jc.floats(1, 2, 2, 1, low=-1, high=1),),
        dtypes=dtype,
        checks="values",
    )


resized_activations = slopes_of_doubling(lambda x: tf.image.resize(tf.tanh(x), [4, 4]), ["float32", "float16"])
resized_after_a_cast = slopes_of_doubling(lambda x: tf.image.resize(tf.cast(tf.tanh(x), "float32"), [4, 4]), "float16")
resized_to_the_nearest = slopes_of_doubling(lambda x: tf.image.resize(tf.tanh(x), [4, 4], "nearest"), "float32")


through_selected = partial(on_selected, mask=MASK, checks="gradients")
mean_of_selected = through_selected(lambda xp, x: xp.mean(x * x, 0), 3)
weighted_selection = through_selected(lambda xp, x: xp.sum(x * np.float32([1, 2, 3, 4])))
joined_selection = {
    "first": through_selected(lambda xp, x: xp.sum(xp.concat([x, xp.ones(2)]) ** 2)),
    "twice": through_selected(lambda xp, x: xp.sum(xp.concat([x, 2 * x]) ** 2)),
    "without_padding": full(through_selected(lambda xp, x: xp.sum(xp.concat([x, 2 * x]) ** 2), mask=np.ones(8, bool))),
    "along_a_static_axis": full(through_selected(lambda xp, x: xp.sum(xp.concat([x, 2 * x], 1) ** 2), 3)),
}
