"""Beyond the mark: the compiler's output, and signs that a call really went through it."""

import numpy as np
import pytest

import jitconform as jc

from .. import private
from ..frameworks import jax, lax, tf
from ..markers import ATTRIBUTE, graph_of, library, name_of
from ..uncompilable import jax_double, tf_double

X = np.array([1.0, 2.0], np.float32)


def double(x):
    return x + x


def canary(backend):
    """A doubling that runs only without the compiler, and how it is refused."""
    if backend.name == "tf":
        return tf_double, pytest.raises(tf.errors.InvalidArgumentError, match="Detected unsupported operations")
    return jax_double, pytest.raises(NotImplementedError, match="MLIR translation rule")


def compiler_output(backend, compiled, x):
    """The text of the lowering, and that of the executable."""
    if backend.name == "tf":
        ir = compiled.experimental_get_compiler_ir(x)
        return ir(stage="stablehlo"), ir(stage="optimized_hlo")
    lowered = compiled.trace(x).lower()
    return lowered.as_text(), lowered.compile().as_text()


@jc.behaviour
def there_is_a_lowering_and_an_executable(backend):
    lowering, executable = compiler_output(backend, backend.jit(double), backend.array(X))
    assert "stablehlo.add" in lowering
    assert executable.startswith("HloModule") and "double" in executable


@jc.behaviour
def there_is_an_executable_even_with_the_compiler_disabled(backend):
    """So it shows that the function can be compiled, not that a call was."""
    with backend.eagerly():
        _, executable = compiler_output(backend, backend.jit(double), backend.array(X))
    assert executable.startswith("HloModule")


@jc.behaviour
def only_a_compiled_call_refuses_the_canary(backend):
    function, refusal = canary(backend)
    compiled, x = backend.jit(function), backend.array(X)
    with backend.eagerly():
        assert backend.numpy(compiled(x)).tolist() == [2, 4]
    with refusal:
        compiled(x)


@jc.behaviour
def with_the_compiler_disabled_nothing_is_traced(backend):
    seen = []
    compiled = backend.jit(lambda x: seen.append(np.asarray(x).tolist()))
    with backend.eagerly():
        compiled(backend.array(X))
        compiled(backend.array(-X))
    assert seen == [[1, 2], [-1, -2]]
    if backend.name == "tf":
        assert compiled.experimental_get_tracing_count() == 0


@jc.behaviour
def a_function_that_does_not_ask_is_compiled_with_its_caller(backend):
    function, refusal = canary(backend)
    inner = tf.function(function, jit_compile=False) if backend.name == "tf" else function
    outer, x = backend.jit(lambda x: inner(x)), backend.array(X)
    assert backend.numpy(inner(x)).tolist() == [2, 4]
    with refusal:
        outer(x)


@jc.behaviour(frameworks=["tf"])
def a_function_that_does_not_ask_keeps_its_attribute_in_a_compiled_caller(backend):
    inner = tf.function(double, jit_compile=False)
    functions = library(graph_of(backend.jit(lambda x: inner(x)), backend.array(X))).values()
    assert {name_of(f): f.attr[ATTRIBUTE].b for f in functions} == {"lambda": True, "double": False}


@jc.behaviour(frameworks=["tf"])
def a_concrete_function_is_compiled_even_with_the_compiler_disabled(backend):
    function, refusal = canary(backend)
    concrete = backend.jit(function).get_concrete_function(backend.array(X))
    with backend.eagerly(), refusal:
        concrete(backend.array(X))


@jc.behaviour
def the_harness_rejects_a_disabled_compiler(backend):
    options = {backend.name: backend.jit(double), "args": (X,), "checks": "compiled", "devices": backend.device}
    assert jc.check(**options).ok
    with backend.eagerly():
        assert [result.outcome for result in jc.check(**options).results] == ["diverges"]


@jc.behaviour(frameworks=["tf"])
@pytest.mark.parametrize("jit_compile", [False, None])
def the_harness_rejects_a_function_that_does_not_ask(backend, jit_compile):
    report = jc.check(
        tf=tf.function(double, jit_compile=jit_compile), args=(X,), checks="compiled", devices=backend.device
    )
    assert [result.outcome for result in report.results] == ["diverges"]


