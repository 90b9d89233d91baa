"""Branches, loops and custom derivatives keep their values and gradients when they are compiled.

The references are NumPy under Python's own control flow.
"""

from itertools import accumulate
from operator import mul

import numpy as np
import pytest

import jitconform as jc

from . import constructs
from .frameworks import jax, jnp, lax, tf
from .uncompilable import unsupported

pytestmark = pytest.mark.jit_depth("default")

VECTOR, ROWS = jc.floats(4), jc.floats(5, 4)


def float32_case(*, checks=("values", "gradients"), **options):
    # The behaviours at the end of this file test the gradients that are taken outside a compiled loop.
    return jc.case(**options, checks=checks, dtypes="float32", allow=("gradient-outside", "static-value"))


# Branches


def tf_cond(x, flags):
    return [tf.cond(flags[i], lambda: tf.sin(x), lambda: x * x) for i in (0, 1)]


def jax_cond(x, flags):
    return [lax.cond(flags[i], lambda: jnp.sin(x), lambda: x * x) for i in (0, 1)]


cond_takes_either_branch = float32_case(
    tf=tf_cond, jax=jax_cond, reference=lambda x, flags: [np.sin(x), x * x], args=(VECTOR, np.array([True, False]))
)


def tf_switch(x, indices):
    branches = [lambda: tf.sin(x), lambda: x * x, lambda: -x]
    return [tf.switch_case(index, branches) for index in tf.unstack(indices)]


def jax_switch(x, indices):
    return [lax.switch(index, [jnp.sin, jnp.square, jnp.negative], x) for index in indices]


switch_takes_each_branch_and_the_last_for_a_large_index = float32_case(
    tf=tf_switch,
    jax=jax_switch,
    reference=lambda x, indices: [np.sin(x), x * x, -x, -x],
    args=(VECTOR, np.array([0, 1, 2, 7], np.int32)),
)


@jc.behaviour
def a_negative_index_takes_the_last_branch_in_tf_and_the_first_in_jax(backend):
    (result,) = backend.jit(backend.pick(tf=tf_switch, jax=jax_switch))(backend.array(2.0), backend.array([-1]))
    assert backend.numpy(result) == pytest.approx(backend.pick(tf=-2, jax=np.sin(2)))


an_untaken_branch_puts_no_nan_in_the_gradient = float32_case(
    tf=lambda x: tf.cond(x > 0, lambda: tf.sqrt(x), lambda: 2 * x),
    jax=lambda x: lax.cond(x > 0, lambda: jnp.sqrt(x), lambda: 2 * x),
    reference=lambda x: 2 * x,
    args=(np.array(-4.0, np.float32),),
)


# Loops


