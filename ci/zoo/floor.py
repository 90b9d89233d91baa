"""The least that a check could cost: `python -m zoo.floor TARGET`, under one backend, with no part of the harness.

It loads the model, and runs it and its gradient once without XLA and once with it. A model that was compiled takes a
training step in place of the gradient.
"""

import sys
from math import prod
from pathlib import Path

import numpy as np


def example(shape, dtype):
    """Return an array of the first shape that `jitconform check` draws for this input."""
    rest = [size or 8 for size in shape[1:]]
    shape, rng = (2 if prod(rest) > 10_000 else 8, *rest), np.random.default_rng(0)
    return (rng.integers(2, size=shape) if "int" in dtype else rng.normal(size=shape)).astype(dtype)


def under_tensorflow(function, x, variables):
    import tensorflow as tf

    def gradient(x):
        floats = [each for each in tf.nest.flatten(x) if each.dtype.is_floating]
        with tf.GradientTape() as tape:
            tape.watch(floats)
            y = function(x)
        return tape.gradient(y, [*floats, *variables])

    for each in (function, gradient) if variables else (function,):
        each(x := tf.nest.map_structure(tf.constant, x))
        tf.function(each, jit_compile=True)(x)


def under_jax(model, x, has_gradient):
    import jax

    def function(weights, others, x):
        return model.stateless_call(weights, others, x, training=False)[0]

    gradient = jax.grad(lambda *args: sum(y.sum() for y in jax.tree.leaves(function(*args))))
    state = [[each.value for each in group] for group in (model.trainable_variables, model.non_trainable_variables)]
    for each in (function, gradient) if has_gradient else (function,):
        jax.block_until_ready(each(*state, x))
        jax.block_until_ready(jax.jit(each)(*state, x))


def keras_file(path):
    import keras

    from . import layers

    model = keras.saving.load_model(path, {"Greedy": layers.Greedy, "SmallDecoder": layers.SmallDecoder})
    x = keras.tree.map_structure(lambda each: example(each.shape, each.dtype), model.input)
    variables = [] if model.compiled else [each.value for each in model.trainable_variables]
    if keras.backend.backend() == "jax":
        under_jax(model, x, bool(variables))
    else:
        under_tensorflow(lambda x: model(x, training=False), x, variables)
    for is_compiled in (False, True) if model.compiled else ():
        model.compile(model.optimizer, model.loss, run_eagerly=not is_compiled, jit_compile=is_compiled)
        model.train_on_batch(x, example((None,), "int32"))


def saved_model(path):
    import tensorflow as tf

    loaded = tf.saved_model.load(path)
    function = loaded.signatures["serving_default"]
    specs = function.structured_input_signature[1]
    x = {name: example(tuple(spec.shape), spec.dtype.name) for name, spec in specs.items()}
    under_tensorflow(lambda x: function(**x), x, function.trainable_variables)


if __name__ == "__main__":
    (saved_model if Path(sys.argv[1]).is_dir() else keras_file)(sys.argv[1])
