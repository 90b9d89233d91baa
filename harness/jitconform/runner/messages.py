"""What the supervisor and its child say to each other. Everything in it is plain data."""

from dataclasses import dataclass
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


@dataclass(frozen=True)
class Request:
    item: Key
    next_item: Key | None
    """Says which fixtures to keep."""
    frameworks: tuple[str, ...]
    device: str


@dataclass(frozen=True)
class Started:
    """The frameworks are loaded. From here on a death is the item's, and its time counts."""


@dataclass(frozen=True)
class CannotStart:
    reason: str


@dataclass(frozen=True)
class Finished:
    reports: list[dict[str, Any]]
    """Serialised by pytest. There are none if the child did not collect the item."""
    warnings: list[tuple[str, str, int]]
    """Each as "Class: text", file and line."""
