"""The frameworks, behind one protocol. None is imported until its driver is asked for."""

from contextlib import AbstractContextManager
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING

from jitconform.backends import variables
from jitconform.backends.installed import DEVICES, FRAMEWORKS, version, why_missing
from jitconform.model.errors import SetupError

if TYPE_CHECKING:
    from jitconform.backends.protocol import Driver

__all__ = ["DEVICES", "FRAMEWORKS", "caching", "driver", "prepare", "version", "why_missing"]

VIRTUAL_CPUS = 4
"""How many CPU devices a runner gives each framework."""


@cache
def prepare(name: str) -> None:
    """Set a framework up for a process that the harness owns. `check` never does this to its caller."""
    variables.share_gpus()
    try:
        import_module(f"jitconform.backends.{name}.driver").prepare(VIRTUAL_CPUS)
    except Exception as error:
        raise SetupError(f"{FRAMEWORKS[name].title} cannot start: {type(error).__name__}: {error}") from error


@cache
def driver(name: str, device: str, tf32: bool = False) -> "Driver":
    found: Driver = import_module(f"jitconform.backends.{name}.driver").Driver(device, tf32)
    return found


def caching(name: str, cell: str) -> AbstractContextManager[None]:
    """A scope in which a framework stores what it compiles, under keys that do not depend on earlier cells."""
    scope: AbstractContextManager[None] = import_module(f"jitconform.backends.{name}.driver").caching(cell)
    return scope
