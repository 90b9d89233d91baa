"""Errors that TensorFlow raises eagerly, and was reported to drop under XLA."""

import numpy as np
import pytest

import jitconform as jc

from ..frameworks import tf

pytestmark = pytest.mark.jit_depth("default")

X = np.arange(1, 9, dtype=np.float32)


def raises(match, function, *args, error="InvalidArgumentError"):
    return jc.case(tf=function, args=args, expect=jc.raises(error, match=match), devices="cpu")


# Three elements are above 5. Only at run time can that size be compared with another.
sizes_of_selections = {
    "two_selections": raises("Incompatible shapes", lambda x: x[x > 5] + x[x > 2], X),
    "the_bound": raises("Incompatible shapes", lambda x: x[x > 5] + x, X),
    "a_static_size": raises("Incompatible shapes", lambda x: x[x > 5] + x[:6], X),
    "reshape": raises("requested shape", lambda x: tf.reshape(x[x > 5], [2, 4]), X),
    "top_k": raises("at least k columns", lambda x: tf.math.top_k(x[x > 5], 5).values, X),
}

a_row_of_an_empty_table = raises("is not in", lambda x, i: tf.gather(x, i), np.zeros((0, 3), np.float32), np.int32([0]))


def read(x, index):
    return tf.TensorArray(x.dtype, 8).unstack(x).read(index)


def written(x, index):
    return tf.TensorArray(x.dtype, 8).unstack(x).write(index, 0.0).stack()


past_a_tensor_array = {
    "read": raises("Tried to read", read, X, np.array(11, np.int32), error="OutOfRangeError"),
    "write": raises("Tried to write", written, X, np.array(11, np.int32), error="OutOfRangeError"),
}
within_a_tensor_array = jc.case(
    tf=read, reference=lambda x, index: x[index], args=(X, np.array(6, np.int32)), checks="values"
)


@jc.behaviour(frameworks=["tf"])
@pytest.mark.parametrize(("columns", "rows"), [(3, 5), (5, 3)])
@pytest.mark.parametrize("shape", ["known", "unknown"])
def inner_sizes_that_differ_are_an_error(backend, shape, columns, rows):
    weights = tf.Variable(tf.ones((rows, 2)), shape=tf.TensorShape(None) if shape == "unknown" else None)
    try:
        product = backend.jit(lambda x: tf.matmul(x, weights))(tf.ones((2, columns)))
    except (ValueError, tf.errors.InvalidArgumentError):
        product = None
    assert product is None, f"the product is {backend.numpy(product).tolist()}"
