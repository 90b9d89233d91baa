"""What holds in both frameworks, and between them."""

import gc
import pickle
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tensorflow as tf

from jitconform.runtime import RuntimeCheckError, isolated, raise_if_error, set_error_if
from jitconform.runtime.pending import RuntimeCheck


@dataclass(frozen=True)
class Compiler:
    jit: Callable
    array: Callable
    cond: Callable
    live_state: Callable[[], int]


def count(kind):
    gc.collect()
    return sum(issubclass(type(each), kind) for each in gc.get_objects())


TF = Compiler(tf.function(jit_compile=True), tf.constant, tf.cond, lambda: count(tf.Variable))
JAX = Compiler(jax.jit, jnp.asarray, jax.lax.cond, lambda: len(jax.live_arrays()))
GOOD, BAD = np.float32([1, 2]), np.float32([1, -2])


@pytest.fixture(params=[TF, JAX], ids=["tf", "jax"])
def compiler(request):
    return request.param


@pytest.fixture(autouse=True)
def no_error_leaks_between_tests():
    with isolated():
        yield


def checking(message="negative", traces=None):
    def checked(x):
        if traces is not None:
            traces.append(message)
        set_error_if(x < 0, message)
        return x + 1

    return checked


def pending_message():
    try:
        raise_if_error()
    except RuntimeCheckError as error:
        return str(error)
    return None


def on_a_new_thread(function):
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(function).result()


def test_any_element_sets_the_error_and_raising_clears_it(compiler):
    compiled = compiler.jit(checking())
    compiled(GOOD)
    assert pending_message() is None
    np.testing.assert_array_equal(compiled(BAD), BAD + 1)
    compiled(GOOD)
    assert [pending_message(), pending_message()] == ["negative", None]


def test_first_error_wins_within_a_call_and_across_calls(compiler):
    @compiler.jit
    def two_checks(x):
        set_error_if(x < -10, "very negative")
        set_error_if(x < 0, "negative")

    two_checks(10 * BAD)
    assert pending_message() == "very negative"
    two_checks(BAD)
    two_checks(10 * BAD)
    assert pending_message() == "negative"


def test_first_error_wins_between_frameworks():
    setters = {"tf": TF.jit(checking("tf")), "jax": JAX.jit(checking("jax")), "numpy": checking("numpy")}
    for first in setters:
        for second in setters:
            setters[second](GOOD)
            setters[first](BAD)
            setters[second](BAD)
            assert [pending_message(), pending_message()] == [first, None]


@pytest.mark.parametrize("compiled", [True, False], ids=["compiled", "eager"])
def test_traceback_ends_at_the_check(compiler, compiled):
    def guarded(x):
        if x.shape:
            set_error_if(x < 0, "this line")

    (compiler.jit(guarded) if compiled else guarded)(compiler.array(BAD))
    with pytest.raises(ValueError, match="this line") as caught:
        raise_if_error()
    last = traceback.extract_tb(caught.tb)[-1]
    assert (last.filename, last.name, last.line) == (__file__, "guarded", 'set_error_if(x < 0, "this line")')
    assert last.line in "".join(traceback.format_exception(caught.value))
    assert last.line in str(caught.getrepr(style="short"))


def test_raising_while_tracing_is_refused_and_keeps_the_error(compiler):
    def raises_too_early(x):
        raise_if_error()

    set_error_if(True, "kept")
    with pytest.raises(ValueError, match="while tracing"):
        compiler.jit(raises_too_early)(GOOD)
    assert pending_message() == "kept"


@pytest.mark.parametrize("kind", [bool, np.bool_, lambda value: [False, value], tf.constant, jnp.asarray])
def test_concrete_predicate(kind):
    set_error_if(kind(False), "false")
    set_error_if(kind(True), "true")
    assert pending_message() == "true"


def test_empty_predicate_sets_nothing(compiler):
    compiler.jit(checking())(BAD[:0])
    assert pending_message() is None


