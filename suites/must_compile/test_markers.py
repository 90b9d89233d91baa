"""The trace of a compiled function is marked as such, and no other trace is."""

import numpy as np
import pytest

import jitconform as jc

from .. import constructs
from ..frameworks import jax, jnp, tf
from ..markers import ATTRIBUTE, calls, compiled_calls, graph_of, library, must_compile, name_of
from ..uncompilable import tf_double


def double(x):
    return x + x


def uncompiled(backend, function):
    return tf.function(function, jit_compile=False) if backend.name == "tf" else function


@jc.case(args=(jc.integers(4),), dtypes="int32", checks="compiled")
def integer_arithmetic_is_compiled(xp, x):
    return x * x + x


@jc.case(args=(jc.floats(4),), dtypes="float32", checks="compiled")
def float_arithmetic_is_compiled(xp, x):
    return x * x + x


@jc.behaviour
@pytest.mark.parametrize("dtype", ["float32", "int32"])
def a_compiled_function_is_marked_by_name(backend, dtype):
    compiled, x = backend.jit(double), backend.array([1, 2], dtype)
    assert compiled_calls(backend, compiled, x) == ["double"]
    np.testing.assert_array_equal(backend.numpy(compiled(x)), np.array([2, 4], dtype), strict=True)


@jc.behaviour
def an_uncompiled_function_is_not_marked(backend):
    assert compiled_calls(backend, uncompiled(backend, double), backend.array(1.0)) == []


@jc.behaviour
def the_mark_is_on_the_inner_function_and_not_on_its_caller(backend):
    inner = backend.jit(double)

    def outer(x):
        return inner(x) * x

    x = backend.array(3.0)
    assert compiled_calls(backend, outer, x) == ["double"]
    if backend.name == "tf":
        assert ATTRIBUTE not in tf.function(outer).get_concrete_function(x).function_def.attr


@jc.behaviour
def nested_compiled_functions_are_both_marked(backend):
    inner = backend.jit(double)

    def quadruple(x):
        return inner(inner(x))

    outer, x = backend.jit(quadruple), backend.array(3.0)
    assert compiled_calls(backend, outer, x) == ["quadruple"]
    assert compiled_calls(backend, quadruple, x) == ["double", "double"]
    assert backend.numpy(outer(x)) == 12


@jc.behaviour
def a_branch_has_no_mark_of_its_own(backend):
    cond = constructs.of(backend).cond

    def fold(x):
        return cond(x < 0, lambda: -x, lambda: x)

    compiled, x = backend.jit(fold), backend.array(-3.0)
    assert compiled_calls(backend, compiled, x) == ["fold"]
    assert compiled_calls(backend, fold, x) == []
    if backend.name == "tf":
        marks = {name_of(f): ATTRIBUTE in f.attr for f in library(graph_of(compiled, x)).values()}
        assert marks == {"fold": True, "cond_true": False, "cond_false": False}


@jc.behaviour(frameworks=["tf"])
@pytest.mark.parametrize("jit_compile", [True, False, None])
def the_attribute_is_true_false_or_absent_as_asked(backend, jit_compile):
    concrete = tf.function(double, jit_compile=jit_compile).get_concrete_function(backend.array(1.0))
    attributes = concrete.function_def.attr
    assert (attributes[ATTRIBUTE].b if ATTRIBUTE in attributes else None) is jit_compile


@jc.behaviour(frameworks=["tf"])
def a_function_is_not_in_its_own_library(backend):
    concrete = backend.jit(double).get_concrete_function(backend.array(1.0))
    assert must_compile(concrete.function_def)
    assert concrete.function_def.signature.name not in library(concrete.graph.as_graph_def())


@jc.behaviour(frameworks=["tf"])
@pytest.mark.parametrize("jit_compile", [False, None])
def the_truth_of_the_attribute_itself_proves_nothing(backend, jit_compile):
    """TensorFlow's own test asserts `attr[key]`, which holds for any function and any key."""
    definition = tf.function(double, jit_compile=jit_compile).get_concrete_function(backend.array(1.0)).function_def
    assert not must_compile(definition)
    assert definition.attr[ATTRIBUTE]
    assert definition.attr["invented"]
    assert "invented" in definition.attr


@jc.behaviour(frameworks=["tf"])
def the_attribute_outlasts_disabling_the_compiler(backend):
    """So the attribute alone does not show that a call was compiled."""
    with backend.eagerly():
        assert must_compile(backend.jit(double).get_concrete_function(backend.array(1.0)).function_def)


@jc.behaviour(frameworks=["jax"])
def disabling_the_compiler_removes_the_equation(backend):
    with backend.eagerly():
        assert compiled_calls(backend, backend.jit(double), backend.array(1.0)) == []


@jc.behaviour(frameworks=["jax"])
@pytest.mark.parametrize("name", ["where", "sort", "cumsum"])
def library_functions_bring_equations_of_their_own(backend, name):
    """So only an equation with the function's own name shows that it is compiled."""

    def plain(x):
        return jnp.where(x > 0, x, 0) if name == "where" else getattr(jnp, name)(x)

    (found,) = compiled_calls(backend, plain, backend.array([2.0, 1.0]))
    assert name in found


@jc.behaviour(frameworks=["jax"])
def an_inlined_function_is_still_compiled(backend):
    seen = []
    inlined, x = backend.jit(lambda x: seen.append(x) or x * 2, inline=True), backend.array(1.0)
    assert [backend.numpy(inlined(x)) for _ in range(2)] == [2, 2]
    assert len(seen) == 1 and isinstance(seen[0], jax.core.Tracer)
    backend.observe("marked" if compiled_calls(backend, inlined, x) else "not marked")


def saved_and_loaded(function, x, folder):
    module = tf.Module()
    module.function = function
    tf.saved_model.save(module, str(folder), signatures=function.get_concrete_function(x))
    return tf.saved_model.load(str(folder))


@jc.behaviour
def a_saved_function_is_still_compiled(backend, tmp_path):
    compiled, x = backend.jit(double), backend.array(3.0)
    if backend.name == "tf":
        loaded = saved_and_loaded(compiled, x, tmp_path).function
        assert must_compile(loaded.concrete_functions[0].function_def)
    else:
        exported = jax.export.deserialize(jax.export.export(compiled)(x).serialize())
        loaded = exported.call
        assert "module @jit_double" in exported.mlir_module()
    assert backend.numpy(loaded(x)) == 6


@jc.behaviour(frameworks=["tf"])
def a_saved_signature_is_not_marked_but_calls_what_is(backend, tmp_path):
    signature = saved_and_loaded(backend.jit(double), backend.array(3.0), tmp_path).signatures["serving_default"]
    assert not must_compile(signature.function_def)
    assert [must_compile(callee) for _, callee in calls(signature.graph.as_graph_def())] == [True]


@jc.behaviour(frameworks=["tf"])
def a_saved_mark_is_enforced(backend, tmp_path):
    x = backend.array(3.0)
    plain = saved_and_loaded(tf.function(tf_double), x, tmp_path / "plain")
    compiled = saved_and_loaded(backend.jit(tf_double), x, tmp_path / "compiled")
    with tf.device("CPU:0"):  # Only the host has strings.
        assert backend.numpy(plain.function(x)) == 6
    with pytest.raises(tf.errors.InvalidArgumentError, match="AsString"):
        compiled.function(x)
