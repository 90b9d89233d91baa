"""What needs an interpreter of its own: which frameworks get imported, several devices, Keras backends."""

import os
import subprocess
import sys

import pytest

PRELUDE = """
import sys
import numpy as np
from jitconform.runtime import RuntimeCheckError, isolated, raise_if_error, set_error_if

def checked(x):
    set_error_if(x < 0, "negative")
    return x + 1

def fails(function, *args, **kwargs):
    function(*args, **kwargs)
    try:
        raise_if_error()
    except RuntimeCheckError:
        return True
    return False

GOOD, BAD = np.float32([1, 2]), np.float32([1, -2])
"""

KERAS = """
import keras

class Guard(keras.layers.Layer):
    def call(self, x):
        set_error_if(x < 0, "negative")
        return x

model = keras.Sequential([keras.Input([1]), Guard(), keras.layers.Dense(1)])
model.compile("sgd", "mse", jit_compile=True)
assert model.jit_compile and not fails(lambda: None)
for x, expected in [(GOOD[:, None], False), (BAD[:, None], True), (GOOD[:, None], False)]:
    before = model.get_weights()[0]
    assert fails(model.train_on_batch, x, x) == expected
    assert fails(model.fit, x, x, batch_size=1, verbose=0) == expected
    assert fails(model.predict, x, verbose=0) == expected
    assert model.get_weights()[0] != before
"""

TF_DEVICES = """
import tensorflow as tf

(cpu,) = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
compiled = tf.function(checked, jit_compile=True)
for device in ["CPU:1", "CPU:0", "CPU:1"]:
    with tf.device(device):
        assert compiled(GOOD).device.endswith(device)
        assert not fails(compiled, GOOD)
        compiled(BAD)
    assert fails(lambda: None)
"""

JAX_DEVICES = """
import jax
from jax.sharding import AxisType, NamedSharding

first, second = jax.devices("cpu")
compiled = jax.jit(checked)
branching = jax.jit(jax.vmap(lambda x: jax.lax.cond(x < 10, checked, lambda x: x, x)))
looping = jax.jit(lambda x: jax.lax.fori_loop(0, 2, lambda _, x: checked(x), x))

def works_at(place, *functions):
    for function in functions:
        good, bad = jax.device_put((GOOD, BAD), place)
        assert function(good).sharding.is_equivalent_to(good.sharding, 1)
        assert not fails(function, good) and fails(function, bad)

def split(kind):
    return NamedSharding(jax.make_mesh([2], ["x"], axis_types=(kind,), devices=[first, second]), jax.P("x"))

explicit, auto = split(AxisType.Explicit), split(AxisType.Auto)
with jax.set_mesh(explicit.mesh):
    works_at(explicit, compiled, jax.jit(jax.vmap(checked)), looping)
    try:
        branching(jax.device_put(GOOD, explicit))
    except NotImplementedError as refusal:
        assert "explicit mesh axis" in str(refusal)
    else:
        raise AssertionError("not refused")
works_at(explicit, compiled, looping)
for place in (auto, second, first):
    works_at(place, compiled, branching, looping)

# A function is first compiled while the error of a sharded call is pending.
for place in (auto, explicit, second):
    compiled(jax.device_put(BAD, auto))
    assert fails(jax.jit(lambda x: 2 * checked(x)), jax.device_put(GOOD, place))

compiled(jax.device_put(BAD, second))
assert fails(compiled, jax.device_put(GOOD, first))
assert not compiled(GOOD).committed
"""

NO_FRAMEWORK = """
with isolated():
    assert fails(checked, BAD) and not fails(checked, GOOD)
assert "jax" not in sys.modules and "tensorflow" not in sys.modules
"""

JAX_UNTOUCHED = """
import jax
from jax.extend.core.primitives import cond_p
from jax.interpreters.batching import fancy_primitive_batchers

as_shipped = fancy_primitive_batchers[cond_p]
with isolated():
    raise_if_error()
assert fancy_primitive_batchers[cond_p] is as_shipped
jax.jit(checked)(GOOD)
assert fancy_primitive_batchers[cond_p] is not as_shipped
"""

NO_TENSORFLOW = """
assert "tensorflow" not in sys.modules
"""

# Keras imports TensorFlow if it can, whichever backend it runs on.
TENSORFLOW_NOT_INSTALLED = """
sys.modules["tensorflow"] = None
"""


# Scripts share a process where they can, because importing a framework takes longer than any of them.
@pytest.mark.parametrize(
    ("script", "keras_backend"),
    [
        pytest.param(NO_FRAMEWORK + JAX_UNTOUCHED + JAX_DEVICES + NO_TENSORFLOW, "", id="jax-imports-devices"),
        pytest.param(TENSORFLOW_NOT_INSTALLED + KERAS, "jax", id="jax-keras"),
        pytest.param(TF_DEVICES + KERAS, "tensorflow", id="tf-devices-keras"),
    ],
)
def test_script(script, keras_backend, tmp_path):
    path = tmp_path / "script.py"  # AutoGraph needs source on disk.
    path.write_text(PRELUDE + script)
    environment = os.environ | {
        "KERAS_BACKEND": keras_backend,
        "KERAS_HOME": str(tmp_path),
        "JAX_NUM_CPU_DEVICES": "2",
    }
    done = subprocess.run([sys.executable, path], env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
