"""A portable function, recorded as a list of catalogue ops."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jitconform.model import dtypes
from jitconform.model.arguments import Arguments, named_leaves
from jitconform.model.dtypes import Array, DType
from jitconform.model.errors import CaseError
from jitconform.ops import CATALOGUE
from jitconform.ops.op import Op
from jitconform.program.namespace import Namespace, on_machine


@dataclass(frozen=True, eq=False)
class Node:
    """An argument, a constant, or the result of an op."""

    shape: tuple[int, ...]
    dtype: DType
    op: Op | None = None
    operands: tuple["Node", ...] = ()
    options: Mapping[str, Any] = field(default_factory=dict)
    constant: Array | None = None

    @property
    def signs_zero(self) -> bool:
        return self.op is None or self.op.signs_zero

    @property
    def open_rule(self) -> str | None:
        return self.op.open.rule if self.op and self.op.open else None


@dataclass(frozen=True)
class Program:
    inputs: tuple[Node, ...]
    steps: tuple[Node, ...]
    """In an order in which they can be evaluated."""
    outputs: Mapping[str, Node]

    @property
    def needs_64_bits(self) -> bool:
        return any(dtypes.is_64_bit(node.dtype) for node in (*self.inputs, *self.steps))


class Recorder:
    """The machine that notes each op instead of running it."""

    def __init__(self) -> None:
        self.steps: list[Node] = []

    def native(self, function: Callable[..., Any]) -> Any:
        return on_machine(Namespace(self), function, lambda leaf: isinstance(leaf, Node))

    def record(self, function: Callable[..., Any], arguments: Arguments) -> Program:
        """Call a function of nodes, and keep the steps that its result depends on."""
        inputs = [Node(array.shape, array.dtype) for array in arguments.arrays]
        args, kwargs = arguments.rebuild(inputs)
        outputs = named_leaves(function(*args, **kwargs))
        needed = set(outputs.values())
        for step in reversed(self.steps):
            if step in needed:
                needed.update(step.operands)
        return Program(tuple(inputs), tuple(step for step in self.steps if step in needed), outputs)

    def constant(self, value: Array) -> Node:
        return self._note(Node(value.shape, value.dtype, constant=value))

    def describe(self, held: Node) -> tuple[tuple[int, ...], DType]:
        return held.shape, held.dtype

    def apply(self, op: Op, operands: Sequence[Node], options: Mapping[str, Any]) -> Node:
        # The reference, run on zeros, gives the result's shape and rejects ill-formed calls.
        stand_ins = [dtypes.widen(np.zeros(x.shape, x.dtype)) for x in operands]
        try:
            with np.errstate(all="ignore"):
                value = np.asarray(op.apply(op.reference, stand_ins, options))
        except (ValueError, IndexError, TypeError) as error:
            shapes = ", ".join(str(x.shape) for x in operands)
            raise CaseError(f"xp.{op.name} on {shapes}: {error}") from None
        dtype = op.result_dtype(value, [x.dtype for x in operands], options)
        return self._note(Node(value.shape, dtype, op, tuple(operands), options))

    def scan(self, step: Callable[[list[Any], list[Any]], list[Any]], init: list[Any], xs: list[Any]) -> Any:
        carries = [init]
        for index in range(xs[0].shape[0]):
            carries.append(step(carries[-1], [self.apply(CATALOGUE["getitem"], [x], {"key": index}) for x in xs]))
        return [self.apply(CATALOGUE["stack"], each, {"axis": 0}) for each in zip(*carries[1:], strict=True)]

    def _note(self, node: Node) -> Node:
        self.steps.append(node)
        return node
