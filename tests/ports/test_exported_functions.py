"""An export is judged against its source as sharply as the source itself is."""

import linecache

import jax
import jax.numpy as jnp
import keras
import numpy as np
import pytest
import tensorflow as tf
from jax import lax
from jax.experimental import jax2tf

import jitconform as jc

rng = np.random.default_rng(0)
X, W = rng.standard_normal((2, 4, 4), np.float32)
BOTH = ("values", "gradients")


def model(x, scale=1):
    hidden = jax.nn.gelu(x @ W, approximate=False)
    scaled = hidden * scale
    return jax.nn.softmax(scaled)


def exported(function, *args, **options):
    return jax.export.export(jax.jit(function), **options)(*args or (X,))


def in_tensorflow(function, **options):
    return tf.function(jax2tf.convert(function, **options), autograph=False, jit_compile=True)


def is_sharp(report):
    return report.ok and not any(result.caveats or (result.resolution or 0) > 1e-5 for result in report.results)


@pytest.mark.parametrize("way", ["jax.export", "jax2tf"])
def test_the_honest_export_passes_and_a_slightly_wrong_one_fails_at_its_line(way):
    def check(function):
        if way == "jax.export":
            return jc.check(jax=exported(function).call, original=model, args=(X,), checks=BOTH)
        return jc.check(tf=in_tensorflow(function), jax=model, original="jax", frameworks="tf", args=(X,), checks=BOTH)

    assert is_sharp(check(model))
    for result in check(lambda x: model(x, 1.0005)).results:
        place = result.first_difference.place
        assert result.blame == "port" and "hidden * scale" in linecache.getline(place.file, place.line)


def test_an_export_for_any_batch_and_two_platforms_is_followed_after_serialising():
    def function(x):
        return jnp.pad(model(x), 1)[1:].reshape(-1) + jnp.arange(6 * x.shape[0] + 6)

    shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape("batch, 4"), X.dtype)
    loaded = jax.export.deserialize(exported(function, shape, platforms=("cuda", "cpu")).serialize(vjp_order=1))
    assert is_sharp(jc.check(jax=loaded.call, original=function, args=(X,), checks=BOTH))


def test_keys_and_integers_are_passed_to_the_module():
    def function(x, rows, unused, key):
        return x[rows] * (jax.random.key_data(key)[1] + 2)

    args = X, np.int32([3, 0]), W, jax.random.key(5)
    assert is_sharp(jc.check(jax=exported(function, *args).call, original=function, args=args, checks=BOTH))


def positive_definite(x):
    return x @ x.T + 4 * jnp.eye(4)


def pooled(x):
    image = lax.conv(x[None, None], W[None, None, :2, :3], (1, 1), "SAME")
    return lax.reduce_window(image, -jnp.inf, lax.max, (1, 1, 2, 2), (1, 1, 2, 2), "VALID")


SOURCES = {
    "special": lambda x: (lax.erf_inv(np.float32(0.9868) - abs(x) / 99), lax.erfc(x), lax.lgamma(x * x), lax.erf(x)),
    "scans": lambda x: (jnp.cumsum(x, 0), lax.cummax(x, 1, reverse=True)),
    "orders": lambda x: (jnp.argmax(x, 1), jnp.argsort(x), *lax.top_k(x, 2), jnp.lexsort(jnp.round(x))),
    "loops": lambda x: lax.scan(lambda c, row: (lax.cond(row[0] > 0, jnp.sin, jnp.cos, c + row), c), x[0], x),
    "updates": lambda x: x.at[jnp.array([0, 2, 2])].add(x[1:]).at[1].set(3.0)[::2, ::-1],
    "complex": lambda x: jnp.fft.rfft(x) * np.complex64([1 + 2j, 3, -1j]),
    "bfloat16": lambda x: jnp.maximum(x.astype(jnp.bfloat16) * W.astype(jnp.bfloat16), -jnp.inf),
    "solve": lambda x: jnp.linalg.solve(positive_definite(x), x),
    "factors": lambda x: [f(positive_definite(x)) for f in (jnp.linalg.cholesky, jnp.linalg.eigvalsh, jnp.linalg.cond)],
}


@pytest.mark.parametrize("name", SOURCES)
def test_each_kind_of_op_is_followed(name):
    (result,) = jc.assert_conforms(
        jax=exported(SOURCES[name]).call, original=SOURCES[name], args=(X,), checks="values", strict=True
    ).results
    assert not result.borrowed


def test_the_gradient_of_a_convolution_and_a_pool_is_followed():
    assert is_sharp(jc.check(jax=exported(pooled).call, original=pooled, args=(X,), checks=BOTH))


def test_a_module_with_an_op_that_has_no_translation_is_borrowed_and_that_is_said():
    (result,) = jc.check(jax=exported(lax.cumlogsumexp).call, args=(X,), checks="values").results
    assert result.borrowed == ("call_exported",) and result.caveats == ("no-independent-truth",)


def test_a_keras_export_is_held_to_its_model(tmp_path):
    source = keras.Sequential([keras.Input((4,)), keras.layers.Dense(3, "tanh")])
    source.export(str(tmp_path), verbose=False)
    loaded = tf.saved_model.load(str(tmp_path))
    options = {"tf": loaded.serve, "original": source, "args": (X,), "jit_compile": True, "checks": BOTH}
    assert is_sharp(jc.check(**options))
    source.weights[0].assign(source.weights[0] * 1.0005)
    assert [result.blame for result in jc.check(**options).results] == ["port", "port"]
