"""The gradient of a result whose size depends on data compiles, as a plain tape's does."""

import numpy as np
import pytest
import tensorflow as tf
from scoring.pairs import skewed

import jitconform as jc

X = np.random.default_rng(0).normal(size=8).astype(np.float32)


def first_of_each_bin(x):
    bins = tf.unique(tf.cast(tf.abs(x) * 3, tf.int32)).y
    return tf.sin(tf.gather(x, bins))


FUNCTIONS = {
    "mask": lambda x: tf.boolean_mask(x, x > 0) ** 2,
    "columns": lambda x: tf.tanh(tf.boolean_mask(tf.reshape(x, (2, 4)), x[:4] > 0, axis=1)),
    "where": lambda x: tf.sin(tf.gather_nd(x, tf.where(x > 0))),
    "partition": lambda x: [part * part for part in tf.dynamic_partition(x, tf.cast(x > 0, tf.int32), 2)],
    "unique": first_of_each_bin,
    "one_empty": lambda x: (tf.boolean_mask(x, x > 9) ** 2, x * x),
}


def gradient(function):
    (result,) = jc.check(tf=function, args=(X,), checks="gradients").results
    return result


@pytest.mark.parametrize("name", FUNCTIONS)
def test_it_conforms(name):
    result = gradient(FUNCTIONS[name])
    assert result.outcome == "conforms", result


@pytest.mark.parametrize("name", ["mask", "where", "partition"])
def test_a_planted_fault_is_caught(name):
    result = gradient(lambda x: tf.nest.map_structure(lambda y: skewed(y, True, tf.stop_gradient), FUNCTIONS[name](x)))
    assert result.outcome == "diverges", result
