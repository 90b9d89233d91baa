"""A large port is cleared without runs with noise, and what is not cleared is judged as a small port is."""

import linecache
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tensorflow as tf

import jitconform as jc
from jitconform.checks import ports
from jitconform.oracle import port_screen
from jitconform.oracle import ports as with_noise

rng = np.random.default_rng(0)
X, W = rng.standard_normal((16, 8), np.float32), rng.standard_normal((8, 8), np.float32)


@pytest.fixture(autouse=True)
def everything_is_large(monkeypatch):
    monkeypatch.setattr(ports, "_LARGE", 0)


@pytest.fixture
def no_noise(monkeypatch):
    for name in ("compare_programs", "compare_rounding"):
        monkeypatch.delattr(with_noise, name)


def only(checks="values", args=(X, W), **options):
    (result,) = jc.check(args=args, checks=checks, frameworks="jax", **options).results
    return result


def line(result):
    place = result.first_difference.place
    return linecache.getline(place.file, place.line).strip()


def original(x, w, dtype=tf.float32):
    hidden = tf.cast(x @ w, dtype) / 2**0.5
    return tf.cast(tf.tanh(hidden * 0.3), tf.float32)


def port(x, w, dtype=jnp.float32, by=0.3):
    hidden = (x @ w).astype(dtype) * 0.5**0.5
    hidden = hidden * by
    return jnp.tanh(hidden).astype(jnp.float32)


@pytest.mark.parametrize("checks", ["values", "gradients"])
def test_a_port_with_reciprocal_constants_needs_no_noise(checks, no_noise):
    result = only(checks, tf=original, jax=port)
    assert result.outcome == "conforms" and not result.gaps


def test_a_constant_that_is_off_by_a_few_roundings_fails_at_its_line():
    result = only(tf=original, jax=lambda x, w: port(x, w, by=0.300002))
    assert result.blame == "port" and line(result) == "hidden = hidden * by"


def test_constants_that_are_folded_pass_by_runs_with_noise():
    assert only(tf=original, jax=lambda x, w: jnp.tanh(x @ w * (0.3 * 0.5**0.5))).outcome == "conforms"


def test_in_mixed_precision_a_difference_below_one_rounding_fails():
    def theirs(x, w):
        return original(x, w, tf.bfloat16)

    assert only(tf=theirs, jax=lambda x, w: port(x, w, jnp.bfloat16)).ok
    assert only(tf=theirs, jax=lambda x, w: port(x, w + w / 1024, jnp.bfloat16)).blame == "port"


def test_a_scale_that_both_compute_in_16_bits_hides_no_difference():
    def scaled(x, w):
        return (x @ w).astype(jnp.bfloat16) * jax.lax.rsqrt(jnp.bfloat16(32))

    assert only(jax=lambda x, w: scaled(x, w + w / 1024), original=scaled).blame == "port"


def test_in_mixed_precision_a_slight_factor_is_named():
    def ported(x, w):
        hidden = (x @ w).astype(jnp.bfloat16) * 1.016
        return jnp.tanh(hidden * 0.5**0.5 * 0.3).astype(jnp.float32)

    result = only(tf=lambda x, w: original(x, w, tf.bfloat16), jax=ported)
    assert result.blame == "port" and line(result).endswith("* 1.016")


def test_a_port_that_rounds_coarsely_fails():
    result = only(tf=original, jax=lambda x, w: port((x + 4096 * abs(x)) - 4096 * abs(x), w))
    assert result.blame == "port" and "cancel" in result.first_difference.how


def test_one_wrong_array_among_right_ones_fails(monkeypatch):
    monkeypatch.setattr(with_noise, "_FIRST_VALUES", 1)
    result = only(jax=lambda x, w: (x * 0.01, port(x, w, by=0.31)), original=lambda x, w: (x * 0.1 * 0.1, port(x, w)))
    assert result.wrong_arrays == ("result[1]",)


