"""Judging in pieces: sharp in loops and at depth, sound where the second compile differs, and bounded in time."""

from dataclasses import replace
from pathlib import Path

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
import tensorflow as tf
from scoring import deep

import jitconform as jc
from jitconform import backends
from jitconform.checks import pieces
from jitconform.oracle.derived import RUNS_BY_ROUND, DerivedOracle

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

START = np.linspace(0.1, 0.9, 24, dtype=np.float32)
FRAMEWORKS = pytest.mark.parametrize("framework", ["tf", "jax"])


def checked(**options):
    (result,) = jc.check(**{"args": (START,), "checks": "values", **options}).results
    return result


def chaotic(framework, fault=lambda x: x):
    def turn(x):
        return fault(3.9 * x * (1 - x))

    if framework == "jax":
        return {"jax": lambda x: jax.lax.fori_loop(0, 100, lambda _, x: turn(x), x)}
    return {"tf": lambda x: tf.while_loop(lambda n, _: n < 100, lambda n, x: (n + 1, turn(x)), (0, x))[1]}


def spoil_the_real_run(monkeypatch, framework, change):
    """The second compile stays honest, as it does for a fault that a cut makes disappear."""
    driver = backends.driver_class(framework)
    honest = driver.compiled

    def compiled(self, call, *rest):
        run = honest(self, call, *rest)
        return replace(run, arrays={path: change(x) for path, x in run.arrays.items()}) if call.native else run

    monkeypatch.setattr(driver, "compiled", compiled)


@pytest.fixture
def always_in_pieces(monkeypatch):
    monkeypatch.setattr(pieces, "are_needed", lambda trial: True)


@FRAMEWORKS
def test_a_chaotic_map_is_judged_turn_by_turn(framework):
    result = checked(**chaotic(framework))
    assert (result.outcome, result.caveats) == ("conforms", ()) and result.resolution < 1e-6
    assert result.distance.compiled > 0.1 and result.distance.eager > 0.1


def test_an_array_that_cancels_to_rounding_noise_has_no_distance():
    def with_residual(x):
        return jnp.tanh(x), jnp.exp(jnp.log(x)) * np.float32(0.1) * 10 - x

    (result,) = jc.check(jax=with_residual, args=(np.linspace(1, 2, 50, dtype=np.float32),), checks="values").results
    assert result.ok and result.distance.compiled < 1e-6


@FRAMEWORKS
def test_a_slight_fault_in_a_chaotic_map_is_caught(framework):
    with deep.marked_ops_are_identities():
        result = checked(**chaotic(framework, lambda x: deep.miscompiled(x, np.full(x.shape, 1 + 1e-5))))
    assert (result.outcome, result.blame) == ("diverges", "compilation")
    assert [Path(each.place.file).name for each in result.wrong_piece] == ["deep.py"]


@FRAMEWORKS
def test_a_fault_that_only_the_real_run_has_is_never_green(framework, monkeypatch):
    spoil_the_real_run(monkeypatch, framework, lambda x: x * np.float32(1.01))
    assert checked(**chaotic(framework)).outcome == "inconclusive"
    monkeypatch.setattr(pieces, "are_needed", lambda trial: True)
    assert checked(**{framework: lambda x: (x[:, None] @ x[None]) @ x[:, None] + 1}).outcome == "diverges"


@FRAMEWORKS
def test_a_real_run_that_only_rounds_otherwise_passes(framework, monkeypatch, always_in_pieces):
    spoil_the_real_run(monkeypatch, framework, lambda x: np.nextafter(x, np.float32(np.inf)))
    result = checked(**{framework: lambda x: (x[:, None] @ x[None]) @ x[:, None] + 1})
    assert (result.outcome, result.caveats) == ("conforms", ())


@pytest.mark.parametrize("fault", [deep.faults("float32")[n] for n in (12, 40)], ids=lambda fault: fault.framework)
def test_a_fault_deep_in_a_model_is_put_on_its_line(fault):
    result, is_named = deep.planted(fault)
    assert (result.outcome, result.blame, is_named) == ("diverges", "compilation", True)


