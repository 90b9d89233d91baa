"""Two convolutions with max pooling between them, and a classifier on top."""

import pytest

import jitconform as jc

from ..frameworks import jax, jnp, lax, needs_tensorflow, tf

pytestmark = [pytest.mark.jit_depth("default"), pytest.mark.jit_depth("full", dtypes=("float16", "float64"))]

# With few channels or classes, or a saturated tanh, some seeds leave the bfloat16 gradients too coarse to judge.
PARAMS = {
    "first": jc.floats(3, 3, 2, 8, scale=0.2),
    "second": jc.floats(2, 2, 8, 16, scale=0.1),
    "classes": jc.floats(16, 32, scale=0.5),
}
ARGS = (PARAMS, jc.floats(2, 6, 6, 2))


@jc.case(args=ARGS)
def written_once(xp, params, images):
    features = xp.max_pool(xp.relu(xp.conv2d(images, params["first"])), 2)
    features = xp.tanh(xp.conv2d(features, params["second"]))
    return xp.mean(features, axis=(1, 2)) @ params["classes"]


def tf_network(params, images):
    features = tf.nn.max_pool2d(tf.nn.relu(tf.nn.conv2d(images, params["first"], 1, "SAME")), 2, 2, "VALID")
    features = tf.tanh(tf.nn.conv2d(features, params["second"], 1, "SAME"))
    return tf.reduce_mean(features, (1, 2)) @ params["classes"]


def jax_network(params, images):
    def convolve(x, kernel):
        return lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))

    features = jax.nn.relu(convolve(images, params["first"]))
    features = lax.reduce_window(features, -jnp.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
    return jnp.tanh(convolve(features, params["second"])).mean((1, 2)) @ params["classes"]


ported = pytest.param(
    jc.case(tf=tf_network, jax=jax_network, args=ARGS, checks=("values", "gradients")), marks=needs_tensorflow
)
