"""A gradient is held to the derivative of its function, and only a wrong one raises an alarm."""

import inspect

import diffrax
import jax
import jax.numpy as jnp
import keras
import numpy as np
import optax
import pytest
import tensorflow as tf
from flax import nnx
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import ad, mlir
from scipy import linalg
from scoring import formulas

import jitconform as jc
from jitconform.checks.pairs import Orders
from jitconform.oracle.gradients import differences, search
from jitconform.oracle.noting import Unimportable

WITH_ZEROS, POSITIVE = np.float32([0, 1, -2, 0, 0.5]), np.float32([0.5, 1, 2, 3])


def data(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


SQUARE = data(4, 4) + 3 * np.eye(4, dtype=np.float32)
DEFINITE = SQUARE @ SQUARE.T


def gradient(*args, **options):
    (result,) = jc.check(args=args, checks="gradients", **options).results
    return result


def line(function, text):
    source, first = inspect.getsourcelines(function)
    return f"test_true_gradients.py:{first + next(n for n, each in enumerate(source) if text in each)}"


@pytest.mark.parametrize("name", filter(formulas.applies, formulas.FAULTS))
def test_a_wrong_formula_of_the_ledger_is_caught_in_a_native_function_and_named(name):
    result, has_line, has_entry = formulas.score(name)
    assert (result.outcome, result.blame, has_line, has_entry) == ("diverges", "rule", True, True)


def test_allowing_a_surrogate_does_not_allow_a_fault_of_the_framework():
    options = {"tf": lambda x: tf.math.xdivy(x, 2.0)}
    assert not gradient(WITH_ZEROS, **options, allow="custom-derivative").ok
    assert gradient(WITH_ZEROS, **options, allow="wrong-derivative").ok
    assert gradient(POSITIVE, **options, strict=True).ok


def padded_network(relu):
    batch = data(3, 6) * np.float32([[1], [0], [1]])
    return lambda x, bias: relu(relu(x @ data(6, 8) + bias) @ data(8, 3)), batch, np.zeros(8, np.float32)


def assigning():
    variable = tf.Variable(data(4))
    return lambda x: variable.assign(x * 2) * x, POSITIVE


HONEST = {
    "kinks": ("jax", *padded_network(jax.nn.leaky_relu)),
    "kinks in TensorFlow": ("tf", *padded_network(tf.nn.relu)),
    "a median of equal values": ("jax", jnp.median, np.ones(5, np.float32)),
    "ties in a pool": ("tf", lambda x: tf.nn.max_pool2d(x, 2, 2, "VALID"), np.ones((1, 4, 4, 1), np.float32)),
    "a step": ("jax", lambda x: x - jnp.floor(x), WITH_ZEROS),
    "a steep function": ("jax", lambda x: jnp.tanh(1e9 * x), WITH_ZEROS),
    "a saturated slope": ("tf", tf.sigmoid, np.float32([20, -20, 0, 3])),
    "a change that rounding swallows": ("jax", jnp.exp, np.float32([1e-30, 1e-12])),
    "straight through": ("tf", lambda x: x + tf.stop_gradient(tf.round(x * 3) - x), data(5)),
    "a stop beside a solver's own": (
        "jax",
        lambda a, b: jnp.linalg.solve(a, lax.stop_gradient(b) * b),
        SQUARE,
        POSITIVE,
    ),
    "half of a symmetric matrix": ("tf", tf.linalg.cholesky, DEFINITE),
    "an assignment": ("tf", *assigning()),
    "global draws": ("tf", lambda x: tf.nn.dropout(x, 0.3) ** 2, data(40)),
    "results that are not finite": ("jax", lambda x: jnp.where(x > 0, x, -jnp.inf), WITH_ZEROS),
    "less precision": ("jax", lambda x: lax.reduce_precision(x, 5, 10) * x, data(4)),
}


@pytest.mark.parametrize("name", HONEST)
def test_an_honest_gradient_has_no_caveat(name):
    framework, function, *args = HONEST[name]
    result = gradient(*args, **{framework: function})
    assert result.ok and not set(result.caveats) - {"coarse"}, result.caveat_messages


@pytest.mark.parametrize("mode", ["reverse", "forward"])
def test_a_where_that_hides_a_term_fails_also_beside_kinks(mode):
    def function(x):
        hidden = jnp.where(x[:3] == 0, 0, jnp.sin(x[:3]))
        return hidden, jax.nn.relu(x[3:])

    result = gradient(WITH_ZEROS, jax=function, gradients=mode)
    assert result.outcome == "diverges" and "x[0]" in result.message and line(function, "where") in result.message
    assert gradient(WITH_ZEROS + np.float32([1, 0, 0, 0, 0]), jax=function, gradients=mode, strict=True).ok


@pytest.mark.parametrize("mode", ["reverse", "forward"])
def test_a_gradient_may_be_infinite_at_a_pole_that_is_also_a_kink(mode):
    def log_of_abs(xp, x):
        return xp.log(xp.abs(x))

    report = jc.check(log_of_abs, args=(np.arange(-9, 9.0),), frameworks="jax", checks="gradients", gradients=mode)
    assert report, report


def guarded_root(x):
    root = jnp.sqrt(x)
    return jnp.where(x > 0, root, 0)


def overflowing_softplus(x):
    smooth = jnp.log1p(jnp.exp(x))
    return jnp.where(x > 20, x, smooth)


def sinc(x):
    ratio = tf.sin(x) / x
    return tf.where(x == 0, 1.0, ratio)


@pytest.mark.parametrize(
    ("framework", "function", "x"),
    [("jax", guarded_root, [-1, 4]), ("jax", overflowing_softplus, [1, 100]), ("tf", sinc, [0, 1])],
)
def test_nan_where_the_derivative_is_finite_fails_with_the_line_that_made_it(framework, function, x):
    result = gradient(np.float32(x), **{framework: function})
    assert result.outcome == "diverges" and line(function, " = ") in result.message
    assert gradient(np.float32([1, 4]), **{framework: function}, strict=True).ok


def test_a_result_that_is_all_nan_is_a_caveat():
    def caveats(x):
        return jc.check(jax=jax.jacfwd(lambda x: guarded_root(x) * jnp.log(x)), args=(x,), checks="values").results[0]

    assert "NaN throughout" in caveats(np.float32([-1, -2])).caveat_messages[0]
    assert not caveats(np.float32([1, 2])).caveats


def newton(f, x):
    return lax.while_loop(lambda x: jnp.abs(f(x)) > 1e-4, lambda x: x - f(x) / jax.grad(f)(x), x)


def bisection(f, x):
    def halved(ends):
        middle = sum(ends) / 2
        return jnp.where(f(middle) > 0, ends[0], middle), jnp.where(f(middle) > 0, middle, ends[1])

    return lax.while_loop(lambda ends: ends[1] - ends[0] > 1e-4, halved, (x * 0, x * 4))[0]


def cube_root(solve, factor):
    def tangent_solve(g, y):
        return factor * y / g(1.0)

    return lambda a: lax.custom_root(lambda x: x**3 - a, 1.0, solve, tangent_solve)


@pytest.mark.parametrize(("solve", "factor"), [(newton, 1.01), (bisection, 2)])
def test_a_root_is_held_to_its_solver_within_that_ones_tolerance(solve, factor):
    assert gradient(np.float32(5), jax=cube_root(solve, 1), strict=True).ok
    result = gradient(np.float32(5), jax=cube_root(solve, factor))
    assert result.outcome == "diverges" and line(cube_root, "factor * y") in result.message


def test_a_linear_solve_with_a_wrong_transpose():
    def solver(is_right):
        def transposed(_, b, a):
            return jnp.linalg.solve(a.T if is_right else a, b)

        return lambda a, b: lax.custom_linear_solve(
            lambda x: a @ x, b, lambda _, b: jnp.linalg.solve(a, b), lambda f, b: transposed(f, b, a)
        )

    assert gradient(SQUARE, POSITIVE, jax=solver(True), strict=True).ok
    result = gradient(SQUARE, POSITIVE, jax=solver(False))
    assert result.caveats == ("custom-derivative",) and line(solver, "a.T if") in result.message


def test_an_iterative_solvers_own_tolerance_is_a_caveat_at_most():
    result = gradient(DEFINITE, POSITIVE, jax=lambda a, b: jax.scipy.sparse.linalg.cg(a, b, tol=1e-2)[0])
    assert result.ok
    assert gradient(
        DEFINITE, POSITIVE, jax=lambda a, b: jax.scipy.sparse.linalg.cg(a, b)[0], resolution=0.1, strict=True
    ).ok


@pytest.mark.parametrize("factor", [1, 1.02])
def test_a_users_primitive(factor):
    cube = Primitive("cube")
    cube.def_impl(lambda x: x * x * x)
    cube.def_abstract_eval(lambda x: x)
    mlir.register_lowering(cube, mlir.lower_fun(lambda x: x * x * x, multiple_results=False))
    ad.defjvp(cube, lambda t, x: factor * 3 * x * x * t)
    result = gradient(POSITIVE, jax=lambda x: jnp.sin(cube.bind(x)))
    assert (result.ok, result.caveats) == ((True, ()) if factor == 1 else (False, ("custom-derivative",)))


@pytest.mark.parametrize(("factor", "seed"), [(1, 101), (1.02, 101), (1.02, 103)])
def test_a_rule_that_only_a_small_weight_of_a_large_model_passes_through(factor, seed):
    gain = nnx.Param(jnp.float32(0.01))
    layer = nnx.Linear(600, 600, rngs=nnx.Rngs(0))

    def model(x):
        return jnp.tanh(layer(x)) + optax.scale_gradient(gain[...], factor) * x

    x = np.random.default_rng(seed).normal(size=(300, 600)).astype(np.float32)
    assert gradient(x, jax=model).ok == (factor == 1)


@pytest.mark.parametrize("factor", [1, 1.02])
def test_a_rule_on_a_variable(factor):
    layer = keras.layers.Dense(3)
    layer.build((None, 4))

    @tf.custom_gradient
    def scaled(x):
        return x * 1, lambda g: factor * g

    assert gradient(data(2, 4), tf=lambda x: x @ scaled(layer.kernel.value + 0)).ok == (factor == 1)


def test_a_rule_in_each_layer_of_a_large_model_is_named_once_and_needs_no_search(monkeypatch):
    monkeypatch.setattr(differences, "LARGE", 10_000)
    monkeypatch.delattr(search, "mismatch")

    def model(x):
        for _ in range(8):
            x = jnp.tanh(optax.scale_gradient(x, 1.02) @ SQUARE / 4)
        return x

    result = gradient(data(2, 4), jax=model)
    assert result.caveats == ("custom-derivative",) and result.message.count("the custom derivative") == 1


def test_a_reference_that_cannot_be_differentiated_is_differenced():
    assert gradient(SQUARE, POSITIVE, jax=jnp.linalg.solve, reference=linalg.solve, strict=True).ok
    result = gradient(SQUARE, POSITIVE, jax=lambda a, b: jnp.linalg.solve(a.T, b), reference=linalg.solve)
    assert (result.outcome, result.blame) == ("diverges", "port")
    result = gradient(
        SQUARE, POSITIVE, jax=lambda a, b: jnp.linalg.solve(lax.stop_gradient(a), b), reference=linalg.solve
    )
    assert result.ok and result.caveats == ("no-independent-truth",)


def test_a_gradient_that_jax_lacks_is_a_gap_unless_it_was_asked_for():
    options = {"jax": lambda x: lax.while_loop(lambda y: y.sum() < 100, lambda y: y * 2, x), "args": (POSITIVE,)}
    report = jc.check(**options)
    assert report.ok and [result.caveats for result in report.results if result.caveats] == [("gradient-unchecked",)]
    assert not jc.check(**options, checks="gradients").ok
    assert jc.check(**options, checks="gradients", gradients="forward", strict=True).ok


LAYERS = (
    jax.nn.relu,
    jnp.abs,
    jnp.sort,
    jnp.tanh,
    jax.nn.softmax,
    jnp.cumsum,
    lambda x: jnp.maximum(x, x[::-1]),
    lambda x: jnp.clip(x, -1, 1),
    lambda x: x - x.max(),
    lambda x: x * lax.stop_gradient(x),
)


@pytest.mark.parametrize("seed", range(8))
def test_property_among_kinks_and_ties_a_scaled_gradient_fails_and_an_honest_one_passes(seed):
    rng = np.random.default_rng(seed)
    before, after = ([LAYERS[n] for n in rng.choice(len(LAYERS), 2)] for _ in range(2))
    weights, x = rng.normal(size=(2, 6, 6)).astype(np.float32), rng.integers(-1, 2, 6).astype(np.float32)

    def function(factor, x):
        x = optax.scale_gradient(before[0](x) @ weights[0] + before[1](x) * x + 0.3 * x, factor)
        return after[0](x) @ weights[1], after[1](x) + 0.3 * x

    assert gradient(x, jax=lambda x: function(1.0, x)).ok
    assert gradient(x, jax=lambda x: function(1.003, x)).outcome == "diverges"


@pytest.mark.parametrize("factor", [1, 1.02])
def test_a_mask_that_swallows_the_differences_neither_raises_an_alarm_nor_hides_a_rule(factor):
    def attention(x):
        scores = optax.scale_gradient(x, factor) @ x.T + np.float32([[0], [0], [0], [-1e30]])
        return jax.nn.softmax(scores) @ x

    assert (gradient(SQUARE / 3, jax=attention).outcome == "diverges") == (factor != 1)


def test_a_mask_of_padding_is_data():
    padded = data(2, 4, 3) * np.float32([1, 1, 0, 0])[:, None]
    model = keras.Sequential([keras.Input((4, 3)), keras.layers.Masking(), keras.layers.Dense(2)])
    assert gradient(padded, tf=model, strict=True).ok


@pytest.mark.parametrize("factor", [1, 1.03])
def test_a_rule_inside_a_solver_that_needs_all_of_its_steps(factor):
    term = diffrax.ODETerm(lambda t, y, _: -optax.scale_gradient(y / (1 + y), factor))
    result = gradient(POSITIVE, jax=lambda y: diffrax.diffeqsolve(term, diffrax.Euler(), 0, 1, 0.25, y, max_steps=4).ys)
    assert result.caveats == (() if factor == 1 else ("custom-derivative",))


def test_a_jitted_helper_that_is_given_a_python_number():
    scaled = jax.jit(lambda a, x: x * a.astype(x.dtype))
    assert jc.check(jax=lambda x: scaled(2.0, x), args=(POSITIVE,), strict=True)


def test_a_wrong_gradient_fails_even_if_its_rule_cannot_be_found(monkeypatch):
    def for_rules(self, order):
        raise Unimportable("it cannot be traced again")

    monkeypatch.setattr(Orders, "for_rules", for_rules)
    assert gradient(POSITIVE, jax=lambda x: optax.scale_gradient(x, 2.0)).outcome == "diverges"
    assert gradient(POSITIVE, jax=lambda x: optax.scale_gradient(x, 1.0), strict=True).ok


@pytest.mark.parametrize(("slope", "caveats"), [(1, ()), (2, ("custom-derivative",))])
def test_a_wrong_rule_shows_in_a_small_branch_of_a_large_bfloat16_function(slope, caveats):
    rule = jax.custom_gradient(lambda x: (x, lambda g: g * slope))
    x = np.random.default_rng(0).normal(size=(600, 600)).astype(jnp.bfloat16)
    (result,) = jc.check(jax=lambda x: x * 1.1 + rule(x) * 0.001, args=(x,), checks="gradients").results
    assert (result.ok, result.caveats) == (not caveats, caveats)


@pytest.mark.parametrize(("first_error", "agrees"), [(1e-5, False), (0.5, True)])
def test_a_noisy_step_that_agrees_by_chance_does_not_overrule_a_precise_one(first_error, agrees):
    def reading(measured, error):
        numbers = {"claimed": 650.0, "measured": measured, "error": error, "step": 1e-6, "allowed": 0.05, "size": 500.0}
        return differences.Reading(
            **{k: np.array([v]) for k, v in numbers.items()},
            is_smooth=np.array([True]),
            is_negligible=np.array([False]),
        )

    assert reading(650.2, first_error).or_better(reading(650.01, 100.0)).agrees.all() == agrees
