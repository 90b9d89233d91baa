"""Python state that tracing freezes shows, and nothing of the user's is changed, from any thread."""

import itertools
import random
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import jax.numpy as jnp
import numpy as np
import pytest
import tensorflow as tf

import jitconform as jc
from jitconform.backends.jax import calls

X = np.float32([[0.3, -1.2, 2.1], [0.7, 0.1, -0.4]])
either = pytest.mark.parametrize("framework", ["tf", "jax"])


def counting():
    calls = itertools.count(1)
    return lambda x: x / next(calls)


def from_a_generator():
    rng = np.random.default_rng(0)
    return lambda x: x + np.float32(rng.normal())


STATEFUL = {
    "counter": counting,
    "NumPy's noise": lambda: lambda x: x + np.random.normal(size=x.shape).astype(np.float32),
    "Python's noise": lambda: lambda x: x * random.random(),
    "a generator's noise": from_a_generator,
}


@either
@pytest.mark.parametrize("wrapped", [False, True], ids=["plain", "wrapped"])
@pytest.mark.parametrize("make", STATEFUL.values(), ids=STATEFUL)
def test_python_state_that_tracing_freezes_diverges(framework, make, wrapped):
    function = jc.Backend(framework, "cpu").jit(make()) if wrapped else make()
    (result,) = jc.check(**{framework: function}, args=(X,), checks="values").results
    assert (result.outcome, result.faults[0].kind, result.blame) == ("diverges", "frozen-state", "tracing")


@either
def test_python_state_that_does_not_reach_the_result_is_no_fault(framework):
    calls = []
    jc.assert_conforms(**{framework: lambda x: calls.append(len(calls)) or x * 2}, args=(X,), strict=True)


def test_noise_that_is_drawn_as_the_function_runs_is_not_frozen():
    (result,) = jc.check(tf=lambda x: (x * 2, tf.nn.dropout(x, 0.5)), args=(X,), checks="values").results
    assert result.ok


def test_a_second_call_is_judged_too(monkeypatch):
    launch = calls.launch

    def drifting(step):
        count = itertools.count()
        monkeypatch.setattr(calls, "launch", lambda *given: launch(*given) + step * next(count))
        return jnp.sin

    first, second = (jc.check(jax=drifting(step), args=(X,), checks="values").results[0] for step in (0, 1))
    assert first.outcome == "conforms" and second.message.endswith("(at the second call)")


def test_generators_are_rewound():
    rng, legacy, python = np.random.default_rng(1), np.random.RandomState(1), random.Random(1)
    jc.check(jax=lambda x: x * rng.random() * legacy.rand() * python.random(), args=(X,))
    fresh = np.random.default_rng(1).random(), np.random.RandomState(1).rand(), random.Random(1).random()
    assert (rng.random(), legacy.rand(), python.random()) == fresh


def test_a_variable_is_put_back_although_the_function_cannot_be_traced():
    total, generator = tf.Variable(1.0), tf.random.Generator.from_seed(1)
    state = generator.state.numpy()

    def function(x):
        total.assign_add(generator.normal([]))
        return x.numpy() * 2

    assert not jc.check(tf=function, args=(X,)).ok
    assert total.numpy() == 1 and (generator.state.numpy() == state).all()


class Caching:
    def __init__(self):
        self.table, self.total = None, jnp.zeros(3)

    def __call__(self, x):
        if self.table is None:
            self.table = jnp.arange(3.0) + 1
        self.total = self.total + x.sum(0)
        return x * self.table


def test_an_object_keeps_no_tracer_and_gets_its_arrays_back():
    layer = Caching()
    before = layer.total
    (result,) = jc.check(jax=layer, args=(X,), checks="values").results
    assert result.caveats == ("state-unchecked",) and "total" in result.caveat_messages[0]
    assert layer.total is before and layer(X).tolist() == (X * [1, 2, 3]).astype(np.float32).tolist()


def test_threads_get_the_serial_verdicts_and_leave_the_settings():
    def verdicts(bug):
        def function(x):
            return tf.tanh(x) * (2 + bug * (not tf.config.functions_run_eagerly()))

        return [result.outcome for result in jc.check(tf=function, jax=lambda x: jnp.tanh(x) * 2, args=(X,)).results]

    bugs, tf32 = [0, 1] * 2, tf.config.experimental.tensor_float_32_execution_enabled()
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(verdicts, bugs)) == [verdicts(0), verdicts(1)] * 2
    assert "diverges" in verdicts(1) and "diverges" not in verdicts(0)
    assert not tf.config.functions_run_eagerly() and tf.config.experimental.tensor_float_32_execution_enabled() == tf32


@pytest.mark.parametrize("draw", [np.random.random, random.random], ids=["numpy", "python"])
def test_another_threads_draws_are_not_rewound(draw):
    drawn, stop = [], threading.Event()

    def keep_drawing():
        while not stop.wait(0.0005):
            drawn.append(draw())

    (thread := threading.Thread(target=keep_drawing)).start()
    try:
        jc.assert_conforms(jax=jnp.tanh, args=(X,))
    finally:
        stop.set()
        thread.join()
    assert len(set(drawn)) == len(drawn) > 10


def test_a_thread_that_only_waits_does_not_stop_the_rewinding():
    stop = threading.Event()
    (thread := threading.Thread(target=stop.wait)).start()
    jc.check(jax=jnp.tanh, args=(X,), checks="values")  # By now the thread is asleep.
    np.random.seed(4)
    jc.check(jax=lambda x: x * np.random.random(), args=(X,), checks="values")
    stop.set()
    thread.join()
    assert np.random.random() == np.random.RandomState(4).random()


COUNTERS_BESIDE_A_LOOP = """
import numpy as np, tensorflow as tf, jitconform as jc

counters = [tf.Variable(np.zeros(4, np.float32), trainable=False) for _ in range(40)]
for counter in counters[::2]:
    tf.gather(counter, 0)  # From then on, a read of it is a copy.

def counted_loop(x):
    for counter in counters:
        counter.assign_add(tf.ones(4))
    return tf.while_loop(lambda _: True, lambda h: [tf.tanh(h + x)], [x], maximum_iterations=5)[0]

(result,) = jc.check(tf=counted_loop, args=(np.float32([0.1, 0.2]),), checks="gradients").results
assert result.caveats == ("gradient-outside",) and "TensorList crossing" in str(result.gaps), result
assert not np.any([counter.numpy() for counter in counters])
"""


def test_a_compiled_call_that_raises_after_it_ran_frees_no_variable():
    """The gradient from outside is such a call. This has a process of its own, since a failure corrupts the heap."""
    run = subprocess.run([sys.executable, "-c", COUNTERS_BESIDE_A_LOOP], capture_output=True, text=True, timeout=300)
    assert run.returncode == 0, run.stderr
