"""How much memory there is, and when a worker has used too much of it."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

GB = 10**9
MOST_GROWTH = 0.6 * GB
"""How much a worker may gain before it is replaced. TensorFlow never frees what it has compiled."""
PER_XDIST_WORKER = 2 * GB
"""An xdist worker, with a worker that has loaded both frameworks and is about to be replaced."""

_LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}
"""By the controller's name in /proc/self/cgroup, for versions 2 and 1."""


def available(root: Path = Path("/")) -> int:
    """In bytes. In a container the machine's free memory says little, so its limit counts too."""
    return min([psutil.virtual_memory().available, *_container_limits(root)])


def is_short_of_maps(pid: int, root: Path = Path("/")) -> bool:
    """Each compiled kernel adds memory maps, and XLA segfaults when Linux refuses one more."""
    try:
        most = int((root / "proc/sys/vm/max_map_count").read_text())
        return (root / f"proc/{pid}/maps").read_bytes().count(b"\n") > most / 2
    except OSError:
        return False


def _container_limits(root: Path) -> Iterator[int]:
    groups = root / "proc/self/cgroup"
    for line in groups.read_text().splitlines() if groups.exists() else ():
        _, controller, name = line.split(":", 2)
        if controller in _LIMIT_FILES:
            group = Path(name.lstrip("/"))
            for each in (group, *group.parents):
                # A group without a limit has no such file, or "max" in it.
                with suppress(OSError, ValueError):
                    yield int((root / "sys/fs/cgroup" / controller / each / _LIMIT_FILES[controller]).read_text())
