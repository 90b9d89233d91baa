"""The variable that holds a thread's error code, and how a traced function finds it at each call."""

from typing import Any

import tensorflow as tf

from jitconform.backends.tf import private
from jitconform.runtime.codes import NO_ERROR
from jitconform.runtime.pending import pending

# int64, because TensorFlow keeps int32 variables on the host, out of reach of code compiled for a GPU.
_STATE = tf.TensorSpec([1], tf.int64)
_UNSAVEABLE = "A function that calls set_error_if cannot be saved: its errors belong to this process."


class _VariableSlot:
    def __init__(self) -> None:
        self.variable = tf.Variable([NO_ERROR], dtype=_STATE.dtype, trainable=False)

    def take(self) -> int:
        with tf.init_scope():
            (code,) = self.variable.numpy()
            if code != NO_ERROR:
                self.variable.assign([NO_ERROR])
        return int(code)


def calling_threads_handle() -> Any:
    """The handle of this thread's variable or, while tracing, a stand-in for that of each later caller.

    TensorFlow calls this again whenever a function with a check is called, so the refusals also reach a
    function that was traced earlier, somewhere harmless.
    """
    _refuse_where_errors_get_lost()
    if not tf.executing_eagerly():
        return private.capture_variable_at_call_time(calling_threads_handle, _STATE, _UNSAVEABLE)
    # A compiled function can only reach variables on its own device, which is where this op lands.
    device = tf.raw_ops.Fill(dims=[1], value=tf.constant(NO_ERROR, _STATE.dtype)).device
    return pending.lend((_VariableSlot, device), _VariableSlot).variable.handle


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
