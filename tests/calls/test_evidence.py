"""Nothing passes without evidence. Each way of getting round the judge is here, beside an honest twin."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import jitconform as jc
from jitconform import backends
from jitconform.backends.jax.importing import primitives
from jitconform.model.gaps import Caveat, Effect, Gap
from jitconform.model.policy import Policy
from jitconform.model.result import FAILURES, Outcome, Result

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

X = np.random.default_rng(1).normal(size=(6, 5)).astype(np.float32)


def outcome(**options):
    (result,) = jc.check(**{"args": (X,), "checks": "values", **options}).results
    return result.outcome


def spoil(monkeypatch, framework, change):
    driver = backends.driver_class(framework)
    honest = driver.compiled

    def compiled(*args):
        run = honest(*args)
        return replace(run, arrays={path: change(array) for path, array in run.arrays.items()})

    monkeypatch.setattr(driver, "compiled", compiled)


def test_a_report_is_true_only_for_a_pass():
    assert jc.check(jax=jnp.sin, args=(X,), reference=np.sin)
    assert not jc.check(jax=jnp.sin, args=(X,), reference=np.cos)
    assert not jc.check(jax=lambda n: n + 1, args=(np.arange(3),), checks="gradients")


@pytest.mark.parametrize("checks", ["values", "gradients"])
def test_global_draws_excuse_no_nan(monkeypatch, checks):
    options = {"tf": lambda x: tf.nn.dropout(x, 0.2) * x, "checks": checks}
    assert outcome(**options) == "differs"
    spoil(monkeypatch, "tf", lambda array: array * np.nan)
    assert outcome(**options) == "diverges"


def test_an_integer_at_a_rounding_edge_may_only_be_its_neighbour(monkeypatch):
    x = np.float32([0.3, 0.6, 0.7, 0.15, 0.25, 0.35, 0.45, 0.55])
    options = {"jax": lambda x: jnp.floor(x / 0.1).astype(jnp.int32), "args": (x,)}
    assert outcome(**options) == "conforms"
    spoil(monkeypatch, "jax", lambda bins: np.concatenate([bins[:3] + 100, bins[3:]]))
    assert outcome(**options) == "diverges"


@pytest.mark.parametrize(("dtype", "rate"), [(tf.int64, 0.2), (tf.float32, 0.0)])
@pytest.mark.parametrize("is_lost", [False, True])
def test_a_counter_that_only_eager_calls_advance(dtype, rate, is_lost):
    calls = tf.Variable(0, dtype=dtype)

    def step(x):
        if tf.executing_eagerly() or not is_lost:
            calls.assign_add(1)
        return tf.nn.dropout(x, rate)

    assert (outcome(tf=step) == "diverges", calls.numpy()) == (is_lost, 0)


def test_a_variable_that_is_written_through_its_handle_is_judged():
    largest = tf.Variable(tf.zeros(6))

    def note(x):
        tf.raw_ops.AssignVariableOp(
            resource=largest.handle, value=x[:, 0] * (2.0 if tf.executing_eagerly() else factor)
        )
        return x + 1

    for factor, expected in ((2.0, "conforms"), (2.1, "diverges")):  # noqa: B007
        assert outcome(tf=note) == expected and not largest.numpy().any()


def test_a_fused_optimizer_is_judged_and_put_back():
    weights, optimizer = tf.Variable(tf.ones((6, 5))), tf.compat.v1.train.AdamOptimizer(0.05)

    @tf.function(jit_compile=True)
    def step(x):
        optimizer.apply_gradients([(x * weights, weights)])

    step(X)
    before = [each.numpy().tobytes() for each in (weights, *optimizer.variables())]
    (result,) = jc.assert_conforms(tf=step, args=(X,), checks="values").results
    assert result.elements >= 3 * X.size
    assert before == [each.numpy().tobytes() for each in (weights, *optimizer.variables())]


def test_a_mapping_that_raises_is_an_error(monkeypatch):
    assert outcome(jax=jnp.tanh) == "conforms"
    monkeypatch.setitem(primitives.PRIMITIVES, "tanh", lambda xp: None)
    (result,) = jc.check(jax=jnp.tanh, args=(X,), checks="values").results
    assert (result.outcome, result.error, result.borrowed) == ("error", "TypeError", ())


def test_a_static_argument_that_has_changed_since_its_trace():
    class Settings:
        scale = 2.0

    settings, scaled = Settings(), jax.jit(lambda settings, x: x * settings.scale, static_argnums=0)
    scaled(settings, X)
    assert outcome(jax=scaled, args=(settings, X)) == "conforms"
    settings.scale = 5.0
    (result,) = jc.check(jax=scaled, args=(settings, X), checks="values").results
    assert (result.outcome, result.blame) == ("diverges", "tracing")


def test_a_printed_report_holds_no_control_character():
    def fails(x):
        raise ValueError("\x1b[2Jgone")

    printed = str(jc.check(jax=fails, args=(X,), checks="values"))
    assert "gone" in printed and "\x1b" not in printed


NAMES = st.sampled_from([caveat.value for caveat in Caveat])
GAPS = st.lists(st.builds(Gap, NAMES, st.sampled_from(Effect), st.just("why")), max_size=4).map(tuple)
POLICIES = st.builds(Policy, st.booleans(), st.lists(NAMES, max_size=3).map(tuple))


@given(GAPS, POLICIES)
def test_a_pass_has_no_gap_that_blocks_it_unless_that_is_allowed(gaps, policy):
    passable = {Effect.NOTE} | (set() if policy.strict else {Effect.CAVEAT})
    result = policy.applied_to(Result(Outcome.CONFORMS, gaps=gaps))
    assert result.ok == all(gap.effect in passable or gap.name in policy.allow for gap in gaps)
    assert result.gaps == gaps


@given(GAPS, POLICIES, st.sampled_from([*sorted(FAILURES), Outcome.ERROR]))
def test_no_policy_excuses_a_failure(gaps, policy, failure):
    result = policy.applied_to(Result(failure, gaps=gaps))
    assert result.outcome is failure and not result.ok
