"""Dtypes outside an op's definition, and dtypes inside it that have no kernel."""

import numpy as np

import jitconform as jc

from ..frameworks import jnp, lax, tf

INTEGERS = np.array([1, 2, -3], np.int32)
MATRIX = np.array([[4.0, 2.0], [2.0, 10.0]])


def no_kernel_for_the_dtype(op):
    return jc.refused("InvalidArgumentError", phase="compile", match=f"(?s)_JIT: {op}.*attributes didn't match")


HALF_PRECISION = jc.refused("TypeError", phase="trace", match="float16", runs_eagerly=False)

the_sine_of_an_integer_is_refused = jc.case(
    tf=lambda x: tf.sin(x),
    jax=lambda x: lax.sin(x),
    args=(INTEGERS,),
    expect=jc.refused("TypeError", phase="trace", match="int32", runs_eagerly=False),
)

the_numpy_sine_of_an_integer_promotes = jc.case(
    jax=lambda x: jnp.sin(x), reference=np.sin, args=(INTEGERS,), checks="values"
)

a_complex_singular_value_decomposition = jc.case(
    tf=lambda a: tf.linalg.svd(a, compute_uv=False),
    jax=lambda a: jnp.linalg.svd(a, compute_uv=False),
    reference=lambda a: np.linalg.svd(a, compute_uv=False),
    args=((MATRIX + 1j).astype(np.complex64),),
    checks="values",
    expect={"tf": no_kernel_for_the_dtype("Svd")},
)

an_int8_cumulative_sum = jc.case(
    tf=lambda x: tf.cumsum(x),
    jax=lambda x: lax.cumsum(x),
    reference=lambda x: np.cumsum(x, dtype=np.int8),
    args=(INTEGERS.astype(np.int8),),
    checks="values",
    expect={"tf": no_kernel_for_the_dtype("Cumsum")},
)

# TensorFlow has this one only under XLA.
a_float16_cholesky_decomposition = jc.case(
    tf=lambda a: tf.linalg.cholesky(a),
    jax=lambda a: jnp.linalg.cholesky(a),
    reference=lambda a: np.linalg.cholesky(a.astype(np.float64)),
    args=(MATRIX.astype(np.float16),),
    checks="values",
    expect={"jax": HALF_PRECISION},
    devices="cpu",
)

a_float16_qr_decomposition_is_refused = jc.case(
    jax=lambda a: jnp.linalg.qr(a), args=(MATRIX.astype(np.float16),), expect=HALF_PRECISION, devices="cpu"
)

a_float16_singular_value_decomposition_is_refused = jc.case(
    jax=lambda a: jnp.linalg.svd(a), args=(MATRIX.astype(np.float16),), expect=HALF_PRECISION, devices="cpu"
)
