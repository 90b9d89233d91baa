"""A pre-norm transformer block: causal two-head attention, then a GELU feed-forward layer."""

from math import sqrt

import numpy as np
import pytest

import jitconform as jc

from ..frameworks import jax, jnp, needs_tensorflow, tf

pytestmark = [pytest.mark.jit_depth("default"), pytest.mark.jit_depth("full", dtypes=("float16", "float64"))]

BATCH, LENGTH, WIDTH, HEADS = 2, 6, 16, 2
HEAD = WIDTH // HEADS
CAUSAL = np.tri(LENGTH, dtype=bool)
EPSILON = 1e-5

PARAMS = {
    **{name: jc.floats(WIDTH, WIDTH, scale=0.25) for name in ("query", "key", "value", "out")},
    "up": jc.floats(WIDTH, 2 * WIDTH, scale=0.25),
    "down": jc.floats(2 * WIDTH, WIDTH, scale=0.2),
    "gain": jc.floats(WIDTH, low=0.5, high=1.5),
}
ARGS = (PARAMS, jc.floats(BATCH, LENGTH, WIDTH))
SPLIT = (BATCH, LENGTH, HEADS, HEAD)


# An error of a half could hide in the bfloat16 gradients, which the other dtypes hold closely.
@jc.case(args=ARGS, allow="coarse")
def written_once(xp, params, x):
    def normalise(x):
        centred = x - xp.mean(x, axis=-1, keepdims=True)
        return centred * xp.rsqrt(xp.mean(centred * centred, axis=-1, keepdims=True) + EPSILON) * params["gain"]

    def heads(name):
        return xp.permute_dims(xp.reshape(normalise(x) @ params[name], SPLIT), (0, 2, 1, 3))

    scores = xp.where(CAUSAL, heads("query") @ heads("key").mT / sqrt(HEAD), -1e4)
    weights = xp.exp(scores - xp.stop_gradient(xp.max(scores, axis=-1, keepdims=True)))
    mixed = weights / xp.sum(weights, axis=-1, keepdims=True) @ heads("value")
    x = x + xp.reshape(xp.permute_dims(mixed, (0, 2, 1, 3)), x.shape) @ params["out"]
    hidden = normalise(x) @ params["up"]
    return x + 0.5 * hidden * (1 + xp.erf(hidden / sqrt(2))) @ params["down"]


def tf_block(params, x):
    def normalise(x):
        mean, variance = tf.nn.moments(x, [-1], keepdims=True)
        return tf.nn.batch_normalization(x, mean, variance, None, params["gain"], EPSILON)

    q, k, v = (tf.reshape(normalise(x) @ params[name], SPLIT) for name in ("query", "key", "value"))
    scores = tf.einsum("bqhd,bkhd->bhqk", q, k) / sqrt(HEAD)
    weights = tf.nn.softmax(tf.where(CAUSAL, scores, tf.constant(-1e4, x.dtype)))
    x += tf.reshape(tf.einsum("bhqk,bkhd->bqhd", weights, v), x.shape) @ params["out"]
    hidden = normalise(x) @ params["up"]
    # Not tf.nn.gelu, whose float64 constant is in the ledger: it would be the original, and so the truth.
    return x + 0.5 * hidden * (1 + tf.math.erf(hidden / sqrt(2))) @ params["down"]


def jax_block(params, x):
    def normalise(x):
        return jax.nn.standardize(x, variance=jnp.var(x, -1, keepdims=True), epsilon=EPSILON) * params["gain"]

    q, k, v = ((normalise(x) @ params[name]).reshape(SPLIT) for name in ("query", "key", "value"))
    weights = jax.nn.softmax(jnp.einsum("bqhd,bkhd->bhqk", q, k) / sqrt(HEAD), where=CAUSAL)
    x += jnp.einsum("bhqk,bkhd->bqhd", weights, v).reshape(x.shape) @ params["out"]
    return x + jax.nn.gelu(normalise(x) @ params["up"], approximate=False) @ params["down"]


ported = pytest.param(
    jc.case(tf=tf_block, jax=jax_block, args=ARGS, checks=("values", "gradients"), allow="coarse"),
    marks=needs_tensorflow,
)
