"""A user's cases, with every outcome. Each fault is planted, so that no verdict depends on a framework's version."""

import os
import signal
import time
import unittest

import numpy as np
import pytest

import jitconform as jc

TINY, HUGE = np.finfo(np.float32).tiny, np.finfo(np.float32).max


def negated(x):
    return -x


def needs_float32(x):
    assert x.dtype == np.float32
    return x / 3


def wrong_at(*inputs, by=lambda right: right + 1):
    """A case whose reference disagrees with it at every one of these inputs."""
    return jc.case(jax=negated, reference=lambda x: by(-x), args=(np.float32(inputs),), checks=["values"])


@jc.case(args=(jc.floats(4),), dtypes=["float32"])
def double(xp, x):
    return x + x


@pytest.mark.jit_depth("full", dtypes=["float16"])
@jc.case(args=(jc.floats(8),), dtypes=["float16", "float32"], frameworks=["jax"], checks=["values"])
def rounded(xp, x):
    return xp.exp(x)


@jc.case(args=(np.float32([1, 2]), np.float32([3, 4])), frameworks=["jax"], checks=["values"])
def only_in_tensorflow(xp, x, y):
    return xp.xdivy(x, y)


@jc.case(args=(np.float32([TINY / 4, 1, 2, 3]),), frameworks=["jax"], checks=["values"])
def flushes(xp, x):
    return x * 1.5


@jc.case(args=(jc.floats(8),), dtypes=["float32"], frameworks=["jax"], checks=["values"])
def ill_conditioned(xp, x):
    return xp.sin(xp.exp(x * x + 40))


@jc.case(args=(jc.floats(4),), dtypes=["float32"], frameworks=["jax"], checks=["values"])
def misspelt(xp, x):
    return xp.epx(x)


port = jc.case(tf=lambda x: x + 1, jax=lambda x: x + 2, args=(np.float32([1, 2]),), checks=["values"])
branches = jc.case(jax=lambda x: x if x > 0 else -x, args=(np.float32(1),), checks=["values"])
refuses = jc.case(jax=lambda x: x if x > 0 else -x, args=(np.float32(1),), expect=jc.refused(TypeError, phase="trace"))
never_raises = jc.case(jax=negated, args=(np.float32(1),), expect=jc.raises(ValueError))
only_narrow = jc.case(jax=needs_float32, args=(np.float32([1, 3]),), checks=["values"])
hangs = jc.case(jax=lambda x: time.sleep(3600), args=(np.float32(1),), checks=["values"])

# The ledger covers the first of each pair, and just misses the second.
in_range, out_of_range = wrong_at(2, 3), wrong_at(2, 5)
few, many = wrong_at(1, 1), wrong_at(1, 1, 1)
close = wrong_at(1, by=lambda right: right * (1 + 2**-12))
far = wrong_at(1, by=lambda right: right * (1 + 2**-6))
at_specials = wrong_at(np.nan, np.inf, -np.inf, 0.0, by=np.ones_like)
at_minus_zero = wrong_at(-0.0, by=np.ones_like)
at_extremes = wrong_at(TINY / 4, -2 * TINY, 1e-25, -HUGE / 2, by=np.ones_like)
at_middling = wrong_at(1e-10, by=np.ones_like)
in_its_versions, in_other_versions = wrong_at(7), wrong_at(7)

expected = pytest.mark.xfail(reason="excused by a mark")(wrong_at(9))


@jc.behaviour(frameworks=["jax"], devices=["cpu"])
@pytest.mark.parametrize("complaint", ["the known one", "another"])
def asserts(backend, complaint):
    backend.observe("été <b>")
    raise AssertionError(complaint)


@jc.behaviour
def uses_its_backend(backend):
    double_it, x = backend.jit(backend.native(double)), backend.array([1, 2], "float32")
    assert backend.numpy(double_it(x)).tolist() == [2, 4]
    with backend.eagerly():
        assert backend.numpy(double_it(x)).tolist() == [2, 4]
    assert (backend.module.__name__, backend.device) == (backend.pick(tf="tensorflow", jax="jax"), "cpu")
    assert isinstance(backend, jc.Backend)
    if backend.name == "tf":
        backend.undefined("no such notion")
    backend.differs("a rule of my own")


@jc.behaviour(frameworks=["jax"])
def skips(backend):
    pytest.skip("not today")


@jc.behaviour(frameworks=["jax"])
class TestClassic(unittest.TestCase):
    def test_sum(self):
        self.assertEqual(sum([1, 2]), 3)


@jc.behaviour(frameworks=["jax"])
def crashes(backend):
    os.kill(os.getpid(), signal.SIGKILL)