@pytest.mark.parametrize(("error", "outcome"), [(2e-8, "conforms"), (1e-3, "diverges")])
def test_a_gradient_that_is_zero_but_for_rounding_is_judged_if_two_compiles_differ(
    error, outcome, monkeypatch, always_in_pieces
):
    """As the gradient for the bias of an attention's keys does on a GPU."""
    rng, driver = np.random.default_rng(0), backends.driver_class("jax")
    honest = driver.compiled

    def compiled(self, call, *rest):
        run = honest(self, call, *rest)
        return replace(run, arrays={path: x + np.float32(error * (x.ndim == 1)) for path, x in run.arrays.items()})

    monkeypatch.setattr(driver, "compiled", compiled)
    x, w, bias = (rng.normal(size=shape).astype(np.float32) for shape in ((32, 16), (16, 16), (32,)))
    result = checked(jax=lambda w, bias: jax.nn.softmax(x @ w + bias[:, None]) @ w, args=(w, bias), checks="gradients")
    assert (result.outcome, result.caveats) == (outcome, ())


def test_a_small_function_that_fails_has_its_line_and_layer_named():
    def function(x):
        with jax.named_scope("block_3"):
            y = deep.miscompiled(jnp.sin(x), np.full(x.shape, 1.01))
        return jnp.exp(y)

    report = jc.check(jax=function, args=(START,), checks="values")
    ((named,),) = (result.wrong_piece for result in report.results)
    assert named.place.scope == "block_3" and f"the first wrong values come from mul at {named.place}" in str(report)


def test_a_callback_gets_only_the_values_of_real_runs():
    seen = set()

    def doubled(x):
        seen.add(np.asarray(x).tobytes())
        return np.asarray(x) * 2

    def function(x):
        return jax.pure_callback(doubled, x, x * 0.3) + 1

    assert checked(jax=function, allow="no-independent-truth").outcome == "conforms"
    # The others are the eager calls on other inputs, which look for a result that ignores them.
    assert (START * np.float32(0.3)).tobytes() in seen and len(seen) <= 2


def test_a_loop_that_converges_is_followed_for_the_turns_that_it_took():
    def root(a):
        return jax.lax.while_loop(
            lambda s: (s[0] != s[1]).any(), lambda s: (s[1], jnp.minimum(s[1], (s[1] + a / s[1]) / 2)), (a, a + 1)
        )[1]

    result = checked(jax=root, timeout=60)
    assert result.outcome == "conforms" and result.resolution < 1e-5


def test_a_gradient_that_jax_lacks_eagerly_too_is_a_named_gap():
    halved = jax.vmap(lambda x: jax.lax.while_loop(lambda y: y > 0.01, lambda y: y / 2, x))
    report = jc.check(jax=halved, args=(START,))
    assert report and [result.caveats for result in report.results if result.caveats] == [("gradient-unchecked",)]


@FRAMEWORKS
def test_ties_in_16_bits_raise_no_alarm(framework, always_in_pieces):
    images = np.random.default_rng(0).normal(size=(2, 32, 32, 16)).astype(ml_dtypes.bfloat16)
    pooled = jc.Backend(framework, "cpu").native(lambda xp, x: xp.max_pool(xp.tanh(x * 0.7 + 1), 3, 2))
    assert checked(**{framework: pooled}, args=(images,), checks="gradients").ok


def test_the_triangle_that_a_cholesky_factor_leaves_undefined_raises_no_alarm(always_in_pieces):
    assert checked(jax=lambda x: jnp.linalg.cholesky(x[:, None] @ x[None] + jnp.eye(x.size)) @ x).outcome == "conforms"


def test_the_sign_of_a_zero_that_changes_a_result_is_not_taken_on_trust(always_in_pieces):
    def function(x, factor):
        zeros = deep.miscompiled(x * 0, np.full(x.shape, factor))
        return jax.lax.cond(x[0] > 0, jnp.arctan2, jnp.add, jax.lax.sort(zeros), -x)

    assert checked(jax=lambda x: function(x, 1)).outcome == "conforms"
    assert not checked(jax=lambda x: function(x, -1)).ok


def test_a_gross_fault_is_reported_after_the_first_look(monkeypatch):
    runs, evaluate = [], DerivedOracle._evaluate
    monkeypatch.setattr(DerivedOracle, "_evaluate", lambda *args: runs.append(1) or evaluate(*args))
    spoil_the_real_run(monkeypatch, "jax", lambda x: x * np.float32(1.01))
    assert checked(jax=jnp.exp).outcome == "diverges" and len(runs) < RUNS_BY_ROUND[-1] / 4


def test_past_its_time_limit_a_check_has_no_verdict():
    result = checked(**chaotic("jax"), timeout=1e-3)
    assert (result.outcome, result.caveats, result.ok) == ("inconclusive", ("not-checked",), False)
    assert result.message == "the check reached its limit of 0.001 seconds"
    with pytest.raises(jc.CaseError, match="timeout= takes a positive number"):
        checked(jax=jnp.exp, timeout=0)


