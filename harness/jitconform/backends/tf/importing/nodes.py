"""A graph's ops in an order in which they can run, as plain objects that are quick to visit in a loop."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import tensorflow as tf

from jitconform.backends.tf.importing import attributes
from jitconform.model.dtypes import DType
from jitconform.oracle.importing import Importer

Mapping = Callable[..., Any]

_ONLY_READ = {"Identity", "IdentityN", "ReadVariableOp", "ResourceGather", "ResourceGatherNd", "VariableShape"}


class Node:
    """One op of a graph. Indexing reads an attribute, as in `node["axis"]`, and records that it was read."""

    def __init__(self, op: Any) -> None:
        self.op, self.type = op, op.type
        self.inputs, self.outputs = [x.name for x in op.inputs], [x.name for x in op.outputs]
        self.dtypes = [numpy_dtype(x.dtype) for x in op.outputs]
        self._attributes: dict[str, Any] = {}
        self._is_honoured = False

    def __getitem__(self, name: str) -> Any:
        if name not in self._attributes:
            value = self.op.get_attr(name)
            self._attributes[name] = value.decode() if isinstance(value, bytes) else value
        return self._attributes[name]

    def get(self, name: str, default: Any = None) -> Any:
        try:
            return self[name]
        except ValueError:
            return default

    def ignored(self) -> Sequence[str]:
        """Return the attributes that may change the result and were never read. Call it after the mapping has run."""
        if self._is_honoured:
            return ()
        unread = attributes.ignored(self.op, self._attributes)
        self._is_honoured = not unread
        return unread

    def allows(self, position: int, shape: tuple[int, ...]) -> bool:
        """Return whether `shape` is compatible with the static shape of the output at `position`."""
        static = self._shapes[position]
        if static is None or static == shape:
            return True
        return len(static) == len(shape) and all(
            size in (None, actual) for size, actual in zip(static, shape, strict=True)
        )

    @cached_property
    def _shapes(self) -> list[tuple[int | None, ...] | None]:
        return [None if x.shape.rank is None else tuple(x.shape) for x in self.op.outputs]


@dataclass(frozen=True)
class Schedule:
    """The nodes that some tensors depend on, and the nodes that change a variable, in the order in which they run."""

    nodes: Sequence[Node]
    finished: Sequence[Sequence[str]] = field(repr=False)
    """For each node, the tensors that nothing needs after it."""

    @classmethod
    def of(
        cls, ops: Sequence[Any], wanted: Iterable[Any], given: Collection[str], *, prunes: bool = True
    ) -> "Schedule":
        """Schedule the ops that `wanted` needs. `given` names the tensors whose values are already known.

        `ops` must be in the order in which they were created, which is program order.
        """
        needed, nodes, finished = {x.name for x in wanted}, [], []
        for op in reversed(list(_in_order(ops))):
            is_run = not prunes and op.type not in ("NoOp", "Placeholder")
            if is_run or any(x.name in needed and x.name not in given for x in op.outputs) or _may_write(op):
                nodes.append(node := Node(op))
                finished.append([name for name in {*node.inputs, *node.outputs} if name not in needed])
                needed.update(node.inputs)
        return cls(nodes[::-1], finished[::-1])


def numpy_dtype(dtype: Any) -> DType | None:
    """Return NumPy's dtype, or None for strings, resources, variants and quantized integers."""
    is_plain = dtype.is_floating or dtype.is_complex or dtype.is_integer or dtype.is_bool
    return np.dtype(dtype.as_numpy_dtype) if is_plain else None


def listed(xp: Importer, x: Any) -> Any:
    """Return the value of a shape, an axis or the like, as Python numbers."""
    return xp.known(x).tolist()


def _may_write(op: Any) -> bool:
    return op.type not in _ONLY_READ and any(x.dtype == tf.resource for x in op.inputs)


def _in_order(ops: Sequence[Any]) -> Iterator[Any]:
    """Yield each op after its inputs. Taking a loop's gradient gives the loop some inputs that are created after it."""
    names, done = {op.name for op in ops}, set[str]()
    stack = [(op, False) for op in reversed(ops)]
    while stack:
        op, is_ready = stack.pop()
        if is_ready:
            yield op
        elif op.name in names and op.name not in done:
            done.add(op.name)
            before = (*(x.op for x in op.inputs), *op.control_inputs)
            stack += [(op, True), *((each, False) for each in before if each.name not in done)]
