"""Shapes, and the ops that move elements: slicing, joining, padding, gathering and scattering."""

from collections.abc import Sequence
from math import prod
from typing import Any

import ml_dtypes
import numpy as np

from jitconform.backends import compositions as c
from jitconform.backends.tf.importing.nodes import Mapping, Node, listed
from jitconform.model import dtypes
from jitconform.model.dtypes import Array
from jitconform.ops.families.scatter import stitch
from jitconform.oracle.importing import Unmapped

_COMBINATIONS = {"Update": "update", "Add": "add", "Sub": "subtract", "Max": "max", "Min": "min"}
_SEGMENTS = {"Sum": "add", "Prod": "multiply", "Max": "max", "Min": "min"}


def _of_shapes(function: Mapping) -> Mapping:
    """Return the mapping for an op whose results depend only on its operands' shapes."""
    return lambda xp, node, *xs: [xp.asarray(function(x.shape), t) for x, t in zip(xs, node.dtypes, strict=True)]


def _of_values(function: Mapping) -> Mapping:
    """Return a mapping that calls NumPy's `function`, for an op on shapes or indices or with a data-dependent size."""

    def computed(xp: Any, node: Node, *operands: Any) -> list[Any]:
        results = function(*map(xp.known, operands))
        arrays = results if isinstance(results, list) else [results]
        return [xp.asarray(np.asarray(x), dtype) for x, dtype in zip(arrays, node.dtypes, strict=True)]

    return computed


def _broadcast_axes(*shapes: Array) -> list[Any]:
    """Return, for each of two shapes that broadcast together, the axes that its gradient is summed over."""
    rank = max(map(len, shapes))
    padded = [np.pad(shape, (rank - len(shape), 0), constant_values=1) for shape in shapes]
    return [np.flatnonzero((shape == 1) & (not np.array_equal(shapes[0], shapes[1]))) for shape in padded]


def _concat_offsets(axis: Array, *shapes: Array) -> list[Any]:
    along = np.arange(len(shapes[0])) == axis % len(shapes[0])
    return list((np.cumsum(shapes, 0) - shapes) * along)


def _range(xp: Any, node: Node, start: Any, limit: Any, delta: Any) -> Any:
    first, last, step = map(xp.known, (start, limit, delta))
    if not dtypes.is_float(first.dtype):
        return xp.asarray(np.arange(first, last, step), first.dtype)
    return start + xp.asarray(np.arange(np.ceil(np.abs((last - first) / step))), first.dtype) * delta


def _key(xp: Any, node: Node, *limits: Any) -> tuple[Any, ...]:
    """Return the NumPy index that a strided slice stands for."""
    masks = {name: node[f"{name}_mask"] for name in ("begin", "end", "ellipsis", "new_axis", "shrink_axis")}

    def part(bit: int, begin: int, end: int, stride: int) -> Any:
        if masks["ellipsis"] & bit:
            return ...
        if masks["new_axis"] & bit:
            return None
        if masks["shrink_axis"] & bit:
            return begin
        return slice(None if masks["begin"] & bit else begin, None if masks["end"] & bit else end, stride)

    return tuple(part(1 << n, *each) for n, each in enumerate(zip(*(listed(xp, x) for x in limits), strict=True)))


def _slice(xp: Any, node: Node, x: Any, begin: Any, size: Any) -> Any:
    pairs = zip(listed(xp, begin), listed(xp, size), strict=True)
    return x[tuple(slice(start, None if count < 0 else start + count) for start, count in pairs)]


def _strided_update(xp: Any, node: Node, x: Any, begin: Any, end: Any, strides: Any, value: Any) -> Any:
    return c.scattered(xp, "update", x, np.asarray(c.positions(x.shape)[_key(xp, node, begin, end, strides)]), value)


def _split(xp: Any, x: Any, sizes: Sequence[int], axis: int) -> Any:
    return xp.split(x, [x.shape[axis] - sum(sizes) - 1 if size < 0 else size for size in sizes], axis)


def _pad(xp: Any, node: Node, x: Any, widths: Any, value: Any = None) -> Any:
    padded = xp.pad(x, listed(xp, widths))
    return padded if value is None else xp.where(np.pad(np.ones(x.shape, bool), listed(xp, widths)), padded, value)