def test_a_primitive_that_a_library_writes_in_jax_is_followed():
    import optimistix

    def root(target):
        solver = optimistix.Newton(rtol=1e-4, atol=1e-4)
        return optimistix.root_find(lambda y, c: y**3 + y - c, solver, jnp.ones(2), target).value

    result = checked(jax=root, args=(np.float32([2.5, 3]),))
    assert (result.outcome, result.caveats) == ("conforms", ()) and "linear_solve" not in result.borrowed


@pytest.mark.parametrize("factor", [0, 1])
def test_small_values_that_are_lost_show_among_many_large_ones(always_in_pieces, factor):
    x = np.random.default_rng(0).uniform(1, 2, (2**16, 1)).astype(np.float16)
    x[:100] /= 4096
    factors = np.where(x < 1, factor, 1)
    result = checked(jax=lambda x: deep.miscompiled(jnp.tanh(x), factors).astype("float32") @ START[None], args=(x,))
    assert result.outcome == ("conforms" if factor else "diverges")


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
@pytest.mark.parametrize(("factor", "outcome"), [(1, "conforms"), (1.25, "diverges")])
def test_a_softmax_under_a_causal_mask_of_float_positions_is_judged(dtype, factor, outcome, always_in_pieces):
    def attention(x):
        positions = jnp.arange(6.0)
        scores = jnp.where(positions[:, None] + 0.0 >= positions, x.T @ x, -1e9).astype(dtype).astype(jnp.float32)
        return deep.miscompiled(jax.nn.softmax(scores), np.full((6, 6), factor)) @ x.T

    with deep.marked_ops_are_identities():
        result = checked(jax=attention, args=(START.reshape(4, 6),))
    assert (result.outcome, result.caveats) == (outcome, ()) and not result.unjudged


@FRAMEWORKS
@pytest.mark.parametrize("factor", [1, 1.05])
def test_a_float32_softmax_of_large_bfloat16_logits_passes_only_if_it_is_right(framework, factor):
    rng = np.random.default_rng(0)
    x, w = (rng.normal(at, 0.1, shape).astype(ml_dtypes.bfloat16) for at, shape in [(1, (8, 64)), (-1.5, (64, 30))])
    cast, softmax = (tf.cast, tf.nn.softmax) if framework == "tf" else (jnp.astype, jax.nn.softmax)

    def chances(x, w):
        return deep.miscompiled(softmax(cast(x @ w, np.float32)), np.full((8, 30), factor))

    with deep.marked_ops_are_identities():
        assert checked(**{framework: chances}, args=(x, w)).ok == (factor == 1)


@pytest.mark.parametrize(("scale", "outcome"), [(10, "conforms"), (1e8, "inconclusive")])
def test_a_sine_that_has_lost_every_digit_does_not_count_as_cancelled(scale, outcome, always_in_pieces):
    assert checked(jax=lambda x: jnp.sin(jnp.exp(x) * scale)).outcome == outcome


def test_the_tail_of_a_bfloat16_gelu_is_no_reason_for_a_further_compile(always_in_pieces, monkeypatch):
    monkeypatch.delattr(pieces, "_with_widenings_cut")
    x = np.random.default_rng(0).normal(-6, 3, (16, 64)).astype(np.float32)

    def layer(x):
        hidden = jax.nn.gelu(x.astype(jnp.bfloat16), approximate=False)
        return (hidden @ hidden.T).astype(jnp.float32)

    result = checked(jax=layer, args=(x,))
    assert (result.outcome, result.caveats) == ("conforms", ())


def test_the_gradient_of_a_loaded_function_that_calls_another_is_cut(always_in_pieces, tmp_path):
    module = tf.Module()
    module.w = tf.Variable(np.outer(START, START))
    inner = tf.function(lambda x: tf.tanh(x @ module.w) @ module.w)
    module.f = tf.function(lambda x: inner(inner(x)), input_signature=[tf.TensorSpec([None, 24])])
    tf.saved_model.save(module, str(tmp_path), module.f)
    loaded = tf.saved_model.load(str(tmp_path))
    result = checked(tf=lambda x: loaded.signatures["serving_default"](x), args=(START[None] / 50,), checks="gradients")
    assert result.outcome == "conforms" and result.elements == 24 + 24**2


def test_a_loop_over_functions_of_tensorflow_1_gets_a_verdict():
    def loss(logits):
        return tf.nn.ctc_loss([[1, 2]], logits, [2], [4], logits_time_major=False, blank_index=0)

    result = checked(tf=loss, args=(START.reshape(1, 4, 6),))
    assert (result.outcome, result.caveats) == ("conforms", ("no-independent-truth",))
