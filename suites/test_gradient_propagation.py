"""The derivatives of a compiled function are compiled too, and are right."""

import numpy as np
import pytest

import jitconform as jc

from . import constructs
from .frameworks import jax, tf
from .markers import ATTRIBUTE, compiled_calls, graph_of, library, must_compile

X = np.array([1.0, 2.0, -3.0], np.float32)
DIRECTION = np.array([2.0, -1.0, 0.5], np.float32)


def cube(x):
    return x * x * x


def derivative(backend, how, function):
    on, direction = constructs.of(backend), backend.array(DIRECTION)
    return {
        "grad": on.grad(function),
        "vjp": lambda x: on.vjp(function, x, direction),
        "jvp": lambda x: on.jvp(function, x, direction),
        "grad_of_grad": on.grad(on.grad(function)),
        "jvp_of_grad": lambda x: on.jvp(on.grad(function), x, direction),
    }[how]


# Small integers and halves, so that every one of these is exact in float32.
OF_CUBE = {
    "grad": 3 * X**2,
    "vjp": 3 * X**2 * DIRECTION,
    "jvp": 3 * X**2 * DIRECTION,
    "grad_of_grad": 6 * X,
    "jvp_of_grad": 6 * X * DIRECTION,
}
every_derivative = pytest.mark.parametrize("how", OF_CUBE)


def multiplies_outside_the_compiler(backend, function, x):
    """Whether any of the arithmetic of `cube`, or of its derivatives, is left to run op by op."""
    if backend.name == "jax":
        return any(equation.primitive.name == "mul" for equation in jax.make_jaxpr(function)(x).eqns)
    graph = graph_of(function, x)

    def multiplies(nodes):
        callees = (library(graph)[node.attr["f"].func.name] for node in nodes if "PartitionedCall" in node.op)
        return any(node.op == "Mul" for node in nodes) or any(
            multiplies(callee.node_def) for callee in callees if not must_compile(callee)
        )

    return multiplies(graph.node)


@jc.behaviour
@every_derivative
def a_derivative_taken_outside_is_compiled(backend, how):
    function, x = derivative(backend, how, backend.jit(cube)), backend.array(X)
    assert compiled_calls(backend, function, x)
    assert not multiplies_outside_the_compiler(backend, function, x)
    np.testing.assert_array_equal(backend.numpy(function(x)), OF_CUBE[how], strict=True)


@jc.behaviour
@every_derivative
def a_derivative_taken_inside_is_one_compiled_call(backend, how):
    function, x = backend.jit(derivative(backend, how, backend.jit(cube))), backend.array(X)
    assert len(compiled_calls(backend, function, x)) == 1
    assert not multiplies_outside_the_compiler(backend, function, x)
    np.testing.assert_array_equal(backend.numpy(function(x)), OF_CUBE[how], strict=True)


@jc.behaviour
@every_derivative
def a_derivative_of_an_uncompiled_function_is_not_compiled(backend, how):
    uncompiled = tf.function(cube, jit_compile=False) if backend.name == "tf" else cube
    function, x = derivative(backend, how, uncompiled), backend.array(X)
    assert compiled_calls(backend, function, x) == []
    assert multiplies_outside_the_compiler(backend, function, x)


@jc.behaviour
def a_gradient_is_a_forward_call_and_a_backward_call(backend):
    found = compiled_calls(backend, derivative(backend, "grad", backend.jit(cube)), backend.array(X))
    assert found == backend.pick(tf=["forward_cube", "backward_cube"], jax=["cube", "cube"])


@jc.behaviour(frameworks=["jax"])
def a_tangent_and_a_pullback_are_one_call_each(backend):
    compiled, x = backend.jit(cube), backend.array(X)
    assert compiled_calls(backend, derivative(backend, "jvp", compiled), x) == ["cube"]
    assert compiled_calls(backend, jax.vjp(compiled, x)[1], x) == ["cube"]


@jc.behaviour(frameworks=["tf"])
@pytest.mark.parametrize("order", [1, 2])
def symbolic_gradients_are_compiled(backend, order):
    """`tf.gradients` rewrites the forward call after the fact, a path that a tape does not take."""
    compiled, x = backend.jit(cube), backend.array(X)

    def function(x):
        y = compiled(x)
        for _ in range(order):
            (y,) = tf.gradients(y, x)
        return y

    assert max(name.count("backward") for name in compiled_calls(backend, function, x)) == order
    assert not multiplies_outside_the_compiler(backend, function, x)
    np.testing.assert_array_equal(backend.numpy(tf.function(function)(x)), 3 * X**2 if order == 1 else 6 * X)


@jc.behaviour(frameworks=["tf"])
def the_truth_of_the_attribute_passes_for_uncompiled_derivatives(backend):
    """TensorFlow's own test of propagation asserts `attr[key]`, so it cannot fail. `must_compile` can."""
    gradient = derivative(backend, "grad", tf.function(cube, jit_compile=False))
    functions = library(graph_of(gradient, backend.array(X))).values()
    assert len(functions) >= 2
    assert all(function.attr[ATTRIBUTE] for function in functions)
    assert not any(map(must_compile, functions))


@jc.case(
    args=(jc.floats(3, 4), jc.floats(4, 2)),
    dtypes="float32",
    checks="gradients",
    gradients=("reverse", "forward", "reverse-reverse", "forward-reverse"),
)
def compiled_derivatives_match_the_reference(xp, x, weights):
    return xp.sin(x @ weights)
