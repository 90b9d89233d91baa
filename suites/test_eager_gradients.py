"""Valid calls whose gradient, or whose own run, raises without XLA too. A case would call that its author's mistake."""

import numpy as np
import pytest

import jitconform as jc

from .frameworks import jnp, tf

pytestmark = pytest.mark.jit_depth("default")

# Each with the shape of its argument. The sum of its result then has the gradient that is given last.
CALLS = {
    "transpose_with_negative_axes": (lambda x: tf.transpose(x, (-1, 0, -2)), (2, 3, 4), 1),
    "cropped_rfft": (lambda x: tf.math.real(tf.signal.rfft(x, [2])[:1]), (3,), [1, 1, 0]),
    "sort_of_an_empty_axis": (lambda x: tf.sort(x), (3, 0), 1),
    "avg_pool_of_a_volume": (lambda x: tf.nn.avg_pool(x, 2, 2, "VALID"), (1, 2, 2, 2, 1), 1 / 8),
    "max_pool_of_a_volume": (lambda x: tf.nn.max_pool(x, 1, 1, "VALID"), (1, 2, 2, 2, 1), 1),
}


@jc.behaviour(frameworks=["tf"])
@pytest.mark.parametrize("how", ["eager", "compiled"])
@pytest.mark.parametrize("name", CALLS)
def a_call_that_runs_has_a_gradient(backend, name, how):
    function, shape, right = CALLS[name]

    def gradient(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            total = tf.reduce_sum(function(x))
        return tape.gradient(total, x)

    function(x := tf.ones(shape))
    try:
        got = (backend.jit(gradient) if how == "compiled" else gradient)(x)
    except (ValueError, AttributeError, tf.errors.OpError) as error:
        pytest.fail(f"its gradient raises {type(error).__name__}: {error}")
    np.testing.assert_allclose(got, np.broadcast_to(np.float32(right), shape), atol=1e-6, strict=True)


@jc.behaviour(frameworks=["jax"])
def permute_dims_takes_negative_axes_as_numpy_does(backend):
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    try:
        got = backend.jit(lambda x: jnp.permute_dims(x, (-1, 0)))(x)
    except TypeError as error:
        pytest.fail(f"it raises TypeError: {error}")
    assert backend.numpy(got).tolist() == np.permute_dims(x, (-1, 0)).tolist()
