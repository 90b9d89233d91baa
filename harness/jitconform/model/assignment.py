"""Which device runs each partition of each replica."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from jitconform.model.errors import CaseError
from jitconform.model.installed import DEVICES

_NAME = re.compile(rf"({'|'.join(DEVICES)}):([0-9]+)")


@dataclass(frozen=True, init=False)
class DeviceAssignment:
    """A table of devices, with a row for each replica and a column for each partition.

        DeviceAssignment([["cpu:0", "cpu:1"], ["cpu:2", "cpu:3"]])   # two replicas of two partitions
        DeviceAssignment(["gpu:1", "gpu:0"])                         # two replicas of one

    The frameworks accept some malformed tables and abort the process on others, so this one is validated as
    it is made, without loading either. Whether its devices exist is asked when it is used.
    """

    devices: tuple[tuple[str, ...], ...]
    """The devices, indexed by replica and then by partition. A replica's index is its rank."""

    def __init__(self, devices: Iterable[str | Iterable[str]]) -> None:
        if isinstance(devices, str) or not isinstance(devices, Iterable):
            raise CaseError(f"a device assignment is a list of replicas, such as ['cpu:0', 'cpu:1'], not {devices!r}")
        object.__setattr__(self, "devices", tuple(_replica(rank, row) for rank, row in enumerate(devices)))
        self._require_rectangle()
        self._require_distinct_devices_of_one_platform()

    @property
    def replicas(self) -> int:
        return len(self.devices)

    @property
    def partitions(self) -> int:
        return len(self.devices[0])

    @property
    def platform(self) -> str:
        """Either "cpu" or "gpu"."""
        return _platform(self.devices[0][0])

    def _require_rectangle(self) -> None:
        if not self.devices:
            raise CaseError(f"{_place(0, 0)} has no device: the assignment is empty")
        for rank, row in enumerate(self.devices):
            if not row:
                raise CaseError(f"{_place(rank, 0)} has no device: the replica has zero partitions")
            if len(row) != self.partitions:
                place = _place(rank, min(len(row), self.partitions))
                fault = "has no device" if len(row) < self.partitions else "is one too many"
                lengths = f"replica 0 has {self.partitions} and replica {rank} has {len(row)}"
                raise CaseError(f"{place} {fault}: replicas need the same number of partitions, but {lengths}")

    def _require_distinct_devices_of_one_platform(self) -> None:
        taken: dict[str, str] = {}
        for place, device in places(self):
            if _platform(device) != self.platform:
                first = f"{_place(0, 0)} is on {self.devices[0][0]}"
                raise CaseError(f"{place} is on {device}, but {first}: platforms cannot be mixed")
            if device in taken:
                raise CaseError(f"{place} is on {device}, and so is {taken[device]}: a device cannot be used twice")
            taken[device] = place


def places(assignment: DeviceAssignment) -> Iterator[tuple[str, str]]:
    """Yield a label for each entry of the table, such as "replica 0, partition 1", with its device."""
    for rank, row in enumerate(assignment.devices):
        for partition, device in enumerate(row):
            yield _place(rank, partition), device


def _replica(rank: int, row: object) -> tuple[str, ...]:
    names = row if isinstance(row, Iterable) and not isinstance(row, str) else [row]
    return tuple(_device(_place(rank, partition), name) for partition, name in enumerate(names))


def _device(place: str, name: object) -> str:
    """Validate and normalise a device's name, so that "CPU:01" is recognised as a repeat of "cpu:1"."""
    if not isinstance(name, str) or not (parts := _NAME.fullmatch(name.lower())):
        raise CaseError(f"{place} is {name!r}, which is not a device's name such as 'cpu:0' or 'gpu:1'")
    return f"{parts[1]}:{int(parts[2])}"


def _platform(device: str) -> str:
    return device.partition(":")[0]


def _place(rank: int, partition: int) -> str:
    return f"replica {rank}, partition {partition}"
