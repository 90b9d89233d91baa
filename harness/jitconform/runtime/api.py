"""`set_error_if` and `raise_if_error`, and how they find the framework that is tracing."""

import sys
from importlib import import_module
from types import FrameType
from typing import Any, Protocol, cast

import numpy as np

from jitconform.model.installed import FRAMEWORKS, imported, why_missing
from jitconform.runtime.pending import CallSite, RuntimeCheck, encode, pending, raise_pending


class TracingSupport(Protocol):
    """The functions that `runtime.tf` and `runtime.jax` each provide."""

    def is_tracing(self) -> bool:
        """Return whether operations in this thread are being recorded or transformed rather than run."""

    def is_traced(self, value: object) -> bool:
        """Return whether `value` belongs to this framework and has no contents until the program runs."""

    def dtype_name(self, traced: Any) -> str:
        """Return NumPy's name for the dtype of a traced value."""

    def call_site(self, caller: FrameType) -> CallSite:
        """Return the line of the user's source that `caller`, a frame seen while tracing, stands for."""

    def stage(self, pred: Any, code: int) -> None:
        """Add ops to the trace that store `code` if any element of `pred` is true and the thread has no error yet."""


def set_error_if(pred: Any, message: str) -> None:
    """Set this thread's error if any element of `pred` is true and no error is set yet.

    Execution carries on; `raise_if_error` reports the error later. Works eagerly and inside
    `tf.function` or `jax.jit`, where the check becomes part of the compiled program.

    Args:
        pred: A boolean of any shape: Python, NumPy, TensorFlow or JAX.
        message: The text of the exception. Under tracing it is fixed when the function is traced.

    Raises:
        TypeError: `pred` is not boolean, or `message` is not a string.
        NotImplementedError: The check is inside a construct that could lose its error.
    """
    if not isinstance(message, str):
        raise TypeError(f"set_error_if needs a string as its message, not {type(message).__name__}")
    caller = sys._getframe(1)

    if framework := next((each for each in _imported() if each.is_traced(pred)), None):
        _require_boolean(framework.dtype_name(pred))
        framework.stage(pred, encode(RuntimeCheck(message, framework.call_site(caller))))
        return

    for name, each in FRAMEWORKS.items():
        if type(pred).__module__.startswith(each.module) and (reason := why_missing(name)):
            raise NotImplementedError(reason)
    values = np.asarray(pred)
    _require_boolean(values.dtype.name)
    if not values.any():
        return
    if framework := _tracing():
        # The predicate is true, but this line may be in a branch that does not run, so the check goes in the trace.
        framework.stage(True, encode(RuntimeCheck(message, framework.call_site(caller))))
    else:
        pending.set(RuntimeCheck(message, CallSite.of(caller)))


def raise_if_error() -> None:
    """Raise this thread's first error since the last call, and clear it. With none set, do nothing.

    Waits for the thread's compiled calls that contain checks.

    Raises:
        RuntimeCheckError: A `ValueError` whose traceback ends at the `set_error_if` line.
        ValueError: Called while a function is being traced.
    """
    if _tracing():
        raise ValueError(
            "raise_if_error was called while tracing, before any check has run. "
            "Call it outside the traced function, after that returns."
        )
    raise_pending()


def _tracing() -> TracingSupport | None:
    """Return the framework that is tracing in this thread, if one is."""
    return next((framework for framework in _imported() if framework.is_tracing()), None)


def _imported() -> list[TracingSupport]:
    """Return the support for each framework that the program has imported itself."""
    return [cast(TracingSupport, import_module(f"jitconform.runtime.{name}")) for name in sorted(imported())]


def _require_boolean(dtype: str) -> None:
    if dtype != "bool":
        raise TypeError(f"set_error_if needs a boolean predicate, such as `x < 0`, not one of dtype {dtype}")


# AutoGraph rewrites every function that traced code calls, unless the function has this attribute. The decorator that
# sets it cannot be used without importing TensorFlow.
for _function in (set_error_if, raise_if_error):
    vars(_function)["autograph_info__"] = None
