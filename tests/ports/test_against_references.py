"""A bug does not widen its own budget against a `reference`, and is the function's own."""

import linecache

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy
import tensorflow as tf

import jitconform as jc

rng = np.random.default_rng(0)
A, B = rng.standard_normal((2, 8, 8), np.float32)
NEAR_300 = rng.uniform(300, 301, 64).astype(np.float32)
Q = np.linalg.qr(A)[0]
ILL_CONDITIONED = np.float32(Q * np.logspace(0, -3, 8) @ Q.T)


def only(reference, *args, checks="values", **options):
    (result,) = jc.check(reference=reference, args=args, checks=checks, **options).results
    return result


def line(place):
    return linecache.getline(place.file, place.line).strip()


def with_a_cast(a, b, dtype=jnp.bfloat16):
    narrow = a.astype(dtype)
    return narrow.astype(a.dtype) @ b


def one_pass(x):
    squares = jnp.mean(x * x)
    return squares - jnp.mean(x) ** 2


FAULTY = {
    "bfloat16": (with_a_cast, np.matmul, (A, B), "narrow ="),
    "float16, not recordable": (lambda a, b: with_a_cast(a, b, jnp.float16), np.dot, (A, B), "narrow ="),
    "float32 in float64": (
        lambda a, b: with_a_cast(a, b, jnp.float32),
        np.matmul,
        (A / np.float64(3),) * 2,
        "narrow =",
    ),
    "variance": (one_pass, np.var, (NEAR_300,), "squares -"),
    "variance, not recordable": (one_pass, lambda x: scipy.stats.tvar(x, ddof=0), (NEAR_300,), "squares -"),
    "versine": (lambda x: 1 - jnp.cos(x), lambda x: 2 * np.sin(x / 2) ** 2, (A / 300,), "1 - jnp.cos(x)"),
}


@pytest.mark.parametrize("name", FAULTY)
def test_lost_digits_fail_at_their_line(name):
    function, reference, args, text = FAULTY[name]
    result = only(reference, *args, jax=function)
    assert (result.outcome, result.blame) == ("diverges", "port") and text in line(result.first_difference.place)


def test_a_cast_fails_in_the_gradient_and_in_tensorflow():
    assert only(np.matmul, A, B, jax=with_a_cast, checks="gradients").blame == "port"
    assert only(np.matmul, A, B, tf=lambda a, b: tf.cast(tf.cast(a, tf.bfloat16), a.dtype) @ b).blame == "port"


def test_a_tolerance_accepts_a_cast_that_is_meant():
    assert only(np.matmul, A, B, jax=with_a_cast, tolerance=jc.tolerance(atol=0.1, reason="mixed precision")).ok


def with_positions(module):
    return lambda x: x + module.sin(module.arange(4000, 4008) * 0.37)


HONEST = {
    "two passes": (jnp.var, np.var, NEAR_300),
    "the same unstable formula": (one_pass, lambda x: np.mean(x * x) - np.mean(x) ** 2, NEAR_300 / 30),
    "an ill-conditioned solve": (jnp.linalg.solve, scipy.linalg.solve, ILL_CONDITIONED, A),
    "an invariant": (lambda a: a @ jnp.linalg.inv(a), lambda a: np.eye(8), ILL_CONDITIONED),
    "a long sum": (lambda x: x.sum(0), lambda x: np.float64(x).sum(0), np.full((50_000, 2), 0.1, np.float32)),
    "a table of positions": (with_positions(jnp), with_positions(np), A),
    "a round trip": (lambda x: jnp.fft.irfft(jnp.fft.rfft(x)), np.positive, np.float32(rng.lognormal(0, 3, 1024))),
    "a loose op": (jax.scipy.special.gammainc, scipy.special.gammainc, *np.float32(rng.uniform(50, 300, (2, 999)))),
    "a chosen precision": (lambda a, b: jnp.matmul(a, b, precision="BF16_BF16_F32"), np.matmul, A, B),
    "bfloat16": (jax.nn.softmax, lambda x: scipy.special.softmax(x, -1), A.astype(jnp.bfloat16)),
}


@pytest.mark.parametrize("name", HONEST)
def test_an_honest_function_passes(name):
    function, reference, *args = HONEST[name]
    assert only(reference, *args, jax=function).ok


def test_a_wrong_formula_is_the_functions_and_both_lines_are_named():
    def function(x):
        hidden = jnp.tanh(x) / 2
        return jnp.exp(hidden)

    def reference(x):
        hidden = np.tanh(x) / 4
        return np.exp(hidden)

    report = jc.check(jax=function, reference=reference, args=(A,), checks="values")
    first = report.results[0].first_difference
    assert line(first.place).endswith("/ 2") and line(first.original_place).endswith("/ 4")
    assert "2 times the reference's" in repr(report) and "framework" not in repr(report)


@pytest.mark.parametrize("reference", [np.ravel, np.linalg.cholesky])
def test_another_shape_or_an_error_is_the_functions(reference):
    assert only(reference, A, jax=jnp.sin).blame == "port"


def test_a_compiled_run_that_is_off_its_own_program_is_the_compilers():
    result = only(lambda x: x * (x > 0), np.float32([-np.inf, 1]), jax=lambda x: x * (x > 0))
    assert (result.outcome, result.blame) == ("diverges", "compilation")