def tf_collatz_steps(n):
    def step(n, steps):
        return tf.cond(n % 2 == 0, lambda: n // 2, lambda: 3 * n + 1), steps + 1

    return tf.while_loop(lambda n, steps: n > 1, step, (n, 0))[1]


def jax_collatz_steps(n):
    def step(state):
        n, steps = state
        return lax.cond(n % 2 == 0, lambda: n // 2, lambda: 3 * n + 1), steps + 1

    return lax.while_loop(lambda state: state[0] > 1, step, (n, 0))[1]


@jc.behaviour
def a_loop_runs_as_long_as_its_data_says(backend):
    compiled = backend.jit(backend.pick(tf=tf_collatz_steps, jax=jax_collatz_steps))
    assert [backend.numpy(compiled(backend.array(n))) for n in (1, 6, 27)] == [0, 8, 111]


def tf_bounded_loop(x, limit):
    def step(i, y):
        return i + 1, tf.sin(y) + x

    return tf.while_loop(lambda i, y: i < limit, step, (0, x), maximum_iterations=5)[1]


def jax_bounded_loop(x, limit):
    return lax.fori_loop(0, 5, lambda i, y: lax.cond(i < limit, lambda: jnp.sin(y) + x, lambda: y), x)


def after(steps):
    def reference(x, limit):
        y = x
        for _ in range(steps):
            y = np.sin(y) + x
        return y

    return reference


a_bounded_loop_stops_early = float32_case(
    tf=tf_bounded_loop, jax=jax_bounded_loop, reference=after(3), args=(VECTOR, np.array(3, np.int32))
)
a_bounded_loop_stops_at_its_bound = float32_case(
    tf=tf_bounded_loop, jax=jax_bounded_loop, reference=after(5), args=(VECTOR, np.array(9, np.int32)), checks="values"
)


def tf_recurrence(state, rows, reverse=False):
    return tf.scan(lambda state, row: tf.tanh(state + row), rows, state, reverse=reverse)


def jax_recurrence(state, rows, reverse=False):
    return lax.scan(lambda state, row: (jnp.tanh(state + row),) * 2, state, rows, reverse=reverse)[1]


def recurrence(state, rows, reverse=False):
    states = {}
    for i in sorted(range(rows.shape[0]), reverse=reverse):
        states[i] = state = np.tanh(state + rows[i])
    return np.stack([states[i] for i in sorted(states)])


scan_carries_its_state = float32_case(tf=tf_recurrence, jax=jax_recurrence, reference=recurrence, args=(VECTOR, ROWS))
scan_runs_backwards = float32_case(
    tf=tf_recurrence, jax=jax_recurrence, reference=recurrence, args=(VECTOR, ROWS, True), checks="values"
)


def tf_running_products(rows, size=5, dynamic_size=False):
    products = tf.TensorArray(rows.dtype, size, dynamic_size, element_shape=rows.shape[1:])
    product = tf.ones_like(rows[0])
    for i in tf.range(5):
        product *= rows[i]
        products = products.write(i, product)
    return products.stack()


def jax_running_products(rows):
    def step(i, state):
        product, products = state
        return product * rows[i], products.at[i].set(product * rows[i])

    return lax.fori_loop(0, 5, step, (jnp.ones_like(rows[0]), jnp.zeros_like(rows)))[1]


a_loop_fills_an_array = float32_case(
    tf=tf_running_products,
    jax=jax_running_products,
    reference=lambda rows: np.stack(list(accumulate(rows, mul))),
    args=(ROWS,),
)

# XLA's list of known issues says that this cannot be compiled.
an_array_that_grows_is_refused = jc.case(
    tf=lambda rows: tf_running_products(rows, size=0, dynamic_size=True),
    args=(ROWS,),
    expect=jc.refused("InvalidArgumentError", phase="compile"),
)


def count_up_to(on):
    return on.vectorise(lambda limit: on.while_loop(lambda i: i < limit, lambda i: (i + 1,), 0.0)[0])


a_vectorised_loop_of_uneven_lengths = float32_case(
    tf=count_up_to(constructs.TensorFlow),
    jax=count_up_to(constructs.Jax),
    reference=np.ceil,
    args=(np.array([0.5, 2.5], np.float32),),
    checks="values",
    expect={"tf": unsupported("TensorListScatterIntoExistingList")},
)


# Derivatives that the user decides


def tf_clip_gradient(x):
    return tf.custom_gradient(lambda x: (tf.identity(x), lambda upstream: tf.clip_by_value(upstream, -1, 1)))(x)


def jax_clip_gradient(x):
    identity = jax.custom_vjp(lambda x: x)
    identity.defvjp(lambda x: (x, None), lambda _, upstream: (jnp.clip(upstream, -1, 1),))
    return identity(x)


def slope(backend, function, where):
    """At [0.25, 3], with the gradient taken inside or outside the compiled function."""
    grad = constructs.of(backend).grad
    gradient = backend.jit(grad(function)) if where == "inside" else grad(backend.jit(function))
    return backend.numpy(gradient(backend.array([0.25, 3.0]))).tolist()


inside_and_outside = pytest.mark.parametrize("where", ["inside", "outside"])


@jc.behaviour
@inside_and_outside
def a_custom_gradient_replaces_the_true_one(backend, where):
    clip_gradient = backend.pick(tf=tf_clip_gradient, jax=jax_clip_gradient)
    assert slope(backend, lambda x: x**2, where) == [0.5, 6]
    assert slope(backend, lambda x: clip_gradient(x) ** 2, where) == [0.5, 1]


@jc.behaviour
@inside_and_outside
def a_custom_gradient_holds_in_a_branch(backend, where):
    clip_gradient, cond = backend.pick(tf=tf_clip_gradient, jax=jax_clip_gradient), constructs.of(backend).cond
    assert slope(backend, lambda x: cond(x[0] > 0, lambda: clip_gradient(x) ** 2, lambda: x), where) == [0.5, 1]


@jc.behaviour
@inside_and_outside
def stop_gradient_makes_a_factor_constant(backend, where):
    stop_gradient = tf.stop_gradient if backend.name == "tf" else lax.stop_gradient
    assert slope(backend, lambda x: x * stop_gradient(x), where) == [0.25, 3]


@jc.case(args=(VECTOR,), checks=("values", "gradients"), dtypes="float32")
def a_straight_through_estimator(xp, x):
    return x + xp.stop_gradient(xp.floor(x) - x)
