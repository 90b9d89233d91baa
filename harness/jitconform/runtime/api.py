"""The two functions that users call."""

import sys
from typing import Any

import numpy as np

from jitconform.runtime import frameworks
from jitconform.runtime.check import CallSite, Check
from jitconform.runtime.codes import encode
from jitconform.runtime.pending import pending, raise_pending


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

    if framework := frameworks.owner_of(pred):
        _require_boolean(framework.dtype_name(pred))
        framework.stage(pred, encode(Check(message, framework.call_site(caller))))
        return

    values = np.asarray(pred)
    _require_boolean(values.dtype.name)
    if not values.any():
        return
    if framework := frameworks.tracing():
        # Known to be true, but not known to be reached: that is for each call to find out.
        framework.stage(True, encode(Check(message, framework.call_site(caller))))
    else:
        pending.set(Check(message, CallSite.of(caller)))


def raise_if_error() -> None:
    """Raise this thread's first error since the last call, and clear it. With none set, do nothing.

    Waits for the thread's compiled calls that contain checks.

    Raises:
        RuntimeCheckError: A `ValueError` whose traceback ends at the `set_error_if` line.
        ValueError: Called while a function is being traced.
    """
    if frameworks.tracing():
        raise ValueError(
            "raise_if_error was called while tracing, before any check has run. "
            "Call it outside the traced function, after that returns."
        )
    raise_pending()


def _require_boolean(dtype: str) -> None:
    if dtype != "bool":
        raise TypeError(f"set_error_if needs a boolean predicate, such as `x < 0`, not one of dtype {dtype}")


# Source-rewriting tracers (AutoGraph) descend into every function that traced code calls, unless it
# carries this mark. The decorator that would set it cannot be had without importing its framework.
for _function in (set_error_if, raise_if_error):
    vars(_function)["autograph_info__"] = None
