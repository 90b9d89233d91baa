"""Noting the steps of an imported program, and computing each as it is noted."""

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
"""Of an imported program, with its loops unrolled."""
_SHARED_CONSTANT = 16
"""A constant of at most so many elements is noted once, however often a loop makes it."""


class Unimportable(Exception):
    """A trace cannot be followed, not even with the framework's own kernels."""


class TooLarge(Unimportable):
    """It is past `ImportOptions.most_work`."""


class Origin(Flag):
    """What a value depends on."""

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
    """In a piece, how far rounding may have moved it; see `pieces.variance`."""
    is_blurred: bool = False
    """In a piece, whether some op has left it no digit, other than by cancelling."""


Site = tuple[Any, ...]
"""An op of a framework's trace, after the calls, branches and loops that lead to it."""


class Machine:
    """Notes each op, and computes it."""

    def __init__(self, calculator: Calculator, most_work: int | None) -> None:
        self.calculator, self.steps, self._work_left = calculator, list[Step](), most_work or inf
        self.place: Place | None = None
        self.site: Site = ()
        self.traced_as, self.precision = "", FULL
        self.wholes: list[tuple[range, Step]] = []
        """Each call of a composed op as one step, with the positions of the steps that it was noted as."""
        self.calls: list[tuple[Step, Site]] = []
        """Each op as the importer called it, so with a composed op as one step, and where in the trace that was."""
        self._constants: dict[tuple[Any, ...], Held] = {}

    def constant(self, value: Array) -> Held:
        key = (value.dtype, value.shape, value.tobytes()) if value.size <= _SHARED_CONSTANT else ()
        if key in self._constants:
            return self._constants[key]
        self.steps.append(step := Step(Form.CONSTANT, (), (Var(value.shape, value.dtype),), {"value": value}))
        self.calculator.makers[step.results[0]] = step
        # A large one may be a weight, which is widened only while an op uses it.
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
            made = tuple(each.held for each in (result if several else [result]))
            variables = (tuple(x.var for x in each) for each in (operands, made))
            whole = Step(op, next(variables), next(variables), options, several=several, place=self._line)
            self.calls[calls:] = [(whole, self.site)]
            self.wholes.append((range(start, len(self.steps)), whole))
            return made if several else made[0]
        tested = operands[op.data][0].var.dtype
        values = [widened(x.value, x.var.dtype) for x in operands]
        exact = op.evaluate(values, options, tested)
        each = list(map(np.asarray, exact if isinstance(exact, tuple) else [exact]))
        results = [Var(x.shape, op.result_dtype(x, tested, options)) for x in each]
        used, several = tuple(x.var for x in operands), isinstance(exact, tuple)
        step = Step(op, used, tuple(results), options, several=several, precision=self.precision)
        made = self.noted(step, operands, values, each)
        return made if step.several else made[0]

    def noted(
        self, step: Step, operands: Sequence[Held], values: Sequence[Array], exact: Sequence[Array]
    ) -> tuple[Held, ...]:
        step, origin = self.note(step, operands)
        return self.computed(step, operands, values, exact, origin)

    def note(self, step: Step, operands: Sequence[Held]) -> tuple[Step, Origin]:
        """Return the step as it was noted, and the origin of its results."""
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
        made = zip(step.results, self.calculator.results(step, values, exact), strict=True)
        return tuple(Held(var, value, origin) for var, value in made)

    @property
    def _line(self) -> Place | None:
        return self.place and self.place.if_known()

    def _unrolled(self, *args: Any) -> NoReturn:
        raise NotImplementedError("an importer follows loops and branches itself")

    scan = cond = while_loop = _unrolled


class Forgetful(Machine):
    """For a run by the framework's own kernels, whose every result is a constant. It keeps none of them."""

    def constant(self, value: Array) -> Held:
        return Held(Var(value.shape, value.dtype), value, Origin.NOTHING)

    def computed(self, *args: Any) -> tuple[Held, ...]:
        """An update of a variable is the one thing that it computes itself, and a kernel would round that."""
        return tuple(replace(x, value=x.value.astype(x.var.dtype)) for x in super().computed(*args))
