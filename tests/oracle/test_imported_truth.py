"""A user's own function is held to the program that its trace is, and not to its eager run."""

import inspect

import jax
import jax.numpy as jnp
import keras
import numpy as np
import optax
import pytest
import tensorflow as tf
from flax import linen
from scoring.deep import miscompiled

import jitconform as jc

X = np.random.default_rng(0).standard_normal((16, 8), np.float32)
KEY = jax.random.key(0)


def only(checks="values", **options):
    (result,) = jc.check(checks=checks, **options).results
    return result


def line(function, text):
    lines, first = inspect.getsourcelines(function)
    return f"{__name__.rpartition('.')[2]}.py:{first + next(n for n, each in enumerate(lines) if text in each)}"


def xla_only(factor):
    """1 without XLA. The fast maximum of compiled code loses the NaN, and the trace shows nothing of it."""
    return lambda nan: tf.where(tf.math.is_nan(tf.reduce_max(tf.abs(nan))), 1.0, factor)


def test_a_fault_that_eager_execution_shares_is_seen():
    x = np.ones(4097, np.float32)
    assert only(jax=jnp.max, args=(x,)).outcome == "conforms"
    x[7] = np.nan
    result = only(jax=jnp.max, args=(x,))
    is_wrong = not np.isnan(jnp.max(x))
    assert (result.outcome, result.blame) == (("diverges", "op") if is_wrong else ("conforms", None))


def test_the_right_value_is_not_the_frameworks():
    result = only(jax=lambda x: jax.scipy.special.polygamma(1, x), args=(np.float32([-17.717]),))
    compiled = float(jax.scipy.special.polygamma(1, jnp.float32(-17.717)))
    assert result.ok == (abs(compiled - 16.3) < 0.1)
    assert result.ok or float(result.worst.right) == pytest.approx(16.3, abs=0.1)


@pytest.mark.parametrize(
    ("function", "args", "rule"),
    [
        (tf.math.erf, (np.float64([1e250, 0.5]),), "eager-wrong"),
        (tf.bitwise.left_shift, (np.int32([1, 1, 1]), np.int32([32, 3, 4])), "shift"),
    ],
)
def test_a_native_function_gets_the_rules_of_a_portable_one(function, args, rule):
    result = only(tf=function, args=args)
    assert result.outcome == "differs" and any(rule in name for name in result.rules)


IMAGE = 1 / (1 + np.exp(-np.float64(X).reshape(2, 8, 8)[..., :3]))
HONEST = {
    "adjust_contrast": {"tf": lambda x: tf.image.adjust_contrast(x, 1.5), "args": (IMAGE,)},
    "adjust_hue": {"tf": lambda x: tf.image.adjust_hue(x, 0.2), "args": (IMAGE,)},
    "digamma": {"jax": jax.lax.digamma, "args": (jc.floats(256, low=0.5, high=4),), "checks": "gradients"},
    "eigh": {"tf": tf.linalg.eigh, "args": (X[:4, :4] + X[:4, :4].T,)},
    "svd": {"tf": tf.linalg.svd, "args": (X[:4, :4],)},
}


@pytest.mark.parametrize("name", HONEST)
def test_an_honest_call_conforms(name):
    assert all(r.outcome == "conforms" for r in jc.check(**{"checks": "values"} | HONEST[name]).results)


def test_a_step_without_a_mapping_is_borrowed_and_named():
    def function(x):
        return jnp.exp(jax.pure_callback(np.sin, jax.ShapeDtypeStruct(x.shape, x.dtype), x))

    result = only(jax=function, args=(X,))
    assert (result.outcome, result.borrowed) == ("conforms", ("pure_callback",))
    assert result.caveats == ("no-independent-truth",)


def vjp_rule(sign):
    @jax.custom_vjp
    def sine(x):
        return jnp.sin(x)

    sine.defvjp(
        lambda x: (sine(x), x),
        lambda x, g: (sign * g * jnp.cos(x),),
    )
    return {"jax": lambda x: sine(x * 2) + x}


def jvp_rule(sign):
    @jax.custom_jvp
    def sine(x):
        return jnp.sin(x)

    sine.defjvps(lambda t, _, x: sign * t * jnp.cos(x))
    return {"jax": lambda x: sine(x * 2) + x}


def tf_rule(sign):
    @tf.custom_gradient
    def sine(x):
        def backward(g):
            return sign * g * tf.cos(x)

        return tf.sin(x), backward

    return {"tf": lambda x: sine(x * 2) + x}


