"""Failing cells. Each function runs in a worker, and imports its framework there."""

import os
import threading
from dataclasses import replace

import numpy as np

import jitconform as jc
from jitconform import checks
from jitconform.api.building import build
from jitconform.api.catalogued import cases
from jitconform.diagnosis.locating import examine
from jitconform.diagnosis.reproducer import Reproducer
from jitconform.diagnosis.whole import OpaqueCase
from jitconform.model.case import NativeCase
from jitconform.model.depth import Depth
from jitconform.ops import CATALOGUE


def programs(locate, *arguments):
    return list(Reproducer.each(locate(*arguments), 0))


def kept(locate, *arguments):
    """As `report.explain()` takes a case whole. None for a portable one."""
    if not isinstance((cell := locate(*arguments)).case, NativeCase):
        return None
    whole = OpaqueCase.pickled(replace(cell, case=replace(cell.case, seed=0)))
    return [Reproducer.kept(cell, whole)] if whole else []


def judged(locate, *arguments):
    return checks.run(locate(*arguments), 0, examine=examine)


def only_cell(function=None, *, framework, checks="values", **options):
    (cell,) = build(function, {**options, "checks": checks, "frameworks": framework, "dtypes": "float32"}).cells(
        ["cpu"]
    )
    return cell


def catalogued(name):
    op = CATALOGUE[name.partition("[")[0]]
    return next(cell for case in cases(op, Depth.FULL) for cell in case.cells(["cpu"]) if cell.name == name)


def fault_in_a_loop_in_a_branch():
    def function(xp, rows, flag):
        def running_maximum(rows):
            return xp.scan(lambda most, row: xp.maximum(most, row), rows[0], rows)

        return xp.cond(flag, running_maximum, xp.negative, rows * 2)

    rows = np.float32([[1, 2], [np.nan, 3], [4, np.nan]])
    return only_cell(function, args=(rows, np.array(True)), framework="tf")


def fault_in_a_while_loop():
    def function(xp, x, y):
        doubled = xp.sin(x) * 2
        return xp.while_loop(lambda c: c[0] < 2, lambda c: (c[0] + 1, xp.maximum(c[1], y)), (0, doubled))[1]

    return only_cell(function, args=(np.float32([1, np.nan, 3]), np.float32([np.nan, 1, 2])), framework="tf")


def fault_in_a_pytree():
    import equinox as eqx
    import jax

    def function(layer, x):
        return jax.numpy.sqrt(layer(x)) * (x[:2] > 5)

    layer = eqx.nn.Linear(3, 2, key=jax.random.key(0))
    layer = eqx.tree_at(lambda layer: layer.bias, layer, layer.bias - 9)
    return only_cell(jax=function, args=(layer, np.float32([1, 3, 2])), framework="jax")


def fault_at_one_size():
    import tensorflow as tf

    @tf.function(jit_compile=True, input_signature=[tf.TensorSpec([None])])
    def function(x):
        return tf.maximum(x, tf.sqrt(tf.cast(tf.size(x), x.dtype) - 2))

    return only_cell(tf=function, args=(jc.floats(6),), framework="tf")


def guarded_root():
    def function(xp, x):
        return xp.where(x > 0, xp.sqrt(x), 0)

    return only_cell(function, args=(jc.floats(5),), framework="tf", checks="gradients")


def tiny_number_over_itself():
    return only_cell(lambda xp, x: x / x, args=(np.float32(5e-22),), framework="tf", checks="gradients")


def log_of_a_power(xp, a, b):
    return xp.sum(xp.tanh(xp.log((a * 2) ** b)), axis=0)


def squeezed_places():
    import tensorflow as tf

    cell = only_cell(tf=lambda x: tf.squeeze(tf.where(x > 0)), args=(np.float32([-1, 4, -2]),), framework="tf")
    return replace(cell, case=replace(cell.case, name="squeezed_places"))


def refused_in_tf():
    import tensorflow as tf

    return only_cell(tf=lambda x: tf.unique_with_counts(x).count, args=(jc.floats(40),), framework="tf")


def variable_left_wrong():
    import tensorflow as tf

    most = tf.Variable(np.float32(2))

    @tf.function(jit_compile=True)
    def track(x):
        most.assign(tf.maximum(most, tf.reduce_sum(x)))
        return x

    return only_cell(tf=track, args=(np.float32([1, np.nan, 3]),), framework="tf")


def is_compiled(x):
    import jax

    return isinstance(x, jax.core.Tracer) and not jax.config.jax_disable_jit


def aborts_on_a_large_value():
    import jax

    def inspect(x):
        if (np.asarray(x) > 7).any():
            os.abort()
        return x

    def function(x):
        return jax.pure_callback(inspect, x, x) if is_compiled(x) else x

    return only_cell(jax=function, args=(np.arange(12, dtype=np.float32),), framework="jax")


def wrong_custom_gradient():
    import jax

    @jax.custom_vjp
    def square(x):
        return x * x

    square.defvjp(lambda x: (x * x, x), lambda x, g: (g * x * 3,))
    options = {"args": (jc.floats(3),), "reference": lambda x: x * x}
    return only_cell(jax=lambda x: square(x), **options, framework="jax", checks="gradients")


def holds_a_lock(is_real):
    """The fault is a real one of XLA's, or one that only the Python function has."""
    import jax.numpy as jnp

    lock = threading.Lock()

    def function(x):
        with lock:
            return jnp.sqrt(x) * (x > 1) if is_real else x + is_compiled(x)

    return only_cell(jax=function, args=(np.float32([-1, 2]),), framework="jax")


def deep_in_a_keras_model():
    """Between the blocks of a transformer and a layer of one's own, a `Lambda` takes the logarithm of a power."""
    import keras
    import tensorflow as tf

    class Scaled(keras.layers.Layer):
        def call(self, x):
            return x * 0.5

    def block(x):
        normed = keras.layers.LayerNormalization()(x)
        x = x + keras.layers.MultiHeadAttention(2, 8)(normed, normed)
        return x + keras.layers.Dense(16)(keras.layers.Dense(32, "gelu")(x))

    keras.utils.set_random_seed(0)
    given = keras.Input((6, 16))
    x = Scaled()(block(block(given)))
    x = keras.layers.Lambda(lambda x: tf.math.log(x ** tf.round(x / x * 3)), name="log_of_a_cube")(x)
    return only_cell(tf=keras.Model(given, block(x)), args=(jc.floats(2, 6, 16),), framework="tf")


def built_at_its_first_call():
    import keras
    import tensorflow as tf

    class Net(keras.Model):
        def __init__(self):
            super().__init__()
            self.dense = keras.layers.Dense(3)

        def call(self, x):
            return tf.reduce_max(self.dense(x), 0)

    return only_cell(tf=Net(), args=(np.float32([[1, np.nan], [2, 3]]),), framework="tf")


def masked_attention():
    """The product with the mask drops the NaN of one row's scores."""
    import jax

    rng = np.random.default_rng(0)
    q, k = (rng.standard_normal((14, 14), np.float32) for _ in range(2))
    q[3, 0] = np.nan
    return only_cell(jax=lambda q, k: jax.nn.softmax(q @ k.T) * (k > 0), args=(q, k), framework="jax")


def slipped_port():
    import jax
    import tensorflow as tf

    return only_cell(tf=lambda x: tf.nn.elu(x), jax=lambda x: jax.nn.selu(x), args=(jc.floats(3, 4),), framework="jax")
