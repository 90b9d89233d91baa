"""Functions that compile, and whose gradients do not."""

from functools import partial

import numpy as np
import pytest

import jitconform as jc

from .. import constructs
from ..constructs import Jax, TensorFlow
from ..frameworks import jax, jnp, lax, tf
from ..uncompilable import REFUSED, jax_double, tf_double

X = np.array([1.0, 2.0, -3.0], np.float32)


# An op that only the gradient uses


def tf_square(x):
    return tf.custom_gradient(lambda x: (x * x, lambda upstream: upstream * tf_double(x)))(x)


def jax_square(x):
    square = jax.custom_vjp(lambda x: x * x)
    square.defvjp(lambda x: (x * x, x), lambda x, upstream: (upstream * jax_double(x),))
    return square(x)


the_function_compiles_without_its_gradient = jc.case(
    tf=tf_square, jax=jax_square, reference=np.square, args=(X,), checks="values"
)

its_gradient_taken_inside_is_refused = jc.case(
    tf=TensorFlow.grad(tf_square), jax=Jax.grad(jax_square), args=(X,), expect=REFUSED
)


@jc.behaviour
def its_gradient_taken_outside_is_refused(backend):
    grad, square, x = constructs.of(backend).grad, backend.pick(tf=tf_square, jax=jax_square), backend.array(X)
    assert backend.numpy(grad(square)(x)).tolist() == [2, 4, -6]
    if backend.name == "tf":
        refusal = pytest.raises(tf.errors.InvalidArgumentError, match=r"(?s)__inference___backward_tf_square.*String")
    else:
        refusal = pytest.raises(NotImplementedError, match="MLIR translation rule for primitive 'eager_double'")
    with refusal:
        grad(backend.jit(square))(x)


def tf_twice(x):
    return tf.custom_gradient(lambda x: (2 * x, tf_double))(x)


# The gradient that arrives at `tf_double` is all ones, whatever the input.
an_op_on_a_constant_gradient_is_folded_away = jc.case(
    tf=TensorFlow.grad(tf_twice),
    reference=lambda x: np.full_like(x, 2),
    args=(X,),
    checks="values",
    allow="ignores-input",
)

an_op_without_a_derivative_is_refused = jc.case(
    tf=TensorFlow.grad(lambda x: tf.raw_ops.Lu(input=tf.linalg.diag(x)).lu),
    jax=Jax.grad(jax_double),
    args=(X,),
    expect={
        "tf": jc.refused("LookupError", phase="trace", match="Lu", runs_eagerly=False),
        "jax": jc.refused("NotImplementedError", phase="trace", match="rule for 'eager_double'", runs_eagerly=False),
    },
)


# Loops, each of which raises its argument to the fourth power


def tf_while(x, **bound):
    return tf.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, y * x), (0, x), **bound)[1]


def tf_for(x):
    y = x
    for _ in tf.range(3):
        y *= x
    return y


def jax_while(x):
    return Jax.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, y * x), 0, x)[1]


def jax_for(x):
    return lax.fori_loop(0, 3, lambda i, y: y * x, x)


def jax_scan(x):
    return lax.scan(lambda y, _: (y * x, None), x, length=3)[0]


def slope(x):
    return 4 * x**3


the_gradient_of_an_unbounded_loop_is_refused = jc.case(
    tf=TensorFlow.grad(tf_while),
    jax=Jax.grad(jax_while),
    args=(X,),
    expect={
        "tf": jc.refused("InvalidArgumentError", phase="compile", match="requires a fixed tensor list size"),
        "jax": jc.refused("ValueError", phase="trace", match="Reverse-mode .* does not work for lax.while_loop"),
    },
)

the_tangent_of_an_unbounded_loop_compiles = jc.case(
    jax=lambda x: Jax.jvp(jax_while, x, jnp.ones_like(x)), reference=slope, args=(X,), checks="values"
)

the_gradient_of_a_bounded_loop_compiles = jc.case(
    tf=TensorFlow.grad(partial(tf_while, maximum_iterations=3)),
    jax=Jax.grad(jax_scan),
    reference=slope,
    args=(X,),
    checks="values",
)

the_gradient_of_a_counted_loop_compiles = jc.case(
    tf=TensorFlow.grad(tf_for), jax=Jax.grad(jax_for), reference=slope, args=(X,), checks="values"
)


@jc.behaviour
def the_gradient_of_a_counted_loop_taken_outside(backend):
    gradient = constructs.of(backend).grad(backend.jit(backend.pick(tf=tf_for, jax=jax_for)))
    if backend.name == "tf":
        # XLA's list of known issues has this one, with "compile the outermost scope" as the way round it.
        with pytest.raises(tf.errors.UnimplementedError, match="TensorList crossing the XLA/TF boundary"):
            gradient(backend.array(X))
        backend.observe("refused")
    else:
        np.testing.assert_array_equal(backend.numpy(gradient(backend.array(X))), slope(X))
