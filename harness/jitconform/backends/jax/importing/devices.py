"""The devices of a mesh. They are interpreted in lockstep ("in step") wherever a collective needs several devices."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from jitconform.backends.jax.importing.control_flow import Flow
from jitconform.oracle.importing import Importer, Unmapped
from jitconform.oracle.pieces.forcing import Forced


class Coordinate(NamedTuple):
    axis: Any
    at: int
    size: int


Device = tuple[Coordinate, ...]
"""A device's coordinate along each manual axis. Outside any `shard_map` it is empty."""


class Shards(dict[Device, Any]):
    """A variable's value on each of the devices that are in step."""


def on(device: Device, values: Sequence[Any]) -> list[Any]:
    return [x[device] if isinstance(x, Shards) else x for x in values]


def joined(by_device: Mapping[Device, Sequence[Any]]) -> list[Shards]:
    return [Shards(zip(by_device, column, strict=True)) for column in zip(*by_device.values(), strict=True)]


def peers(device: Device, axes: Any) -> list[Device]:
    """Return the devices that differ from `device` only along these axes, in the order of their `axis_index`."""
    axes, by_axis = axes if isinstance(axes, tuple | list) else (axes,), {each.axis: each for each in device}
    if not by_axis.keys() >= set(axes):
        raise Unmapped
    points = (dict(zip(axes, at, strict=True)) for at in np.ndindex(*(by_axis[axis].size for axis in axes)))
    return [tuple(each._replace(at=point.get(each.axis, each.at)) for each in device) for point in points]


class Devices:
    """The devices that the interpreter is on: a single one with plain values, or several in step with `Shards`."""

    def __init__(self, xp: Importer) -> None:
        self._xp = xp
        self.current: Device = ()
        self.in_step: Sequence[Device] = ()

    @contextmanager
    def using(self, current: Device = (), in_step: Sequence[Device] = ()) -> Iterator[None]:
        before = self.current, self.in_step
        self._move_to(current, in_step)
        try:
            yield
        finally:
            self._move_to(*before)

    def each(self, function: Callable[[list[Any]], Sequence[Any]], values: Sequence[Any]) -> list[Shards]:
        """Call the function on each device that is in step, with that device's values."""
        results = {}
        for device in self.in_step:
            with self.using(device):
                results[device] = function(on(device, values))
        return joined(results)

    def follow(
        self, start: Callable[[list[Any]], Flow], operands: list[Any], run: Callable[[Any, Sequence[Any]], list[Any]]
    ) -> list[Any]:
        """Return the results of a call, a branch or a loop. Devices that ask for the same body run it together."""
        group = self.in_step or [self.current]
        flows = {device: start(on(device, operands)) for device in group}
        sent: dict[Device, Any] = dict.fromkeys(group)
        results: dict[Device, list[Any]] = {}
        while sent:
            wanted: dict[int, tuple[Any, dict[Device, list[Any]]]] = {}
            for device, values in sent.items():
                with self.using(device):
                    try:
                        body, given = flows[device].send(values)
                    except StopIteration as finished:
                        results[device] = finished.value
                    else:
                        wanted.setdefault(id(body), (body, {}))[1][device] = given
            sent = {}
            for body, asking in wanted.values():
                if self.in_step:
                    with self.using(in_step=list(asking)):
                        outputs = run(body, joined(asking))
                else:
                    outputs = run(body, asking[self.current])
                sent |= {device: on(device, outputs) for device in asking}
        return joined(results) if self.in_step else results[self.current]

    def _move_to(self, current: Device, in_step: Sequence[Device]) -> None:
        self.current, self.in_step = current, in_step
        if isinstance(self._xp, Forced):
            self._xp.device = tuple(each.at for each in current)
