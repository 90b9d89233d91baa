"""Which calls share a trace. Sharing one must never change a result."""

import numpy as np
import pytest

import jitconform as jc

from ..frameworks import jax, tf

pytestmark = pytest.mark.jit_depth("default")


def traces(backend, *arguments, **options):
    """How many times a function is traced when it is called with each argument in turn."""
    seen = []
    compiled = backend.jit(lambda x: seen.append(x), **options)
    for argument in arguments:
        compiled(argument)
    return len(seen)


def static(backend):
    """Options that make a Python argument part of the trace, as it always is in TensorFlow."""
    return backend.pick(tf={}, jax={"static_argnums": 0})


# Arrays


@jc.behaviour
def new_values_share_a_trace(backend):
    assert traces(backend, backend.array([1.0, 2.0]), backend.array([3.0, 4.0]), np.float32([5, 6])) == 1


@jc.behaviour
def a_new_shape_is_traced_once(backend):
    assert traces(backend, *(backend.array([1.0] * size) for size in (1, 2, 1, 2))) == 2


@jc.behaviour
def a_new_dtype_is_traced_once(backend):
    assert traces(backend, *(backend.array([1], dtype) for dtype in ("float32", "int32", "float32"))) == 2


@jc.behaviour
def a_new_structure_is_traced_once(backend):
    x = backend.array(1.0)
    assert traces(backend, {"a": x, "b": x}, {"b": x, "a": x}, {"a": x}) == 2


@jc.behaviour
def numpy_scalars_count_as_arrays(backend):
    assert traces(backend, np.float32(1), np.float32(2), backend.array(3.0)) == 1


@jc.behaviour
def float64_is_traced_apart_only_where_it_is_kept(backend):
    assert traces(backend, np.float32([1]), np.float64([1])) == backend.pick(tf=2, jax=1)


@jc.behaviour(frameworks=["tf"])
def reduce_retracing_generalises_at_the_second_shape(backend):
    assert traces(backend, *(backend.array([1.0] * size) for size in (1, 2, 3, 4)), reduce_retracing=True) == 2


@jc.behaviour(frameworks=["tf"])
def an_input_signature_is_traced_once(backend):
    arrays = (backend.array([1.0] * size) for size in (1, 2, 3))
    assert traces(backend, *arrays, input_signature=[tf.TensorSpec([None])]) == 1


@jc.behaviour(frameworks=["tf"])
def creating_a_variable_traces_twice(backend):
    variables, seen = [], []

    def scale(x):
        seen.append(x)
        if not variables:
            variables.append(tf.Variable(2.0))
        return variables[0] * x

    compiled = backend.jit(scale)
    assert [backend.numpy(compiled(backend.array(x))) for x in (1.0, 3.0)] == [2, 6]
    assert len(seen) == 2


# Python values


@jc.behaviour
def python_numbers_are_traced_by_value_in_tf_and_by_type_in_jax(backend):
    assert traces(backend, 2, 3, 4, 2) == backend.pick(tf=3, jax=1)
    assert traces(backend, 2, 2.5) == 2


@jc.behaviour
def a_python_float_and_a_float32_array_are_traced_apart(backend):
    assert traces(backend, 1.0, backend.array(1.0)) == 2


@jc.behaviour
def a_static_argument_is_traced_once_for_each_value(backend):
    assert traces(backend, "a", "b", "a", 2, **static(backend)) == 3


@jc.behaviour
def equal_numbers_of_different_types_keep_their_types(backend):
    compiled = backend.jit(lambda number: number, **static(backend))
    dtypes = [backend.numpy(compiled(number)).dtype.name for number in (1, 1.0, True)]
    assert dtypes == ["int32", "float32", "bool"], f"1, 1.0 and True come back as {', '.join(dtypes)}"


@jc.behaviour
@pytest.mark.parametrize("kind", ["array", "static"])
def the_two_zeros_keep_their_signs(backend, kind):
    compiled = backend.jit(lambda zero: zero, **static(backend) if kind == "static" else {})
    zeros = (0.0, -0.0) if kind == "static" else map(backend.array, (0.0, -0.0))
    signs = [np.signbit(backend.numpy(compiled(zero))) for zero in zeros]
    assert signs == [False, True], "-0.0 comes back as 0.0"


@jc.behaviour(frameworks=["jax"])
def an_unhashable_static_argument_is_refused(backend):
    assert traces(backend, (1, 2), static_argnums=0) == 1
    with pytest.raises(ValueError, match="Non-hashable static arguments"):
        traces(backend, [1, 2], static_argnums=0)


@jc.behaviour
def a_captured_python_value_is_frozen_by_the_trace(backend):
    settings = {"factor": 2}
    compiled = backend.jit(lambda x: x * settings["factor"])
    compiled(backend.array(1))
    settings["factor"] = 3
    assert backend.numpy(compiled(backend.array(1))) == 2
    with backend.eagerly():
        assert backend.numpy(compiled(backend.array(1))) == 3


# Whose cache it is


@jc.behaviour
def wrapping_a_function_again_traces_again_in_tf_only(backend):
    seen = []

    def function(x):
        seen.append(x)

    for _ in range(2):
        backend.jit(function)(backend.array(1))
    assert len(seen) == backend.pick(tf=2, jax=1)


@jc.behaviour
def a_new_closure_is_traced_again(backend):
    assert [traces(backend, backend.array(1)) for _ in range(2)] == [1, 1]


@jc.behaviour(frameworks=["jax"])
def clearing_the_caches_traces_again(backend):
    seen = []
    compiled = backend.jit(lambda x: seen.append(x))
    compiled(backend.array(1))
    jax.clear_caches()
    compiled(backend.array(1))
    assert len(seen) == 2
