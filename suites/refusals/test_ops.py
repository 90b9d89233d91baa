"""Strings, Python callbacks, and ops or dtypes that the compiler has no kernel for."""

import numpy as np
import pytest

import jitconform as jc

from ..frameworks import jax, jnp, lax, tf
from ..uncompilable import REFUSED, jax_double, no_lowering, tf_double, unsupported

X = np.array([1.0, 2.0, -3.0], np.float32)
MATRIX = np.array([[4.0, 2.0], [2.0, 10.0]], np.float32)


def like(x):
    return jax.ShapeDtypeStruct(x.shape, x.dtype)


# Strings

NOT_A_JAX_TYPE = jc.refused(
    "TypeError", phase="trace", match="not a valid JAX|only supports number", runs_eagerly=False
)

a_string_op_is_refused = jc.case(
    tf=lambda x: tf.strings.length(tf.strings.as_string(x)),
    jax=lambda x: x.astype(str),
    args=(X,),
    expect={"tf": unsupported("AsString"), "jax": NOT_A_JAX_TYPE},
)

string_formatting_is_refused = jc.case(
    tf=lambda x: tf.strings.length(tf.strings.format("{}", x)),
    args=(X,),
    expect=unsupported("StringFormat"),
)

# A device other than the host refuses the copy, before the compiler is asked.
NO_STRING_ARGUMENTS = jc.refused(
    "InvalidArgumentError",
    phase="compile",
    match=r"(?s)unsupported operations.*\b_Arg\b|Can't copy Tensor with type string",
)

a_string_argument_is_refused = jc.case(
    tf=lambda words: tf.strings.length(words),
    jax=lambda words: np.strings.str_len(words),
    args=(np.array(["jit", "conform"]),),
    expect={"tf": NO_STRING_ARGUMENTS, "jax": jc.refused("TypeError", phase="trace", match="abstract array")},
)

a_string_result_is_refused = jc.case(
    tf=lambda x: (x, tf.constant("done")),
    jax=lambda x: (x, "done"),
    args=(X,),
    expect={"tf": unsupported("_Retval"), "jax": NOT_A_JAX_TYPE},
)

work_on_constant_strings_is_folded_away = jc.case(
    tf=lambda x: x * tf.cast(tf.strings.length(tf.strings.join(["jit", "conform"])), x.dtype),
    jax=lambda x: x * len("jit" + "conform"),
    reference=lambda x: x * 10,
    args=(X,),
    checks="values",
)


# Python callbacks

a_python_callback = jc.case(
    tf=lambda x: tf.py_function(np.square, [x], x.dtype),
    jax=lambda x: jax.pure_callback(np.square, like(x), x),
    reference=np.square,
    args=(X,),
    checks="values",
    expect={"tf": unsupported("EagerPyFunc")},
)

an_unused_python_callback = jc.case(
    tf=lambda x: (tf.numpy_function(np.square, [x], x.dtype), -x)[1],
    jax=lambda x: (jax.pure_callback(np.square, like(x), x), -x)[1],
    reference=np.negative,
    args=(X,),
    checks="values",
    expect={"tf": unsupported("PyFunc")},
)


def reject(x):
    raise ValueError("rejected by the callback")


a_callback_that_raises_fails_the_call = jc.case(
    jax=lambda x: jax.pure_callback(reject, like(x), x),
    args=(X,),
    expect=jc.raises("JaxRuntimeError", match="(?s)INTERNAL: CpuCallback error.*rejected by the callback"),
    devices="cpu",
)


# Missing kernels and lowerings

an_op_without_a_kernel_is_refused = jc.case(tf=tf_double, jax=jax_double, args=(X,), expect=REFUSED)

eigenvalues_of_a_general_matrix = jc.case(
    tf=lambda a: tf.sort(tf.math.real(tf.linalg.eigvals(a))),
    jax=lambda a: jnp.sort(jnp.linalg.eigvals(a).real),
    reference=lambda a: np.sort(np.linalg.eigvals(a).real),
    args=(MATRIX,),
    checks="values",
    expect={"tf": unsupported("Eig")},
)

a_determinant_compiles = jc.case(
    tf=lambda a: tf.linalg.det(a),
    jax=lambda a: jnp.linalg.det(a),
    reference=np.linalg.det,
    args=(MATRIX,),
    checks="values",
)

a_log_determinant_compiles = jc.case(
    tf=lambda a: tf.linalg.slogdet(a)[1],
    jax=lambda a: jnp.linalg.slogdet(a)[1],
    reference=lambda a: np.linalg.slogdet(a)[1],
    args=(MATRIX,),
    checks="values",
)

a_complex_cumulative_sum_compiles = jc.case(
    tf=lambda z: tf.cumsum(z),
    jax=lambda z: jnp.cumsum(z),
    reference=np.cumsum,
    args=(np.array([1 + 2j, 3 - 1j, -2j], np.complex64),),
    checks="values",
)


def broadcast_from_the_first_device(x):
    mesh, spec = jax.sharding.Mesh(jax.devices("cpu")[:1], "i"), jax.sharding.PartitionSpec("i")
    return jax.shard_map(lambda x: lax.pbroadcast(x, "i", 0), mesh=mesh, in_specs=spec, out_specs=spec)(x)


a_collective_without_a_cpu_rule_is_refused = jc.case(
    jax=broadcast_from_the_first_device, args=(X,), expect=no_lowering("pbroadcast", runs_eagerly=False), devices="cpu"
)

cudnn_attention_is_refused_on_the_cpu = jc.case(
    jax=lambda q: jax.nn.dot_product_attention(q, q, q, implementation="cudnn"),
    args=(jc.floats(1, 8, 1, 64, dtype="float16"),),
    expect=jc.refused("RuntimeError", phase="trace", match="cuDNN", runs_eagerly=False),
    devices="cpu",
)


@jc.behaviour(frameworks=["jax"])
@pytest.mark.parametrize("name", ["schur", "hessenberg"])
def a_cpu_only_decomposition_is_refused_when_lowered_for_cuda(backend, name):
    traced = backend.jit(getattr(lax.linalg, name)).trace(MATRIX)
    assert "lapack" in traced.lower(lowering_platforms=("cpu",)).as_text()
    with pytest.raises(NotImplementedError, match=f"'{name}' not found for platform cuda"):
        traced.lower(lowering_platforms=("cuda",))


a_missing_foreign_function_is_refused = jc.case(
    jax=lambda x: jax.ffi.ffi_call("never_registered", like(x))(x),
    args=(X,),
    expect=jc.refused("JaxRuntimeError", phase="compile", match="NOT_FOUND: .*never_registered", runs_eagerly=False),
)
