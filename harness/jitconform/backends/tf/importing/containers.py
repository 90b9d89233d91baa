"""The ops on variables, TensorLists and optionals.

A variable is a mutable object, and a list is a tuple of its elements.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jitconform.backends import compositions as c
from jitconform.backends.tf.importing import arrays
from jitconform.backends.tf.importing.nodes import Mapping, Node, listed, numpy_dtype
from jitconform.oracle.noting import Unimportable

_SCATTERS = {"Update": "update", "Add": "add", "Sub": "subtract", "Mul": "multiply", "Max": "max", "Min": "min"}


@dataclass(eq=False)
class Variable:
    value: Any


@dataclass(frozen=True)
class TensorList:
    items: tuple[Any, ...]
    """The elements. None stands for an element of zeros."""
    shape: Any = -1
    """The shape of one element, with -1 for an unknown size or rank."""


@dataclass(frozen=True)
class Optional:
    values: tuple[Any, ...] | None


def _assigning(new: Mapping) -> Mapping:
    """Return the mapping for an op that sets its variable to `new(xp, node, old value, *operands)`."""

    def assign(xp: Any, node: Node, variable: Variable, *operands: Any) -> list[Any]:
        variable.value = new(xp, node, variable.value, *operands)
        return []

    return assign


def _reading(function: Mapping) -> Mapping:
    return lambda xp, node, variable, *operands: function(xp, node, variable.value, *operands)


def _scatter_rows(how: str) -> Mapping:
    return lambda xp, node, x, rows, updates: arrays.scatter(how)(xp, node, x, rows[..., None], updates)


def _element_shape(xp: Any, tensors: TensorList, asked: Any) -> list[int]:
    written = next((list(x.shape) for x in tensors.items if hasattr(x, "ndim")), -1)
    for shape in (written, tensors.shape, -1 if asked is None else listed(xp, asked)):
        if min(np.ravel(shape), default=0) >= 0:
            return list(map(int, np.ravel(shape)))
    raise Unimportable("the shape of a TensorList's elements is unknown")


def _read(xp: Any, node: Node, tensors: TensorList, index: int, shape: Any = None) -> Any:
    if (item := tensors.items[index]) is not None:
        return item
    dtype = numpy_dtype(node["element_dtype"])
    return TensorList(()) if dtype is None else c.filled(xp, _element_shape(xp, tensors, shape), 0, dtype)


def _stacked(xp: Any, node: Node, tensors: TensorList, indices: Any, shape: Any) -> Any:
    if items := [_read(xp, node, tensors, index, shape) for index in indices]:
        return xp.stack(items)
    return c.filled(xp, [0, *_element_shape(xp, tensors, shape)], 0, node.dtypes[0])


def _resized(tensors: TensorList, size: int) -> TensorList:
    return replace(tensors, items=(*tensors.items, *[None] * (size - len(tensors.items)))[:size])


def _written(tensors: TensorList, indices: list[int], values: Any) -> TensorList:
    items = list(_resized(tensors, max(len(tensors.items), max(indices, default=-1) + 1)).items)
    for index, value in zip(indices, values, strict=True):
        items[index] = value
    return replace(tensors, items=tuple(items))


def _scatter(xp: Any, node: Node, x: Any, indices: Any, shape: Any, size: Any = None) -> TensorList:
    empty = TensorList((None,) * (0 if size is None else listed(xp, size)), list(x.shape[1:]))
    return _written(empty, listed(xp, indices), x)


def _concat(xp: Any, node: Node, tensors: TensorList, shape: Any, lengths: Any) -> list[Any]:
    items = [_read(xp, node, tensors, index, shape) for index in range(len(tensors.items))]
    return [xp.concat(items), xp.asarray(np.array([len(x) for x in items], np.int64))]


def zeros_like(xp: Any, value: Any) -> Any:
    if isinstance(value, TensorList):
        return replace(value, items=tuple(zeros_like(xp, x) for x in value.items))
    if isinstance(value, Optional):
        return Optional(value.values and tuple(zeros_like(xp, x) for x in value.values))
    return None if value is None else c.filled(xp, value.shape, 0, value.dtype)


def added(values: tuple[Any, ...]) -> Any:
    first, *others = [x for x in values if x is not None] or [None]
    if isinstance(first, TensorList):
        return replace(first, items=tuple(map(added, zip(*(x.items for x in (first, *others)), strict=True))))
    if isinstance(first, Optional):
        return Optional(first.values and tuple(map(added, zip(*(x.values for x in (first, *others)), strict=True))))
    return c.summed_up([first, *others])


# fmt: off
OPS: dict[str, Mapping] = {
    "VarIsInitializedOp": lambda xp, node, variable: xp.asarray(True),
    "ReadVariableOp": _reading(lambda xp, node, x: x),
    "VariableShape": _reading(arrays.OPS["Shape"]),
    "ResourceGather": _reading(arrays.gather),
    "ResourceGatherNd": _reading(arrays.OPS["GatherNd"]),
    "AssignVariableOp": _assigning(lambda xp, node, old, new: new),
    "AssignAddVariableOp": _assigning(lambda xp, node, old, change: old + change),
    "AssignSubVariableOp": _assigning(lambda xp, node, old, change: old - change),
    "ResourceStridedSliceAssign": _assigning(arrays.OPS["TensorStridedSliceUpdate"]),
    "ResourceApplyGradientDescent": _assigning(lambda xp, node, old, rate, g: old - rate * g),
    **{f"ResourceScatter{suffix}": _assigning(_scatter_rows(how)) for suffix, how in _SCATTERS.items()},
    **{f"ResourceScatterNd{suffix}": _assigning(arrays.scatter(how))
       for suffix, how in _SCATTERS.items() if suffix != "Mul"},

    "EmptyTensorList": lambda xp, node, shape, most: TensorList((), listed(xp, shape)),
    "TensorListReserve": lambda xp, node, shape, size: TensorList((None,) * listed(xp, size), listed(xp, shape)),
    "TensorListFromTensor": lambda xp, node, x, shape: TensorList(tuple(x), list(x.shape[1:])),
    "TensorListSplit": lambda xp, node, x, shape, lengths: TensorList(xp.split(x, listed(xp, lengths))),
    "TensorListScatter": _scatter, "TensorListScatterV2": _scatter,
    "TensorListScatterIntoExistingList": lambda xp, node, tensors, x, indices: _written(
        tensors, listed(xp, indices), x),
    "TensorListLength": lambda xp, node, tensors: xp.asarray(len(tensors.items)),
    "TensorListElementShape": lambda xp, node, tensors: xp.asarray(np.array(tensors.shape), node.dtypes[0]),
    "TensorListResize": lambda xp, node, tensors, size: _resized(tensors, listed(xp, size)),
    "TensorListGetItem": lambda xp, node, tensors, index, shape: _read(xp, node, tensors, listed(xp, index), shape),
    "TensorListSetItem": lambda xp, node, tensors, index, x: _written(tensors, [listed(xp, index)], [x]),
    "TensorListPushBack": lambda xp, node, tensors, x: replace(tensors, items=(*tensors.items, x)),
    "TensorListPopBack": lambda xp, node, tensors, shape: [
        replace(tensors, items=tensors.items[:-1]), _read(xp, node, tensors, -1, shape)],
    "TensorListStack": lambda xp, node, tensors, shape: _stacked(xp, node, tensors, range(len(tensors.items)), shape),
    "TensorListGather": lambda xp, node, tensors, at, shape: _stacked(xp, node, tensors, listed(xp, at), shape),
    "TensorListConcatV2": _concat,

    "OptionalNone": lambda xp, node: Optional(None),
    "OptionalFromValue": lambda xp, node, *values: Optional(values),
    "OptionalHasValue": lambda xp, node, optional: xp.asarray(optional.values is not None),
    "OptionalGetValue": lambda xp, node, optional: list(optional.values),
}
# fmt: on
