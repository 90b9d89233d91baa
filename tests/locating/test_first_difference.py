"""A port's failure names the first line that parts from the original. `ci/score` has fifty such bugs."""

import linecache

import jax
import jax.numpy as jnp
import keras
import numpy as np
import pytest
import tensorflow as tf
from flax import linen as nn

import jitconform as jc

rng = np.random.default_rng(0)
X, W, V = (rng.standard_normal(shape, np.float32) for shape in ((3, 4), (4, 4), (4, 4)))


def only(original, port, *args, checks="values"):
    return jc.check(tf=original, jax=port, args=args or (X,), checks=checks, frameworks="jax").results[0]


def source(place):
    return linecache.getline(place.file, place.line).strip()


def original(x):
    hidden = tf.nn.gelu(x @ W)
    scaled = hidden @ V / 2
    return tf.nn.softmax(scaled)


def port(x, approximate=False, by=2):
    hidden = jax.nn.gelu(x @ W, approximate)
    scaled = (V.T @ hidden.T).T / by
    return jax.nn.softmax(scaled)


def test_an_honest_port_has_no_first_difference():
    result = only(original, port)
    assert result.ok and result.first_difference is None


def test_both_lines_are_named():
    result = only(original, lambda x: port(x, approximate=True))
    first = result.first_difference
    assert "jax.nn.gelu" in source(first.place) and "tf.nn.gelu" in source(first.original_place)
    assert f"{first.place}" in repr(jc.Report((result,))) and f"{first.original_place}" in repr(jc.Report((result,)))


def test_it_says_how_the_values_differ_across_a_change_of_layout():
    first = only(original, lambda x: port(x, by=4)).first_difference
    assert "/ by" in source(first.place) and first.how == "its values are 0.5 times the original's"


@pytest.mark.parametrize("ported", [jnp.cos, lambda x: jnp.cos(x[0]) + x])
def test_nothing_is_quoted_of_two_steps_that_compute_different_things(ported):
    first = only(lambda x: tf.exp(x) * x, ported).first_difference
    assert first.how == "its result matches nothing that the original computes"


def test_the_shapes_of_one_op_on_the_same_operand_are_quoted():
    first = only(lambda x: tf.reduce_sum(x, 0), lambda y: y.sum(1)).first_difference
    assert first.how == "its result has the shape [3], and the original's [4]"


def test_a_keras_layer_is_named_beside_the_flax_line():
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(5), keras.layers.LayerNormalization(name="norm")])
    kernel, bias = model.layers[0].get_weights()

    def ported(x, epsilon):
        y = nn.Dense(5).apply({"params": {"kernel": kernel, "bias": bias}}, x)
        return nn.LayerNorm(epsilon, use_bias=False, use_scale=False).apply({}, y)

    assert only(model, lambda x: ported(x, 1e-3)).ok
    first = only(model, lambda x: ported(x, 1e-6)).first_difference
    assert "nn.LayerNorm" in source(first.place) and "norm" in first.original_place.scope


def test_a_line_in_a_helper_is_shown_with_its_caller():
    def scaled(x, by):
        return x * by

    def ported(x):
        first = scaled(x, 2)
        return scaled(first @ W, 3)

    result = only(lambda x: (x * 2) @ W * 4, ported)
    assert result.first_difference.place.caller.endswith(f":{ported.__code__.co_firstlineno + 2}")
    assert f", called from {result.first_difference.place.caller}" in repr(jc.Report((result,)))


def test_a_step_that_is_left_out_is_put_after_the_last_that_agrees():
    def ported(x):
        hidden = x @ W
        return hidden @ V

    first = only(lambda x: (x @ W + V[0]) @ V, ported).first_difference
    assert source(first.place) == "hidden = x @ W" and "goes on with AddV2" in first.how


def test_a_line_in_a_loop():
    def looped(x):
        return tf.scan(lambda h, row: tf.tanh(h @ W + row), x[:, None], tf.zeros((1, 4)))[:, 0]

    def scanned(x):
        def step(h, row):
            mixed = h @ W.T
            return (jnp.tanh(mixed + row),) * 2

        return jax.lax.scan(step, jnp.zeros(4), x)[1]

    assert source(only(looped, scanned).first_difference.place) == "mixed = h @ W.T"


def test_the_first_wrong_result_is_the_first_to_be_computed():
    def stages(xp, gain, x):
        stem = xp.tanh(x * gain)
        down = stem @ W
        return {"stem": stem, "down": down, "classifier": down @ V}

    result = only(lambda x: stages(tf, 1.5, x), lambda x: stages(jnp, 1.25, x))
    assert "the first being result['stem']" in repr(jc.Report((result,)))
    assert "x * gain" in source(result.first_difference.place) and "0.8333333 times" in result.first_difference.how


@jax.custom_vjp
def leaky(x):
    return jnp.sin(x)


leaky.defvjp(lambda x: (jnp.sin(x), x), lambda x, g: (g * jnp.cos(x) * 0.9,))


@pytest.mark.parametrize(
    ("sine", "line"), [(lambda x: jnp.sin(jax.lax.stop_gradient(x)) + 0 * x, "stop_gradient"), (leaky, "sine(x @ W)")]
)
def test_the_first_difference_of_a_backward_pass(sine, line):
    def ported(x):
        return jnp.tanh(sine(x @ W) @ V)

    assert only(lambda x: tf.tanh(tf.sin(x @ W) @ V), ported).ok
    result = only(lambda x: tf.tanh(tf.sin(x @ W) @ V), ported, checks="gradients")
    assert not result.ok and line in source(result.first_difference.place)


def test_a_port_that_only_rounds_more_is_shown_its_cast():
    def ported(x):
        narrow = (x @ W).astype(jnp.bfloat16)
        return narrow.astype(jnp.float32) @ V

    first = only(lambda x: x @ W @ V, ported).first_difference
    assert "bfloat16" in first.how and source(first.place).startswith("narrow =")
