"""Differentiation of a program as it is recorded: the derivative is more steps of the same program."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from jitconform.model import dtypes
from jitconform.model.errors import NotApplicable
from jitconform.ops import WITH_CALCULUS
from jitconform.ops.op import Composed, Linearity, Op
from jitconform.ops.transposes import LinearMap, pull
from jitconform.program.namespace import Namespace, Value
from jitconform.program.program import Node, Recorder

Flat = Callable[[list[Node]], list[Node]]


class DifferentiatingRecorder(Recorder):
    """A recorder with the `vjp` and `jvp` of a backend."""

    def __init__(self) -> None:
        super().__init__()
        self._xp = Namespace(self, WITH_CALCULUS)

    def apply(self, op: Op, operands: Sequence[Node], options: Mapping[str, Any]) -> Node | tuple[Node, ...]:
        """A composed op is recorded as its parts, which have budgets and derivatives."""
        return (self.expand if isinstance(op.reference, Composed) else super().apply)(op, operands, options)

    def vjp(self, function: Flat, primals: Sequence[Node], cotangents: Sequence[Node]) -> list[Node]:
        # Fresh nodes, so that only the paths through the function's own arguments count.
        sources = [self._xp.reshape(self._xp.wrap(x), x.shape).held for x in primals]
        start = len(self.steps)
        results = function(sources)
        steps, active = self.steps[start:], set(sources)
        for step in steps:
            if dtypes.is_inexact(step.dtype) and active.intersection(step.operands):
                active.add(step)

        totals: dict[Node, Value] = {}

        def add(node: Node, cotangent: Value | None) -> None:
            if cotangent is not None and node in active:
                cotangent = self._summed_to(cotangent, node.shape)
                totals[node] = totals[node] + cotangent if node in totals else cotangent

        for result, cotangent in zip(results, cotangents, strict=True):
            add(result, self._xp.wrap(cotangent))
        for step in reversed(steps):
            if step in totals:
                for operand, pulled in zip(step.operands, self._pull(step, totals[step]), strict=True):
                    add(operand, pulled)
        return [totals[x].held if x in totals else self._xp.zeros(x.shape, x.dtype).held for x in sources]

    def jvp(self, function: Flat, primals: Sequence[Node], tangents: Sequence[Node]) -> list[Node]:
        """The pullback is linear in its cotangents, and its own pullback is the pushforward."""
        anywhere = [self._xp.ones(y.shape, y.dtype).held for y in function(list(primals))]
        return self.vjp(lambda cotangents: self.vjp(function, primals, cotangents), anywhere, tangents)

    def _pull(self, step: Node, cotangent: Value) -> tuple[Value | None, ...]:
        op, xp = step.op, self._xp
        assert op is not None
        operands = list(map(xp.wrap, step.operands))
        if op.slopes:
            slopes = _each(op.slopes(xp, *operands, **step.options))
            return tuple(None if slope is None else xp.chain(cotangent, slope) for slope in slopes)
        pullback = step.own(op.pullback)
        if pullback is None:
            raise NotApplicable(f"the catalogue has no derivative of {op.name}")
        if isinstance(pullback, Linearity):
            data = range(len(operands))[op.data]
            maps = (LinearMap(op, pullback, step.options, step.part, p, step.tested) for p in range(len(operands)))
            return tuple(pull(xp, cotangent, operands, of) if of.position in data else None for of in maps)
        return _each(op.apply(partial(pullback, xp, cotangent), operands, step.options))

    def _summed_to(self, cotangent: Any, shape: tuple[int, ...]) -> Any:
        """Undo broadcasting."""
        if cotangent.shape == shape:
            return cotangent
        padded = (1,) * (cotangent.ndim - len(shape)) + shape
        axes = tuple(axis for axis, size in enumerate(padded) if size != cotangent.shape[axis])
        return self._xp.reshape(self._xp.sum(cotangent, axis=axes), shape)


def _each(values: Any) -> tuple[Any, ...]:
    return values if isinstance(values, tuple) else (values,)
