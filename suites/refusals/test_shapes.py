"""Shapes that depend on values. TensorFlow compiles many of them; JAX refuses them all while tracing."""

import numpy as np

import jitconform as jc

from ..frameworks import jax, jnp, lax, tf
from ..uncompilable import unsupported

X = np.array([2.0, 2.0, -3.0, 5.0, -3.0, 7.0], np.float32)
THREE = np.array(3, np.int32)

NOT_CONCRETE = jc.refused("ConcretizationTypeError", phase="trace", match="Abstract tracer value")
NOT_A_SHAPE = jc.refused("TypeError", phase="trace", match="Shapes must be 1D sequences of concrete values")
NOT_CONSTANT = jc.refused("InvalidArgumentError", phase="compile", match="must be a compile-time constant")


def compiles_in_tf_only(refusal, **functions):
    return jc.case(**functions, checks="values", expect={"jax": refusal})


unique_values = compiles_in_tf_only(
    NOT_CONCRETE,
    tf=lambda x: tf.unique(x).y,
    jax=lambda x: jnp.unique(x),
    reference=lambda x: np.array(list(dict.fromkeys(x))),
    args=(X,),
)

unique_values_of_a_given_size_compile = jc.case(
    jax=lambda x: jnp.unique(x, size=4), reference=np.unique, args=(X,), checks="values"
)

unique_values_with_counts_are_refused = jc.case(
    tf=lambda x: tf.unique_with_counts(x).count,
    jax=lambda x: jnp.unique_counts(x).counts,
    args=(X,),
    expect={"tf": unsupported("UniqueWithCounts"), "jax": NOT_CONCRETE},
)

where_with_one_argument = compiles_in_tf_only(
    NOT_CONCRETE,
    tf=lambda x: tf.where(x > 0),
    jax=lambda x: jnp.where(x > 0),
    reference=lambda x: np.argwhere(x > 0),
    args=(X,),
)

nonzero = compiles_in_tf_only(
    NOT_CONCRETE,
    tf=lambda x: tf.where(x - 2)[:, 0],
    jax=lambda x: jnp.nonzero(x - 2)[0],
    reference=lambda x: np.flatnonzero(x - 2),
    args=(X.astype(np.int32),),
)

a_boolean_mask = compiles_in_tf_only(
    jc.refused("NonConcreteBooleanIndexError", phase="trace", match="must be concrete"),
    tf=lambda x: x[x > 0],
    jax=lambda x: x[x > 0],
    reference=lambda x: x[x > 0],
    args=(X,),
)

zeros_as_many_as_an_argument_says = compiles_in_tf_only(
    NOT_A_SHAPE,
    tf=lambda n: tf.zeros([n]),
    jax=lambda n: jnp.zeros([n]),
    reference=np.zeros,
    args=(THREE,),
)

a_reshape_by_an_argument = compiles_in_tf_only(
    NOT_A_SHAPE,
    tf=lambda x, n: tf.reshape(x, [n, 2]),
    jax=lambda x, n: jnp.reshape(x, [n, 2]),
    reference=lambda x, n: x.reshape(n, 2),
    args=(X, THREE),
)

a_range_up_to_an_argument = compiles_in_tf_only(
    NOT_CONCRETE,
    tf=lambda n: tf.range(n),
    jax=lambda n: jnp.arange(n),
    reference=np.arange,
    args=(THREE,),
)

a_slice_up_to_an_argument = compiles_in_tf_only(
    jc.refused("IndexError", phase="trace", match="static"),
    tf=lambda x, n: x[:n],
    jax=lambda x, n: x[:n],
    reference=lambda x, n: x[:n],
    args=(X, THREE),
)


@jc.behaviour(frameworks=["tf"])
def one_trace_serves_every_shape_that_an_argument_asks_for(backend):
    compiled = backend.jit(lambda n: tf.zeros([n]))
    assert [compiled(backend.array(n)).shape for n in (2, 5)] == [[2], [5]]
    assert compiled.experimental_get_tracing_count() == 1


a_shape_from_a_random_value_is_refused = jc.case(
    tf=lambda x: tf.reshape(x, [tf.random.uniform([], 1, 4, tf.int32), -1]),
    jax=lambda x: jnp.zeros([jax.random.bits(jax.random.key(0)) % 4]),
    args=(X,),
    expect={"tf": NOT_CONSTANT, "jax": NOT_A_SHAPE},
)


def tf_sum_of_first_rows(x):
    total = tf.zeros([])
    for rows in tf.range(1, 4):
        total += tf.reduce_sum(tf.reshape(x, [rows, -1])[0])
    return total


def jax_sum_of_first_rows(x):
    return lax.fori_loop(1, 4, lambda rows, total: total + x.reshape(rows, x.size // rows)[0].sum(), 0.0)


a_shape_from_a_loop_counter_is_refused = jc.case(
    tf=tf_sum_of_first_rows, jax=jax_sum_of_first_rows, args=(X,), expect={"tf": NOT_CONSTANT, "jax": NOT_A_SHAPE}
)


def tf_repeat_until_large(x):
    any_length = [tf.TensorShape([None])]
    return tf.while_loop(lambda x: tf.reduce_sum(x) < 30, lambda x: [tf.concat([x, x], 0)], [x], any_length)


def jax_repeat_until_large(x):
    return lax.while_loop(lambda x: x.sum() < 30, lambda x: jnp.concatenate([x, x]), x)


a_loop_whose_state_grows_is_refused = jc.case(
    tf=tf_repeat_until_large,
    jax=jax_repeat_until_large,
    args=(X,),
    expect={
        "tf": jc.refused("InvalidArgumentError", phase="compile", match="shapes of loop body do not match"),
        "jax": jc.refused("TypeError", phase="trace", match="carry input and carry output must have equal types"),
    },
)
