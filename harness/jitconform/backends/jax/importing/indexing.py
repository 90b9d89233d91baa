"""Slices, gathers and scatters, with StableHLO's semantics. The indices' values are turned into flat indices."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import numpy as np

from jitconform.backends import compositions as c
from jitconform.model.dtypes import Array
from jitconform.oracle.importing import Unmapped


def _flat_indices(
    shape: Sequence[int], indices: Array, sizes: dict[int, int], numbers: Sequence[Sequence[int]], *, clamp: bool
) -> Array:
    """Return each slice element's flat index in the operand, or -1 throughout a slice that is out of range.

    Args:
        sizes: The size of a slice along each axis. The axes that a slice does not keep are left out.
        numbers: The dimension numbers, which are in the same order for a gather and for a scatter.
    """
    window_axes, _, indexed, batching, batching_in_indices = numbers
    batch = indices.shape[:-1]
    starts = {axis: indices[..., k].astype(np.int64) for k, axis in enumerate(indexed)}
    counters = np.indices(batch, sparse=True)
    starts |= {axis: counters[paired] for axis, paired in zip(batching, batching_in_indices, strict=True)}
    first, is_inside = np.zeros(batch, np.int64), np.ones(batch, bool)
    for axis, start in starts.items():
        inside = np.clip(start, 0, shape[axis] - sizes.get(axis, 1))
        first, is_inside = first + inside * prod(shape[axis + 1 :]), is_inside & (clamp | (inside == start))
    widen = (..., *[None] * len(sizes))
    steps = zip(sizes, np.indices(list(sizes.values()), sparse=True), strict=True)
    places = np.where(is_inside[widen], first[widen] + sum(n * prod(shape[axis + 1 :]) for axis, n in steps), -1)
    return np.moveaxis(places, range(len(batch), places.ndim), window_axes)


def _kept_axes(x: Any, numbers: Sequence[Sequence[int]]) -> list[int]:
    return [axis for axis in range(x.ndim) if axis not in (*numbers[1], *numbers[3])]


def _mode(mode: Any) -> str:
    if mode.name not in ("CLIP", "FILL_OR_DROP", "PROMISE_IN_BOUNDS"):
        raise Unmapped
    return str(mode.name)


def _gather(xp: Any, x: Any, indices: Any, dimension_numbers: Any, slice_sizes: Any, mode: Any, fill_value: Any) -> Any:
    sizes = {axis: slice_sizes[axis] for axis in _kept_axes(x, dimension_numbers)}
    fills = _mode(mode) == "FILL_OR_DROP"
    places = _flat_indices(x.shape, xp.known(indices), sizes, dimension_numbers, clamp=not fills)
    return c.picked(xp, x, places, fill_value if fills else 0)


def _scatter(how: str) -> Callable[..., Any]:
    def scatter(xp: Any, x: Any, indices: Any, updates: Any, dimension_numbers: Any, mode: Any) -> Any:
        extents = (updates.shape[axis] for axis in dimension_numbers[0])
        sizes = dict(zip(_kept_axes(x, dimension_numbers), extents, strict=True))
        places = _flat_indices(x.shape, xp.known(indices), sizes, dimension_numbers, clamp=_mode(mode) == "CLIP")
        return c.scattered(xp, how, x, places, updates)

    return scatter


def _slice(xp: Any, x: Any, start_indices: Any, limit_indices: Any, strides: Any) -> Any:
    return x[tuple(map(slice, start_indices, limit_indices, strides or [1] * x.ndim))]


_SCATTERS = {"": "update", "-add": "add", "-sub": "subtract", "-mul": "multiply", "-max": "max", "-min": "min"}

PRIMITIVES: dict[str, Callable[..., Any]] = {
    "slice": _slice,
    "dynamic_slice": lambda xp, x, *starts, slice_sizes: x[c.window(x.shape, list(map(xp.known, starts)), slice_sizes)],
    "dynamic_update_slice": lambda xp, x, update, *starts: c.with_slice(xp, x, update, list(map(xp.known, starts))),
    "gather": _gather,
    **{f"scatter{suffix}": _scatter(how) for suffix, how in _SCATTERS.items()},
}
