"""Importing `shard_map` and its collectives. `pmap` is traced as a `shard_map` too."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jitconform.backends import compositions as c
from jitconform.backends.jax.importing.devices import Coordinate, Device, Shards, joined, on, peers
from jitconform.backends.jax.importing.refs import Ref
from jitconform.backends.jax.jaxprs import equations, jaxprs_in_params
from jitconform.oracle.importing import Importer, Unmapped
from jitconform.program.namespace import Value

if TYPE_CHECKING:
    from jitconform.backends.jax.importing.interpreter import Interpreter


def shard_map(
    interpreter: "Interpreter",
    equation: Any,
    operands: list[Any],
    jaxpr: Any,
    mesh: Any,
    in_specs: Sequence[Any],
    out_specs: Sequence[Any],
    newly_manual_axes: Any = (),
    manual_axes: Any = (),
) -> list[Any]:
    """Run the body on each device's blocks, and assemble the results.

    The body sees whole arrays along the mesh axes that are not manual. JAX 0.9 calls `newly_manual_axes` `manual_axes`.
    """
    xp, devices = interpreter.xp, interpreter.devices
    if any(spec.unreduced for spec in in_specs):
        raise Unmapped  # Only the sum of the devices' parts is known.
    axes = [axis for axis in mesh.axis_names if axis in (*newly_manual_axes, *manual_axes)]
    first = tuple(Coordinate(axis, 0, mesh.shape[axis]) for axis in axes)
    outside, blocks = devices.in_step or [devices.current], dict[Any, Any]()
    given = {}
    for outer in outside:
        for device in peers((*outer, *first), axes):
            given[device] = [_block(*pair, device, blocks) for pair in zip(on(outer, operands), in_specs, strict=True)]
    with devices.using(in_step=list(given)):
        outputs = interpreter.run(jaxpr, joined(given))
    results = {}
    for outer in outside:
        whole = partial(_whole, xp, (*outer, *first))
        for ref, parts, spec in zip(on(outer, operands), joined(given), in_specs, strict=True):
            if isinstance(ref, Ref):
                ref.value = whole(Shards({device: part.value for device, part in parts.items()}), _axes(spec))
        results[outer] = [whole(x, _axes(s), tuple(s.unreduced)) for x, s in zip(outputs, out_specs, strict=True)]
    return joined(results) if devices.in_step else results[devices.current]


def _axes(spec: Any) -> list[Any]:
    """Return, for each of the array's first axes, the mesh axes that it is split over."""
    return [() if each is None else each for each in getattr(spec, "partitions", spec)]


