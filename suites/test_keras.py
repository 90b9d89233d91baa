"""Keras under TensorFlow, where it should agree with its other backends."""

import numpy as np
import pytest

import jitconform as jc

from .frameworks import tf

pytestmark = pytest.mark.jit_depth("default")


def adam_velocity(rows):
    """Adam's second moment after one step, where each of `rows` is a gradient for a table's only row."""
    import keras

    if keras.backend.backend() != "tensorflow":
        pytest.skip("needs Keras's TensorFlow backend")
    table, adam = keras.Variable(np.zeros((1, 3), np.float32)), keras.optimizers.Adam(beta_2=0.5)
    adam.build([table])

    def step(gradient):
        adam.apply([gradient(tf.constant(rows))], [table])
        return adam.variables[-1].value

    return step


@jc.behaviour(frameworks=["tf"])
def adam_adds_the_gradients_of_a_repeated_id_before_it_squares_them(backend):
    rows = np.ones((2, 3), np.float32)
    dense = backend.jit(adam_velocity(rows))(lambda rows: tf.reduce_sum(rows, 0, keepdims=True))
    sparse = backend.jit(adam_velocity(rows))(
        lambda rows: tf.IndexedSlices(rows, tf.constant([0, 0]), tf.constant([1, 3]))
    )
    assert backend.numpy(dense).tolist() == [[2, 2, 2]]
    assert backend.numpy(sparse).tolist() == [[2, 2, 2]], "each row was squared by itself"
