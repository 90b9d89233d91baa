"""The frameworks, behind the contract in `protocol.py`. None is imported until its driver is asked for."""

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
"""How many CPU devices a worker gives each framework."""


@cache
def prepare(name: str) -> None:
    """Set a framework up for a process that the harness owns. `check` never does this to its caller."""
    variables.share_gpus()
    try:
        driver_class(name).prepare(VIRTUAL_CPUS)
    except Exception as error:
        raise SetupError(f"{FRAMEWORKS[name].title} cannot start: {type(error).__name__}: {error}") from error


def driver_class(name: str) -> "type[Driver]":
    found: type[Driver] = import_module(f"jitconform.backends.{name}.driver").DRIVER
    return found


@cache
def driver(name: str, device: str, matmul: str | None = None) -> "Driver":
    return driver_class(name)(device, matmul)


def dialect(name: str) -> "Dialect":
    found: Dialect = import_module(f"jitconform.backends.{name}.dialect").DIALECT
    return found


def caching(name: str, cell: str) -> AbstractContextManager[None]:
    """A scope in which a framework stores what it compiles, under keys that do not depend on earlier cells."""
    return driver_class(name).caching(cell)


def home_of(objects: Iterable[object]) -> str | None:
    """The device of the variables among these objects: the GPU if any is there. None if there is none."""
    loaded = list(map(driver_class, imported()))
    return max(
        filter(None, (each.home_of(value) for value in objects for each in loaded)), key=DEVICES.index, default=None
    )


def unpacker(names: Iterable[str]) -> Unpack:
    """Takes apart the containers of these frameworks. One that is not loaded has none, and stays unloaded."""
    # JAX goes first: it takes only what was registered with it, and TensorFlow takes any mapping or sequence.
    loaded = sorted(set(names).intersection(imported()))

    def unpack(value: Any) -> Container | None:
        if isinstance(value, np.ndarray | Generator | int | float | str):
            return None
        return next(filter(None, (driver_class(name).unpack(value) for name in loaded)), None)

    return unpack
