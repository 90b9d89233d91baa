"""What people really pass to `check`: nests, statics, state, randomness, Keras, and compiled objects."""

import os
import random
import subprocess
import sys
from collections import namedtuple

import jax
import jax.numpy as jnp
import keras
import numpy as np
import pytest
import tensorflow as tf

import jitconform as jc
from jitconform.backends.jax.jaxprs import trace_info

f32 = np.float32
X = f32([[0.3, -1.2, 2.1], [0.7, 0.1, -0.4]])
Pair = namedtuple("Pair", "low high")


def outcomes(*portable, **options):
    return [result.outcome for result in jc.check(*portable, **options).results]


def conforms(*portable, **options):
    report = jc.check(*portable, **options)
    assert {result.outcome for result in report.results} == {"conforms"}, report
    return report.results


def under_xla():
    return not tf.config.functions_run_eagerly()


def test_nests_statics_keywords_and_mixed_dtypes():
    def function(xp, params, ids, mask, power, *, mode, shift):
        assert (power, mode) == (2, "sum")
        rows = xp.take(params["table"], ids) * xp.astype(params["scales"][1], xp.float32) + shift
        return {"total": xp.sum(xp.where(mask, rows, 0) ** power), "rest": Pair(ids + 1, [~mask, None])}

    params = {"table": jc.floats(5, 3), "scales": [jc.floats(), jc.floats(3, dtype="float16")]}
    args = (params, jc.integers(4, high=5), jc.booleans(4, 3), 2)
    options = {"args": args, "kwargs": {"mode": "sum", "shift": jc.floats()}, "dtypes": "float32"}
    conforms(function, **options)
    natives = {name: jc.Backend(name, "cpu").native(function) for name in ("tf", "jax")}
    conforms(**natives, **options)


@pytest.mark.parametrize("shape", [(), (0,), (3, 0)])
def test_scalars_and_empty_arrays(shape):
    options = {"args": (jc.floats(*shape),), "dtypes": ("float32", "bfloat16")}
    conforms(lambda xp, x: (xp.exp(x), xp.sum(x)), **options)
    conforms(tf=lambda x: (tf.exp(x), tf.reduce_sum(x)), jax=lambda y: (jnp.exp(y), jnp.sum(y)), **options)


@pytest.mark.parametrize("make", [np.asarray, tf.constant, jnp.asarray])
def test_literal_arrays_keep_their_dtype(make):
    results = conforms(lambda xp, x: x * 2, args=(make(X.astype(np.float16)),), checks="values")
    assert [result.dtype for result in results] == ["float16", "float16"]


def test_nothing_narrows_to_32_bits():
    seen = []
    conforms(jax=lambda x: seen.append(x.dtype) or x + 1, args=(np.int64([2**40 + 1]),))
    conforms(lambda xp, x: xp.astype(x, xp.float64) / 3, args=(X,), checks="values")
    assert set(seen) == {np.dtype(np.int64)}


def test_indexed_slices_and_missing_gradients():
    args = (jc.floats(6, 3), jc.floats(2), jc.integers(9, high=6))
    port = {"tf": lambda table, unused, ids: tf.gather(table, ids), "jax": lambda t, unused, ids: t[ids]}
    results = conforms(**port, args=args, checks="gradients", gradients=("reverse", "forward"), dtypes="float32")
    assert results[0].elements == 20


@pytest.mark.parametrize("original", ["tf", "jax"])
def test_a_port_may_return_zeros_for_none_and_an_array_for_indexed_slices(original):
    def in_tf(table, unused, ids):
        with tf.GradientTape() as tape:
            tape.watch([table, unused])
            loss = tf.reduce_sum(tf.gather(table, ids) ** 2)
        return tape.gradient(loss, [table, unused])

    def in_jax(table, unused, ids, leak=0):
        return jax.grad(lambda t, u: jnp.sum(t[ids] ** 2) + leak * u.sum(), (0, 1))(table, unused)

    options = {"tf": in_tf, "args": (X, X, np.int32([1, 1, 0])), "original": original, "checks": "values"}
    conforms(jax=in_jax, **options)
    assert "diverges" in outcomes(jax=lambda *args: in_jax(*args, leak=1), **options)


@pytest.mark.parametrize("mode", ["reverse", "forward", "reverse-reverse", "forward-reverse", "forward-forward"])
def test_each_mode_passes_the_right_derivative_and_fails_a_wrong_one(mode):
    options = {"args": (X,), "checks": "gradients", "gradients": mode}
    conforms(lambda xp, x: xp.sin(x) * x, **options)
    conforms(tf=lambda x: tf.sin(x) * x, jax=lambda y: jnp.sin(y) * y, **options)
    wrong = {"tf": lambda x: tf.sin(x) * x, "jax": lambda y: jnp.sin(y) * jax.lax.stop_gradient(y)}
    assert outcomes(**wrong, **options) == ["conforms", "diverges"]


