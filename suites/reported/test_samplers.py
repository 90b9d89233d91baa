"""Samplers keep their distributions in each dtype, in their tails and at extreme parameters."""

import numpy as np
import pytest
import scipy

import jitconform as jc

from ..frameworks import jax, jnp, tf
from ..kernels.test_random import SEED, SHAPE, UNLIKELY, N, assert_follows, key

pytestmark = pytest.mark.jit_depth("default")
full = pytest.mark.jit_depth("full")

DEVIATIONS = 8
"""How many standard errors a sample's mean or variance may be off."""


def assert_draws(values, name, *parameters):
    """Quantiles miss what happens to one draw in a hundred, so the tails and the moments are tested too."""
    values, distribution = np.asarray(values).astype(np.float64), getattr(scipy.stats, name)(*parameters)
    least, most, (low, high) = values.min(), values.max(), distribution.support()
    too_low = low == -np.inf and least < distribution.ppf(UNLIKELY / N)
    if too_low or not most <= distribution.isf(UNLIKELY / N) + 1:
        pytest.fail(f"it has another distribution: it draws too far out, from {least} to {most}")
    assert_follows(values, name, *parameters)
    if high == np.inf and most < distribution.isf(-np.log(UNLIKELY) / N):
        pytest.fail(f"it has another distribution: its tail is cut off at {most}")
    mean, variance, kurtosis = distribution.stats("mvk")
    if abs(values.mean() - mean) > DEVIATIONS * np.sqrt(variance / N):
        pytest.fail(f"it has another distribution: its mean is {values.mean():.4g}, not {mean:.4g}")
    if abs(values.var() / variance - 1) > DEVIATIONS * np.sqrt((kurtosis + 2) / N):
        pytest.fail(f"it has another distribution: its variance is {values.var():.4g}, not {variance:.4g}")


def equal_classes(count, **options):
    def draw(dtype):
        return jax.random.categorical(key(), jnp.zeros(count, dtype), shape=SHAPE, **options)

    return draw, ("randint", 0, count)


def plain(sampler):
    return lambda dtype: getattr(jax.random, sampler)(key(), SHAPE, dtype)


def given(sampler, *parameters, result=None):
    def draw(dtype):
        return getattr(jax.random, sampler)(key(), *(jnp.array(p, dtype) for p in parameters), SHAPE, result or dtype)

    return draw


OF_JAX = {
    "few_classes": equal_classes(4),
    "many_classes": equal_classes(512),
    "many_classes_in_high_mode": equal_classes(256, mode="high"),
    "rare_event": (lambda dtype: jax.random.bernoulli(key(), jnp.array(2**-13, dtype), SHAPE), ("bernoulli", 2**-13)),
    "normal": (plain("normal"), ("norm",)),
    "exponential": (plain("exponential"), ("expon",)),
    "logistic": (plain("logistic"), ("logistic",)),
    "rayleigh": (given("rayleigh", 1), ("rayleigh",)),
    "geometric": (given("geometric", 0.25, result="int32"), ("geom", 0.25)),
    "gamma": (given("gamma", 50), ("gamma", 50)),
}
AT_DEFAULT_DEPTH = ("many_classes", "rare_event", "normal", "rayleigh", "poisson_1e8", "wald_1e4")


def each(names):
    return pytest.mark.parametrize(
        "name", [pytest.param(n, marks=() if n in AT_DEFAULT_DEPTH else full) for n in names]
    )


each_dtype = pytest.mark.parametrize(
    "dtype", ["bfloat16", *(pytest.param(d, marks=full) for d in ("float16", "float32"))]
)


@jc.behaviour(frameworks=["jax"])
@each_dtype
@each(OF_JAX)
def a_jax_draw_holds_in_each_dtype(backend, name, dtype):
    draw, distribution = OF_JAX[name]
    assert_draws(backend.jit(lambda: draw(dtype))(), *distribution)


OF_TF = {
    "many_classes": (
        lambda dtype: tf.random.stateless_categorical(tf.zeros([1, 512], dtype), N, SEED),
        ("randint", 0, 512),
    ),
    "normal": (lambda dtype: tf.random.stateless_normal(SHAPE, SEED, dtype=dtype), ("norm",)),
}


@full
@jc.behaviour(frameworks=["tf"])
@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32"])
@pytest.mark.parametrize("name", OF_TF)
def a_tf_draw_holds_in_each_dtype(backend, name, dtype):
    draw, distribution = OF_TF[name]
    assert_draws(backend.numpy(backend.jit(lambda: draw(dtype), autograph=False)()), *distribution)


EXTREMES = {
    "poisson_1e4": (given("poisson", 1e4, result="int32"), ("poisson", 1e4)),
    "poisson_1e8": (given("poisson", 1e8, result="int32"), ("poisson", 1e8)),
    "binomial_1e4": (given("binomial", 1e4, 0.25), ("binom", 10**4, 0.25)),
    "binomial_1e8": (given("binomial", 1e8, 0.3), ("binom", 10**8, float(np.float32(0.3)))),
    "wald_2": (given("wald", 2), ("invgauss", 2)),
    "wald_1e4": (given("wald", 1e4), ("invgauss", 1e4)),
    "most_of_a_byte": (lambda dtype: jax.random.randint(key(), SHAPE, 0, 170, "uint8"), ("randint", 0, 170)),
}


@jc.behaviour(frameworks=["jax"])
@each(EXTREMES)
def a_draw_holds_at_an_extreme_parameter(backend, name):
    draw, distribution = EXTREMES[name]
    assert_draws(backend.jit(lambda: draw("float32"))(), *distribution)


@full
@jc.behaviour(frameworks=["jax"])
def an_infinite_rate_gives_no_plausible_count(backend):
    counts = np.asarray(backend.jit(lambda: given("poisson", np.inf, result="int32")("float32"))())
    assert np.isin(counts, [-1, np.iinfo(np.int32).max]).all(), f"it draws {np.unique(counts)}"
