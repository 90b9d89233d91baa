"""Reading and writing refs. The values of an access's indices are turned into flat indices into the ref."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import numpy as np

from jitconform.backends import compositions as c
from jitconform.model import dtypes
from jitconform.model.dtypes import Array, DType
from jitconform.oracle.importing import Importer, Unmapped
from jitconform.program.namespace import Value


@dataclass(eq=False)
class Ref:
    value: Any


class _Access(Enum):
    """How an access treats an index that is out of range. JAX compiles an access as a dynamic slice if it can."""

    READ = auto()
    """The index is clamped."""
    WRITE = auto()
    """A dynamic slice is clamped. In any other write the element is dropped."""
    MASKED = auto()
    """The element is dropped, or is read as uninitialised."""


def blank(dtype: DType) -> Any:
    """Return the value that Pallas's interpreter leaves in unwritten memory.

    It is 0 for int16, the dtype of semaphores.
    """
    if dtypes.is_inexact(dtype):
        return np.nan
    return np.iinfo(dtype).min if dtype.kind == "i" and dtype != np.int16 else 0


def uninitialised(xp: Importer, like: Any) -> Any:
    if not isinstance(like.dtype, np.dtype):
        raise Unmapped
    return c.filled(xp, like.shape, blank(like.dtype), like.dtype)


def _flat_indices(xp: Importer, ref: Ref, transforms: Sequence[Any], access: _Access) -> Array:
    """Return the flat index in the ref of each element that is accessed, and -1 for an element that is out of range."""
    if not isinstance(ref.value, Value):
        raise Unmapped
    places = c.positions(ref.value.shape)
    for transform in transforms:
        match type(transform).__name__:
            case "NDIndexer":
                places = _indexed(xp, places, transform.indices, access)
            case "ReshapeTransform" | "RefReshaper":
                places = places.reshape(transform.shape)
            case "TransposeTransform" | "RefTransposer":
                places = places.transpose(transform.permutation)
            case _:
                raise Unmapped
    return places


def _indexed(xp: Importer, places: Array, indices: Sequence[Any], access: _Access) -> Array:
    def known(index: Any) -> Array:
        return np.asarray(xp.known(index) if isinstance(index, Value) else index, np.int64)

    are_slices = [hasattr(index, "stride") for index in indices]
    pairs = list(zip(indices, are_slices, strict=True))
    is_window = all(index.stride == 1 if is_slice else not known(index).ndim for index, is_slice in pairs)
    key: list[Any] = []
    for axis, (index, is_slice) in enumerate(pairs):
        length, size = places.shape[axis], int(known(index.size)) if is_slice else 1
        at = known(index.start if is_slice else index)
        if is_window and access is not _Access.MASKED:
            at = np.clip(at + length * (at < 0), 0, length - size)
        at = at + np.arange(size) * index.stride if is_slice else at
        at = at + length * (at < 0)
        if access is _Access.READ:
            at = np.clip(at, 0, length - 1)
        elif (is_outside := (at < 0) | (at >= length)).any():
            places = np.insert(places, length, -1, axis)
            at = np.where(is_outside, length, at)
        places = places.take(at, axis) if is_slice else places
        key.append(slice(None) if is_slice else at)
    return np.asarray(places[tuple(key)])


def _get(xp: Importer, ref: Ref, *indices: Any, tree: Any) -> list[Any]:
    if not (transforms := tree.unflatten(indices)):
        return [ref.value]
    return [c.picked(xp, ref.value, _flat_indices(xp, ref, transforms, _Access.READ))]


def _swap(xp: Importer, ref: Ref, value: Any, *indices: Any, tree: Any) -> list[Any]:
    before = _get(xp, ref, *indices, tree=tree)
    if transforms := tree.unflatten(indices):
        value = c.scattered(xp, "update", ref.value, _flat_indices(xp, ref, transforms, _Access.WRITE), value)
    ref.value = value
    return before


def _addupdate(xp: Importer, ref: Ref, value: Any, *indices: Any, tree: Any) -> list[Any]:
    if transforms := tree.unflatten(indices):
        ref.value = c.scattered(xp, "add", ref.value, _flat_indices(xp, ref, transforms, _Access.WRITE), value)
    else:
        ref.value = ref.value + value
    return []


def _masked_load(xp: Importer, *operands: Any, args_tree: Any) -> list[Any]:
    ref, transforms, mask, other = args_tree.unflatten(operands)
    loaded = c.picked(xp, ref.value, _flat_indices(xp, ref, transforms, _Access.MASKED), blank(ref.value.dtype))
    return [loaded if mask is None or other is None else xp.where(mask, loaded, c.cast(xp, other, loaded.dtype))]


def _masked_swap(xp: Importer, *operands: Any, args_tree: Any) -> list[Any]:
    ref, transforms, value, mask = args_tree.unflatten(operands)
    places = _flat_indices(xp, ref, transforms, _Access.MASKED)
    before = c.picked(xp, ref.value, places, blank(ref.value.dtype))
    if mask is not None:
        before, places = xp.where(mask, before, value), np.where(xp.known(mask), places, -1)
    ref.value = c.scattered(xp, "update", ref.value, places, value)
    return [before]


PRIMITIVES: dict[str, Callable[..., list[Any]]] = {
    "new_ref": lambda xp, x: [Ref(x)],
    "empty_ref": lambda xp, ty: [Ref(c.filled(xp, ty.shape, 0, ty.dtype))],
    "freeze": lambda xp, ref: [ref.value],
    "free_ref": lambda xp, ref: [],
    "get": _get,
    "swap": _swap,
    "addupdate": _addupdate,
    "masked_load": _masked_load,
    "masked_swap": _masked_swap,
}
