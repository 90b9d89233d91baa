"""Compiled random ops. Their streams are open, so each is held to its distribution."""

from functools import cache

import numpy as np
import pytest
import scipy

import jitconform as jc

from ..frameworks import jax, lax, tf

pytestmark = pytest.mark.jit_depth("default")

N = 20_000
SHAPE, SEED, SHARES = [N], [3, 4], [0.1, 0.2, 0.7]
LOGITS = np.log(np.float32([SHARES]))
UNLIKELY = 1e-9
"""How often an honest stream may fail. Its quantiles are then within 0.024 of the distribution's."""

UNIFORM, NORMAL, TRUNCATED = ("uniform",), ("norm",), ("truncnorm", -2, 2)
DIGITS, BYTES, CLASSES = ("randint", 0, 10), ("randint", 0, 256), ("classes",)


def raw(op, **given):
    return lambda: getattr(tf.raw_ops, op)(**given)


@cache
def made_once(make):
    with tf.init_scope():
        return make()


def state():
    return tf.Variable(np.int64([1, 2, 3]))


def generator():
    return tf.random.Generator.from_seed(5)


def stateful(op, **given):
    """An op that keeps its state in a variable, as the first version of `tf.random.Generator` did."""
    return lambda: getattr(tf.raw_ops, op)(resource=made_once(state).handle, algorithm=1, shape=SHAPE, **given)


def top_byte(draw):
    return lambda: draw() // 2**24