def test_wrt_chooses_the_arguments():
    port = {"tf": lambda a, b: a * b, "jax": lambda a, b: a * jax.lax.stop_gradient(b), "frameworks": "jax"}
    assert outcomes(**port, args=(X, X), checks="gradients", wrt="a") == ["conforms"]
    (result,) = jc.check(**port, args=(X, X), checks="gradients", wrt=1).results
    assert (result.outcome, result.worst.array) == ("diverges", "gradient for b")


def test_gradients_are_checked_only_where_they_apply():
    report = jc.check(jax=jnp.argmax, args=(X,))
    assert [result.check for result in report.results] == ["compiled", "values"]
    with pytest.warns(UserWarning, match="no floating-point result"):
        assert outcomes(jax=jnp.argmax, args=(X,), checks="gradients") == ["inconclusive"]


def test_variables_are_restored_and_their_changes_are_judged():
    total = tf.Variable(f32([1, 2, 3]), name="total")

    def accumulate(x, fault=0.0):
        total.assign_add(x[0] + fault * under_xla())
        return x * 2

    conforms(tf=accumulate, args=(X,))
    (result,) = jc.check(tf=accumulate, args=(X, 0.01), checks="values").results
    assert (result.outcome, result.worst.array) == ("diverges", "variable 'total'")
    assert total.numpy().tolist() == [1, 2, 3]


def test_gradients_reach_the_variables_of_a_closure():
    weight = tf.Variable(f32([1, 2, 3]), name="weight")

    def scaled(x, fault):
        return x * (tf.stop_gradient(weight) if fault and under_xla() else weight)

    conforms(tf=scaled, args=(X, False), checks="gradients", gradients=("reverse", "forward"))
    (result,) = jc.check(tf=scaled, args=(X, True), checks="gradients").results
    assert (result.outcome, result.worst.array) == ("diverges", "gradient for variable 'weight'")


def test_jax_refs_are_restored():
    total = jax.new_ref(jnp.ones(3))

    def accumulate(x):
        total[...] += x[0].astype(f32)
        return total[...] * 2

    conforms(jax=accumulate, args=(X,), checks="values")
    assert total[...].tolist() == [1, 1, 1]


def test_a_function_written_for_float32_skips_the_other_dtypes():
    weight = tf.constant(X)
    found = outcomes(tf=lambda x: x * weight, args=(jc.floats(3),), checks="values")
    assert found == ["skipped", "skipped", "conforms", "skipped"]
    assert outcomes(tf=lambda x: x * weight, args=(jc.floats(3),), checks="values", dtypes="float64") == ["error"]
    signed = tf.function(tf.sin, jit_compile=True, input_signature=[tf.TensorSpec([None])])
    assert outcomes(tf=signed, args=(jc.floats(3),), checks="values") == found


@pytest.mark.parametrize("key", [jax.random.key(1), jax.random.PRNGKey(1)], ids=["typed", "raw"])
def test_dropout_with_a_key(key):
    def dropout(key, x, scale):
        kept = jax.random.bernoulli(key, 0.5, x.shape)
        return jnp.where(kept, x * (2 if jax.config.jax_disable_jit else scale), 0)

    values, _ = conforms(jax=dropout, args=(key, jc.floats(64), 2), checks=("values", "gradients"), dtypes="float32")
    assert values.weaker is None
    assert outcomes(jax=dropout, args=(key, jc.floats(64), 2.01), checks="values", dtypes="float32") == ["diverges"]


def test_tensorflows_random_streams_are_open_but_every_value_is_judged():
    def dropout(x, fault):
        return tf.nn.dropout(x, 0.05), x * (2 + fault * under_xla())

    options = {"checks": "values", "dtypes": "float32"}
    (result,) = jc.check(tf=dropout, args=(jc.floats(400), 0), **options).results
    assert (result.outcome, result.rules, result.unjudged) == ("differs", ("random-streams",), 0)
    (result,) = jc.check(tf=dropout, args=(jc.floats(400), 0.01), **options).results
    assert (result.outcome, result.worst.array) == ("diverges", "result[1]")


@pytest.mark.parametrize("algorithm", ["philox", "auto_select"])
def test_stateless_draws_are_judged_whether_or_not_tensorflow_folds_them(algorithm):
    def noisy(x, seed, fault=0):
        folded, drawn = (tf.random.stateless_normal(x.shape, each, alg=algorithm) for each in ([1, 2], seed))
        return x * (1 + fault * under_xla()) + folded + drawn

    seed = np.int32([3, 4])
    assert jc.check(tf=noisy, args=(X, seed), checks="values", strict=True)
    assert outcomes(tf=noisy, args=(X, seed, 1), checks="values") == ["diverges"]


@pytest.mark.parametrize(("sample", "draws"), [(jax.random.gamma, True), (lambda key, x: x * 2, False)])
def test_a_sampler_with_its_own_primitive_counts_as_a_random_draw(sample, draws):
    assert trace_info(jax.make_jaxpr(sample)(jax.random.key(0), 2.0)).draws_random == draws