FOUND_IN_STAGE = {
    "hlo": "HloModule",
    "hlo_no_metadata": "HloModule",
    "hlo_serialized": b"add",
    "stablehlo": "stablehlo.add",
    "stablehlo_serialized": b"add",
    "optimized_hlo": "HloModule",
    "optimized_hlo_dot": "digraph",
    "optimized_hlo_serialized": b"add",
    "optimized_hlo_proto_serialized": b"add",
}


@jc.behaviour(frameworks=["tf"])
@pytest.mark.parametrize("stage", FOUND_IN_STAGE)
def every_stage_of_the_ir_is_available(backend, stage):
    assert FOUND_IN_STAGE[stage] in backend.jit(double).experimental_get_compiler_ir(backend.array(X))(stage=stage)


@jc.behaviour(frameworks=["tf"])
def there_is_no_ir_for_what_cannot_compile(backend):
    function, _ = canary(backend)
    with pytest.raises(ValueError, match="Detected unsupported operations"):
        backend.jit(function).experimental_get_compiler_ir(backend.array(X))()


@jc.behaviour(frameworks=["tf"])
def there_is_no_ir_without_jit_compile(backend):
    with pytest.raises(ValueError, match="jit_compile=True"):
        tf.function(double).experimental_get_compiler_ir(backend.array(X))


@jc.behaviour(frameworks=["tf"])
def there_is_no_ir_for_an_unknown_dimension(backend):
    with pytest.raises(ValueError, match="static"):
        backend.jit(double).experimental_get_compiler_ir(tf.TensorSpec([None]))()


@jc.behaviour
def the_ir_can_be_had_with_a_default_argument_omitted(backend):
    def scale(x, factor=2.0):
        return x * factor

    try:
        lowering, _ = compiler_output(backend, backend.jit(scale), backend.array(X))
    except TypeError as error:
        pytest.fail(f"the default is not filled in: {error}")
    assert "stablehlo.multiply" in lowering


@jc.behaviour(frameworks=["jax"])
def a_function_can_be_lowered_for_a_platform_that_is_absent(backend):
    traced = backend.jit(lambda x: lax.platform_dependent(x, cpu=lax.sin, tpu=lax.tanh, cuda=lax.cos)).trace(X)
    lowering = traced.lower(lowering_platforms=("cuda",)).as_text()
    assert "stablehlo.cosine" in lowering and "stablehlo.sine" not in lowering


@pytest.fixture
def compilations():
    """The names of the functions that JAX hands to XLA."""
    names = []

    def listen(event, seconds, **details):
        if event.endswith("backend_compile_duration"):
            names.append(details["fun_name"])

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield names
    jax.monitoring.unregister_event_duration_listener(listen)


@jc.behaviour(frameworks=["jax"])
def calls_and_explicit_compilation_share_one_executable(backend, compilations):
    def triple(x):
        return 3 * x

    compiled, x = backend.jit(triple), backend.array(X)
    compiled.lower(x).compile()
    compiled(x)
    compiled(x)
    assert compilations.count("jit(triple)") == 1


@jc.behaviour(frameworks=["jax"])
def with_the_compiler_disabled_only_single_ops_are_compiled(backend, compilations):
    # No other test uses this shape, whose executable would be in the cache.
    x = backend.array(np.ones((1, 1, 1, 1, 1, 1, 13), np.float32))
    with backend.eagerly():
        backend.jit(double)(x)
    assert "jit(add)" in compilations and "jit(double)" not in compilations


@jc.behaviour
def the_inventory_of_ops_lists_what_a_compiled_function_uses(backend):
    x = backend.array(X)
    if backend.name == "tf":
        inventory = private.ops_with_an_xla_kernel(backend.device)
        graph = backend.jit(tf.sin).get_concrete_function(x).graph
        used = {op.type for op in graph.get_operations() if op.inputs}
        assert "AsString" not in inventory
        # Being listed is not the same as having an effect: see the runtime checks.
        assert {"Assert", "CheckNumerics"} <= inventory
    else:
        from jax.extend.core import primitives

        inventory = {value for name, value in vars(primitives).items() if name.endswith("_p")}
        used = {equation.primitive for equation in jax.make_jaxpr(backend.jit(lax.sin))(x).eqns}
    backend.observe(f"{len(inventory)} ops")
    assert used and used <= inventory