DIGIT_RANGE, WITH_SEED = {"minval": 0, "maxval": 10}, {"shape": SHAPE, "seed": SEED}
OF_TF = {
    "uniform": (lambda: tf.random.uniform(SHAPE), UNIFORM),
    "integers": (lambda: tf.random.uniform(SHAPE, 0, 10, tf.int32), DIGITS),
    "normal": (lambda: tf.random.normal(SHAPE), NORMAL),
    "truncated": (lambda: tf.random.truncated_normal(SHAPE), TRUNCATED),
    "categorical": (lambda: tf.random.categorical(LOGITS, N), CLASSES),
    "shuffle": (lambda: tf.random.shuffle(tf.range(10 * N) // N)[:N], DIGITS),
    "parameterised": (
        raw("ParameterizedTruncatedNormal", shape=[1, N], means=0.0, stdevs=1.0, minvals=0.5, maxvals=3.0),
        ("truncnorm", 0.5, 3),
    ),
    "stateless_uniform": (lambda: tf.random.stateless_uniform(SHAPE, SEED), UNIFORM),
    "stateless_integers": (lambda: tf.random.stateless_uniform(SHAPE, SEED, 0, 10, tf.int32), DIGITS),
    "stateless_bits": (top_byte(lambda: tf.random.stateless_uniform(SHAPE, SEED, None, None, tf.uint32)), BYTES),
    "stateless_normal": (lambda: tf.random.stateless_normal(SHAPE, SEED), NORMAL),
    "stateless_truncated": (lambda: tf.random.stateless_truncated_normal(SHAPE, SEED), TRUNCATED),
    "stateless_categorical": (lambda: tf.random.stateless_categorical(LOGITS, N, SEED), CLASSES),
    "stateless_parameterised": (
        lambda: tf.random.stateless_parameterized_truncated_normal(SHAPE, SEED, 0.0, 1.0, 0.5, 3.0),
        ("truncnorm", 0.5, 3),
    ),
    "stateless_far_tail": (
        lambda: tf.random.stateless_parameterized_truncated_normal(SHAPE, SEED, 0.0, 1.0, 6.0, 9.0),
        ("truncnorm", 6, 9),
    ),
    "first_stateless_uniform": (raw("StatelessRandomUniform", **WITH_SEED), UNIFORM),
    "first_stateless_integers": (raw("StatelessRandomUniformInt", **WITH_SEED, **DIGIT_RANGE), DIGITS),
    "first_stateless_bits": (top_byte(raw("StatelessRandomUniformFullInt", **WITH_SEED, dtype="uint32")), BYTES),
    "first_stateless_normal": (raw("StatelessRandomNormal", **WITH_SEED), NORMAL),
    "first_stateless_truncated": (raw("StatelessTruncatedNormal", **WITH_SEED), TRUNCATED),
    "generator": (lambda: made_once(generator).normal(SHAPE), NORMAL),
    "stateful_uniform": (stateful("StatefulUniform"), UNIFORM),
    "stateful_integers": (stateful("StatefulUniformInt", **DIGIT_RANGE), DIGITS),
    "stateful_bits": (top_byte(stateful("StatefulUniformFullInt", dtype="uint32")), BYTES),
    "stateful_normal": (stateful("StatefulStandardNormalV2"), NORMAL),
    "stateful_truncated": (stateful("StatefulTruncatedNormal"), TRUNCATED),
}


def key():
    return jax.random.split(jax.random.fold_in(jax.random.key(3), 4))[1]


def hashed():
    from jax.extend.random import threefry_2x32

    return threefry_2x32(np.uint32(SEED), np.arange(N, dtype=np.uint32))


OF_JAX = {
    "uniform": (lambda: jax.random.uniform(key(), SHAPE), UNIFORM),
    "integers": (lambda: jax.random.randint(key(), SHAPE, 0, 10), DIGITS),
    "normal": (lambda: jax.random.normal(key(), SHAPE), NORMAL),
    "truncated": (lambda: jax.random.truncated_normal(key(), -2, 2, SHAPE), TRUNCATED),
    "far_tail": (lambda: jax.random.truncated_normal(key(), 6, 9, SHAPE), ("truncnorm", 6, 9)),
    "categorical": (lambda: jax.random.categorical(key(), LOGITS[0], shape=SHAPE), CLASSES),
    "gamma": (lambda: jax.random.gamma(key(), 0.7, SHAPE), ("gamma", 0.7)),
    "threefry": (top_byte(hashed), BYTES),
    "bit_generator": (top_byte(lambda: lax.rng_bit_generator(np.uint32([1, 2, 3, 4]), SHAPE)[1]), BYTES),
    "stateful_uniform": (lambda: lax.rng_uniform(0.0, 1.0, SHAPE), UNIFORM),
}


def assert_follows(values, name, *parameters):
    """By the inequality of Dvoretzky, Kiefer and Wolfowitz, which holds for discrete distributions too."""
    classes = scipy.stats.rv_discrete(values=(range(len(SHARES)), SHARES))
    distribution = classes if name == "classes" else getattr(scipy.stats, name)(*parameters)
    values, places = np.sort(values.ravel()), distribution.ppf(np.linspace(0.001, 0.999, 200))
    low, high = distribution.support()
    distance = np.abs(np.searchsorted(values, places, "right") / N - distribution.cdf(places)).max()
    if not (values.size == N and low <= values[0] and values[-1] <= high):
        pytest.fail(f"it draws outside its range, from {values[0]} to {values[-1]}")
    if distance > np.sqrt(np.log(2 / UNLIKELY) / (2 * N)):
        pytest.fail(f"it has another distribution: a quantile is off by {distance:.3f}")


@jc.behaviour(frameworks=["tf"])
@pytest.mark.parametrize("name", OF_TF)
def a_tf_draw_has_its_distribution(backend, name):
    draw, distribution = OF_TF[name]
    assert_follows(backend.numpy(backend.jit(draw, autograph=False)()), *distribution)


@jc.behaviour(frameworks=["jax"])
@pytest.mark.parametrize("name", OF_JAX)
def a_jax_draw_has_its_distribution(backend, name):
    draw, distribution = OF_JAX[name]
    assert_follows(backend.numpy(backend.jit(draw)()), *distribution)


@jc.behaviour
def a_draw_that_is_a_fifth_too_wide_is_noticed(backend):
    draw, distribution = backend.pick(tf=OF_TF, jax=OF_JAX)["normal"]
    with pytest.raises(pytest.fail.Exception, match="another distribution"):
        assert_follows(backend.numpy(backend.jit(lambda: 1.2 * draw())()), *distribution)
