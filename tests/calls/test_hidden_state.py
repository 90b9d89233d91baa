"""State is found wherever a function can reach it. What cannot be put back is named before it is changed."""

from collections import deque

import jax.numpy as jnp
import numpy as np
import pytest
import tensorflow as tf

import jitconform as jc

X = np.float32([[1, -2, 3], [0.5, 4, -1]])


def checked(**function):
    (result,) = jc.check(**function, args=(X,), checks="values").results
    return result


def test_state_that_a_class_holds():
    class Fixture:
        total = tf.Variable(tf.zeros(3))
        mean = jnp.zeros(3)

        def add(self, x):
            return self.total.assign_add(tf.reduce_sum(x, 0))

        def average(self, x):
            type(self).mean = (self.mean + x.mean(0)) / 2
            return x + 1

    assert checked(tf=Fixture().add).ok and not Fixture.total.numpy().any()
    assert "state-unchecked" in checked(jax=Fixture().average).caveats and not np.asarray(Fixture.mean).any()


def test_a_variable_in_a_deque_that_only_the_eager_run_reaches():
    recent = deque([tf.Variable(0.0)])

    def remember(x):
        recent[0].assign_add(1.0)
        return x * float(x[0, 0].numpy())

    assert not checked(tf=remember).ok and recent[0].numpy() == 0


def test_an_iterator_and_a_table_are_left_alone():
    batches = iter(tf.data.Dataset.range(9))
    table = tf.lookup.experimental.MutableHashTable(tf.int64, tf.float32, 0.0)

    def draws(x):
        return x + tf.cast(next(batches), x.dtype)

    def stores(x):
        table.insert(tf.constant([1], tf.int64), x[0, :1])
        return x

    for function, state in ((draws, "iterator"), (stores, "hash table")):
        result = checked(tf=function)
        assert result.outcome == "unsupported" and any(state in gap.why for gap in result.gaps), result
    assert (int(next(batches)), int(table.size())) == (0, 0)


def test_a_python_generator_is_named_before_it_is_advanced():
    scales = (1.0 for _ in range(100))
    with pytest.warns(UserWarning, match="cannot rewind the iterator scales"):
        checked(jax=lambda x: x * next(scales))