@pytest.mark.parametrize("rule", [vjp_rule, jvp_rule, tf_rule])
def test_a_custom_derivative_is_held_to_its_forward_function(rule):
    assert only("gradients", **rule(1), args=(X,), strict=True).ok
    for factor in (-1, 1.01):
        result = only("gradients", **rule(factor), args=(X,))
        assert (result.outcome, result.blame, result.caveats) == ("diverges", "rule", ("custom-derivative",))
        assert line(rule, "sign *") in result.caveat_messages[0]
    assert only("gradients", **rule(-1), args=(X,), allow="custom-derivative").ok
    assert only("gradients", **rule(-1), args=(X,), strict=True, allow="custom-derivative").ok


@pytest.mark.parametrize("rule", [vjp_rule, tf_rule])
def test_against_a_reference_a_wrong_rule_is_blamed(rule):
    options = {"args": (X,), "reference": lambda x: np.sin(x * 2) + x}
    assert only("gradients", **rule(1), **options).outcome == "conforms"
    result = only("gradients", **rule(-1), **options)
    assert (result.outcome, result.blame) == ("diverges", "rule") and line(rule, "sign *") in result.message


def test_a_librarys_surrogate_gradient_is_a_caveat_and_its_exact_rule_is_none():
    assert only("gradients", jax=lambda x: optax.scale_gradient(x, 0.5), args=(X,)).caveats == ("custom-derivative",)
    assert only("gradients", jax=lambda x: optax.scale_gradient(x, 1.0), args=(X,)).caveats == ()


DROPOUTS = {
    "keras": lambda: (lambda layer: lambda x: layer(x, training=True))(keras.layers.Dropout(0.1, seed=1)),
    "stateful": lambda: lambda x: tf.nn.dropout(x, 0.1),
}


@pytest.mark.parametrize("dropout", DROPOUTS)
@pytest.mark.parametrize("factor", [1.0, 100.0])
def test_dropout_hides_no_miscompile_before_it(dropout, factor):
    dropped, nan = DROPOUTS[dropout](), np.float32([1, np.nan, 2])
    result = only(tf=lambda x, nan: dropped(x * xla_only(factor)(nan)), args=(X, nan))
    is_wrong = float(tf.function(xla_only(factor), jit_compile=True)(nan)) != 1
    assert (result.ok, result.unjudged) == (not is_wrong, 0)


@pytest.mark.parametrize(("rate", "scale", "is_right"), [(0.1, 1, True), (0.1, 1.001, False), (0.2, 1, False)])
def test_dropout_hides_no_porting_bug(rate, scale, is_right):
    dropped = DROPOUTS["keras"]()

    def port(x):
        return jnp.tanh(linen.Dropout(rate, deterministic=False).apply({}, x * scale, rngs={"dropout": KEY}))

    result = only(tf=lambda x: tf.tanh(dropped(x)), jax=port, args=(X,), frameworks="jax")
    assert (result.ok, result.blame) == (is_right, None if is_right else "port")


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("epsilon", [1e-5, 1e-4])
def test_a_porting_bug_shows_whatever_the_dtype(dtype, epsilon):
    result = only(
        tf=lambda x: x * tf.math.rsqrt(tf.reduce_mean(x * x, -1, keepdims=True) + 1e-5),
        jax=lambda x: x * jax.lax.rsqrt(jnp.mean(x * x, -1, keepdims=True) + epsilon),
        args=(jc.floats(16, 8),),
        frameworks="jax",
        dtypes=dtype,
    )
    assert result.ok == (epsilon == 1e-5) and (not result.ok or result.resolution < 1e-6)


def test_a_branch_on_being_traced_is_not_blamed_on_xla():
    result = only(tf=lambda x: x * (1 if tf.executing_eagerly() else 2), args=(X,))
    assert result.blame == "tracing" and "turning XLA off will not help" in repr(jc.Report((result,)))


def test_a_nan_that_only_a_fused_multiply_add_explains_is_a_fault():
    """https://github.com/jax-ml/jax/issues/37234. It is no fault where the function itself is on the edge."""
    q, k = np.random.default_rng(0).standard_normal((2, 14, 14), np.float32)

    def attention(q, k):
        return jax.nn.softmax(q @ k.T / np.sqrt(14))

    assert only(jax=attention, args=(q, k)).ok
    # Whether XLA makes this NaN depends on its version and on the CPU, so it is planted.
    result = only(jax=lambda q, k: miscompiled(attention(q, k), np.nan), args=(q * np.float32(1e12), k))
    assert result.outcome == "diverges"
    with pytest.warns(UserWarning, match="inconclusive"):
        (edge,) = jc.check(jax=lambda a, b: jnp.sqrt(a * a - b * b), args=(q, q), checks="values").results
    assert edge.outcome == "inconclusive"