@pytest.mark.parametrize("kept", [0.9, 0.91])
def test_dropout_is_compared_at_one_level(kept):
    def dropped(x, w):
        return jnp.where(jax.random.bernoulli(jax.random.key(0), 0.9, x.shape), x / kept, 0) @ w

    result = only(tf=lambda x, w: tf.nn.experimental.stateless_dropout(x, 0.1, [1, 2]) @ w, jax=dropped)
    assert result.ok == (kept == 0.9)


def test_a_constant_is_matched_in_its_own_dtype_first(no_noise):
    result = only(
        tf=lambda x, w: tf.cast(tf.cast(x, tf.bfloat16) * (1 / 0.9), tf.float32) @ w * 0.9,
        jax=lambda x, w: (x.astype(jnp.bfloat16) / 0.9).astype(jnp.float32) @ w * 0.9,
    )
    assert result.outcome == "conforms"


def test_the_screen_sees_one_element_of_many():
    right = rng.standard_normal(100_000)
    compiled, off = right.astype(np.float32), np.arange(right.size) == 70_001
    assert port_screen.agree(right, right * (1 + 1e-12), compiled)
    assert port_screen.rounds_alike(right, compiled, compiled)
    for error in (1e-8, np.nan, np.inf):
        assert not port_screen.agree(right, right + np.where(off, error, 0), compiled)
        assert not port_screen.rounds_alike(right, compiled + np.where(off, np.float32(error * 1e3), 0), compiled)
    assert port_screen.changes_a_zero(np.where(off, -0.0, right), np.where(off, 0.0, right))


@pytest.mark.parametrize(
    ("error", "may_flip", "is_cleared"), [(3e-3, True, True), (3e-3, False, False), (0.1, True, False)]
)
def test_only_a_finely_rounded_gradient_may_be_as_far_off_as_a_kink_puts_it(error, may_flip, is_cleared):
    exact = np.random.default_rng(0).normal(size=1000)
    compiled, eager = (exact * (1 + error)).astype(np.float32), exact.astype(np.float32)
    assert port_screen.rounds_alike(exact, compiled, eager, may_flip=may_flip) == is_cleared


@pytest.mark.parametrize(("by", "outcome"), [(0.3, "conforms"), (0.31, "diverges")])
def test_a_port_that_underflows_in_float16_is_screened_without_its_underflow(by, outcome, monkeypatch):
    def tiny(cast, function, x, w):
        return function(x, w) + cast(cast(x * 1e-9, "float16"), "float32") * 1e4

    if outcome == "conforms":
        monkeypatch.delattr(with_noise, "compare_programs")
    theirs, own = partial(tiny, tf.cast, original), partial(tiny, jnp.astype, partial(port, by=by))
    assert only(tf=theirs, jax=own).outcome == outcome


def test_a_fault_after_many_quantised_layers_is_named():
    def layers(xp, x, w, slip=1.0):
        for _ in range(6):
            x = xp.tanh(xp.round(x * 12345.678) / 12345.678 @ w * 0.7)
        x = xp.exp(x * 0.3) * slip
        return xp.sin(x) @ w / (x * 1e5 + 0.5)

    args = rng.standard_normal((512, 8), np.float32), W
    result = only(tf=partial(layers, tf), jax=partial(layers, jnp, slip=1.01), args=args)
    assert result.blame == "port" and line(result) == "x = xp.exp(x * 0.3) * slip"


@pytest.mark.parametrize(("share", "caveats"), [(1e-5, ()), (1e-2, ("coarse",))])
def test_a_formula_that_noise_leaves_coarse_is_no_sharp_pass(share, caveats, monkeypatch):
    def blurred(*args, compare=with_noise.compare_programs):
        return [replace(c, band=replace(c.band, budget=share * np.abs(c.band.right))) for c in compare(*args)]

    monkeypatch.setattr(with_noise, "compare_programs", blurred)
    result = only(tf=lambda x, w: x * 3.1 * 1.3, jax=lambda x, w: x * (3.1 * 1.3))
    assert (result.outcome, result.caveats) == ("conforms", caveats)
