"""What a verdict says: the outcome, the element, and who is at fault."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tensorflow as tf
from jax.experimental import checkify

import jitconform as jc
from jitconform.model.wording import blamed

f32 = np.float32
X = f32([0.3, -1.2, 2.1, 0.7])


def only(*portable, **options):
    (result,) = jc.check(*portable, **{"args": (X,), "checks": "values", **options}).results
    return result


def when_compiled(wrong, right=lambda x: x):
    return lambda x: right(x) if jax.config.jax_disable_jit else wrong(x)


def test_a_failure_names_the_array_the_element_and_the_culprit():
    def layer(x):
        return {"fine": x, "broken": [when_compiled(lambda y: y.at[2].mul(1.5))(x)]}

    with pytest.raises(AssertionError) as failure:
        jc.assert_conforms(jax=layer, args=(X,), checks="values")
    headline, element, culprit = str(failure.value).splitlines()
    assert headline.startswith("layer[values-jax-cpu-float32] diverges: 4,404,019 ULP, budget ")
    assert element == "  result['broken'][0][2]: x = 2.1   compiled 3.1499999   right 2.1   (1 of 8 values)"
    assert culprit == "  eager gives 2.1: tracing changed the function; turning XLA off will not help"


def test_a_branch_that_only_xla_takes_is_cured_by_turning_it_off():
    result = only(tf=lambda x: x * (1 if tf.__internal__.get_enclosing_xla_context() is None else 2))
    assert result.blame == "tracing" and result.only_for_xla
    assert blamed(result).endswith("when it is traced for XLA; turning XLA off helps")


def test_a_stale_trace_is_not_taken_for_such_a_branch():
    factor = [2.0]
    scaled = tf.function(lambda x: tf.exp(x) * factor[0], jit_compile=True)
    scaled(X)
    factor[0] = 3.0
    result = only(tf=scaled)
    assert result.blame == "tracing" and not result.only_for_xla


def test_the_first_wrong_array_is_named_even_where_a_later_one_is_worse():
    port = {"tf": lambda x: [x, x * 2, x * 3], "jax": lambda y: [y, y * 2.01, y * 4]}
    report = jc.check(**port, args=(X,), checks="values", frameworks="jax")
    assert report.results[0].worst.array == "result[2]"
    assert "2 arrays are wrong, the first being result[1]" in str(report)


def test_a_port_may_cancel_where_its_original_does_not_but_may_not_round_coarsely():
    options = {"args": (jc.floats(2000),), "dtypes": "float32", "frameworks": "jax", "tf": tf.identity}
    assert only(jax=lambda y: jax.nn.log_sigmoid(y) - jax.nn.log_sigmoid(-y), **options).outcome == "conforms"
    assert only(jax=lambda y: (y * 3).astype(jnp.bfloat16).astype(y.dtype) / 3, **options).outcome == "diverges"


def test_blame():
    assert only(jax=lambda x: x * (x > 0)).blame == "compilation"
    assert only(jax=when_compiled(jnp.sin)).blame == "tracing"
    assert only(jax=jnp.sin, reference=np.cos).blame == "port"
    assert only(tf=tf.cos, jax=jnp.sin, frameworks="jax").blame == "port"
    assert only(tf=tf.cos, jax=when_compiled(jnp.sin, jnp.cos), frameworks="jax").blame == "tracing"
    assert only(tf=tf.cos, jax=jnp.sin, frameworks="tf").outcome == "conforms"
    assert only(tf=tf.cos, jax=jnp.sin, frameworks="tf", original="jax").blame == "port"


@pytest.mark.parametrize(
    ("wrong", "kind"),
    [
        (lambda x: x * 1.0001, "inaccurate"),
        (lambda x: jnp.nan_to_num(x, posinf=np.inf), "nan-dropped"),
        (lambda x: x.at[0].set(np.nan), "nan-invented"),
        (lambda x: jnp.where(jnp.isinf(x), 1e38, x), "infinity"),
        (lambda x: jnp.where(x == 0, 0, x), "zero-sign"),
        (lambda x: x[None], "shape"),
        (lambda x: x.astype(np.float16), "dtype"),
        (lambda x: (x, x), "structure"),
    ],
)
def test_each_kind_of_wrong_value(wrong, kind):
    result = only(jax=when_compiled(wrong), args=(f32([1.7, np.nan, np.inf, -0.0]),))
    assert (result.outcome, {fault.kind for fault in result.faults}) == ("diverges", {kind})


@pytest.mark.parametrize(("x", "error"), [(f32([0.125]), 0.0625), (f32([64]), 0.5), (np.int32([64]), 32)])
def test_a_faults_error_is_relative_only_for_floats_above_one(x, error):
    (fault,) = only(jax=when_compiled(lambda x: (x * 1.5).astype(x.dtype)), args=(x,)).faults
    assert fault.error == pytest.approx(error)


def test_one_wrong_element_among_many():
    result = only(jax=when_compiled(lambda x: x.at[54321].mul(1.001)), args=(jc.floats(100_000),), dtypes="float32")
    assert (result.outcome, result.worst.index) == ("diverges", (54321,))


def test_an_array_that_is_a_little_wrong_all_over():
    result = only(jax=when_compiled(lambda x: x * (1 + 2**-21)), args=(jc.floats(500),), dtypes="float32")
    assert result.outcome == "diverges"


def test_raising_against_returning_in_both_directions():
    def failing(x):
        return checkify.checkify(lambda: checkify.check(x[0] < 0, "no") or x)()

    def passing(x):
        return checkify.checkify(lambda: x)()

    assert only(jax=when_compiled(failing, passing)).faults[0].kind == "error-invented"
    assert only(jax=when_compiled(passing, failing)).faults[0].kind == "error-dropped"
    port = {"tf": lambda x: tf.gather(x, 9), "jax": lambda y: y[9], "frameworks": "jax"}
    assert (only(**port).faults[0].kind, only(**port).blame) == ("error-dropped", "port")


def test_refused_undefined_and_broken_are_told_apart():
    refused = only(jax=jnp.unique)
    assert (refused.outcome, refused.phase, refused.error) == ("unsupported", "trace", "ConcretizationTypeError")
    assert only(tf=tf.sin, args=(np.int32([1]),)).outcome == "undefined"
    assert only(jax=jax.lax.sin, args=(np.int32([1]),)).outcome == "undefined"
    assert only(jax=lambda x: x.no_such_method()).outcome == "error"
    assert only(tf=lambda x: x @ x).outcome == "error"


@pytest.mark.parametrize(
    ("expected", "outcome"),
    [
        (jc.refused("ConcretizationTypeError", phase="trace", match="unique"), "conforms"),
        (jc.refused(TypeError), "conforms"),
        (jc.refused(KeyError), "diverges"),
        (jc.refused(TypeError, phase="compile"), "diverges"),
        (jc.refused(TypeError, match="something else"), "diverges"),
        (jc.raises(TypeError), "diverges"),
    ],
)
def test_only_the_expected_refusal_conforms(expected, outcome):
    assert only(jax=jnp.unique, expect=expected).outcome == outcome
    assert only(jax=jnp.sort, expect=expected).outcome == "diverges"


def test_a_dtype_with_no_eager_kernel_is_judged_by_its_program():
    def factor(x, other):
        return tf.linalg.cholesky(x) * tf.reduce_max(tf.abs(other))

    matrix = np.float16([[4, 1], [1, 3]])
    assert only(tf=factor, args=(matrix, np.float16([1, 2, 1]))).outcome == "conforms"
    assert only(tf=factor, args=(matrix, np.float16([1, np.nan, 1]))).kinds == ("nan-dropped",)


def test_a_tolerance_replaces_the_budget():
    slightly_off = when_compiled(lambda x: x * 1.001)
    assert only(jax=slightly_off).outcome == "diverges"
    assert only(jax=slightly_off, tolerance=jc.tolerance(rtol=2e-3, reason="a control")).outcome == "conforms"
    assert only(jax=slightly_off, tolerance=jc.tolerance(rtol=5e-4, reason="a control")).outcome == "diverges"
    strict = jc.tolerance(reason="a control")
    assert only(lambda xp, x: xp.exp(x), tolerance=strict, frameworks="jax").outcome == "diverges"


def test_a_pass_says_how_large_an_error_it_could_not_see():
    report = jc.check(jax=jnp.exp, args=(jc.floats(50),), checks="values", dtypes=("bfloat16", "float32"))
    coarse, fine = (result.resolution for result in report.results)
    assert 1e-2 < coarse < 0.3 and 1e-7 < fine < 1e-5
    assert f"to a relative error of {coarse:.1e}" in str(report)


def test_a_function_that_looks_at_its_dtype_gets_a_full_verdict():
    result = only(jax=lambda x: x + jnp.finfo(x.dtype).eps ** 0.25)
    assert (result.outcome, result.weaker) == ("conforms", None)


@pytest.mark.parametrize("framework", ["tf", "jax"])
def test_a_function_that_casts_its_input_back_is_widened_in_its_trace(framework):
    def formula(xp, x):
        rows = xp.astype(x, xp.float32)[:, None]
        return xp.cond(x[0] > 0, lambda rows: xp.scan(lambda h, row: xp.exp(h * row), rows[0], rows), xp.sin, rows)

    result = only(**{framework: jc.Backend(framework, "cpu").native(formula)})
    assert result.outcome == "conforms" and not result.weaker and 0 < result.accuracy.ulp < 3


def test_only_a_borrowed_op_that_has_no_wide_kernel_makes_a_verdict_weaker():
    assert not only(tf=lambda x: tf.nn.local_response_normalization(x[None, None, None])).weaker
    result = only(jax=lambda x: jax.pure_callback(np.sin, jax.ShapeDtypeStruct(x.shape, x.dtype), x))
    assert result.outcome == "conforms" and result.weaker


def identity(xp, x):
    return x


@pytest.mark.parametrize(
    ("mistake", "complaint"),
    [
        (lambda: jc.check(args=(X,)), "give either a portable function"),
        (lambda: jc.check(identity, jax=jnp.sin, args=(X,)), "give either a portable function"),
        (lambda: jc.check(identity, args=X), r"args= takes a tuple, such as args=\(x,\), not one array"),
        (lambda: jc.check(lambda x: x, args=(X,)), "a portable function takes xp first"),
        (lambda: jc.check(identity, args=(X,), check="values"), "unknown argument 'check'; did you mean 'checks'"),
        (lambda: jc.check(identity, args=(X,), checks="value"), "unknown check 'value'; did you mean 'values'"),
        (lambda: jc.check(identity, args=(X,), checks=()), "at least one check"),
        (lambda: jc.check(identity, args=(X,), dtypes="float64"), "literal arrays keep their own dtype"),
        (lambda: jc.check(identity, args=(jc.floats(2),), dtypes="float33"), "'float33' is not a dtype"),
        (lambda: jc.check(identity, args=(X,), wrt="y"), "choose from: x"),
        (lambda: jc.check(identity, args=(X,), tolerance=1e-3), "tolerance= takes jitconform.tolerance"),
        (lambda: jc.check(identity, args=(X,), expect=ValueError), "expect= takes jitconform.refused"),
        (lambda: jc.check(identity, args=(X,), reference=np.sin), "its own reference"),
        (lambda: jc.check(jax=jnp.sin, args=(X,), original="tf"), "unknown original 'tf'"),
        (lambda: jc.tolerance(rtol=1e-3), "give a reason"),
        (lambda: jc.floats(2, -1), "non-negative integers"),
        (lambda: jc.floats(2, low=1, high=0), "must be below high"),
        (lambda: jc.refused(TypeError, phase="run"), "phase is one of"),
    ],
)
def test_a_malformed_case_is_refused_with_its_cause(mistake, complaint):
    with pytest.raises(jc.CaseError, match=complaint):
        mistake()


@pytest.mark.parametrize(
    ("function", "complaint"),
    [
        (lambda xp, x: xp.expp(x), "xp has no 'expp'; did you mean 'exp'?"),
        (lambda xp, x: x + xp.astype(x, xp.float16), "xp.add got float32 and float16"),
        (lambda xp, x: x + x[:3], "xp.add on (4,), (3,)"),
        (lambda xp, x: xp.sum(x, axes=0), "xp.sum: got an unexpected keyword argument 'axes'"),
        (lambda xp, x: x if x[0] > 0 else -x, "cannot branch on an array"),
        (lambda xp, x: x[x > 0], "gather with xp.take"),
        (lambda xp, x: 1 / 0, "raises ZeroDivisionError"),
    ],
)
def test_a_mistake_in_a_portable_function_is_an_error_with_its_line(function, complaint):
    result = only(function, frameworks="jax")
    assert result.outcome == "error"
    assert complaint in result.message
    assert result.message.endswith(f"test_verdicts.py:{function.__code__.co_firstlineno})")


def test_compositions_and_methods_mean_what_numpys_do():
    def formula(xp, x):
        return xp.std(x, axis=1) + xp.var(x, correction=1) + xp.clip(x, -0.5, 0.5).sum(axis=1) + x.T.max()

    native = jc.Backend("jax", "cpu").native(formula)
    jc.assert_conforms(jax=native, reference=lambda x: formula(np, x), args=(jc.floats(3, 5),), dtypes="float32")


@pytest.mark.parametrize(("count", "quoted"), [(1, 1), (9, 0)])
def test_a_failure_quotes_its_arguments_only_if_they_are_few(count, quoted):
    args = [np.full(3, n, np.float32) for n in range(1, count + 1)]
    (result,) = jc.check(jax=lambda *x: sum(x), reference=lambda *x: -sum(x), args=args, checks="values").results
    assert len(result.worst.inputs) == quoted
