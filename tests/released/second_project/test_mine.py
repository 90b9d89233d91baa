"""A user's cases and tests, which between them fill the fields that the first release's results did not have."""

import jax
import jax.numpy as jnp
import numpy as np
import tensorflow as tf

import jitconform as jc

X = np.float32([0.5, 2, 3])
VALUES = {"args": (X,), "checks": "values"}

halved = jc.op(jax=lambda x: x / 2, reference=lambda x: x / 2, ulp=1, domain=(-9, 9), dtypes=("float32",))
timed = jc.case(jax=jnp.exp, **VALUES, speed=True)
coarse = jc.case(jax=lambda x: jnp.exp(x * 1e-4) - 1, **VALUES, strict=True)
called_back = jc.case(jax=lambda x: jax.pure_callback(np.sin, jax.ShapeDtypeStruct(x.shape, x.dtype), x), **VALUES)
blocked = jc.case(tf=lambda x: tf.numpy_function(np.sin, [x], tf.float32), **VALUES)
ported = jc.case(tf=lambda x: tf.tanh(x) * 2, jax=lambda x: jnp.tanh(x) * 3, **VALUES)


def test_checks():
    assert jc.check(jax=jnp.sqrt, **VALUES).ok
    assert not jc.check(jax=jnp.sin, reference=np.cos, **VALUES).ok


def test_calls():
    assert jax.jit(lambda x: x * x + 1)(X)[1] == 5


def test_fails():
    raise AssertionError("on purpose")
