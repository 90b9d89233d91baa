"""Python's `print` belongs to the trace. Staged printing and callbacks run on every call, or are refused."""

import contextlib
import io
from importlib import import_module

import numpy as np
import pytest

import jitconform as jc

from .frameworks import jax, tf
from .uncompilable import unsupported

pytestmark = pytest.mark.jit_depth("default")


def announce(x):
    print("x is", x)
    return x + 1


def tf_announce(x):
    tf.print("x is", x)


@jc.behaviour
def python_print_runs_once_and_sees_an_abstract_value(backend, capsys):
    compiled = backend.jit(lambda x: announce(x))
    assert [backend.numpy(compiled(backend.array(x))) for x in (70, 80)] == [71, 81]
    (line,) = capsys.readouterr().out.splitlines()
    assert line.startswith(backend.pick(tf='x is Tensor("x:0"', jax="x is JitTracer"))
    assert "int32" in line and "70" not in line


@jc.behaviour
def with_the_compiler_disabled_python_print_sees_every_value(backend, capsys):
    with backend.eagerly():
        for x in (70, 80):
            backend.jit(announce)(backend.array(x))
    first, second = capsys.readouterr().out.splitlines()
    assert "70" in first and "80" in second


@jc.behaviour
def staged_printing_runs_on_every_call_or_is_refused(backend, capfd):
    if backend.name == "tf":
        with pytest.raises(tf.errors.InvalidArgumentError, match=r"(?s)unsupported operations.*StringFormat"):
            backend.jit(tf_announce)(backend.array(70))
        backend.observe("refused")
        return
    compiled = backend.jit(lambda x: jax.debug.print("x is {}", x, ordered=True))
    for x in (70, 80, 80):
        compiled(backend.array(x))
    jax.effects_barrier()
    backend.observe("printed")
    assert capfd.readouterr().out.splitlines() == ["x is 70", "x is 80", "x is 80"]


printing_a_constant_is_refused = jc.case(
    tf=lambda x: (tf.print("here"), x)[1], args=(np.array(1, np.int32),), expect=unsupported("PrintV2")
)


@jc.behaviour(frameworks=["tf"])
def without_xla_staged_printing_goes_past_python_to_descriptor_2(backend, capfd):
    plain = tf.function(tf_announce)
    with tf.device("CPU:0"), contextlib.redirect_stderr(io.StringIO()) as redirected:
        plain(backend.array(70))
        plain(backend.array(80))
    assert "x is" not in redirected.getvalue()
    assert "x is 70\nx is 80\n" in capfd.readouterr().err


@jc.behaviour(frameworks=["jax"])
def staged_printing_can_be_redirected(backend):
    with contextlib.redirect_stdout(io.StringIO()) as redirected:
        backend.jit(lambda x: jax.debug.print("x is {}", x))(backend.array(70))
        jax.effects_barrier()
    assert redirected.getvalue() == "x is 70\n"


# JAX's callbacks. TensorFlow's are among the refusals.


class Listener:
    """Functions that return their argument, and pass it to Python on the way."""

    def __init__(self):
        self._heard = []

    @property
    def heard(self):
        jax.effects_barrier()
        return sorted(self._heard)

    def _hear(self, x):
        self._heard.append(x.tolist())
        return x

    def debug_callback(self, x):
        jax.debug.callback(self._hear, x)
        return x

    def io_callback(self, x, **options):
        return import_module("jax.experimental").io_callback(self._hear, x, x, **options)

    def pure_callback(self, x, **options):
        return jax.pure_callback(self._hear, x, x, **options)


@pytest.fixture
def listener():
    return Listener()


def callbacks(*kinds):
    return pytest.mark.parametrize("kind", [f"{kind}_callback" for kind in kinds])


@jc.behaviour(frameworks=["jax"])
@callbacks("debug", "io", "pure")
def a_callback_runs_on_every_call(backend, listener, kind):
    compiled = backend.jit(getattr(listener, kind))
    assert [backend.numpy(compiled(backend.array(x))) for x in (1, 2, 2)] == [1, 2, 2]
    assert listener.heard == [1, 2, 2]


@jc.behaviour(frameworks=["jax"])
@callbacks("debug", "io", "pure")
def only_a_pure_callback_is_dropped_when_its_result_is_unused(backend, listener, kind):
    backend.jit(lambda x: (getattr(listener, kind)(x), -x)[1])(backend.array(1)).block_until_ready()
    assert listener.heard == ([] if kind == "pure_callback" else [1])


@jc.behaviour(frameworks=["jax"])
@callbacks("debug", "io")
def a_vectorised_callback_runs_for_each_element(backend, listener, kind):
    backend.jit(jax.vmap(getattr(listener, kind)))(backend.array([1, 2, 3]))
    assert listener.heard == [1, 2, 3]


@jc.behaviour(frameworks=["jax"])
def an_ordered_callback_cannot_be_vectorised(backend, listener):
    with pytest.raises(ValueError, match="Cannot `vmap` ordered IO callback"):
        backend.jit(jax.vmap(lambda x: listener.io_callback(x, ordered=True)))(backend.array([1, 2]))


@jc.behaviour(frameworks=["jax"])
def a_pure_callback_must_say_how_it_is_vectorised(backend, listener):
    with pytest.raises(NotImplementedError, match="vmap_method"):
        backend.jit(jax.vmap(listener.pure_callback))(backend.array([1, 2]))
    one_by_one = backend.jit(jax.vmap(lambda x: listener.pure_callback(x, vmap_method="sequential")))
    assert backend.numpy(one_by_one(backend.array([1, 2]))).tolist() == listener.heard == [1, 2]


@jc.behaviour(frameworks=["jax"])
def a_debug_callback_runs_under_a_gradient(backend, listener):
    gradient = backend.jit(jax.grad(lambda x: listener.debug_callback(x) ** 2))
    assert backend.numpy(gradient(backend.array(3.0))) == 6
    assert listener.heard == [3]


@jc.behaviour(frameworks=["jax"])
@callbacks("io", "pure")
def other_callbacks_cannot_be_differentiated(backend, listener, kind):
    with pytest.raises(ValueError, match="callbacks do not support JVP"):
        backend.jit(jax.grad(getattr(listener, kind)))(backend.array(3.0))
