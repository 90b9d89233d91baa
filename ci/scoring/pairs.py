"""What a pair is: a function that builds a call of library code with a planted fault, or without `bug` its honest twin.

It returns the options of `jc.check`, and under `owns` whatever has state and is not among the arguments.
"""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass

import jax
import keras
import numpy as np
import tensorflow as tf


@dataclass(frozen=True)
class Pair:
    build: Callable[[bool], dict]
    reason: str
    """The outcome, kind of divergence or caveat that the fault must get."""
    mention: str
    """What the printed result must contain."""
    keras_backend: str
    counts_calls: bool
    """The fault is a Python counter, which a check does not put back."""


PAIRS: dict[str, Pair] = {}


def fault(reason, mention="", keras_backend="tensorflow", counts_calls=False):
    def register(build):
        PAIRS[build.__name__] = Pair(build, reason, mention, keras_backend, counts_calls)
        return build

    return register


def data(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def compiled(bug):
    """Whether to go wrong now, as a faulty compiler would."""
    return bug and not (tf.config.functions_run_eagerly() or jax.config.jax_disable_jit)


def skewed(x, bug, stop_gradient=jax.lax.stop_gradient):
    """`x`, with a gradient that is 2% too small when compiled with the bug."""
    return x - (x - stop_gradient(x)) * 0.02 if compiled(bug) else x


def sequential(shape, *stack, dtype="float32"):
    return keras.Sequential([keras.Input(shape, dtype=dtype), *stack])


def saved(module):
    with tempfile.TemporaryDirectory() as folder:
        tf.saved_model.save(module, folder)
        return tf.saved_model.load(folder)


STEP = {"checks": ("compiled", "values")}
"""Nobody differentiates a training step."""
