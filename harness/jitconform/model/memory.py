"""How much memory there is, when a worker has used too much of it, and when a call is too large to judge."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from math import prod
from pathlib import Path

import psutil

from jitconform.model.errors import CaseError

GB = 10**9
MOST_GROWTH = 0.6 * GB
"""How much a worker may gain before it is replaced. TensorFlow never frees what it has compiled."""
PER_XDIST_WORKER = 2 * GB
"""The memory needed for one xdist worker and its supervised worker, when the latter has loaded both frameworks and has
grown enough to be replaced."""
BYTES_PER_VALUE = {"arguments": 64, "results": 128}
"""The bytes that judging needs for each value of the largest array, which it copies at higher precision."""
BYTES_PER_OTHER_VALUE = 8
"""The fewest bytes that judging needs for each value of the other arrays, which are judged one after another."""
OUT_OF_MEMORY = "judging it ran out of memory; use smaller inputs, or for a gradient fewer arguments in wrt="
_SMALL = 2**20
"""The free memory is not looked up for a call with at most this many values."""
_LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}
"""The file with a cgroup's memory limit, keyed by the controller's name in /proc/self/cgroup: "" in cgroup v2, and
"memory" in v1."""


def available(root: Path = Path("/")) -> int:
    """Return the bytes of memory that are available: the machine's free memory, or a container's limit if lower."""
    return min([psutil.virtual_memory().available, *_container_limits(root)])


def require_room(shapes: Iterable[tuple[int, ...]], what: str) -> None:
    sizes = list(map(prod, shapes))
    if (values := sum(sizes)) <= _SMALL:
        return
    needed, room = max(sizes) * BYTES_PER_VALUE[what] + (values - max(sizes)) * BYTES_PER_OTHER_VALUE, available()
    # psutil has this limit only on the systems that enforce it.
    if hasattr(psutil, "RLIMIT_AS") and (cap := psutil.Process().rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
        room = min(room, cap - psutil.Process().memory_info().vms)
    if needed > room:
        raise CaseError(
            f"the {what} have {values:,} values, and judging takes at least "
            f"{needed / GB:.1f} GB, where {room / GB:.1f} GB is free. Use smaller inputs"
        )


def is_short_of_maps(pid: int, root: Path = Path("/")) -> bool:
    """Return whether a process has used over half of the memory maps that Linux allows it.

    Each compiled kernel adds memory maps, and XLA segfaults when Linux refuses one more.
    """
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
            for folder in (group, *group.parents):
                # A group without a limit has no such file, or "max" in it.
                with suppress(OSError, ValueError):
                    yield int((root / "sys/fs/cgroup" / controller / folder / _LIMIT_FILES[controller]).read_text())
