"""Functions of jax.numpy, jax.scipy and jax.nn agree with NumPy and SciPy at the arguments that users have reported."""

from importlib import import_module

import numpy as np
import pytest
import scipy

import jitconform as jc

from ..frameworks import jax, jnp

pytestmark = pytest.mark.jit_depth("default")
full = pytest.mark.jit_depth("full")


def values(function, reference, *args, **options):
    return jc.case(jax=function, reference=reference, args=args, checks="values", **options)


SELECTIONS = {
    "partition": lambda x: jnp.partition(x, 1)[1],
    "argpartition": lambda x: x[jnp.argpartition(x, 1)[1]],
}
second_smallest = {
    (name, dtype, where): values(
        select, lambda x: np.sort(x)[1], np.array([4, np.iinfo(dtype).min + above, 9, 2], dtype)
    )
    for name, select in SELECTIONS.items()
    for dtype in ("int8", "int32", "uint8")
    for where, above in (("least", 0), ("above_least", 1))
}


@jc.behaviour(frameworks=["jax"])
@pytest.mark.parametrize("size", [2, 3, 4])
def a_determinant_of_close_rows_keeps_two_digits(backend, size):
    # The matrix is exact in float32, and its condition number is at most 12,001.
    determinant = float(backend.jit(jnp.linalg.det)(np.float32(3000 + np.eye(size))))
    assert determinant == pytest.approx(3000 * size + 1, rel=0.01), f"the determinant is {determinant}"


@jc.behaviour(frameworks=["jax"])
@pytest.mark.parametrize("angle", [3.5, 7.75, 8, 62])
def the_exponential_of_a_skew_matrix_is_a_rotation(backend, angle):
    # The float32 approximant is good up to a norm of 3.93, so the matrix must be halved until it is below that.
    rotation = backend.jit(jax.scipy.linalg.expm)(np.float32([[0, -angle], [angle, 0]]))
    cos, sin = np.cos(angle), np.sin(angle)
    error = np.abs(rotation - np.array([[cos, -sin], [sin, cos]])).max()
    assert error < 0.02, "it is far from the rotation"
    assert error < 2e-4, f"it loses digits: an element is off by {error:.2g}"


@jc.behaviour(frameworks=["jax"])
@pytest.mark.parametrize("weight", [0.0, 0.5])
def each_weight_of_a_logsumexp_has_a_slope(backend, weight):
    x, weights = np.float32([0.25, 1, -0.5]), np.float32([2, weight, 1])
    slopes = backend.jit(jax.grad(lambda b: jax.nn.logsumexp(x, b=b)))(weights)
    assert np.allclose(slopes, np.exp(x) / (weights @ np.exp(x)), rtol=1e-5), f"the slopes are {slopes}"


@jc.behaviour(frameworks=["jax"])
@pytest.mark.parametrize("result", ["value", "gradient"])
@pytest.mark.parametrize(("dtype", "size"), [("float16", 30_000), ("float16", 70_000)])
def a_long_log_softmax_stays_finite(backend, dtype, size, result):
    # For the value the logits are nearly equal; for the gradient they are spread, so that the value is finite.
    x = jnp.asarray(np.linspace(-0.01 if result == "value" else -2, 0, size), dtype)
    exact = scipy.special.log_softmax(np.asarray(x).astype(np.float64))
    if result == "value":
        actual, expected = backend.jit(jax.nn.log_softmax)(x), exact
    else:
        actual, expected = backend.jit(jax.grad(lambda x: jax.nn.log_softmax(x).sum()))(x), 1 - size * np.exp(exact)
    actual = np.asarray(actual).astype(np.float64)
    assert np.isfinite(actual).all(), f"the {result} is not finite"
    assert np.allclose(actual, expected, atol=0.1)


@jc.behaviour(frameworks=["jax"])
@pytest.mark.parametrize("cotangent", ["constant", "argument"])
@pytest.mark.parametrize(("dtype", "size"), [("bfloat16", 200), ("bfloat16", 70_000), ("float16", 30_000)])
def the_slope_of_a_bias_counts_every_row(backend, dtype, size, cotangent):
    def total(bias, x):
        return jnp.sum(x + bias if cotangent == "constant" else x * (x + bias))

    slope = float(backend.jit(jax.grad(total))(np.zeros((), dtype), np.ones(size, dtype)))
    assert slope == pytest.approx(size, rel=0.02), f"the slope is {slope}"


EMPTY = {
    "histogram": (lambda x: jnp.histogram(x[:0], 4)[0], [0, 0, 0, 0]),
    "setdiff1d": (lambda x: jnp.setdiff1d(x, x[:1], size=0), []),
    "intersect1d": (lambda x: jnp.intersect1d(x, x[:1], size=0), []),
    "setxor1d": (lambda x: jnp.setxor1d(x, x[:1], size=0), []),
    "union1d": (lambda x: jnp.union1d(x, x[:1], size=0), []),
}


@jc.behaviour(frameworks=["jax"])
@pytest.mark.parametrize("name", EMPTY)
def a_size_of_zero_is_accepted(backend, name):
    function, expected = EMPTY[name]
    try:
        result = backend.jit(function)(np.float32([1, 4, 6]))
    except (IndexError, ValueError) as error:
        pytest.fail(f"it raises for an empty array: {error}")
    assert result.tolist() == expected


@jc.behaviour(frameworks=["jax"])
def a_vectorised_sparse_product_has_a_gradient(backend):
    def total(data, vectors):
        matrix = import_module("jax.experimental.sparse").BCOO((data, np.int32([[0, 1], [1, 0]])), shape=(2, 2))
        return jax.vmap(lambda vector: matrix @ vector)(vectors).sum()

    assert backend.jit(jax.grad(total))(np.float32([1, 1]), np.float32([[1, 2], [3, 4], [5, 6]])).tolist() == [12, 9]


a_boolean_running_sum_does_not_cancel = values(
    lambda x: jnp.cumsum(x, dtype=bool), lambda x: np.cumsum(x, dtype=bool), np.int32([0, 2, -2, 0])
)
an_exponential_quantile_is_scaled = values(
    lambda p: jax.scipy.stats.expon.ppf(p, 1, 3),
    lambda p: 1 - 3 * np.log1p(-p),
    jc.floats(8, low=0.1, high=0.9),
    dtypes="float32",
)
a_window_of_one_attends_to_itself = full(
    values(
        lambda x: jax.nn.dot_product_attention(x, x, x, local_window_size=(0, 0)),
        lambda x: x,
        jc.floats(1, 6, 1, 4),
        dtypes="float32",
    )
)
the_last_axis_pads_the_corners = values(
    lambda x: jnp.pad(x, 2, constant_values=(7, 8)),
    lambda x: np.pad(x, 2, constant_values=(7, 8)),
    jc.floats(2, 3),
    dtypes="float32",
)
