"""An LSTM over embedded tokens, by scan."""

import pytest

import jitconform as jc

from ..frameworks import jax, jnp, lax, needs_tensorflow, tf

pytestmark = [pytest.mark.jit_depth("default"), pytest.mark.jit_depth("full", dtypes=("float16", "float64"))]

STEPS, BATCH, VOCABULARY, WIDTH = 7, 3, 11, 8

PARAMS = {
    "embedding": jc.floats(VOCABULARY, WIDTH),
    "kernel": jc.floats(2 * WIDTH, 4 * WIDTH, scale=0.3),
    "bias": jc.floats(4 * WIDTH, scale=0.1),
}
ARGS = (PARAMS, jc.integers(STEPS, BATCH, high=VOCABULARY))


# An error of a third could hide in the bfloat16 gradients, which the other dtypes hold closely.
@jc.case(args=ARGS, allow="coarse")
def written_once(xp, params, tokens):
    def step(state, x):
        hidden, cell = state
        gates = xp.concat([x, hidden], axis=1) @ params["kernel"] + params["bias"]
        enter, forget, candidate, leave = (gates[:, i * WIDTH : (i + 1) * WIDTH] for i in range(4))
        cell = xp.sigmoid(forget) * cell + xp.sigmoid(enter) * xp.tanh(candidate)
        return xp.sigmoid(leave) * xp.tanh(cell), cell

    inputs = xp.take(params["embedding"], tokens)
    return xp.scan(step, (xp.zeros_like(inputs[0]),) * 2, inputs)[0]


def tf_lstm(params, tokens):
    def step(state, x):
        hidden, cell = state
        enter, forget, candidate, leave = tf.split(tf.concat([x, hidden], 1) @ params["kernel"] + params["bias"], 4, 1)
        cell = tf.sigmoid(forget) * cell + tf.sigmoid(enter) * tf.tanh(candidate)
        return tf.sigmoid(leave) * tf.tanh(cell), cell

    inputs = tf.nn.embedding_lookup(params["embedding"], tokens)
    return tf.scan(step, inputs, (tf.zeros_like(inputs[0]),) * 2)[0]


def jax_lstm(params, tokens):
    def step(state, x):
        hidden, cell = state
        enter, forget, candidate, leave = jnp.split(jnp.hstack([x, hidden]) @ params["kernel"] + params["bias"], 4, 1)
        cell = jax.nn.sigmoid(forget) * cell + jax.nn.sigmoid(enter) * jnp.tanh(candidate)
        hidden = jax.nn.sigmoid(leave) * jnp.tanh(cell)
        return (hidden, cell), hidden

    inputs = params["embedding"][tokens]
    return lax.scan(step, (jnp.zeros_like(inputs[0]),) * 2, inputs)[1]


ported = pytest.param(
    jc.case(tf=tf_lstm, jax=jax_lstm, args=ARGS, checks=("values", "gradients"), allow=("gradient-outside", "coarse")),
    marks=needs_tensorflow,
)
