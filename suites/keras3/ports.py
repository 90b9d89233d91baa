"""One piece of Keras code as a port: under the TensorFlow backend, and under the JAX backend."""

import os
import sys
from contextlib import contextmanager
from functools import cache, partial
from importlib import import_module
from math import prod
from unittest import mock

import pytest

import jitconform as jc

from ..frameworks import jax, tf

POOL = jc.floats(640, scale=0.5)
"""What weights are cut from. Their shapes are not known before Keras is imported, and collecting imports nothing."""

_copies = {}


@contextmanager
def keras_under(backend):
    """Keras picks its backend as it is imported, so each has a copy of its own, which is `keras` only in this scope."""
    outer = _take_out_keras()
    sys.modules.update(_copies.get(backend, {}))
    try:
        with mock.patch.dict(os.environ, KERAS_BACKEND=backend):
            keras = import_module("keras")
        yield keras
    finally:
        _copies[backend] = _take_out_keras()
        sys.modules.update(outer)


def _take_out_keras():
    return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] == "keras"}


def port(make, call, args, *, depth="full", **options):
    """`make(keras)` builds an object once, outside any trace. `call(keras, made, *args)` is what is compiled."""

    @cache
    def made(keras):
        with tf.init_scope() if keras.backend.backend() == "tensorflow" else jax.ensure_compile_time_eval():
            return make(keras)

    def function(backend, *args):
        with keras_under(backend) as keras:
            return call(keras, made(keras), *args)

    def under_tf(*args):
        return tf.autograph.experimental.do_not_convert(function)("tensorflow", *args)

    functions = {"tf": under_tf, "jax": partial(function, "jax")}
    case = jc.case(**functions, args=args, dtypes="float32", **options)
    return pytest.param(case, marks=pytest.mark.jit_depth(depth))


def cut_from(pool, keras, variables):
    """Pairs of each float variable and a value for it. What must be positive is."""
    pairs, start = [], 0
    for variable in (each for each in variables if keras.backend.is_float_dtype(each.dtype)):
        value = keras.ops.reshape(pool[start : (start := start + prod(variable.shape))], variable.shape)
        pairs.append((variable, value * value + 0.5 if "variance" in variable.name else value))
    return pairs
