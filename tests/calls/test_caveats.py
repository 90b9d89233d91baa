"""Each caveat, beside an honest twin that has none."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tensorflow as tf

import jitconform as jc

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

f32 = np.float32
X = f32([[0.3, -1.2, 2.1], [0.7, 0.1, -0.4]])
IDS = np.int32([1, 4, 4])


def caveats(*portable, **options):
    """By name, the lines of a passing report's caveats."""
    report = jc.check(*portable, **{"args": (X,), **options})
    assert report.ok, report
    return {name: line for r in report.results for name, line in zip(r.caveats, r.caveat_messages, strict=True)}


ORDINARY = {
    "softmax": {"tf": tf.nn.softmax, "jax": jax.nn.softmax, "args": (jc.floats(4, 8),)},
    "layer": {"jax": lambda x, w: jax.nn.relu(x @ w), "args": (jc.floats(8, 16), jc.floats(16, 4))},
    "diag": {"jax": jnp.diag, "args": (jc.floats(12),), "dtypes": "float32"},
    "one_hot": {"jax": lambda ids: jax.nn.one_hot(ids, 9), "args": (IDS,)},
    "lookup": {"jax": lambda table, ids: table[ids], "args": (jc.floats(50, 4), IDS), "dtypes": "float32"},
    "argmax": {"tf": lambda x: tf.argmax(x, 1), "args": (X,)},
    "a number that can be traced": {"jax": lambda x, scale: x * scale, "args": (X, 1.5)},
    "a string": {"jax": lambda x, mode: x * len(mode), "args": (X, "same")},
    "a count beside the result": {"jax": lambda x: (x * 2, x.size, jnp.zeros(3)), "args": (X,)},
    "a bias that is normalised away": {
        "jax": lambda x, bias: jax.nn.standardize(x + bias, 0),
        "args": (jc.floats(16, 4), jc.floats(4)),
        "dtypes": "float32",
    },
}


@pytest.mark.parametrize("options", ORDINARY.values(), ids=ORDINARY)
def test_an_ordinary_function_has_none(options):
    assert {result.outcome for result in jc.assert_conforms(**options, strict=True).results} == {"conforms"}


@pytest.mark.parametrize(
    "options",
    [
        {"jax": lambda x: None},
        {"jax": jnp.sin, "reference": np.cos, "args": (np.zeros((0, 3), f32),), "checks": "values"},
        {"jax": lambda x: (jax.lax.fori_loop(0, 200, lambda _, y: 3.9 * y * (1 - y), abs(x) / 3), x)},
    ],
    ids=["no return", "empty batch", "chaos"],
)
def test_what_is_little_judged_has_no_verdict_unless_that_is_allowed(options):
    report = jc.check(**{"args": (X,), **options})
    assert not report and {result.outcome for result in report.results if not result.ok} == {"inconclusive"}
    assert "little-judged" in caveats(**options, allow=("little-judged", "coarse"))


def test_a_value_that_cancels_counts_as_judged():
    assert not caveats(
        jax=lambda x: jnp.sin(x) ** 2 + jnp.cos(x) ** 2 - 1, checks="values", allow="ignores-input"
    ).keys() - {"ignores-input"}


def test_a_cell_whose_values_are_all_left_open_is_inconclusive():
    options = {"args": (np.full(64, 1e30, f32),), "checks": "values", "frameworks": "jax"}
    (result,) = jc.check(lambda xp, x: xp.astype(x, xp.int32), **options).results
    assert (result.outcome, result.unjudged, result.ok) == ("inconclusive", 64, False)


def test_a_coarse_array_is_named_with_the_resolution_of_the_rest():
    options = {"jax": lambda x: {"fine": jnp.exp(x), "rough": jnp.exp(x * 1e-4) - 1}, "checks": "values"}
    line = caveats(**options)["coarse"]
    assert "could hide in result['rough'] (" in line and "e-07 in the rest)" in line
    assert not caveats(**options, resolution=0.5)
    assert "result['fine']" in caveats(**options, resolution=1e-8)["coarse"]


def test_no_independent_truth():
    options = {"jax": lambda x: jax.pure_callback(np.sin, jax.ShapeDtypeStruct(x.shape, f32), x), "checks": "values"}
    assert list(caveats(**options)) == ["no-independent-truth"]
    assert not caveats(**options, reference=np.sin)


def test_a_gradient_that_is_nan():
    options = {"checks": "gradients"}
    padded = {"args": (np.float32([[3, 4], [5, 12], [0, 0]]),), **options}
    assert "gradient for x" in caveats(jax=lambda x: jnp.linalg.norm(x, axis=1), **padded)["gradient-nan"]
    assert not caveats(jax=lambda x: jnp.where(x > 0, jnp.sqrt(jnp.where(x > 0, x, 1)), 0), **options)


def test_a_gradient_that_the_oracle_or_the_framework_lacks():
    def halved(xp, x):
        return xp.while_loop(lambda y: xp.max(abs(y)) > 0.5, lambda y: y / 2, x)

    assert list(caveats(halved)) == ["gradient-unchecked"]
    assert not caveats(halved, checks="values")
    assert "gradient-unchecked" in caveats(jax=lambda x: jax.lax.zeta(abs(x) + 2, abs(x) + 1))