def test_constant_predicate_fires_each_time_it_is_reached_and_not_when_traced(compiler):
    def unreachable():
        set_error_if(False, "never")
        set_error_if(True, "reached")
        return 1.0

    compiled = compiler.jit(lambda taken: compiler.cond(taken, unreachable, lambda: 0.0))
    messages = []
    for taken in (False, True, True):
        compiled(np.bool_(taken))
        messages.append(pending_message())
    assert messages == [None, "reached", "reached"]


def test_predicate_must_be_boolean(compiler):
    def not_a_comparison(x):
        set_error_if(x, "message")

    for function in (not_a_comparison, compiler.jit(not_a_comparison)):
        with pytest.raises(TypeError, match=r"boolean predicate.*float32"):
            function(compiler.array(GOOD))


@pytest.mark.parametrize("pred", [1, None, "yes"])
def test_truthiness_is_not_enough(pred):
    with pytest.raises(TypeError, match="boolean predicate"):
        set_error_if(pred, "message")


def test_message_must_be_a_string():
    with pytest.raises(TypeError, match="string"):
        set_error_if(False, b"bytes")


@pytest.mark.parametrize("message", ["", "{0} %s\n\0 \N{SNOWMAN} \udc80"], ids=["empty", "awkward"])
def test_message_is_any_text(compiler, message):
    compiler.jit(checking(message))(BAD)
    with pytest.raises(RuntimeCheckError) as caught:
        raise_if_error()
    assert pickle.loads(pickle.dumps(caught.value)).args == (message,)


def test_threads_share_one_trace_but_not_their_errors(compiler):
    traces = []
    compiled = compiler.jit(checking(traces=traces))
    compiled(GOOD)
    everyone_has_run = threading.Barrier(4, timeout=60)

    def work(x):
        messages = set()
        for _ in range(10):
            compiled(x)
            everyone_has_run.wait()
            messages.add(pending_message())
        return messages

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, [GOOD, BAD] * 2)) == [{None}, {"negative"}] * 2
    assert pending_message() is None
    assert len(traces) == 1


def test_error_of_a_finished_thread_reaches_no_other(compiler):
    compiled = compiler.jit(checking())
    on_a_new_thread(lambda: compiled(BAD))
    compiled(GOOD)
    assert pending_message() is None
    assert on_a_new_thread(lambda: (compiled(GOOD), pending_message()))[1] is None


def test_isolated_hides_the_earlier_error_and_drops_its_own(compiler):
    traces = []
    outer, inner = compiler.jit(checking("outer")), compiler.jit(checking("inner", traces))
    outer(BAD)
    with isolated():
        assert pending_message() is None
        inner(BAD)
        assert pending_message() == "inner"
    with pytest.raises(KeyError), isolated():
        inner(BAD)
        raise KeyError
    assert [pending_message(), pending_message()] == ["outer", None]
    assert len(traces) == 1


def test_calls_retraces_and_threads_do_not_grow_memory(compiler):
    compiled = compiler.jit(checking("bounded"))

    def counts_after(sizes):
        for size in sizes:
            compiled(np.full(size, -1, np.float32))
            on_a_new_thread(lambda: compiled(BAD))
            with isolated():
                set_error_if(True, f"eager {size}")
                compiled(BAD)
        assert pending_message() == "bounded"
        return count(RuntimeCheck), compiler.live_state()

    assert counts_after([2]) == counts_after([3, 4, 5] * 5)


def test_the_memory_counts_can_grow(compiler):
    compiled = compiler.jit(checking(f"a message that only {compiler} uses"))
    compiler.jit(checking())(GOOD)
    checks, state = count(RuntimeCheck), compiler.live_state()
    with ThreadPoolExecutor(1) as lingering:
        lingering.submit(lambda: compiled(BAD) is None).result()
        assert count(RuntimeCheck) == checks + 1
        assert compiler.live_state() > state
