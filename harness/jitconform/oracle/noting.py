"""Recording the steps of an imported program, and computing each step as it is recorded."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Flag, auto
from functools import partial, reduce
from math import inf
from operator import or_
from typing import Any, NoReturn

import numpy as np

from jitconform.model import dtypes
from jitconform.model.dtypes import Array, DType
from jitconform.model.place import Place
from jitconform.model.precision import FULL
from jitconform.ops.imported import IMPORTED
from jitconform.ops.op import Composed, Op
from jitconform.oracle.arithmetic import Calculator, widened
from jitconform.oracle.blocks import is_large
from jitconform.program.namespace import Namespace
from jitconform.program.program import Form, Step, Var

MOST_STEPS = 1_000_000
"""The most steps that an imported program may have, with its loops unrolled."""
_SHARED_CONSTANT = 16
"""A constant with at most this many elements is recorded once, however often a loop creates it."""


class Unimportable(Exception):
    """A trace cannot be interpreted, not even with the framework's own kernels."""


class TooLarge(Unimportable):
    """The trace exceeds `ImportOptions.most_work`."""


class Origin(Flag):
    """The sources of variation that a value depends on: rounding, and random draws."""

    NOTHING = 0
    ROUNDING = auto()
    DRAW = auto()
    """A uniform or normal random draw."""
    OTHER_DRAW = auto()
    """A draw of another distribution, which two frameworks cannot be made to share."""
    OPEN_DRAW = auto()
    """A draw, of either sort, whose stream compilation may change."""


@dataclass(slots=True, eq=False)
class Held:
    var: Var
    value: Array
    origin: Origin
    variance: Array | None = None
    """The variance of the value's rounding error. It is set only when judging in pieces; see `pieces.variance`."""
    is_blurred: bool = False
    """True if an op in the current piece has destroyed all the value's digits, other than by cancellation."""


Site = tuple[Any, ...]
"""The path to an op in a framework's trace: the enclosing calls, branches and loops, and then the op."""


class Machine:
    """Records each op as a step, and computes it."""

    def __init__(self, calculator: Calculator, most_work: int | None) -> None:
        self.calculator, self.steps, self._work_left = calculator, list[Step](), most_work or inf
        self.place: Place | None = None
        self.site: Site = ()
        self.traced_as, self.precision = "", FULL
        self.wholes: list[tuple[range, Step]] = []
        """Each call of a composed op as one step, with the positions in `steps` of the steps that it expanded to."""
        self.calls: list[tuple[Step, Site]] = []
        """Each op that the importer called, with its site in the trace. A composed op is one step here."""
        self._constants: dict[tuple[Any, ...], Held] = {}

    def constant(self, value: Array) -> Held:
        key = (value.dtype, value.shape, value.tobytes()) if value.size <= _SHARED_CONSTANT else ()
        if key in self._constants:
            return self._constants[key]
        self.steps.append(step := Step(Form.CONSTANT, (), (Var(value.shape, value.dtype),), {"value": value}))
        self.calculator.makers[step.results[0]] = step
        # A large constant may be a weight, which is widened only while an op uses it.
        is_kept_narrow = is_large(value.size) and not self.calculator.arithmetic.noise
        held = Held(step.results[0], value if is_kept_narrow else self.calculator.constant(step), Origin.NOTHING)
        return self._constants.setdefault(key, held) if key else held

    def describe(self, held: Held) -> tuple[tuple[int, ...], DType]:
        return held.var.shape, held.var.dtype

    def apply(self, op: Op, operands: Sequence[Held], options: Mapping[str, Any]) -> Any:
        if isinstance(op.reference, Composed):
            xp, start, calls = Namespace(self, IMPORTED), len(self.steps), len(self.calls)
            result = op.apply(partial(op.reference.function, xp), list(map(xp.wrap, operands)), options)
            several = isinstance(result, tuple | list)
            outputs = tuple(each.held for each in (result if several else [result]))
            variables = (tuple(x.var for x in each) for each in (operands, outputs))
            whole = Step(op, next(variables), next(variables), options, several=several, place=self._line)
            self.calls[calls:] = [(whole, self.site)]
            self.wholes.append((range(start, len(self.steps)), whole))
            return outputs if several else outputs[0]
        tested = operands[op.data][0].var.dtype
        values = [widened(x.value, x.var.dtype) for x in operands]
        exact = op.evaluate(values, options, tested)
        each = list(map(np.asarray, exact if isinstance(exact, tuple) else [exact]))
        results = [Var(x.shape, op.result_dtype(x, tested, options)) for x in each]
        used, several = tuple(x.var for x in operands), isinstance(exact, tuple)
        step = Step(op, used, tuple(results), options, several=several, precision=self.precision)
        outputs = self.noted(step, operands, values, each)
        return outputs if step.several else outputs[0]

    def noted(
        self, step: Step, operands: Sequence[Held], values: Sequence[Array], exact: Sequence[Array]
    ) -> tuple[Held, ...]:
        step, origin = self.note(step, operands)
        return self.computed(step, operands, values, exact, origin)

    def note(self, step: Step, operands: Sequence[Held]) -> tuple[Step, Origin]:
        """Record the step. Return it with its source location, and return the origin of its results."""
        assert isinstance(step.op, Op)
        if len(self.steps) >= MOST_STEPS:
            raise Unimportable(f"with its loops unrolled it has more than {MOST_STEPS:,} steps")
        self._work_left -= step.work
        if self._work_left < 0:
            raise TooLarge("it is too large")
        op, step = step.op, replace(step, place=self._line, traced_as=self.traced_as) if self.place else step
        self.steps.append(step)
        self.calls.append((step, self.site))
        origin = reduce(or_, {x.origin for x in operands})
        if op.budget and any(dtypes.is_inexact(var.dtype) for var in step.results):
            origin |= Origin.ROUNDING
        return step, origin

    def computed(
        self,
        step: Step,
        operands: Sequence[Held],
        values: Sequence[Array],
        exact: Sequence[Array] | None,
        origin: Origin,
    ) -> tuple[Held, ...]:
        pairs = zip(step.results, self.calculator.results(step, values, exact), strict=True)
        return tuple(Held(var, value, origin) for var, value in pairs)

    @property
    def _line(self) -> Place | None:
        return self.place and self.place.if_known()

    def _unrolled(self, *args: Any) -> NoReturn:
        raise NotImplementedError("an importer follows loops and branches itself")

    scan = cond = while_loop = _unrolled


class Forgetful(Machine):
    """A machine for a run on the framework's own kernels. Each result arrives as a constant, and none is kept."""

    def constant(self, value: Array) -> Held:
        return Held(Var(value.shape, value.dtype), value, Origin.NOTHING)

    def computed(self, *args: Any) -> tuple[Held, ...]:
        """Round the results as a kernel would. A variable's update is the only step that this machine computes."""
        return tuple(replace(x, value=x.value.astype(x.var.dtype)) for x in super().computed(*args))
