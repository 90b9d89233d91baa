"""`original=` takes a function of the same framework."""

import linecache

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tensorflow as tf
from jax.experimental import pallas as pl

import jitconform as jc

rng = np.random.default_rng(0)
X, W = rng.standard_normal((3, 4), np.float32), rng.standard_normal((4, 4), np.float32)


def only(checks="values", args=(X,), **options):
    (result,) = jc.check(args=args, checks=checks, **options).results
    return result


def line(result):
    place = result.first_difference.place
    return linecache.getline(place.file, place.line).strip()


def old(x):
    return jnp.stack([jnp.tanh(row @ W) / 2 for row in x])


def new(x, by=2):
    hidden = jnp.tanh(x @ W)
    return hidden / by


def test_an_honest_rewrite_passes_with_no_caveat():
    report = jc.assert_conforms(jax=new, original=old, args=(X,), strict=True)
    assert [result.check for result in report.results] == ["compiled", "values", "gradients"]


@pytest.mark.parametrize("checks", ["values", "gradients"])
def test_a_wrong_rewrite_fails_at_its_line(checks):
    result = only(checks, jax=lambda x: new(x, by=2.001), original=old)
    assert result.blame == "port" and line(result) == "return hidden / by"
    assert result.first_difference.how.startswith("its values are 0.9995")


def test_a_step_too_many_is_described():
    assert only(jax=lambda x: new(x) * 3, original=new).first_difference.how == "its values are 3 times the original's"


def test_a_tensorflow_rewrite_fails_at_its_line():
    def rewritten(x):
        hidden = tf.nn.gelu(x @ W, approximate=True)
        return tf.nn.softmax(hidden)

    result = only(tf=rewritten, original=lambda x: tf.nn.softmax(tf.nn.gelu(x @ W)))
    assert result.blame == "port" and "approximate=True" in line(result)


def test_coarser_rounding_fails_at_its_line():
    def cast(x):
        narrow = x.astype(jnp.bfloat16)
        return new(narrow.astype(x.dtype))

    def one_pass(x):
        squares = jnp.mean(x * x)
        return squares - jnp.mean(x) ** 2

    assert "bfloat16" in line(only(jax=cast, original=old))
    assert "squares -" in line(only(jax=one_pass, original=jnp.var, args=(X + 300,)))


@pytest.mark.parametrize("stops", [False, True])
def test_the_gradient_for_a_variable_that_both_use_is_compared(stops):
    w = tf.Variable(W)
    result = only(
        "gradients", tf=lambda x: x @ (w + (tf.stop_gradient(w) if stops else w)), original=lambda x: 2 * x @ w
    )
    assert (result.ok, result.blame) == ((False, "port") if stops else (True, None))


@pytest.mark.parametrize("by", [2, 2.001])
def test_draws_from_one_key_are_compared_as_they_are(by):
    def noisy(x, by):
        return x + jax.random.exponential(jax.random.key(0), x.shape) / by

    result = only(jax=lambda x: noisy(x, by), original=lambda x: noisy(x, 2))
    assert result.outcome == ("conforms" if by == 2 else "diverges")


@pytest.mark.parametrize("scale", [1, 1.001])
def test_a_pallas_kernel_is_held_to_its_plain_form(scale):
    def kernel(x, out):
        out[...] = jnp.exp(x[...]) * scale

    fused = pl.pallas_call(kernel, jax.ShapeDtypeStruct(X.shape, X.dtype), interpret=True)
    assert only(jax=fused, original=jnp.exp).outcome == ("conforms" if scale == 1 else "diverges")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"jax": new, "tf": tf.sin, "original": old}, "only one of tf= and jax="),
        ({"jax": new, "original": old, "reference": np.sin}, "either original= or reference="),
        ({"jax": new, "original": X}, "takes a function, 'tf' or 'jax', not one array"),
        ({"jax": new, "original": lambda: 0}, "for original=, the arguments do not fit"),
        ({"jax": new, "original": "tf"}, "unknown original 'tf'"),
    ],
)
def test_misuse_is_refused(options, message):
    with pytest.raises(jc.CaseError, match=message):
        jc.case(args=(X,), **options)


def test_a_portable_function_has_no_original():
    with pytest.raises(jc.CaseError, match="has no original"):
        jc.check(lambda xp, x: x, original=old, args=(X,))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"jax": jnp.sin, "original": np.sin}, "returns ndarray, not a JAX array"),
        ({"jax": jnp.sin, "original": tf.sin}, "returns EagerTensor, not a JAX array"),
        ({"tf": tf.sin, "original": jnp.sin}, "the original raises TypeError"),
    ],
)
def test_an_original_of_another_kind_is_an_error(options, message):
    result = only(**options)
    assert result.outcome == "error" and message in result.message and "reference=" in result.message


def test_an_original_that_cannot_be_traced_is_run_eagerly_and_that_is_said():
    def branching(x):
        return old(x) if x.size and x[0, 0] > -99 else x

    assert "in the original" in only(jax=new, original=branching).weaker
    assert only(jax=lambda x: new(x, by=3), original=branching).blame == "port"
