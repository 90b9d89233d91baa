"""Faults that people have reported upstream. Each must be caught wherever the installed version has it.

Whether it does is decided without the harness: by running the compiled function, and comparing with the
right answer written out here. Where upstream has mended a fault, the verdict must be a pass.
"""

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
import tensorflow as tf
from jax.experimental import checkify
from scipy import special

import jitconform as jc

f32, nan = np.float32, np.nan
RAISES = object()


def compiled(framework, function, *args):
    try:
        if framework == "tf":
            return tf.function(function, jit_compile=True, autograph=False)(*map(tf.constant, args)).numpy()
        with jax.enable_x64(any(a.dtype == np.float64 for a in args)):
            return np.asarray(jax.jit(function)(*args))
    except tf.errors.InvalidArgumentError:
        return RAISES


def is_right(got, right):
    if got is RAISES or right is RAISES:
        return got is right
    rtol = 1e-12 if got.dtype == np.float64 else 1e-4
    return got.shape == np.shape(right) and np.allclose(got, right, rtol=rtol, atol=0, equal_nan=True)


def assert_verdict(report, *, faulty, outcome="diverges"):
    (result,) = report.results
    assert result.outcome == outcome if faulty else result.ok, report


def among_ordinary(value, size):
    """The reported input, hidden in the middle of `size` harmless ones."""
    values = np.linspace(0.1, 0.9, size).astype(np.asarray(value).dtype)
    values[size // 2] = value
    return values


def windows(x, i, j):
    return jax.lax.dynamic_slice_in_dim(jax.lax.dynamic_slice_in_dim(x, i, 4), j, 2)


def squared_norms(m, rows):
    return jax.vmap(lambda v: jnp.sum((m @ v) ** 2))(rows)


MATRIX = f32(np.arange(9).reshape(3, 3))
ROWS = np.tile(f32([1, 2, 3]), (32769, 1))

NATIVE = {
    "maximum-nan": ("tf", tf.maximum, (f32(2), f32(nan)), nan),
    "reduce-max-nan": ("tf", tf.reduce_max, (f32([1, nan, 4]),), nan),
    "reduce-min-nan": ("tf", tf.reduce_min, (among_ordinary(f32(nan), 9),), nan),
    "asin-tiny": ("tf", tf.asin, (f32(2e-38),), 2e-38),
    "asin-tiny-among-others": (
        "tf",
        tf.asin,
        (among_ordinary(f32(2e-38), 999),),
        np.arcsin(among_ordinary(2e-38, 999)),
    ),
    "log-pow-tf": ("tf", lambda a, b: tf.math.log(a**b), (f32(-2), f32(3)), nan),
    "log-pow-jax": ("jax", lambda a, b: jnp.log(a**b), (f32([-2, 3]), f32([3, 2])), [nan, np.log(9)]),
    "window-of-window": ("jax", windows, (f32(range(10)), np.int32(1), np.int32(5)), [3, 4]),
    "size-threshold": ("jax", squared_norms, (MATRIX, ROWS), np.sum((ROWS @ MATRIX.T) ** 2, axis=1)),
    "gather-out-of-range": ("tf", tf.gather, (f32([1, 2, 4]), np.int32(3)), RAISES),
    "divide-by-zero": ("tf", lambda a, b: a // b, (np.int32(9), np.int32(0)), RAISES),
    "singular-solve": ("tf", tf.linalg.solve, (f32([[1, 3], [2, 6]]), f32([[1], [5]])), RAISES),
    "check-numerics": ("tf", lambda x: tf.debugging.check_numerics(x, "x"), (f32([1, nan]),), RAISES),
    "dynamic-squeeze": ("tf", lambda x: tf.squeeze(tf.where(x > 0)), (f32([-1, 4, -2]),), 1),
    "int4": ("tf", lambda x: tf.cast(x, tf.int32), (np.array([1, 2, 3, 4], ml_dtypes.int4),), [1, 2, 3, 4]),
}


@pytest.mark.parametrize(("framework", "function", "args", "right"), NATIVE.values(), ids=NATIVE)
def test_a_native_function_needs_nothing_but_itself(framework, function, args, right):
    report = jc.check(**{framework: function}, args=args, checks="values")
    assert_verdict(report, faulty=not is_right(compiled(framework, function, *args), right))
    assert report.ok or report.results[0].blame == "compilation"


@pytest.mark.parametrize("x", [f32(2e-38), among_ordinary(f32(-1.5e-38), 300)], ids=["alone", "among-others"])
def test_a_jax_op_that_is_wrong_eagerly_too_but_right_in_float64(x):
    report = jc.check(jax=lambda y: 3 * jnp.asin(y), args=(x,), checks="values")
    assert_verdict(report, faulty=not compiled("jax", jnp.asin, x).all())
    assert report.ok or report.results[0].blame == "op"
    # The control: here the dtype loses the value, with every op doing its best.
    assert jc.check(jax=lambda y: jnp.sqrt(y * y), args=(x,), checks="values", allow="little-judged").ok


def gelu(x):
    return x * special.erfc(-x / np.sqrt(2)) / 2


EAGER_TOO = {
    "asin-tiny": ("jax", jnp.asin, "asin", np.arcsin, among_ordinary(f32(2e-38), 100)),
    "branch-cut": ("jax", jnp.sqrt, "sqrt", np.sqrt, np.complex64(complex(-9, -0.0))),
    "gelu-constant": ("tf", tf.nn.gelu, "gelu", gelu, np.float64(1)),
    "gelu-constant-many": ("tf", tf.nn.gelu, "gelu", gelu, np.linspace(-3, 3, 500)),
}


@pytest.mark.parametrize(("framework", "function", "op", "twin", "x"), EAGER_TOO.values(), ids=EAGER_TOO)
def test_a_fault_that_eager_shares_needs_an_independent_truth(framework, function, op, twin, x):
    faulty = not is_right(compiled(framework, function, x), twin(x.astype(np.result_type(x, float))))
    with_reference = jc.check(**{framework: function}, reference=twin, args=(x,), checks="values")
    portable = jc.check(lambda xp, x: getattr(xp, op)(x), args=(x,), checks="values", frameworks=framework)
    # The constant of GELU is in the function's own trace, where no kernel is at fault.
    for report, blame in ((with_reference, "port" if op == "gelu" else "op"), (portable, "op")):
        assert_verdict(report, faulty=faulty)
        assert report.ok or report.results[0].blame == blame


@pytest.mark.parametrize("framework", ["tf", "jax"])
@pytest.mark.parametrize("size", [1, 4097])
def test_a_portable_rewrite_that_loses_nan(framework, size):
    args = (among_ordinary(f32(-2), size), among_ordinary(f32(3), size))
    native = {"tf": lambda a, b: tf.math.log(tf.pow(a, b)), "jax": lambda a, b: jnp.log(jax.lax.pow(a, b))}
    report = jc.check(lambda xp, a, b: xp.log(a**b), args=args, checks="values", frameworks=framework)
    assert_verdict(report, faulty=not np.isnan(compiled(framework, native[framework], *args)[size // 2]))


def test_an_index_out_of_range_is_held_to_each_frameworks_own_promise():
    report = jc.check(lambda xp, x, i: xp.take(x, i), args=(f32([1, 2, 4]), np.int32(3)), checks="values")
    assert {r.framework: r.outcome for r in report.results} == {"tf": "diverges", "jax": "conforms"}
    assert report.results[0].faults[0].kind == "error-dropped"


def test_an_invented_error():
    checked = checkify.checkify(lambda x: jnp.nonzero(x > 0, size=1), errors=checkify.index_checks)
    x = f32([-1, 2])
    report = jc.check(jax=checked, reference=lambda x: (None, np.nonzero(x > 0)), args=(x,), checks="values")
    assert_verdict(report, faulty=jax.jit(checked)(x)[0].get() is not None)
    assert report.ok or report.results[0].faults[0].kind == "error-invented"


def test_a_dtype_without_a_kernel():
    def rounded(x):
        return tf.raw_ops.Round(x=x)

    x = np.int32([3, -4])
    faulty = compiled("tf", rounded, x) is RAISES
    assert_verdict(jc.check(tf=rounded, args=(x,), checks="values"), faulty=faulty, outcome="unsupported")


@pytest.mark.parametrize("x", [f32(-4), among_ordinary(f32(-4), 50)], ids=["alone", "among-others"])
def test_the_gradient_of_an_unselected_branch(x):
    def guarded(x):
        return tf.where(x > 0, tf.sqrt(x), 0.0)

    faulty = np.isnan(compiled("tf", lambda x: tf.gradients(guarded(x), x)[0], x)).any()
    assert_verdict(jc.check(tf=guarded, args=(x,), checks="gradients"), faulty=faulty)
    portable = jc.check(lambda xp, x: xp.where(x > 0, xp.sqrt(x), 0), args=(x,), checks="gradients", frameworks="tf")
    assert_verdict(portable, faulty=faulty)


@pytest.mark.parametrize(
    ("op", "function", "twin", "x", "slope"),
    [
        ("expm1", jnp.expm1, np.expm1, -50.0, np.exp(-50)),
        ("tanh", jnp.tanh, np.tanh, 25.0, np.cosh(25) ** -2),
        ("sigmoid", jax.nn.sigmoid, special.expit, 45.0, np.exp(-45)),
    ],
)
def test_a_gradient_in_the_tail(op, function, twin, x, slope):
    faulty = not is_right(compiled("jax", jax.grad(function), np.float64(x)), slope)
    options = {"args": (among_ordinary(np.float64(x), 20),), "checks": "gradients"}
    assert_verdict(jc.check(lambda xp, x: getattr(xp, op)(x), frameworks="jax", **options), faulty=faulty)
    assert_verdict(jc.check(jax=function, reference=twin, **options), faulty=faulty)
