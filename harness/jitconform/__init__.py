"""Conformance tests for `tf.function(jit_compile=True)` and `jax.jit`.

The names below are the public API. The modules that they come from are not part of it.

PYTEST_DONT_REWRITE: `jitconform run` imports this package before pytest could rewrite it.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jitconform.api.behaviours import Backend as Backend
    from jitconform.api.behaviours import behaviour as behaviour
    from jitconform.api.declarations import case as case
    from jitconform.api.declarations import catalogue as catalogue
    from jitconform.api.expectations import raises as raises
    from jitconform.api.expectations import refused as refused
    from jitconform.api.expectations import tolerance as tolerance
    from jitconform.api.immediate import assert_conforms as assert_conforms
    from jitconform.api.immediate import check as check
    from jitconform.api.replicated import ReplicaError as ReplicaError
    from jitconform.api.replicated import assert_replicas_conform as assert_replicas_conform
    from jitconform.devices.assignment import DeviceAssignment as DeviceAssignment
    from jitconform.model.errors import CaseError as CaseError
    from jitconform.model.generators import booleans as booleans
    from jitconform.model.generators import floats as floats
    from jitconform.model.generators import integers as integers
    from jitconform.runtime import raise_if_error as raise_if_error
    from jitconform.runtime import set_error_if as set_error_if

# pytest imports this package in every project that has it installed, so nothing is loaded until it is used.
_EXPORTS = {
    "api.behaviours": ("Backend", "behaviour"),
    "api.declarations": ("case", "catalogue"),
    "api.expectations": ("raises", "refused", "tolerance"),
    "api.immediate": ("assert_conforms", "check"),
    "api.replicated": ("ReplicaError", "assert_replicas_conform"),
    "devices.assignment": ("DeviceAssignment",),
    "model.errors": ("CaseError",),
    "model.generators": ("booleans", "floats", "integers"),
    "runtime": ("raise_if_error", "set_error_if"),
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'jitconform' has no attribute {name!r}")
    return getattr(import_module(f"jitconform.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