def _mirror_pad_grad(xp: Any, node: Node, g: Any, widths: Any) -> Any:
    shape = np.subtract(g.shape, xp.known(widths).sum(1))
    places = np.pad(c.positions(shape), listed(xp, widths), node["mode"].lower())
    return c.scattered(xp, "add", c.filled(xp, shape, 0, g.dtype), places, g)


def _reverse_sequence(xp: Any, node: Node, x: Any, lengths: Any) -> Any:
    axes = [node["batch_dim"], node["seq_dim"]]
    axes += [axis for axis in range(x.ndim) if axis not in axes]
    return c.permuted(xp, xp.reverse_sequence(c.permuted(xp, x, axes), lengths), np.argsort(axes).tolist())


def _space_to_batch(x: Array, blocks: Sequence[int], widths: Any) -> Array:
    rank = len(blocks)
    x = np.pad(x, [(0, 0), *widths, *[(0, 0)] * (x.ndim - rank - 1)])
    counts, rest = [size // block for size, block in zip(x.shape[1:], blocks, strict=False)], x.shape[rank + 1 :]
    x = x.reshape(len(x), *np.ravel([counts, blocks], "F"), *rest)
    return np.moveaxis(x, range(2, 2 * rank + 1, 2), range(rank)).reshape(-1, *counts, *rest)


def _batch_to_space(x: Array, blocks: Sequence[int], crops: Any) -> Array:
    rank = len(blocks)
    sizes, rest = np.multiply(x.shape[1 : rank + 1], blocks), x.shape[rank + 1 :]
    x = np.moveaxis(x.reshape(*blocks, -1, *x.shape[1:]), range(rank), range(2, 2 * rank + 1, 2))
    return x.reshape(-1, *sizes, *rest)[:, *(slice(a, n - b) for n, (a, b) in zip(sizes, crops, strict=True))]


def _in_blocks(move: Mapping) -> Mapping:
    return lambda xp, node, x, *geometry: c.rearranged(xp, lambda x: move(x, *(listed(xp, g) for g in geometry)), x)


def gather(xp: Any, node: Node, x: Any, indices: Any, axis: Any = None) -> Any:
    batch = node.get("batch_dims", 0)
    batch += indices.ndim * (batch < 0)
    axis = (batch if axis is None else listed(xp, axis)) % x.ndim
    if not batch:
        return xp.take(x, indices, axis)

    def taken(places: Array, chosen: Array, depth: int) -> Array:
        if depth == batch:
            return np.take(places, chosen, axis - batch)
        return np.stack([taken(*pair, depth + 1) for pair in zip(places, chosen, strict=True)])

    return c.picked(xp, x, taken(c.positions(x.shape), xp.known(indices), 0))


def places_at(shape: Sequence[int], coordinates: Array) -> Array:
    """Return the flat indices of the slices at `coordinates`, whose last axis holds each slice's coordinates.

    A slice that is out of range gets -1 throughout.
    """
    outer, inner = shape[: coordinates.shape[-1]], shape[coordinates.shape[-1] :]
    first = coordinates.astype(np.int64) @ np.array([prod(shape[axis + 1 :]) for axis in range(len(outer))], np.int64)
    is_inside, widen = ((coordinates >= 0) & (coordinates < outer)).all(-1), (..., *[None] * len(inner))
    return np.where(np.asarray(is_inside)[widen], np.asarray(first)[widen] + c.positions(inner), -1)


def _gather_nd(xp: Any, node: Node, x: Any, indices: Any) -> Any:
    if node.get("bad_indices_policy") == "IGNORE":
        return c.picked(xp, x, places_at(x.shape, xp.known(indices)))
    return xp.gather_nd(x, indices)


def scatter(how: str) -> Mapping:
    return lambda xp, node, x, indices, updates: c.scattered(xp, how, x, places_at(x.shape, xp.known(indices)), updates)


def _segments(how: str, *, is_sorted: bool) -> Mapping:
    def combined(xp: Any, node: Node, x: Any, ids: Any, count: Any = None) -> Any:
        rows = xp.known(ids)
        shape = (int(rows.max(initial=-1)) + 1 if count is None else listed(xp, count), *x.shape[ids.ndim :])
        start: Any = how == "multiply"
        if how in ("max", "min"):
            limits = (ml_dtypes.finfo if dtypes.is_float(x.dtype) else ml_dtypes.iinfo)(x.dtype)
            start = limits.min if how == "max" else limits.max
        result = c.scattered(xp, how, c.filled(xp, shape, start, x.dtype), places_at(shape, rows[..., None]), x)
        if is_sorted and how in ("max", "min") and count is None:
            return xp.where(np.isin(np.arange(shape[0]), rows).reshape(-1, *[1] * (len(shape) - 1)), result, 0)
        return result

    return combined


def _bincount(xp: Any, node: Node, x: Any, size: Any, weights: Any) -> Any:
    if x.ndim > 1 and node.type == "DenseBincount":
        raise Unmapped
    is_binary = node.get("binary_output")
    addends = weights if weights.size and not is_binary else c.filled(xp, x.shape, 1, weights.dtype)
    counts = _segments("add", is_sorted=False)(xp, node, addends, x, size)
    return xp.minimum(counts, 1) if is_binary else counts


def _one_hot(xp: Any, node: Node, indices: Any, depth: Any, on: Any, off: Any) -> Any:
    return xp.where(xp.one_hot(indices, listed(xp, depth), node["axis"], "bool"), on, off)


def _dynamic_stitch(xp: Any, node: Node, *operands: Any) -> Any:
    indices, arrays = list(map(xp.known, operands[: node["N"]])), operands[node["N"] :]
    rest = arrays[0].shape[indices[0].ndim :]
    places = [index.ravel() for index in indices]
    return c.rearranged(xp, lambda *each: stitch([x.reshape(-1, *rest) for x in each], places), *arrays)


def _partition(xp: Any, node: Node, x: Any, parts: Any) -> list[Any]:
    return [c.picked(xp, x, c.positions(x.shape)[xp.known(parts) == n]) for n in range(node["num_partitions"])]


def _unique(xp: Any, node: Node, x: Any) -> Any:
    return xp.unique_in_order(x, len(np.unique(xp.known(x), equal_nan=False)))


def _offset(xp: Any, k: Any) -> int:
    """Return the offset of the one diagonal that `k` names. Raise `Unmapped` if it names several."""
    offsets = {0} if k is None else set(np.ravel(xp.known(k)).tolist())
    if len(offsets) > 1:
        raise Unmapped
    return int(offsets.pop())


def _matrix_diag(
    xp: Any, node: Node, x: Any, k: Any = None, rows: Any = None, columns: Any = None, fill: Any = 0
) -> Any:
    offset, sizes = _offset(xp, k), [-1 if n is None else listed(xp, n) for n in (rows, columns)]
    least = (x.shape[-1] - min(offset, 0), x.shape[-1] + max(offset, 0))
    shape = [max(least)] * 2 if max(sizes) < 0 else [max(pair) for pair in zip(sizes, least, strict=True)]
    background = xp.broadcast_to(xp.asarray(fill, x.dtype), (*x.shape[:-1], *shape))
    return xp.set_diagonal(background, x, offset)


def _band_part(xp: Any, node: Node, x: Any, below: Any, above: Any) -> Any:
    return xp.band_part(x, *(n if n >= 0 else max(x.shape[-2:]) for n in (listed(xp, below), listed(xp, above))))


# fmt: off
OPS: dict[str, Mapping] = {
    "Shape": _of_shapes(np.array), "ShapeN": _of_shapes(np.array), "Size": _of_shapes(prod), "Rank": _of_shapes(len),
    "BroadcastArgs": _of_values(lambda a, b: np.array(np.broadcast_shapes(tuple(a), tuple(b)))),
    "BroadcastGradientArgs": _of_values(_broadcast_axes),
    "ConcatOffset": _of_values(_concat_offsets),
    "InvertPermutation": _of_values(np.argsort),
    "ListDiff": _of_values(lambda x, y: [x[~np.isin(x, y)], np.flatnonzero(~np.isin(x, y))]),
    "Where": lambda xp, node, x: xp.argwhere(x, np.count_nonzero(xp.known(x))),
    "Unique": _unique, "Range": _range, "OneHot": _one_hot,
    "Fill": lambda xp, node, shape, value: xp.broadcast_to(value, tuple(listed(xp, shape))),
    "Empty": lambda xp, node, shape: c.filled(xp, listed(xp, shape), 0, node.dtypes[0]),
    "ZerosLike": lambda xp, node, x: c.filled(xp, x.shape, 0, x.dtype),
    "OnesLike": lambda xp, node, x: c.filled(xp, x.shape, 1, x.dtype),

    "Reshape": lambda xp, node, x, shape: xp.reshape(x, tuple(np.ravel(xp.known(shape)).tolist())),
    "ExpandDims": lambda xp, node, x, axis: xp.expand_dims(x, xp.known(axis).item()),
    "Squeeze": lambda xp, node, x: xp.squeeze(x, tuple(node["squeeze_dims"]) or None),
    "BroadcastTo": lambda xp, node, x, shape: xp.broadcast_to(x, tuple(listed(xp, shape))),
    "Transpose": lambda xp, node, x, axes: c.permuted(xp, x, listed(xp, axes)),
    "ConjugateTranspose": lambda xp, node, x, axes: xp.conj(c.permuted(xp, x, listed(xp, axes))),
    "ReverseV2": lambda xp, node, x, axes: xp.flip(x, tuple(listed(xp, axes))),
    "Roll": lambda xp, node, x, shift, axis: xp.roll(x, listed(xp, shift), listed(xp, axis)),
    "Tile": lambda xp, node, x, counts: xp.tile(x, listed(xp, counts)),
    "ReverseSequence": _reverse_sequence,
    "Pack": lambda xp, node, *arrays: xp.stack(arrays, node["axis"]),
    "Unpack": lambda xp, node, x: xp.unstack(x, node["axis"]),
    "ConcatV2": lambda xp, node, *operands: xp.concat(operands[:-1], listed(xp, operands[-1])),
    "Split": lambda xp, node, axis, x: _split(
        xp, x, [x.shape[listed(xp, axis)] // node["num_split"]] * node["num_split"], listed(xp, axis)),
    "SplitV": lambda xp, node, x, sizes, axis: _split(xp, x, listed(xp, sizes), listed(xp, axis)),
    "Slice": _slice,
    "StridedSlice": lambda xp, node, x, *limits: x[_key(xp, node, *limits)],
    "StridedSliceGrad": lambda xp, node, shape, *rest: xp.embed(rest[3], listed(xp, shape), _key(xp, node, *rest[:3])),
    "TensorStridedSliceUpdate": _strided_update,
    "XlaDynamicUpdateSlice": lambda xp, node, x, update, starts: c.with_slice(xp, x, update, listed(xp, starts)),
    "Pad": _pad, "PadV2": _pad, "MirrorPadGrad": _mirror_pad_grad,
    "MirrorPad": lambda xp, node, x, widths: xp.mirror_pad(x, listed(xp, widths), node["mode"].lower()),
    "SpaceToBatchND": _in_blocks(_space_to_batch), "BatchToSpaceND": _in_blocks(_batch_to_space),

    "Gather": gather, "GatherV2": gather, "GatherNd": _gather_nd,
    **{f"TensorScatter{suffix}": scatter(how) for suffix, how in _COMBINATIONS.items()},
    "ScatterNd": lambda xp, node, indices, updates, shape: scatter("add")(
        xp, node, c.filled(xp, listed(xp, shape), 0, updates.dtype), indices, updates),
    "SparseToDense": lambda xp, node, indices, shape, values, fill: scatter("update")(
        xp, node, xp.broadcast_to(fill, tuple(listed(xp, shape))), xp.reshape(indices, (-1, shape.size)), values),
    **{f"UnsortedSegment{name}": _segments(how, is_sorted=False) for name, how in _SEGMENTS.items()},
    **{f"Segment{name}{v}": _segments(how, is_sorted=True) for name, how in _SEGMENTS.items() for v in ("", "V2")},
    "Bincount": _bincount, "DenseBincount": _bincount,
    "DynamicStitch": _dynamic_stitch, "ParallelDynamicStitch": _dynamic_stitch, "DynamicPartition": _partition,

    "MatrixBandPart": _band_part,
    "Diag": lambda xp, node, x: xp.reshape(xp.diagonal_matrix(c.flat(xp, x)), x.shape * 2),
    "DiagPart": lambda xp, node, x: xp.reshape(
        xp.diagonal(xp.reshape(x, (prod(x.shape[: x.ndim // 2]), -1))), x.shape[: x.ndim // 2]),
    **{f"MatrixDiag{v}": _matrix_diag for v in ("", "V2", "V3")},
    **{f"MatrixDiagPart{v}": lambda xp, node, x, k=None, fill=None: xp.diagonal(x, _offset(xp, k))
       for v in ("", "V2", "V3")},
    **{f"MatrixSetDiag{v}": lambda xp, node, x, values, k=None: xp.set_diagonal(x, values, _offset(xp, k))
       for v in ("", "V2", "V3")},
}
# fmt: on
