"""Recording a portable function as a program."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from types import FrameType
from typing import Any

import numpy as np

from jitconform.model import dtypes
from jitconform.model.arguments import Arguments
from jitconform.model.dtypes import Array, DType
from jitconform.model.errors import CaseError
from jitconform.model.nests import Unpack, named_leaves
from jitconform.model.place import caller
from jitconform.ops import WITH_CALCULUS
from jitconform.ops.op import Composed, Op
from jitconform.program.namespace import Flat, Namespace, ScanStep, on_machine
from jitconform.program.program import Form, Program, Step, Var


def record(function: Callable[..., Any], arguments: Arguments, **options: bool) -> Program:
    """Record a portable function as a program. The options are those of `Recorder`."""
    recorder = Recorder(**options)
    return recorder.record(recorder.native(function), arguments)


class Recorder:
    """A machine that records each op as a step instead of running it.

    Args:
        for_oracle: Record a composed op as its parts, which have budgets and derivatives.
        invalid: Accept a final call that the op's reference rejects, in order to test an invalid input.
    """

    def __init__(self, *, for_oracle: bool = False, invalid: bool = False) -> None:
        self.steps: list[Step] = []
        self._for_oracle, self._invalid = for_oracle, invalid
        self._factored: dict[Any, tuple[Var, ...]] = {}
        self._frame: FrameType | None = None

    def native(self, function: Callable[..., Any], unpack: Unpack | None = None) -> Any:
        return on_machine(Namespace(self), function, lambda leaf: isinstance(leaf, Var), unpack)

    def record(self, function: Callable[..., Any], arguments: Arguments) -> Program:
        """Call `function` with a `Var` for each array, and return the steps that its result depends on."""
        inputs = tuple(Var(array.shape, array.dtype) for array in arguments.arrays)
        args, kwargs = arguments.rebuild(inputs)
        self._frame = sys._getframe()
        try:
            outputs = named_leaves(function(*args, **kwargs))
        finally:
            self._frame = None
        return Program(inputs, tuple(self.steps), tuple(outputs.values()), tuple(outputs)).pruned()

    def constant(self, value: Array) -> Var:
        return self._note(Form.CONSTANT, (), [Var(value.shape, value.dtype)], {"value": value}, several=False)[0]

    def describe(self, held: Var) -> tuple[tuple[int, ...], DType]:
        return held.shape, held.dtype

    def apply(self, op: Op, operands: Sequence[Var], options: Mapping[str, Any]) -> Var | tuple[Var, ...]:
        if self._for_oracle and isinstance(op.reference, Composed):
            xp = Namespace(self, WITH_CALCULUS)
            result = op.apply(partial(op.reference.function, xp), list(map(xp.wrap, operands)), options)
            return tuple(part.held for part in result) if isinstance(result, tuple | list) else result.held
        # A decomposition's factors are not unique, so a repeated call must reuse the factors of the first call.
        key = (op, *operands, repr(options)) if op.factors and self._for_oracle else None
        if key in self._factored:
            return self._factored[key]
        like = self._results_like(op, operands, options)
        if isinstance(like, Var):
            return self._note(op, operands, [like], options, several=False)[0]
        results = self._note(op, operands, like, options)
        if key:
            self._factored[key] = results
        return results

    def cond(self, condition: Var, if_true: Flat, if_false: Flat, operands: list[Var]) -> Sequence[Var]:
        bodies = self._body(if_true, operands), self._body(if_false, operands)
        require_alike(bodies[0].outputs, bodies[1].outputs, "the branches of xp.cond return {} and {}")
        return self._note(Form.COND, [condition, *operands], bodies[0].outputs, bodies=bodies)

    def scan(self, step: ScanStep, init: list[Var], xs: list[Var]) -> Sequence[Var]:
        if len({x.shape[:1] for x in xs}) != 1 or xs[0].shape[:1] in ((), (0,)):
            raise CaseError("xp.scan takes arrays with first axes of one length, from 1 up")
        rows = [Var(x.shape[1:], x.dtype) for x in xs]
        body = self._body(lambda given: step(given[: len(init)], given[len(init) :]), [*init, *rows])
        require_alike(init, body.outputs, "xp.scan carries {}, but its step returns {}")
        stacked = [Var((xs[0].shape[0], *var.shape), var.dtype) for var in init]
        return self._note(Form.SCAN, [*init, *xs], stacked, bodies=(body,))

    def while_loop(self, condition: Callable[[list[Any]], Any], step: Flat, init: list[Var]) -> Sequence[Var]:
        bodies = self._body(lambda carry: [condition(carry)], init), self._body(step, init)
        require_alike(init, bodies[1].outputs, "xp.while_loop carries {}, but its step returns {}")
        return self._note(Form.WHILE, init, init, bodies=bodies)

    def _body(self, function: Flat, like: Sequence[Var]) -> Program:
        around, inputs = (self.steps, self._factored), list(map(replace, like))
        self.steps, self._factored = [], dict(self._factored)
        try:
            outputs = tuple(function(inputs))
            return Program(tuple(inputs), tuple(self.steps), outputs)
        finally:
            self.steps, self._factored = around

    def _results_like(self, op: Op, operands: Sequence[Var], options: Mapping[str, Any]) -> Var | tuple[Var, ...]:
        """Return variables with the results' shapes and dtypes, or raise `CaseError` for an ill-formed call.

        Both come from running the op's reference on zeros.
        """
        tested = operands[op.data][0].dtype
        try:
            if isinstance(op.reference, Composed):
                return Recorder(for_oracle=True).apply(op, operands, options)
            with np.errstate(all="ignore"):
                results = op.evaluate([dtypes.widen(np.zeros(x.shape, x.dtype)) for x in operands], options, tested)
        except (ValueError, IndexError, TypeError) as error:
            if self._invalid:
                return Var((), operands[0].dtype)
            raise CaseError(f"xp.{op.name} on {', '.join(str(x.shape) for x in operands)}: {error}") from None

        def like(value: Any) -> Var:
            return Var(np.shape(value), op.result_dtype(np.asarray(value), tested, options))

        return tuple(map(like, results)) if isinstance(results, tuple) else like(results)

    def _note(
        self,
        op: Op | Form,
        operands: Sequence[Var],
        like: Sequence[Var],
        options: Mapping[str, Any] | None = None,
        bodies: tuple[Program, ...] = (),
        several: bool = True,
    ) -> tuple[Var, ...]:
        results, place = tuple(Var(var.shape, var.dtype) for var in like), self._frame and caller(self._frame)
        self.steps.append(Step(op, tuple(operands), results, options or {}, bodies, several, place))
        return results


def require_alike(some: Sequence[Var], others: Sequence[Var], complaint: str) -> None:
    types = [[(var.shape, var.dtype.name) for var in variables] for variables in (some, others)]
    if types[0] != types[1]:
        raise CaseError(complaint.format(*types))
