"""State that Keras keeps under TensorFlow: an optimizer's moments, and weights that are made at the first call."""

import numpy as np
import pytest

import jitconform as jc

from ..frameworks import needs_tensorflow, tf
from .ports import keras_under

pytestmark = [pytest.mark.jit_depth("default"), needs_tensorflow]


@pytest.fixture
def keras():
    with keras_under("tensorflow") as keras:
        yield keras


def adam_velocity(keras, rows):
    """Adam's second moment after one step, where each of `rows` is a gradient for a table's only row."""
    table, adam = keras.Variable(np.zeros((1, 3), np.float32)), keras.optimizers.Adam(beta_2=0.5)
    adam.build([table])

    def step(gradient):
        adam.apply([gradient(tf.constant(rows))], [table])
        return adam.variables[-1].value

    return step


@jc.behaviour(frameworks=["tf"])
def adam_adds_the_gradients_of_a_repeated_id_before_it_squares_them(backend, keras):
    rows = np.ones((2, 3), np.float32)
    dense = backend.jit(adam_velocity(keras, rows))(lambda rows: tf.reduce_sum(rows, 0, keepdims=True))
    sparse = backend.jit(adam_velocity(keras, rows))(
        lambda rows: tf.IndexedSlices(rows, tf.constant([0, 0]), tf.constant([1, 3]))
    )
    assert backend.numpy(dense).tolist() == [[2, 2, 2]]
    assert backend.numpy(sparse).tolist() == [[2, 2, 2]], "each row was squared by itself"


@jc.behaviour(frameworks=["tf"])
@pytest.mark.parametrize("built", ["before", "at_the_first_call"])
def a_compiled_model_uses_the_weights_that_it_keeps(backend, keras, built):
    class Model(keras.Model):
        def __init__(self):
            super().__init__()
            self.dense = keras.layers.Dense(3, use_bias=False)

        @tf.function(jit_compile=True)
        def call(self, x):
            return self.dense(x)

    model, x = Model(), np.eye(4, dtype=np.float32)
    if built == "before":
        model.dense.build(x.shape)
    for call in ("first", "second"):
        if not np.array_equal(model(x), model.dense.kernel.numpy()):
            pytest.fail(f"the {call} call used other weights")


@jc.behaviour(frameworks=["tf"])
def a_variable_that_is_made_at_the_first_call_keeps_its_random_value(backend):
    made = []

    def read():
        made[:] = made or [tf.Variable(tf.random.normal([5]))]
        return made[0] + 0

    compiled = backend.jit(read)
    assert backend.numpy(compiled()).tolist() == backend.numpy(compiled()).tolist() == made[0].numpy().tolist()
