"""What the supervisor and its child say to each other."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import pytest

Key: TypeAlias = tuple[str, ...]


def key_of(item: pytest.Item) -> Key:
    """Names an item in both processes. A node id would not: it depends on the command line and on xdist."""
    inside_file = [node.name for node in item.listchain() if not isinstance(node, pytest.Session | pytest.Directory)]
    return (str(item.path), *inside_file[1:])


@dataclass(frozen=True)
class Launch:
    args: tuple[str, ...]
    files: tuple[str, ...]
    sys_path: tuple[str, ...]
    settings: Any
    """The plugin's. The child does not work them out again, since some came from another machine."""
    cache: Path | None


@dataclass(frozen=True)
class Load:
    """Make a framework ready on a device. That time, and a death in it, belong to no item."""

    framework: str
    device: str


@dataclass(frozen=True)
class Ready:
    pass


@dataclass(frozen=True)
class Absent:
    """The framework works, but sees no such device."""

    reason: str


@dataclass(frozen=True)
class CannotStart:
    reason: str


@dataclass(frozen=True)
class Request:
    item: Key
    next_item: Key | None
    """Says which fixtures to keep."""
    needs: tuple[Load, ...]
    cached_as: str | None = None
    """Its name in the compile cache. None for an item that must really compile."""


@dataclass(frozen=True)
class Finished:
    reports: list[dict[str, Any]]
    """Serialised by pytest. There are none if the child did not collect the item."""
    warnings: list[tuple[str, str, int]]
    """Each as "Class: text", file and line."""