def test_a_ports_streams_are_its_own():
    port = {
        "tf": lambda x: x + tf.random.stateless_normal(x.shape, [1, 2], alg="philox"),
        "jax": lambda y: y + jax.random.normal(jax.random.key(0), y.shape, y.dtype),
    }
    for original, other in (("tf", "jax"), ("jax", "tf")):
        options = {"original": original, "frameworks": other, "args": (X,), "checks": "values"}
        assert outcomes(**port, **options, allow="little-judged") == ["differs"]
        with pytest.warns(UserWarning, match="draw the random numbers outside the function"):
            assert outcomes(**port, **options) == ["inconclusive"]


KERAS_MODEL = """
import keras, numpy as np, jitconform as jc
layers = keras.layers
model = keras.Sequential([layers.Dense(8, "gelu"), layers.BatchNormalization(), layers.Dropout(0.2), layers.Dense(3)])
framework = {"tensorflow": "tf", "jax": "jax"}[keras.backend.backend()]
options = {framework: model, "args": (jc.floats(16, 5),), "dtypes": "float32"}
assert {result.outcome for result in jc.check(**options).results} == {"conforms"}, jc.check(**options)
before = [keras.ops.convert_to_numpy(variable) for variable in model.variables]
jc.assert_conforms(**options, kwargs={"training": True})
assert all((a == keras.ops.convert_to_numpy(b)).all() for a, b in zip(before, model.variables, strict=True))
"""


def test_a_keras_model_on_tensorflow():
    assert keras.backend.backend() == "tensorflow"
    exec(KERAS_MODEL, {})


def test_a_keras_model_on_jax():
    environment = os.environ | {"KERAS_BACKEND": "jax"}
    run = subprocess.run([sys.executable, "-c", KERAS_MODEL], env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr


def test_autograph_applies_as_it_would_in_tf_function():
    def clipped(x):
        if tf.reduce_sum(x) > 0:
            x = x * 2
        return x

    conforms(tf=clipped, args=(X,))


def test_compiled_objects_are_tested_as_given():
    conforms(tf=tf.function(tf.nn.softmax, jit_compile=True), args=(X,))
    conforms(jax=jax.jit(lambda x, n: x**n, static_argnums=1, donate_argnums=0), args=(X, 3))
    for option in (False, None):
        report = jc.check(tf=tf.function(tf.nn.softmax, jit_compile=option), args=(X,))
        assert [result.faults[0].kind for result in report.results] == ["not-compiled"] * 3


def test_a_fault_in_a_compiled_object_does_not_cancel_itself():
    in_tf = tf.function(lambda x: x * (2 if tf.executing_eagerly() else 3), jit_compile=True)
    in_jax = jax.jit(lambda y: y * (2 if jax.config.jax_disable_jit else 3))
    assert outcomes(tf=in_tf, args=(X,), checks="values") == ["diverges"]
    assert outcomes(jax=in_jax, args=(X,), checks="values") == ["diverges"]


@pytest.mark.parametrize("name", ["tf", "jax"])
def test_a_disabled_compiler_diverges(name):
    with jc.Backend(name, "cpu").eagerly():
        assert outcomes(lambda xp, x: x * x, args=(X,), frameworks=name) == ["diverges"] * 3


def test_the_callers_settings_and_seeds_are_left_as_they_were():
    def draws(between):
        tf.random.set_seed(5), np.random.seed(5), random.seed(5)
        between()
        return tf.random.uniform([]).numpy(), np.random.rand(), random.random()

    def unruly(x):
        return tf.nn.dropout(x, 0.5) + np.random.rand() + random.random()

    assert draws(lambda: None) == draws(lambda: jc.check(tf=unruly, args=(X,)))
    tf.random.set_seed(None)
    conforms(lambda xp, x: x * x, args=(X.astype(np.float64),))
    assert not (jax.config.jax_enable_x64 or jax.config.jax_disable_jit or tf.config.functions_run_eagerly())


def test_it_works_inside_a_graph():
    with tf.Graph().as_default():
        conforms(tf=tf.nn.softmax, args=(X,))


def test_a_portable_runtime_check_is_a_runtime_error():
    def checked(x):
        jc.set_error_if(x < 0, "negative")
        return x

    conforms(tf=checked, jax=checked, args=(X,), expect=jc.raises(ValueError, match="negative"))
    conforms(tf=checked, jax=checked, args=(abs(X),))
    assert outcomes(jax=checked, args=(abs(X),), expect=jc.raises(ValueError)) == ["diverges"]
    jc.raise_if_error()


def test_checking_in_jax_needs_neither_its_private_api_nor_tensorflow():
    program = """
import sys, jitconform as jc
jc.assert_conforms(jax=lambda x: x * x, args=(jc.floats(3),), dtypes="float32")
assert not {"jitconform.runtime.jax.private", "tensorflow"} & sys.modules.keys()
"""
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr


def test_a_gamma_draw_is_the_one_that_the_function_made():
    def mixed(x, fault):
        return x * jax.random.gamma(jax.random.key(0), 0.2, x.shape) * (1 + fault * (not jax.config.jax_disable_jit))

    assert [jc.check(jax=mixed, args=(X, fault), checks="values").ok for fault in (0.0, 0.01)] == [True, False]
