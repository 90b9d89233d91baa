"""`speed=True`. No test here depends on how long anything really takes."""

from itertools import cycle

import jax.numpy as jnp
import numpy as np
import pytest
import tensorflow as tf

import jitconform as jc
from jitconform.backends.protocol import TimedCalls
from jitconform.checks import speed
from jitconform.model.wording import timed


def on_a_made_up_clock(monkeypatch, with_xla, without):
    """Each takes its first time at the first call, and then its others in turn."""
    now, order = [0.0], []
    monkeypatch.setattr(speed, "perf_counter", lambda: now[0])

    def contender(name, first, *later):
        times = cycle(later)

        def call():
            now[0] += next(times) if name in order else first
            order.append(name)

        return call

    return speed.of(TimedCalls(contender("x", *with_xla), contender("p", *without))), "".join(order)


def test_it_pays_once_the_calls_have_saved_the_compile(monkeypatch):
    found, order = on_a_made_up_clock(monkeypatch, (10.25, 0.25), (2.75, 0.75))
    assert (found.compile, found.with_xla.median, found.without_xla.median, found.pays_after) == (10, 0.25, 0.75, 20)
    assert order == "xpxp" + "xppxxppxxp"


@pytest.mark.parametrize(("with_xla", "words"), [((9, 2), "it is slower"), ((9, 0.5, 1.5), "within the spread")])
def test_a_difference_inside_the_spread_is_not_claimed(monkeypatch, with_xla, words):
    found, _ = on_a_made_up_clock(monkeypatch, with_xla, (1, 1))
    assert found.pays_after is None and words in next(timed(found))


def test_jax_reports_memory_and_the_verdict_is_the_same():
    options = {"jax": lambda x, n: jnp.tanh(x) * n, "args": (np.ones(1000, np.float32), 2), "checks": "values"}
    (plain,), (with_speed,) = (jc.check(**options, speed=wanted).results for wanted in (False, True))
    assert plain == with_speed and plain.speed is None
    assert with_speed.speed.peak_bytes >= 8000
    assert with_speed.speed.recompiles == ("each new shape of x", "each new value of n")


def test_tensorflow_says_which_values_are_compiled_in_and_keeps_its_variables():
    calls = tf.Variable(0.0)

    def summed(x, axis, offset):
        return tf.reduce_sum(x, axis) + tf.cast(offset, x.dtype) + calls.assign_add(1)

    args = np.ones((2, 2), np.float32), np.int32(0), np.int32(3)
    report = jc.check(tf=summed, args=args, checks="values", speed=True)
    assert "each new value of axis" in report.results[0].speed.recompiles and "with XLA" in str(report)
    assert calls == 0
