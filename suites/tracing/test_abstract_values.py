"""A traced value has a shape and a dtype, but no contents."""

from types import ModuleType

import numpy as np
import pytest

import jitconform as jc

from .. import constructs
from ..frameworks import jax, tf

pytestmark = pytest.mark.jit_depth("default")

NEGATIVE = np.array(-3.0, np.float32)


def fold(x):
    if x < 0:
        return -x
    return x


# Branching

# AutoGraph turns the `if` into a `tf.cond`.
branching_on_a_traced_value = jc.case(
    tf=fold,
    jax=fold,
    reference=np.abs,
    args=(NEGATIVE,),
    checks="values",
    expect={"jax": jc.refused("TracerBoolConversionError", phase="trace")},
)


def branching_refused(backend):
    if backend.name == "tf":
        return pytest.raises(tf.errors.OperatorNotAllowedInGraphError, match="as a Python `bool`")
    return pytest.raises(jax.errors.TracerBoolConversionError)


@jc.behaviour
def branching_without_autograph_is_refused(backend):
    compiled = backend.jit(fold, **backend.pick(tf={"autograph": False}, jax={}))
    with branching_refused(backend):
        compiled(backend.array(NEGATIVE))


@jc.behaviour
def branching_in_a_function_without_source_is_refused(backend):
    with branching_refused(backend):
        backend.jit(eval("lambda x: -x if x < 0 else x"))(backend.array(NEGATIVE))


@jc.behaviour(frameworks=["tf"])
def autograph_warns_and_gives_up_on_twin_lambdas(backend, caplog):
    """It finds a lambda's source by its line and its parameters."""
    twin, _ = lambda x: -x if x < 0 else x, lambda x: x
    with branching_refused(backend):
        backend.jit(twin)(backend.array(NEGATIVE))
    assert "multiple definitions with identical signatures" in caplog.text


@jc.behaviour
def branching_on_a_static_argument_works(backend):
    compiled = backend.jit(fold, **backend.pick(tf={"autograph": False}, jax={"static_argnums": 0}))
    assert [backend.numpy(compiled(x)) for x in (-3.0, 2.0)] == [3, 2]


@jc.behaviour
def branching_works_under_a_gradient_that_is_not_compiled(backend):
    assert backend.numpy(constructs.of(backend).grad(fold)(backend.array(NEGATIVE))) == -1


@jc.behaviour
def branching_on_a_shape_works(backend):
    compiled = backend.jit(lambda x: -x if x.shape[0] > 1 else x)
    assert [backend.numpy(compiled(backend.array(x))).tolist() for x in ([1], [1, 2])] == [[1], [-1, -2]]


# Conversion


def through_numpy(x):
    return x * np.asarray(x)


conversion_to_numpy_is_refused = jc.case(
    tf=through_numpy,
    jax=through_numpy,
    args=(NEGATIVE,),
    expect={
        "tf": jc.refused("NotImplementedError", phase="trace", match="Cannot convert a symbolic tf.Tensor"),
        "jax": jc.refused("TracerArrayConversionError", phase="trace"),
    },
)

asking_for_the_contents_is_refused = jc.case(
    tf=lambda x: x * x.numpy(),
    jax=lambda x: x * x.item(),
    args=(NEGATIVE,),
    expect={
        "tf": jc.refused("AttributeError", phase="trace", match="no attribute 'numpy'"),
        "jax": jc.refused("ConcretizationTypeError", phase="trace"),
    },
)


def through_float(x):
    return x * float(x)


# AutoGraph turns `float` into a cast.
conversion_to_float = jc.case(
    tf=through_float,
    jax=through_float,
    reference=np.square,
    args=(NEGATIVE,),
    checks="values",
    expect={"jax": jc.refused("ConcretizationTypeError", phase="trace", match="float")},
)


@jc.behaviour(frameworks=["tf"])
def conversion_to_float_without_autograph_is_refused(backend):
    with pytest.raises(TypeError, match="SymbolicTensor"):
        backend.jit(through_float, autograph=False)(backend.array(NEGATIVE))


@jc.behaviour
def formatting_shows_the_tracer_and_not_the_value(backend):
    texts = []
    backend.jit(lambda x: texts.append(f"{x}"))(backend.array(12345))
    (text,) = texts
    assert backend.pick(tf="Tensor", jax="Tracer") in text and "12345" not in text


# Leaks


@jc.behaviour
def using_a_leaked_tracer_is_refused(backend):
    leaked = []
    compiled = backend.jit(lambda x: leaked.append(x + 1))
    with backend.eagerly():
        compiled(backend.array(1))
    compiled(backend.array(1))
    value, tracer = leaked
    assert backend.numpy(value * 2) == 4
    error = TypeError if backend.name == "tf" else jax.errors.UnexpectedTracerError
    with pytest.raises(error, match=backend.pick(tf="out of scope", jax="unexpected tracer")):
        tracer * 2


@jc.behaviour
def a_value_cannot_leave_a_branch_through_python(backend):
    leaked, cond = [], constructs.of(backend).cond

    def function(x):
        cond(x > 0, lambda: (leaked.append(x + 1), x)[1], lambda: x)
        return leaked[0] * 2

    with pytest.raises(Exception, match=backend.pick(tf="out of scope", jax="unexpected tracer")) as raised:
        backend.jit(function)(backend.array(1))
    assert raised.typename == backend.pick(tf="InaccessibleTensorError", jax="UnexpectedTracerError")


@jc.behaviour(frameworks=["jax"])
def the_leak_checker_refuses_the_leak_itself(backend):
    # The checker scans the heap for each link between the tracer and a module, so keep that chain short.
    module = ModuleType("leaks")
    with jax.checking_leaks():
        backend.jit(lambda x: x + 1)(backend.array(1))
        with pytest.raises(Exception, match="Leaked trace"):
            backend.jit(lambda x: setattr(module, "leaked", x))(backend.array(1))
