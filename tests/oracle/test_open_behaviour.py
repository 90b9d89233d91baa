"""What is left open comes out as `differs` with its rule, and honest rounding never fails."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tensorflow as tf
from scipy import special

import jitconform as jc
from jitconform.oracle.rules import RULES

f32, nan = np.float32, np.nan
pytestmark = pytest.mark.filterwarnings("ignore:.*inconclusive")


def verdicts(*portable, checks="values", **options):
    return {(r.outcome, *r.rules) for r in jc.check(*portable, checks=checks, **options).results}


def three_ways(function, framework, *args, checks="values"):
    """The results of one formula as a portable function, and as a native one."""
    module = {"tf": tf.math, "jax": jnp}[framework]
    portable = jc.check(function, args=args, checks=checks, frameworks=framework)
    native = jc.check(**{framework: lambda *xs: function(module, *xs)}, args=args, checks=checks)
    return portable.results + native.results


def test_what_follows_from_a_complex_result_that_is_not_finite_is_not_judged():
    x = np.complex64([complex(np.inf, nan), 4, 9j, 2 - 1j])
    results = jc.check(lambda xp, x: xp.reciprocal(xp.sqrt(x)), args=(x,), checks="values").results
    assert {(r.outcome, r.unjudged) for r in results} == {("conforms", 1)}


def test_an_op_that_the_framework_lacks_is_undefined_in_an_untaken_branch_too():
    def negated_if(xp, x, flag):
        return xp.cond(flag, xp.negative, lambda y: y, x)

    for flag in (np.True_, np.False_):
        assert verdicts(negated_if, args=(np.uint64([1]), flag), frameworks="tf") == {("undefined",)}


@pytest.mark.parametrize("framework", ["tf", "jax"])
@pytest.mark.parametrize(
    ("function", "x"),
    [
        (lambda xp, x: xp.log(xp.exp(x)), f32(95)),
        (lambda xp, x: xp.log(xp.exp(x)), f32(np.linspace(1, 200, 300))),
        (lambda xp, x: (x + 1e8) - 1e8, f32(1)),
        (lambda xp, x: (x + 1e8) - 1e8, f32([1, 0.5, -3])),
    ],
)
def test_a_rewrite_that_lands_nearer_differs(framework, function, x):
    backend = jc.Backend(framework, "cpu")
    # Each function is exactly the identity. Not every version of each compiler sees that.
    rewrites = np.array_equal(backend.numpy(backend.jit(backend.native(function))(backend.array(x))), x)
    for result in three_ways(function, framework, x):
        assert (result.outcome, *result.rules) == ("differs", "rewrite") if rewrites else result.ok, result


@pytest.mark.parametrize(
    ("framework", "function", "x"),
    [
        ("jax", lambda xp, x: xp.log(x), f32(3e-41)),
        ("tf", lambda xp, x: xp.sqrt(x), f32([3e-41, 4, 9])),
        ("jax", lambda xp, x: x * x, f32([1e-20, 2])),
    ],
)
def test_flushed_subnormals_differ(framework, function, x):
    for result in three_ways(function, framework, x):
        assert (result.outcome, result.rules[0]) == ("differs", "subnormals"), result


def test_compiled_right_and_eager_wrong():
    unsorted, huge = f32([6, nan, 9, 2, nan, 5]), np.float64(1e250)
    expected = {("differs", "eager-wrong")}
    assert verdicts(lambda xp, x: xp.sort(x), args=(unsorted,), frameworks="tf") == expected
    assert verdicts(tf=tf.sort, reference=np.sort, args=(unsorted,)) == expected
    assert verdicts(lambda xp, x: xp.erf(x), args=(huge,), frameworks="tf") == expected
    assert verdicts(tf=tf.math.erf, reference=special.erf, args=(huge,)) == expected


def test_conversion_out_of_range():
    x, expected = f32([-3, 300, 7, 8, 9]), {("differs", "out-of-range-conversion")}
    assert verdicts(lambda xp, x: xp.astype(x, xp.uint8), args=(x,)) == expected
    assert verdicts(tf=lambda x: tf.cast(x, tf.uint8) + 1, args=(x,)) == expected


def test_nan_from_an_unselected_branch_fails_however_the_function_is_written():
    for result in three_ways(lambda xp, x: xp.where(x > 0, xp.sqrt(x), 0), "jax", f32([-4, 4]), checks="gradients"):
        assert result.outcome == "diverges"


def test_a_nan_gradient_with_no_branch_is_not_excused():
    options = {"args": (f32([100, 1]),), "checks": "gradients", "reference": np.tanh}
    ((outcome, *rules),) = verdicts(jax=lambda x: 1 - 2 / (jnp.exp(2 * x) + 1), **options)
    assert (outcome, rules) == ("diverges", [])


def test_a_rule_excuses_only_the_elements_that_it_applies_to():
    def wrong_at_seven(x):
        return tf.cast(x, tf.uint8) + tf.cast(tf.equal(x, 7) & (not tf.executing_eagerly()), tf.uint8)

    (result,) = jc.check(tf=wrong_at_seven, args=(f32([-3, 300, 7]),), checks="values").results
    assert (result.outcome, result.worst.index, result.faults[0].count) == ("diverges", (2,), 1)

    # The subnormal is excused. The small normal beside it is not.
    report = jc.check(lambda xp, x: xp.asin(x), args=(f32([3e-41, 2e-38]),), checks="values", frameworks="tf")
    (result,) = report.results
    assert (result.outcome, result.worst.index, result.rules) == ("diverges", (1,), ("subnormals",))


def test_every_rule_that_an_op_names_exists_and_cites_a_source():
    from jitconform.ops import CATALOGUE

    assert {op.open.rule for op in CATALOGUE.values() if op.open} <= RULES.keys()
    assert all(rule.source for rule in RULES.values())


def residue(xp, a, b):
    d = a * b - b * a
    return d / d


RANDOM = np.random.default_rng(0).normal(size=(2, 500)).astype(f32)
HONEST = {
    "fused-multiply-add": (lambda xp, a, b, x: a * x + b * x, (f32(3.3e15), f32(-3.3e15), f32(7.7e9))),
    "fused-multiply-add-many": (lambda xp, a, b: a * b - b * a, tuple(RANDOM)),
    "step": (lambda xp, x: xp.floor(xp.tan(xp.atan(x))), (f32([1, 2, 3, 4]),)),
    "many-steps": (lambda xp, x: xp.floor(xp.tan(xp.atan(x))), (f32(np.arange(2000) % 50),)),
    "equality": (lambda xp, x: xp.equal(xp.tan(xp.atan(x)), x), (RANDOM[0],)),
    "zero-over-zero": (residue, (f32(1.1), f32(2.3))),
    "zero-over-zero-many": (residue, tuple(RANDOM)),
}


@pytest.mark.parametrize("framework", ["tf", "jax"])
@pytest.mark.parametrize(("function", "args"), HONEST.values(), ids=HONEST)
def test_honest_rounding_never_diverges(framework, function, args):
    for result in three_ways(function, framework, *args):
        assert result.ok or result.outcome == "inconclusive", result


@pytest.mark.parametrize(("size", "value"), [(400_000, 3.3), (1_000_003, 0.1), (5000, 1 / 3)])
def test_the_order_of_summation_is_free(size, value):
    options = {"args": (np.full(size, value, f32),), "checks": "values"}
    jc.assert_conforms(lambda xp, x: xp.sum(x), **options)
    jc.assert_conforms(tf=tf.reduce_sum, jax=jnp.sum, **options)


@pytest.mark.parametrize("original", ["tf", "jax"])
def test_either_subgradient_will_do(original):
    options = {"args": (f32([0, 1, -2, 3, 0, 5]),), "checks": "gradients"}
    portable = jc.assert_conforms(lambda xp, x: xp.maximum(x, 0), **options)
    assert [result.unjudged for result in portable.results] == [2, 2]
    jc.assert_conforms(tf=lambda x: tf.maximum(x, 0), jax=lambda x: jnp.maximum(x, 0), original=original, **options)
    jc.assert_conforms(tf=tf.nn.relu, jax=jax.nn.relu, original=original, **options)


def test_a_gradient_that_saturates_to_zero_in_both_modes():
    jc.assert_conforms(tf=tf.tanh, jax=jnp.tanh, args=(np.float16([4.6, 0.3, -0.5]),), checks="gradients")


def test_cancellation_inside_a_fused_kernel_does_not_fail():
    options = {"checks": "values", "dtypes": "float32"}
    jc.assert_conforms(tf=tf.nn.log_softmax, args=(jc.floats(4000, 16, scale=4),), **options)
    labelled = (jc.integers(4000, high=2), jc.floats(4000, 2, scale=4))
    jc.assert_conforms(tf=tf.nn.sparse_softmax_cross_entropy_with_logits, args=labelled, **options)


def test_what_cannot_be_judged_is_inconclusive_and_warns():
    with pytest.warns(UserWarning, match="inconclusive: 500 of the 500 values of result were not judged"):
        assert verdicts(residue, args=tuple(RANDOM), frameworks="jax") == {("inconclusive",)}
