"""Behaviours: free-form tests, for what is not a function of arrays."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from types import ModuleType
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar, overload

from jitconform import backends
from jitconform.api.building import choose
from jitconform.model.case import Function
from jitconform.model.dtypes import Array
from jitconform.model.errors import CaseError
from jitconform.model.result import Outcome, Result

# Importing this at run time would load the catalogue and SciPy, which an xdist controller would wait for and never use.
# `Backend` imports `Namespace` late for the same reason.
if TYPE_CHECKING:
    from jitconform.backends.protocol import Driver

T = TypeVar("T")


@dataclass(frozen=True)
class Scope:
    """Where a behaviour runs."""

    frameworks: tuple[str, ...]
    devices: tuple[str, ...]


@overload
def behaviour(test: T, /) -> T: ...
@overload
def behaviour(*, frameworks: Sequence[str] = ..., devices: Sequence[str] = ...) -> Callable[[T], T]: ...
def behaviour(
    test: Any = None,
    /,
    *,
    frameworks: Sequence[str] = tuple(backends.FRAMEWORKS),
    devices: Sequence[str] = backends.DEVICES,
) -> Any:
    """Declare a test that runs in the supervised worker, once for each framework and device.

    A function takes a `Backend` as its parameter `backend`, and may use fixtures and `parametrize`.
    A `unittest` or `absltest` class is for one framework, and runs on the CPU.
    """
    scope = Scope(choose("framework", frameworks, backends.FRAMEWORKS), choose("device", devices, backends.DEVICES))

    def declare(test: Any) -> Any:
        if not callable(test):
            raise CaseError(f"behaviour decorates a function or a class, not {test!r}; use frameworks=")
        test.__test__ = True  # pytest collects it whatever its name.
        test.__jitconform_scope__ = scope
        return test

    return declare if test is None else declare(test)


class Undefined(Exception):
    """Raised by `Backend.undefined` to end a behaviour that the framework cannot do at all."""


class Backend:
    """One framework on one device, as a behaviour sees it. The framework is imported on first use."""

    def __init__(self, name: str, device: str) -> None:
        self.name = name
        """"tf" or "jax"."""
        self.device = device
        """"cpu" or "gpu"."""
        self._result = Result(Outcome.CONFORMS)

    def __repr__(self) -> str:
        return f"Backend({self.name!r}, {self.device!r})"

    @property
    def module(self) -> ModuleType:
        """`tensorflow` or `jax`."""
        return self._driver.module

    def pick(self, **by_framework: T) -> T:
        """Return this framework's alternative: `backend.pick(tf=TypeError, jax=ValueError)`."""
        if self.name not in by_framework:
            raise CaseError(f"backend.pick has no alternative for {self.name}")
        return by_framework[self.name]

    def jit(self, function: Function, **options: Any) -> Any:
        """Return `tf.function(function, jit_compile=True, **options)` or `jax.jit(function, **options)`."""
        return self._driver.jit(function, **options)

    def eagerly(self) -> AbstractContextManager[Any]:
        """Return a scope of `run_functions_eagerly(True)` or `disable_jit()`."""
        return self._driver.eagerly()

    def native(self, portable: Function) -> Function:
        """Convert a portable function to one of this framework's arrays."""
        from jitconform.program.namespace import Namespace, on_machine

        native: Function = on_machine(Namespace(self._driver), portable, self._driver.is_array)
        return native

    def array(self, values: Any, dtype: Any = None) -> Any:
        """Put an array on the device. Without `dtype`, Python numbers become float32 or int32."""
        from jitconform.program.namespace import Namespace

        return Namespace(self._driver).asarray(values, dtype).held

    def numpy(self, array: Any) -> Array:
        """Convert an array or a variable to NumPy."""
        return self._driver.to_numpy(array)

    def observe(self, what: str) -> None:
        """Record briefly what the framework did, whatever the outcome, for comparing frameworks."""
        self._result = replace(self._result, observed=what)

    def differs(self, rule: str) -> None:
        """Record a pass as `differs`, because `rule` leaves the answer unspecified."""
        self._result = replace(self._result, outcome=Outcome.DIFFERS, message=rule)

    def undefined(self, reason: str) -> NoReturn:
        """End the behaviour as `undefined`: the framework cannot do this at all."""
        raise Undefined(reason)

    @property
    def _driver(self) -> "Driver":
        return backends.driver(self.name, self.device)


def take_result(backend: Backend) -> Result:
    """Return what a behaviour has recorded, and reset the backend, which its other parameter sets share."""
    result, backend._result = backend._result, Result(Outcome.CONFORMS)
    return result
