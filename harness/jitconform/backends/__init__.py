"""The frameworks, behind the interface in `protocol.py`. No framework is imported until its driver is needed."""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np

from jitconform.backends import variables
from jitconform.model.errors import SetupError
from jitconform.model.generators import Generator
from jitconform.model.installed import DEVICES, FRAMEWORKS, imported, version, why_missing
from jitconform.model.nests import Container, Unpack

if TYPE_CHECKING:
    from jitconform.backends.protocol import Driver
    from jitconform.backends.scripts import Dialect

__all__ = ["DEVICES", "FRAMEWORKS", "caching", "dialect", "driver", "prepare", "unpacker", "version", "why_missing"]

VIRTUAL_CPUS = 4
"""The number of CPU devices that a worker gives each framework."""


@cache
def prepare(name: str) -> None:
    """Configure a framework in a process that the harness owns. `check` never does this to the user's process."""
    variables.share_gpus()
    try:
        driver_class(name).prepare(VIRTUAL_CPUS)
    except Exception as error:
        raise SetupError(f"{FRAMEWORKS[name].title} cannot start: {type(error).__name__}: {error}") from error


def driver_class(name: str) -> "type[Driver]":
    loaded: type[Driver] = import_module(f"jitconform.backends.{name}.driver").DRIVER
    return loaded


@cache
def driver(name: str, device: str, matmul: str | None = None) -> "Driver":
    return driver_class(name)(device, matmul)


def dialect(name: str) -> "Dialect":
    loaded: Dialect = import_module(f"jitconform.backends.{name}.dialect").DIALECT
    return loaded


def caching(name: str, cell: str) -> AbstractContextManager[None]:
    """Return a scope in which a framework caches what it compiles, under keys that do not depend on earlier cells."""
    return driver_class(name).caching(cell)


def home_of(name: str, objects: Iterable[object]) -> str | None:
    """Return the device that these objects tie a function of this framework to: "gpu" if any does, or None."""
    homes = map(driver_class(name).home_of, objects) if name in imported() else ()
    return max(filter(None, homes), key=DEVICES.index, default=None)


def unpacker(names: Iterable[str]) -> Unpack:
    """Return a function that splits these frameworks' containers into their leaves.

    A framework that has not been imported can have made no containers, so it is not imported here.
    """
    # JAX goes first, because it unpacks only registered pytrees, while TensorFlow unpacks any mapping or sequence.
    loaded = sorted(set(names).intersection(imported()))

    def unpack(value: Any) -> Container | None:
        if isinstance(value, np.ndarray | Generator | int | float | str):
            return None
        return next(filter(None, (driver_class(name).unpack(value) for name in loaded)), None)

    return unpack
