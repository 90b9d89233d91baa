"""Failing cells. Each function runs in a worker, and imports its framework there."""

import os
import threading
from collections import namedtuple
from dataclasses import replace

import numpy as np

import jitconform as jc
from jitconform import checks
from jitconform.api.building import build
from jitconform.api.catalogued import cases
from jitconform.diagnosis.explanation import reproducers_of
from jitconform.model.depth import Depth
from jitconform.ops import CATALOGUE


def written(locate, *arguments):
    return reproducers_of(locate(*arguments), 0)


def judged(locate, *arguments):
    return checks.run(locate(*arguments), 0)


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
        return layer(x) * (1 + is_compiled(x))

    layer = eqx.nn.Linear(3, 2, key=jax.random.key(0))
    return only_cell(jax=function, args=(layer, jc.floats(3)), framework="jax")


def fault_at_one_size():
    import tensorflow as tf

    @tf.function(jit_compile=True, input_signature=[tf.TensorSpec([None])])
    def function(x):
        return x + tf.cast(tf.equal(tf.size(x), 1) & (not tf.executing_eagerly()), x.dtype)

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


Layer = namedtuple("Layer", ["weights", "bias"])


def wrong_custom_gradient():
    import jax

    @jax.custom_vjp
    def clipped(x):
        return x * x

    clipped.defvjp(lambda x: (x * x, x), lambda x, g: (g * x * (3 if is_compiled(x) else 2),))

    def loss(layer, x, *, scale):
        return {"loss": clipped(layer.weights * x + layer.bias).sum() * scale}

    arguments = {"args": (Layer(jc.floats(3), jc.floats(3)), jc.floats(3)), "kwargs": {"scale": 2}}
    return only_cell(jax=loss, **arguments, wrt="layer", framework="jax", checks="gradients")


LOCK = threading.Lock()


def locked(lock):
    def function(x):
        with lock:
            return x + is_compiled(x)

    return function


DECLARED = jc.case(jax=locked(threading.Lock()), args=(jc.floats(2),))


def holds_a_lock(where):
    (declared,) = DECLARED.cases("declared", Depth.DEFAULT)
    function = {"global": locked(LOCK), "case": declared.functions["jax"], "nowhere": locked(threading.Lock())}[where]
    return only_cell(jax=function, args=(jc.floats(2),), framework="jax")


def slipped_port():
    import jax
    import tensorflow as tf

    return only_cell(tf=lambda x: tf.nn.elu(x), jax=lambda x: jax.nn.selu(x), args=(jc.floats(3, 4),), framework="jax")
