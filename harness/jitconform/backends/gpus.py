"""The NVIDIA cards of this machine, read from `nvidia-smi` so that no framework loads and CUDA does not start."""

import os
import re
import subprocess
from dataclasses import dataclass
from functools import cache
from itertools import takewhile

REHEARSAL = "JITCONFORM_REHEARSAL"


@dataclass(frozen=True)
class Cards:
    ids: tuple[str, ...] = ()
    """The cards that a process may use, as `CUDA_VISIBLE_DEVICES` names them."""
    model: str | None = None
    """The cards' model names, each with the driver's version."""


def is_rehearsal() -> bool:
    """Return whether a CPU device other than the host's stands in for the GPU, as `ci/gpu-rehearse` requests."""
    return bool(os.environ.get(REHEARSAL))


@cache
def cards() -> Cards:
    listing = _asked("uuid,name,driver_version")
    rows = [row for line in listing.splitlines() if len(row := line.split(", ")) == 3]
    allowed = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(uuid for uuid, _, _ in rows))

    def is_card(name: str) -> bool:
        return int(name) < len(rows) if name.isdecimal() else name.startswith(("GPU-", "MIG-"))

    # CUDA stops at the first entry that names no card, which is how "-1" hides them all.
    ids = tuple(takewhile(is_card, map(str.strip, allowed.split(","))))
    models = sorted({f"{name}, driver {driver}" for _, name, driver in rows})
    return Cards(ids, "; ".join(models)) if ids and rows else Cards()


@cache
def has_tf32(device: str) -> bool:
    """Return whether a visible card has TF32, as cards do from compute capability 8.0. If unknown, assume so."""
    if device != "gpu":
        return False
    rows = re.findall(r"(?m)^(\S+), (\d+)\.\d+$", _asked("uuid,compute_cap"))
    # By default CUDA numbers the cards by speed, so an index does not say which row of `nvidia-smi` it means.
    is_by_bus = os.environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID"

    def may_be(name: str, index: int, uuid: str) -> bool:
        if name.startswith("GPU-"):
            return uuid.startswith(name)
        return int(name) == index if name.isdecimal() and is_by_bus else True

    visible = [int(major) for at, (uuid, major) in enumerate(rows) if any(may_be(n, at, uuid) for n in cards().ids)]
    return max(visible, default=8) >= 8


def _asked(fields: str) -> str:
    """Return a line of `nvidia-smi`'s output for each card, or "" on a machine without NVIDIA's driver."""
    query = ("nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader")
    try:
        return subprocess.run(query, capture_output=True, text=True, check=True, timeout=60).stdout
    except (OSError, subprocess.SubprocessError):
        return ""
