"""`set_error_if` in TensorFlow. This module implements `jitconform.runtime.api.TracingSupport`.

Each thread has a variable on each device that holds its error code. A traced function looks that variable up at
each call, so threads share one trace. Nothing of TensorFlow's is patched.
"""

import os
from types import FrameType
from typing import Any
from weakref import WeakSet

import tensorflow as tf

from jitconform.runtime import api
from jitconform.runtime.pending import NO_ERROR, CallSite, pending
from jitconform.runtime.tf import private

_NOT_THE_USER = (os.path.dirname(tf.__file__) + os.sep, api.__file__, __file__)
# int64, because TensorFlow keeps int32 variables on the host, out of reach of code compiled for a GPU.
_STATE = tf.TensorSpec([1], tf.int64)
_UNSAVEABLE = "A function that calls set_error_if cannot be saved: its errors belong to this process."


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
    handle = _calling_threads_handle()
    stored = tf.raw_ops.ReadVariableOp(resource=handle, dtype=tf.int64)
    is_first = tf.logical_and(tf.reduce_any(pred), tf.equal(stored, NO_ERROR))
    update = tf.where(is_first, tf.constant(code, tf.int64), tf.constant(NO_ERROR, tf.int64))
    # Store a maximum. With an assignment, a passing check that runs alongside a failing one, as in a parallel `tf.data`
    # map, could write its stale "no error" over the code.
    tf.raw_ops.ResourceScatterMax(resource=handle, indices=[0], updates=update)


class _VariableStore:
    def __init__(self) -> None:
        self.variable = tf.Variable([NO_ERROR], dtype=_STATE.dtype, trainable=False)
        _stores.add(self)

    def take(self) -> int:
        with tf.init_scope():
            (code,) = self.variable.numpy()
            if code != NO_ERROR:
                self.variable.assign([NO_ERROR])
        return int(code)


_stores: WeakSet[_VariableStore] = WeakSet()


def holds_errors(handle: Any) -> bool:
    """Return whether a resource handle belongs to the variable that holds some thread's error code."""
    return any(store.variable.handle is handle for store in list(_stores))


def _calling_threads_handle() -> Any:
    """Return the handle of this thread's variable or, while tracing, a placeholder for each later caller's handle.

    TensorFlow calls this again whenever a function with a check is called. So the refusals also apply to a function
    that was traced earlier, in a context where checks are allowed.
    """
    _refuse_where_errors_get_lost()
    if not tf.executing_eagerly():
        return private.capture_variable_at_call_time(_calling_threads_handle, _STATE, _UNSAVEABLE)
    # A compiled function can only reach variables on its own device. This op is placed on that same device.
    device = tf.raw_ops.Fill(dims=[1], value=tf.constant(NO_ERROR, _STATE.dtype)).device
    return pending.store((_VariableStore, device), _VariableStore).variable.handle


def _refuse_where_errors_get_lost() -> None:
    if tf.distribute.has_strategy():
        raise NotImplementedError(
            "set_error_if cannot be used under a tf.distribute strategy, whose replicas run on threads "
            "and devices of their own. Return the predicate from the replicas and check it outside."
        )
    if tf.executing_eagerly():
        return
    if not tf.inside_function():
        raise NotImplementedError("set_error_if cannot be used in a session's graph. Use tf.function.")
    if private.drops_side_effects():
        raise NotImplementedError(
            "set_error_if cannot be used where TensorFlow drops side effects, such as the backward function "
            "of a tf.custom_gradient whose tape is outside the tf.function. Move the tape inside."
        )
    if private.inside_vectorized_map():
        raise NotImplementedError(
            "set_error_if cannot be used inside tf.vectorized_map, which would check only the first "
            "element. Return the predicate from the mapped function and check it outside, or use tf.map_fn."
        )
    if private.inside_loop_condition():
        raise NotImplementedError(
            "set_error_if cannot be used in the condition of a TensorFlow loop, where XLA allows no "
            "writes. Move the check into the body of the loop."
        )