def test_a_gradient_that_raises_only_outside_the_compiled_call():
    def scaled_by(is_static):
        scale = jax.custom_jvp(lambda factor, x: factor * x, nondiff_argnums=(0,) * is_static)
        if is_static:
            scale.defjvp(lambda factor, primals, tangents: (factor * primals[0], factor * tangents[0]))
        else:
            scale.defjvp(lambda primals, tangents: (primals[0] * primals[1], primals[0] * tangents[1]))
        return lambda x, ids: scale(ids.astype(x.dtype), x)

    assert "Tracer" in caveats(jax=scaled_by(True), args=(X, IDS))["gradient-outside"]
    assert not caveats(jax=scaled_by(False), args=(X, IDS))


def test_a_tensor_array_loop_has_no_gradient_from_outside():
    @tf.function(jit_compile=True)
    def rows(x):
        out = tf.TensorArray(x.dtype, size=2, element_shape=[3])
        return tf.while_loop(
            lambda i, _: i < 2, lambda i, out: (i + 1, out.write(i, tf.sin(x[i]))), (0, out), maximum_iterations=2
        )[1].stack()

    x = tf.constant(X)
    try:
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = rows(x)
        tape.gradient(y, x)
        expected = []
    except tf.errors.OpError:
        expected = ["gradient-outside"]
    assert list(caveats(tf=rows, checks="gradients")) == expected


def test_a_gradient_that_is_wrong_only_outside_diverges():
    def function(factor):
        @tf.custom_gradient
        def double(x):
            def backward(g):
                # Taken inside, the backward pass is traced within the compiled function that takes it.
                graph, is_inside = tf.compat.v1.get_default_graph(), tf.executing_eagerly()
                while graph is not None:
                    is_inside |= "lambda" in getattr(graph, "name", "")
                    graph = getattr(graph, "outer_graph", None)
                return g * (2.0 if is_inside else factor)

            return x * 2, backward

        @tf.function(jit_compile=True)
        def alone(x):
            return double(x)

        return alone

    assert not caveats(tf=function(2.0), checks="gradients")
    assert not jc.check(tf=function(3.0), args=(X,), checks="gradients").ok


def test_an_output_that_ignores_its_input():
    options = {"jax": lambda x: jnp.full((2, 3), 1 / 3), "checks": "values", "frameworks": "jax"}
    assert "ignores-input" in caveats(tf=lambda x: tf.nn.softmax(x * 1e-9), **options)
    assert "result[1]" in caveats(lambda xp, x: (x, xp.tanh(abs(x) + 100)), checks="values")["ignores-input"]
    assert not caveats(tf=lambda x: tf.nn.softmax(x), jax=jax.nn.softmax, checks="values")


def test_a_python_number_that_jit_would_trace():
    def function(x, n):
        return x * 2 if n > 0 else x

    assert "jax.jit(f, static_argnums=1)" in caveats(jax=function, args=(X, 1.5))["static-value"]
    assert not caveats(jax=jax.jit(function, static_argnums=1), args=(X, 1.5))
    assert not caveats(tf=function, args=(X, 1.5))
    assert "the result changes" in caveats(jax=lambda x, beta: x / (1 - beta), args=(X, 0.9999))["static-value"]


def test_strict_fails_on_a_caveat_unless_it_is_allowed():
    options = {"jax": lambda x, n: x * 2 if n > 0 else x, "args": (X, 1.5), "checks": "values"}
    report = jc.check(**options, strict=True)
    assert not report.ok and report.results[0].outcome == "conforms" and "static-value" in str(report)
    with pytest.raises(AssertionError, match="static-value"):
        jc.assert_conforms(**options, strict=True, allow="coarse")
    assert jc.assert_conforms(**options, strict=True, allow=("static-value",)).results[0].caveats == ("static-value",)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"allow": "corse"}, "unknown caveat 'corse'; did you mean 'coarse'"),
        ({"strict": "yes"}, "strict= takes True or False"),
        ({"resolution": 0}, "resolution= takes a positive number"),
    ],
)
def test_a_malformed_option(options, complaint):
    with pytest.raises(jc.CaseError, match=complaint):
        jc.check(jax=jnp.sin, args=(X,), **options)


def test_no_caveats_makes_each_case_strict_but_for_what_it_allows(pytester):
    pytester.makepyfile(
        """
        import jitconform as jc

        options = {"jax": lambda x, n: x * 2 if n else x, "args": (jc.floats(3), 1), "dtypes": "float32"}
        bare = jc.case(**options, checks="values")
        allowed = jc.case(**options, checks="values", allow="static-value")
        """
    )
    run = pytester.runpytest_subprocess("--jit-no-caveats")
    run.assert_outcomes(passed=1, failed=1)
    run.stdout.fnmatch_lines(["bare* conforms, but strict does not allow static-value*"])
