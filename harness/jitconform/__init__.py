"""Conformance tests for `tf.function(jit_compile=True)` and `jax.jit`.

The names below are the public API. The modules that they come from are not part of it.

PYTEST_DONT_REWRITE: `jitconform run` imports this package before pytest could rewrite it.
"""

from importlib import import_module
from typing import TYPE_CHECKING

# pytest imports this package in every project that has it installed, so nothing is loaded until it is used.
_EXPORTS = {
    "api.behaviours": ("Backend", "behaviour"),
    "api.declarations": ("case", "catalogue"),
    "api.expectations": ("raises", "refused", "tolerance"),
    "api.immediate": ("ConformanceError", "Report", "assert_conforms", "check"),
    "api.own_ops": ("op",),
    "api.replicated": ("ReplicaError", "assert_replicas_conform"),
    "model.assignment": ("DeviceAssignment",),
    "model.errors": ("CaseError",),
    "model.generators": ("booleans", "floats", "integers"),
    "model.result": ("Outcome", "Result"),
    "targets.both_backends": ("check_backends",),
    "runtime": ("RuntimeCheckError", "raise_if_error", "set_error_if"),
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}

if TYPE_CHECKING:
    from jitconform.api.behaviours import Backend as Backend
    from jitconform.api.behaviours import behaviour as behaviour
    from jitconform.api.declarations import case as case
    from jitconform.api.declarations import catalogue as catalogue
    from jitconform.api.expectations import raises as raises
    from jitconform.api.expectations import refused as refused
    from jitconform.api.expectations import tolerance as tolerance
    from jitconform.api.immediate import ConformanceError as ConformanceError
    from jitconform.api.immediate import Report as Report
    from jitconform.api.immediate import assert_conforms as assert_conforms
    from jitconform.api.immediate import check as check
    from jitconform.api.own_ops import op as op
    from jitconform.api.replicated import ReplicaError as ReplicaError
    from jitconform.api.replicated import assert_replicas_conform as assert_replicas_conform
    from jitconform.model.assignment import DeviceAssignment as DeviceAssignment
    from jitconform.model.errors import CaseError as CaseError
    from jitconform.model.generators import booleans as booleans
    from jitconform.model.generators import floats as floats
    from jitconform.model.generators import integers as integers
    from jitconform.model.result import Outcome as Outcome
    from jitconform.model.result import Result as Result
    from jitconform.runtime import RuntimeCheckError as RuntimeCheckError
    from jitconform.runtime import raise_if_error as raise_if_error
    from jitconform.runtime import set_error_if as set_error_if
    from jitconform.targets.both_backends import check_backends as check_backends

    __version__: str
else:
    # Hidden from type checkers, which would take any misspelt name to come from here.
    def __getattr__(name: str) -> object:
        if name == "__version__":
            return import_module("importlib.metadata").version("jitconform")
        if name not in _HOMES:
            raise AttributeError(f"module 'jitconform' has no attribute {name!r}")
        return getattr(import_module(f"jitconform.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]

    __all__ = sorted(_HOMES)
