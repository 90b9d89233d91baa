"""Finding the framework that is tracing, without importing one that the program has not."""

import sys
from importlib import import_module
from types import FrameType
from typing import Any, Protocol, cast

from jitconform.runtime.check import CallSite


class Framework(Protocol):
    """What a backend's `error_state` module provides."""

    def is_tracing(self) -> bool:
        """Whether operations in this thread are being recorded or transformed rather than run."""

    def is_traced(self, value: object) -> bool:
        """Whether `value` belongs to this framework and has no contents until the program runs."""

    def dtype_name(self, traced: Any) -> str:
        """NumPy's name for the dtype of a traced value."""

    def call_site(self, caller: FrameType) -> CallSite:
        """The line of the user's source that `caller`, a frame seen while tracing, stands for."""

    def stage(self, pred: Any, code: int) -> None:
        """Add to the trace: if any of `pred` holds, store `code` in the running thread's empty slot."""


_ERROR_STATES = {
    "jax": "jitconform.backends.jax.error_state",
    "tensorflow": "jitconform.backends.tf.error_state",
}


def tracing() -> Framework | None:
    """The framework that is tracing in this thread, if one is."""
    return next((framework for framework in _loaded() if framework.is_tracing()), None)


def owner_of(value: object) -> Framework | None:
    """The framework whose traced value this is. None for a value that can be read now."""
    return next((framework for framework in _loaded() if framework.is_traced(value)), None)


def _loaded() -> list[Framework]:
    return [
        cast(Framework, import_module(error_state))
        for package, error_state in _ERROR_STATES.items()
        if sys.modules.get(package)
    ]