def _block(x: Any, spec: Any, device: Device, blocks: dict[Any, Any]) -> Any:
    """Return a device's block of `x`. Devices with the same block share one value, so work on it is done only once."""
    if isinstance(x, Ref):
        return Ref(_block(x.value, spec, device, blocks))
    groups = [peers(device, axes) for axes in _axes(spec)]
    parts = [(group.index(device), length // len(group)) for group, length in zip(groups, x.shape, strict=False)]
    if (key := (id(x), *parts)) not in blocks:
        is_whole = all(len(group) == 1 for group in groups)
        blocks[key] = x if is_whole else x[tuple(slice(at * size, (at + 1) * size) for at, size in parts)]
    return blocks[key]


def _whole(xp: Importer, device: Device, x: Any, split: list[Any], summed: Sequence[Any] = (), axis: int = 0) -> Any:
    """Assemble an array from its blocks.

    Along a mesh axis that the spec does not name, the blocks are assumed to be equal and the first is used.
    """
    if summed:
        return _reduced(xp, "sum", [_whole(xp, peer, x, split) for peer in peers(device, summed)])
    if axis == len(split):
        return on(device, [x])[0]
    parts = [_whole(xp, peer, x, split, axis=axis + 1) for peer in peers(device, split[axis])]
    return parts[0] if len(parts) == 1 else (xp if isinstance(parts[0], Value) else jax.numpy).concat(parts, axis=axis)


def axis_index(interpreter: "Interpreter", equation: Any, operands: list[Any], axis_name: Any) -> list[Any]:
    device = interpreter.devices.current
    return [interpreter.xp.asarray(peers(device, axis_name).index(device))]


def _reduced(xp: Importer, name: str, values: Sequence[Any], own_axes: Sequence[int] = ()) -> Any:
    return getattr(xp, name)(xp.stack(values), (0, *(axis + 1 for axis in own_axes)))


def _in_groups(
    interpreter: "Interpreter", operands: list[Any], axes: Any, index_groups: Any, exchange: Callable[[list[Any]], Any]
) -> list[Shards]:
    """Run a collective in each group of devices.

    `exchange` takes an operand's values on the devices of one group, and returns the results on those devices.
    """
    in_step, results = interpreter.devices.in_step, [Shards() for _ in operands]
    if not in_step:
        raise Unmapped
    for device in in_step:
        if device in results[0]:
            continue
        group = peers(device, axes)
        if index_groups is not None:
            group = next([group[at] for at in each] for each in index_groups if group.index(device) in each)
        if not set(group) <= set(in_step):
            raise Unmapped  # Some of the group's devices have taken another branch, or have left a loop.
        for result, values in zip(results, zip(*(on(peer, operands) for peer in group), strict=True), strict=True):
            if not all(isinstance(x, Value) for x in values):
                raise Unmapped
            result.update(zip(group, exchange(list(values)), strict=True))
    return results


def _all_reduce(
    name: str, interpreter: "Interpreter", equation: Any, operands: list[Any], axes: Any, axis_index_groups: Any = None
) -> list[Shards]:
    """Reduce over the named mesh axes. Under `vmap`, `axes` may also hold integers, which are axes of the array."""
    positional, named = ([axis for axis in axes if isinstance(axis, int) == wanted] for wanted in (True, False))
    return _in_groups(
        interpreter,
        operands,
        named,
        axis_index_groups,
        lambda xs: [_reduced(interpreter.xp, name, xs, positional)] * len(xs),
    )


def _all_gather(
    interpreter: "Interpreter",
    equation: Any,
    operands: list[Any],
    axis_name: Any,
    all_gather_dimension: int,
    tiled: bool,
    axis_index_groups: Any = None,
) -> list[Shards]:
    join = interpreter.xp.concat if tiled else interpreter.xp.stack
    return _in_groups(
        interpreter, operands, axis_name, axis_index_groups, lambda xs: [join(xs, all_gather_dimension)] * len(xs)
    )


def _reduce_scatter(
    interpreter: "Interpreter",
    equation: Any,
    operands: list[Any],
    axis_name: Any,
    scatter_dimension: int,
    tiled: bool,
    axis_index_groups: Any = None,
) -> list[Shards]:
    def exchange(xs: list[Any]) -> Any:
        total = _reduced(xp := interpreter.xp, "sum", xs)
        return _split(xp, total, len(xs), scatter_dimension) if tiled else xp.unstack(total, scatter_dimension)

    return _in_groups(interpreter, operands, axis_name, axis_index_groups, exchange)


def _all_to_all(
    interpreter: "Interpreter",
    equation: Any,
    operands: list[Any],
    axis_name: Any,
    split_axis: int,
    concat_axis: int,
    axis_index_groups: Any,
) -> list[Shards]:
    def exchange(xs: list[Any]) -> list[Any]:
        sent = [_split(interpreter.xp, x, len(xs), split_axis) for x in xs]
        return [interpreter.xp.concat(received, concat_axis) for received in zip(*sent, strict=True)]

    return _in_groups(interpreter, operands, axis_name, axis_index_groups, exchange)


def _split(xp: Importer, x: Any, count: int, axis: int) -> list[Any]:
    size = x.shape[axis] // count
    return [x[(*[np.s_[:]] * axis, slice(at * size, (at + 1) * size))] for at in range(count)]


def _ppermute(
    interpreter: "Interpreter", equation: Any, operands: list[Any], axis_name: Any, perm: Any
) -> list[Shards]:
    def exchange(xs: list[Any]) -> list[Any]:
        received = {target % len(xs): xs[source % len(xs)] for source, target in perm}
        return [received.get(at, c.filled(interpreter.xp, x.shape, 0, x.dtype)) for at, x in enumerate(xs)]

    return _in_groups(interpreter, operands, axis_name, None, exchange)


COLLECTIVES: dict[str, Callable[..., list[Any]]] = {
    **dict.fromkeys(("psum", "psum_invariant", "unreduced_psum"), partial(_all_reduce, "sum")),
    "pmax": partial(_all_reduce, "max"),
    "pmin": partial(_all_reduce, "min"),
    **dict.fromkeys(("all_gather", "all_gather_invariant", "all_gather_reduced"), _all_gather),
    **dict.fromkeys(("reduce_scatter", "unreduced_reduce_scatter"), _reduce_scatter),
    "all_to_all": _all_to_all,
    "ppermute": _ppermute,
}
CASTS = (
    "pvary",
    "preduced",
    "reduced_vary_cast",
    "reduced_vary_cast_p",
    "vary_unreduced_cast",
    "vary_unreduced_cast_p",
)
"""The primitives that change only what a value's type says about the devices."""


@lru_cache(maxsize=4096)
def communicates(equation: Any) -> bool:
    """Return whether the equation is a collective, or has a collective in its bodies."""
    inner = (each for jaxpr in jaxprs_in_params(equation.params) for each in equations(jaxpr))
    return any(each.primitive.name in COLLECTIVES for each in (equation, *inner))
