"""TensorFlow's side of `set_error_if`: the `Framework` protocol of `jitconform.runtime.frameworks`."""

import os
from types import FrameType
from typing import Any

import tensorflow as tf

from jitconform.backends.tf.error_variable import calling_threads_handle
from jitconform.runtime import api
from jitconform.runtime.check import CallSite
from jitconform.runtime.codes import NO_ERROR

_NOT_THE_USER = (os.path.dirname(tf.__file__) + os.sep, api.__file__, __file__)


def is_tracing() -> bool:
    return not tf.executing_eagerly()


def is_traced(value: object) -> bool:
    return bool(tf.is_symbolic_tensor(value) or (isinstance(value, tf.Variable) and is_tracing()))


def dtype_name(traced: Any) -> str:
    return str(traced.dtype.name)


def call_site(caller: FrameType) -> CallSite:
    # AutoGraph runs a rewritten copy of the user's function from a temporary file. The stack that an op
    # records is translated back to the original.
    for frame in reversed(tf.constant(0).op.traceback):
        if not frame.filename.startswith(_NOT_THE_USER):
            return CallSite(frame.filename, frame.lineno, frame.name)
    return CallSite.of(caller)


def stage(pred: Any, code: int) -> None:
    handle = calling_threads_handle()
    stored = tf.raw_ops.ReadVariableOp(resource=handle, dtype=tf.int64)
    is_first = tf.logical_and(tf.reduce_any(pred), tf.equal(stored, NO_ERROR))
    update = tf.where(is_first, tf.constant(code, tf.int64), tf.constant(NO_ERROR, tf.int64))
    # A maximum, because with an assignment a passing check that runs alongside a failing one, as in a
    # parallel `tf.data` map, could write its stale "no error" over the code.
    tf.raw_ops.ResourceScatterMax(resource=handle, indices=[0], updates=update)
