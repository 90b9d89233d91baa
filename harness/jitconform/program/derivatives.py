"""Automatic differentiation of a program while it is recorded. The derivative adds steps to the same program."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from jitconform.model import dtypes
from jitconform.model.errors import NoDerivative
from jitconform.model.place import placed_at
from jitconform.ops import CATALOGUE, WITH_CALCULUS
from jitconform.ops.op import Linearity, Op
from jitconform.ops.transposes import LinearMap, pull
from jitconform.program.namespace import Flat, Namespace, ScanStep, Value
from jitconform.program.program import Step, Var
from jitconform.program.recorder import Recorder, require_alike


class DifferentiatingRecorder(Recorder):
    """A recorder with the `vjp` and `jvp` of a backend. It unrolls scans, and computes both branches of a `cond`."""

    def __init__(self) -> None:
        super().__init__(for_oracle=True)
        self._xp = Namespace(self, WITH_CALCULUS)

    def cond(self, condition: Var, if_true: Flat, if_false: Flat, operands: list[Var]) -> list[Any]:
        one, other = if_true(operands), if_false(operands)
        require_alike(one, other, "the branches of xp.cond return {} and {}")
        return [self.apply(CATALOGUE["where"], [condition, *pair], {}) for pair in zip(one, other, strict=True)]

    def scan(self, step: ScanStep, init: list[Var], xs: list[Var]) -> list[Any]:
        carries = [init]
        for index in range(xs[0].shape[0]):
            carries.append(step(carries[-1], [self.apply(CATALOGUE["getitem"], [x], {"key": index}) for x in xs]))
        return [self.apply(CATALOGUE["stack"], each, {"axis": 0}) for each in zip(*carries[1:], strict=True)]

    def vjp(self, function: Flat, primals: Sequence[Var], cotangents: Sequence[Var]) -> list[Var]:
        # The primals are copied to new variables, so that only paths through the function's arguments are
        # differentiated, and not paths through a closure over the same variables.
        sources = [self._xp.reshape(self._xp.wrap(x), x.shape).held for x in primals]
        start = len(self.steps)
        results = function(sources)
        steps, active = self.steps[start:], set(sources)
        for step in steps:
            if active.intersection(step.uses):
                active.update(var for var in step.results if dtypes.is_inexact(var.dtype))

        totals: dict[Var, Value] = {}

        def add(var: Var, cotangent: Value | None) -> None:
            if cotangent is not None and var in active:
                cotangent = self._summed_to(cotangent, var.shape)
                totals[var] = totals[var] + cotangent if var in totals else cotangent

        for result, cotangent in zip(results, cotangents, strict=True):
            add(result, self._xp.wrap(cotangent))
        for step in reversed(steps):
            with placed_at(step.place):
                for result in (var for var in reversed(step.results) if var in totals):
                    for operand, pulled in zip(step.operands, self._pull(step, result, totals[result]), strict=True):
                        add(operand, pulled)
        return [totals[x].held if x in totals else self._xp.zeros(x.shape, x.dtype).held for x in sources]

    def jvp(self, function: Flat, primals: Sequence[Var], tangents: Sequence[Var]) -> list[Var]:
        """Compute the JVP as the VJP of the VJP. A VJP is linear in its cotangents, so any values serve for them."""
        ones = [self._xp.ones(y.shape, y.dtype).held for y in function(list(primals))]
        return self.vjp(lambda cotangents: self.vjp(function, primals, cotangents), ones, tangents)

    def _pull(self, step: Step, result: Var, cotangent: Value) -> tuple[Value | None, ...]:
        """Return the cotangent of each of the step's operands, given the cotangent of one of its results."""
        op, xp, part = step.op, self._xp, step.part(result)
        operands = list(map(xp.wrap, step.operands))
        if isinstance(op, Op) and op.derivatives:
            derivatives = _as_tuple(op.derivatives(xp, *operands, **step.options))
            return tuple(None if each is None else xp.chain(cotangent, each) for each in derivatives)
        pullbacks = op.pullback if isinstance(op, Op) else None
        pullback = pullbacks[part or 0] if isinstance(pullbacks, tuple) else pullbacks
        if pullback is None or not isinstance(op, Op):
            raise NoDerivative(f"the catalogue has no derivative of {step.name}")
        if isinstance(pullback, Linearity):
            data = range(len(operands))[op.data]
            maps = (LinearMap(op, pullback, step.options, part, p, step.tested) for p in range(len(operands)))
            return tuple(pull(xp, cotangent, operands, of) if of.position in data else None for of in maps)
        return _as_tuple(op.apply(partial(pullback, xp, cotangent), operands, step.options))

    def _summed_to(self, cotangent: Any, shape: tuple[int, ...]) -> Any:
        """Sum a cotangent over the axes along which an operand of this shape was broadcast."""
        if cotangent.shape == shape:
            return cotangent
        padded = (1,) * (cotangent.ndim - len(shape)) + shape
        axes = tuple(axis for axis, size in enumerate(padded) if size != cotangent.shape[axis])
        return self._xp.reshape(self._xp.sum(cotangent, axis=axes), shape)


def _as_tuple(values: Any) -> tuple[Any, ...]:
    return values if isinstance(values, tuple) else (values,)
