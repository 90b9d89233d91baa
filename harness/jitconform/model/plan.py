"""How a call is spread over a device assignment: how arguments are divided, and how results are combined."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from enum import StrEnum
from typing import Self

import numpy as np

from jitconform.model.arguments import Arguments
from jitconform.model.assignment import DeviceAssignment
from jitconform.model.errors import CaseError


class Collective(StrEnum):
    """What every replica ends up with, in place of each array of its own result."""

    SUM = "sum"
    """The sum over the replicas."""
    GATHER = "gather"
    """All replicas' arrays, stacked in the order of their ranks."""


@dataclass(frozen=True)
class Plan:
    assignment: DeviceAssignment
    sharded: frozenset[int]
    """The positions, in `Arguments.arrays`, of the arrays whose first axis is divided among the replicas."""
    partitioned: frozenset[int]
    """The positions of the arrays whose last axis is divided among each replica's partitions."""
    collective: Collective | None

    @classmethod
    def of(
        cls,
        assignment: DeviceAssignment,
        arguments: Arguments,
        sharded: Iterable[int | str],
        partitioned: Iterable[int | str],
        collective: Collective | None,
    ) -> Self:
        """Build a plan. `sharded` and `partitioned` name or number the arguments, whose arrays must divide evenly."""
        positions = _positions("sharded", sharded, arguments), _positions("partitioned", partitioned, arguments)
        plan = cls(assignment, *positions, collective)
        _require_divisible(arguments, plan.sharded, 0, assignment.replicas, "replicas")
        _require_divisible(plan.share(arguments, 0), plan.partitioned, -1, assignment.partitions, "partitions")
        return plan

    @property
    def ranks(self) -> range:
        return range(self.assignment.replicas)

    def share(self, arguments: Arguments, rank: int) -> Arguments:
        """Return the arguments that replica `rank` gets. The arrays may be NumPy's, a framework's or those of `xp`."""
        arrays = arguments.arrays
        for position in self.sharded:
            rows = arrays[position].shape[0] // self.assignment.replicas
            arrays[position] = arrays[position][rank * rows : (rank + 1) * rows]
        return arguments.holding(arrays)


def _positions(option: str, keys: Iterable[int | str], arguments: Arguments) -> frozenset[int]:
    positions: set[int] = set()
    for key in keys:
        held = {position for position, slot in enumerate(arguments.slots) if key in slot.argument}
        if not held:
            names = ", ".join(dict.fromkeys(str(slot.argument[0]) for slot in arguments.slots)) or "none"
            raise CaseError(f"{option}={key!r} names no argument that holds arrays; choose from: {names}")
        positions |= held
    return frozenset(positions)


def _require_divisible(arguments: Arguments, positions: Collection[int], axis: int, parts: int, among: str) -> None:
    for position in sorted(positions):
        shape = np.shape(arguments.arrays[position])
        if not shape or shape[axis] % parts:
            path, which = arguments.slots[position].path, "last" if axis else "first"
            raise CaseError(f"{path} has shape {shape}, with no {which} axis that divides among {parts} {among}")
