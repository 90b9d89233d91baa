"""A portable function, recorded as a list of catalogue ops."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from jitconform.model import dtypes
from jitconform.model.arguments import Arguments, named_leaves
from jitconform.model.dtypes import Array, DType
from jitconform.model.errors import CaseError
from jitconform.ops import CATALOGUE, WITH_CALCULUS
from jitconform.ops.op import Composed, Op
from jitconform.program.namespace import Flat, Namespace, on_machine


@dataclass(frozen=True, eq=False)
class Node:
    """An argument, a constant, or the result of an op."""

    shape: tuple[int, ...]
    dtype: DType
    op: Op | None = None
    operands: tuple["Node", ...] = ()
    options: Mapping[str, Any] = field(default_factory=dict)
    constant: Array | None = None
    part: int | None = None
    """Which of the op's results it is, where there are several. Their nodes share one tuple of operands."""

    @property
    def tested(self) -> DType:
        """The dtype of the op's data operands."""
        assert self.op is not None
        return self.operands[self.op.data][0].dtype

    def own(self, results: Any) -> Any:
        """This node's part of what the op's reference, or anything like it, returned."""
        return results[self.part] if isinstance(results, tuple) and self.part is not None else results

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
        self._factored: dict[Any, tuple[Node, ...]] = {}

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

    def apply(self, op: Op, operands: Sequence[Node], options: Mapping[str, Any]) -> Node | tuple[Node, ...]:
        # Results that are not unique must be the same ones wherever the call is repeated.
        key = (op, *operands, repr(options)) if op.factors else None
        if key and key in self._factored:
            return self._factored[key]
        shared, results = tuple(operands), self._results(op, operands, options)
        if isinstance(results, Node):
            return self._note(Node(results.shape, results.dtype, op, shared, options))
        nodes = tuple(self._note(Node(r.shape, r.dtype, op, shared, options, part=p)) for p, r in enumerate(results))
        if key:
            self._factored[key] = nodes
        return nodes

    def expand(self, op: Op, operands: Sequence[Node], options: Mapping[str, Any]) -> Node | tuple[Node, ...]:
        """Record the ops that a composed one is written in."""
        assert isinstance(op.reference, Composed)
        xp = Namespace(self, WITH_CALCULUS)
        result = op.apply(partial(op.reference.function, xp), list(map(xp.wrap, operands)), options)
        return tuple(each.held for each in result) if isinstance(result, tuple | list) else result.held

    def cond(self, condition: Node, if_true: Flat, if_false: Flat, operands: list[Any]) -> Any:
        branches = if_true(operands), if_false(operands)
        one, other = ([(node.shape, node.dtype.name) for node in branch] for branch in branches)
        if one != other:
            raise CaseError(f"the branches of xp.cond return {one} and {other}")
        return [self.apply(CATALOGUE["where"], [condition, *pair], {}) for pair in zip(*branches, strict=True)]

    def scan(self, step: Callable[[list[Any], list[Any]], list[Any]], init: list[Any], xs: list[Any]) -> Any:
        carries: list[list[Any]] = [init]
        for index in range(xs[0].shape[0]):
            carries.append(step(carries[-1], [self.apply(CATALOGUE["getitem"], [x], {"key": index}) for x in xs]))
        return [self.apply(CATALOGUE["stack"], each, {"axis": 0}) for each in zip(*carries[1:], strict=True)]

    def _results(self, op: Op, operands: Sequence[Node], options: Mapping[str, Any]) -> Node | tuple[Node, ...]:
        """Stand-ins for the results. The reference, run on zeros, gives their shapes and rejects ill-formed calls."""
        if isinstance(op.reference, Composed):
            return Recorder().expand(op, operands, options)
        stand_ins, tested = [dtypes.widen(np.zeros(x.shape, x.dtype)) for x in operands], operands[op.data][0].dtype
        try:
            with np.errstate(all="ignore"):
                results = op.evaluate(stand_ins, options, tested)
        except (ValueError, IndexError, TypeError) as error:
            shapes = ", ".join(str(x.shape) for x in operands)
            raise CaseError(f"xp.{op.name} on {shapes}: {error}") from None

        def like(value: Any) -> Node:
            return Node(np.shape(value), op.result_dtype(np.asarray(value), tested, options))

        return tuple(map(like, results)) if isinstance(results, tuple) else like(results)

    def _note(self, node: Node) -> Node:
        self.steps.append(node)
        return node
