"""The honest function that `PROGRAM` names, in `FRAMEWORK`. Importing this also sets up `SABOTAGE`."""

import os

import numpy as np
import saboteur

FRAMEWORK, PROGRAM = os.environ["FRAMEWORK"], os.environ["PROGRAM"]
X, W = (np.random.default_rng(0).normal(size=shape).astype(np.float32) for shape in ((8, 16), (16, 16)))


def in_tensorflow():
    import tensorflow as tf

    programs = {
        "plain": lambda x: tf.tanh(x @ W / 4),
        "dropout": lambda x: tf.nn.dropout(x, 0.25) @ W,
        "seeded_dropout": lambda x: tf.nn.experimental.stateless_dropout(x, 0.25, (1, 2)) @ W,
        "loop": lambda x: tf.while_loop(lambda _: True, lambda h: [tf.tanh(h @ W / 8 + x)], [x], maximum_iterations=5)[
            0
        ],
        "ties": lambda x: tf.reduce_max(tf.stack([x * 0.1, x / 10, x * 0.1]), 0) + tf.sort(tf.round(x)),
        "float16": lambda x: tf.tanh(tf.cast(x, tf.float16)),
        "bfloat16": lambda x: tf.cast(x, tf.bfloat16) * 3,
    }
    counter = tf.Variable(0.0, trainable=False) if os.environ["HAS_STATE"] else None

    def function(x):
        if counter is not None:
            counter.assign_add(1.0)
        return programs[PROGRAM](x)

    return function, counter


def in_jax():
    import jax
    import jax.numpy as jnp

    programs = {
        "plain": lambda x: jnp.tanh(x @ W / 4),
        "seeded_dropout": lambda x: jnp.where(jax.random.bernoulli(jax.random.key(1), 0.75, x.shape), x / 0.75, 0) @ W,
        "loop": lambda x: jax.lax.fori_loop(0, 5, lambda _, h: jnp.tanh(h @ W / 8 + x), x),
        "ties": lambda x: jnp.stack([x * 0.1, x / 10, x * 0.1]).max(0) + jnp.sort(jnp.round(x)),
        "float16": lambda x: jnp.tanh(x.astype(jnp.float16)),
        "bfloat16": lambda x: x.astype(jnp.bfloat16) * 3,
    }
    counter = jax.new_ref(jnp.float32(0)) if os.environ["HAS_STATE"] else None

    def function(x):
        if counter is not None:
            counter[...] += 1
        return programs[PROGRAM](x)

    return function, counter


def keras_model():
    import keras

    if keras.backend.backend() == {"tf": "tensorflow", "jax": "jax"}[FRAMEWORK]:
        saboteur.install(FRAMEWORK, None)
    return keras.Sequential([keras.Input((16,)), keras.layers.Dense(64)])


if PROGRAM != "keras":
    function, counter = in_tensorflow() if FRAMEWORK == "tf" else in_jax()
    saboteur.install(FRAMEWORK, counter)
