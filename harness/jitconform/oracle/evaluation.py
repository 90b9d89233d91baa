"""A program evaluated by NumPy at higher precision, exactly or as an honest implementation might."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import reduce
from typing import Any

import ml_dtypes
import numpy as np

from jitconform.model import dtypes
from jitconform.model.arguments import Arguments
from jitconform.model.dtypes import Array, DType
from jitconform.model.errors import CaseError
from jitconform.ops.budgets import Application, correctly_rounded
from jitconform.ops.op import Op
from jitconform.program.program import Form, Program, Step, Var
from jitconform.program.recorder import record

MOST_ITERATIONS = 10_000
"""Of one `while_loop`."""


class Noise(Enum):
    """What becomes of each op's budget. An honest implementation lies among these."""

    SCATTERED = auto()
    """Each element is off by its whole budget, one way or the other."""
    BIASED = auto()
    """All elements of an op are off the same way, so that errors add up in sums."""
    ROUNDED = auto()
    """Results are rounded to their dtype, so that ties and absorption happen as they really do."""


@dataclass(frozen=True)
class Arithmetic:
    bounded: bool = True
    """Whether results overflow and underflow as their dtype's do."""
    flush_inputs: bool = False
    flush_results: bool = False
    flush_at_random: bool = False
    """Only some results are flushed, since a product inside a fused multiply-add is not."""
    saturate: bool = False
    """A result beyond the range of the higher precision itself stays finite, or stays above zero."""
    instead: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    """Other references, by op."""
    noise: Noise | None = None
    scramble: str | None = None
    """A rule, whose open elements get arbitrary values."""
    tf32: bool = False


@dataclass(frozen=True)
class Applied:
    """One result of one call of an op, with the values of its operands."""

    op: Op
    step: Step
    result: Var
    operands: Sequence[Array]

    def open_elements(self, shape: tuple[int, ...] | None = None) -> Array:
        """A mask of the elements that the op's rule leaves open. By default it has the result's shape."""
        if self.op.open is None:
            return np.zeros(self.result.shape, bool)
        masks = self.op.apply(self.op.open.where, self.operands, self.step.options)
        mask = masks[self.step.part(self.result) or 0] if isinstance(masks, tuple) else masks
        return np.broadcast_to(mask, shape or self.result.shape)

    def budget(self, value: Array, tf32: bool) -> Array:
        """The error that the op may make, where its exact result is `value`."""
        dtype, step = self.result.dtype, self.step
        if self.op.budget is None or not dtypes.is_inexact(dtype):
            return np.zeros(self.result.shape)
        allowed = self.op.budget(Application(value, dtype, self.operands, step.options, step.part(self.result), tf32))
        return np.where(np.isfinite(allowed) & np.isfinite(value), allowed, 0)


class Evaluation:
    """One run of a program that was recorded for the oracle."""

    def __init__(
        self, program: Program, arrays: Sequence[Array], arithmetic: Arithmetic, rng: np.random.Generator
    ) -> None:
        self._arithmetic, self._rng = arithmetic, rng
        self._extended = any(dtypes.is_inexact(v.dtype) and dtypes.bits(v.dtype) == 64 for v in program.all_vars)
        self._values: dict[Var, Array] = {}
        self._makers: dict[Var, Step | None] = {}
        self._with_rules: list[Applied] = []
        self.outputs = dict(zip(program.paths, self._run(program, list(map(self._widen, arrays))), strict=True))

    @property
    def open_rules(self) -> set[str]:
        """The rules that left any element of any step open."""
        return {each.op.open.rule for each in self._with_rules if each.op.open and each.open_elements().any()}

    def applied(self, result: Var) -> Applied:
        """The call of an op that made `result`."""
        step = self._makers[result]
        assert step is not None and isinstance(step.op, Op)
        return Applied(step.op, step, result, self._operands(step))

    def _run(self, program: Program, values: Sequence[Array], sources: Sequence[Var] = ()) -> list[Array]:
        """`sources` are the variables that a body's first inputs come from."""
        self._values.update(zip(program.inputs, values, strict=True))
        self._makers.update(zip(program.inputs, [self._makers.get(var) for var in sources], strict=False))
        for step in program.steps:
            results = self._call(step, step.op) if isinstance(step.op, Op) else self._form(step)
            self._values.update(zip(step.results, results, strict=True))
            self._makers.update(dict.fromkeys(step.results, step))
        return [self._values[var] for var in program.outputs]

    def _form(self, step: Step) -> Sequence[Array]:
        if step.op is Form.CONSTANT:
            return [self._widen(step.options["value"])]
        operands, count, body = [self._values[var] for var in step.operands], len(step.results), step.bodies[-1]
        if step.op is Form.COND:
            return self._run(step.bodies[0 if operands[0] else 1], operands[1:], step.operands[1:])
        carry, sources = operands[:count], step.operands[:count]
        if step.op is Form.SCAN:
            carries = []
            for index in range(len(operands[count])):
                carry, sources = (
                    self._run(body, [*carry, *(x[index, ...] for x in operands[count:])], sources),
                    body.outputs,
                )
                carries.append(carry)
            return [np.stack(each) for each in zip(*carries, strict=True)]
        for _ in range(MOST_ITERATIONS):
            if not self._run(step.bodies[0], carry)[0]:
                return carry
            carry, sources = self._run(body, carry, sources), body.outputs
        # Noise can keep a loop from converging. Where it got to is then what an honest run might return.
        if self._arithmetic == Arithmetic(tf32=self._arithmetic.tf32):
            raise CaseError(f"xp.while_loop does not end within {MOST_ITERATIONS:,} iterations")
        return carry

    def _widen(self, value: Any) -> Array:
        return dtypes.widen(np.asarray(value), extended=self._extended)

    def _operands(self, step: Step) -> list[Array]:
        if self._arithmetic.flush_inputs:
            return [dtypes.flush(self._values[x], x.dtype) for x in step.operands]
        return [self._values[x] for x in step.operands]

    def _call(self, step: Step, op: Op) -> list[Array]:
        arithmetic, dtype = self._arithmetic, step.results[0].dtype
        operands = given = self._operands(step)
        if op.fuses and arithmetic.noise is Noise.SCATTERED and dtypes.is_float(dtype):
            given = [self._maybe_unrounded(x, dtype) for x in operands]
        values = (self._saturated if arithmetic.saturate else self._reference)(step, op, given)
        return [
            self._finished(Applied(op, step, var, operands), v) for var, v in zip(step.results, values, strict=True)
        ]

    def _finished(self, applied: Applied, value: Array) -> Array:
        """The reference's `value`, as this arithmetic leaves it."""
        arithmetic, op, dtype = self._arithmetic, applied.op, applied.result.dtype
        if op.open:
            self._with_rules.append(applied)
            if op.open.rule == arithmetic.scramble:
                value = np.where(applied.open_elements(), self._arbitrary(value), value)
        if not dtypes.is_inexact(dtype):
            return value
        if arithmetic.noise:
            value = self._with_noise(applied, value)
        if arithmetic.flush_at_random:
            value = np.where(self._signs(value.shape) > 0, value, dtypes.flush(value, dtype))
        if arithmetic.flush_results:
            # A result that is within its budget of the subnormals may be one.
            value = dtypes.flush(value, dtype, applied.budget(value, arithmetic.tf32))
        return _bounded(value, dtype) if arithmetic.bounded and op.budget else value

    def _reference(self, step: Step, op: Op, operands: Sequence[Array]) -> list[Array]:
        if instead := self._arithmetic.instead.get(op.name):
            results = op.apply(instead, operands, step.options)
        else:
            results = op.evaluate(operands, step.options, step.tested)
        if op.factors and step.several and self._arithmetic.noise:
            results = op.factors.others(self._rng, *results)
        return list(map(self._widen, results if step.several else [results]))

    def _saturated(self, step: Step, op: Op, operands: Sequence[Array]) -> list[Array]:
        met: set[str] = set()
        with np.errstate(over="call", under="call", call=lambda kind, _: met.add(kind)):
            value, *others = self._reference(step, op, operands)
        if met and op.elementwise and dtypes.is_float(step.results[0].dtype):
            ordinary = reduce(np.logical_and, [np.isfinite(x) & (x != 0) for x in operands])
            lost = (np.isinf(value) & ("overflow" in met)) | ((value == 0) & ("underflow" in met))
            value = np.where(ordinary & lost, np.copysign(np.where(value == 0, 1e-307, 1e307), value), value)
        return [value, *others]

    def _rounds_anyway(self, step: Step) -> Array:
        """Elements of a sum that may be rounded although they look exact.

        The higher precision may have absorbed an addend itself. And a compiler may first add up a chain
        of constants, whose sum need not be exact unless they are round numbers.
        """

        def makers(*steps: Step) -> list[Step]:
            return [maker for each in steps for x in each.operands if (maker := self._makers.get(x))]

        first, second = (np.abs(self._values[x]) for x in step.operands)
        smaller, larger = np.minimum(first, second), np.maximum(first, second)
        chain = makers(*(each for each in makers(step) if isinstance(each.op, Op) and each.op.fuses))
        constants = [[s.options["value"] for s in steps if s.op is Form.CONSTANT] for steps in (makers(step), chain)]
        folded = all(constants) and any((c.astype(float) * 64 % 1 != 0).any() for each in constants for c in each)
        return np.asarray((smaller != 0) & (folded | (larger + smaller == larger)))

    def _with_noise(self, applied: Applied, value: Array) -> Array:
        op, dtype, noise = applied.op, applied.result.dtype, self._arithmetic.noise
        if not op.signs_zero:
            value = np.where(value == 0, 0.0 * self._signs(value.shape), value)
        if op.budget is None:
            return value
        budget = applied.budget(value, self._arithmetic.tf32)
        if op.fuses and len(applied.operands) == 2 and dtypes.is_float(dtype):
            rounds = (budget == 0) & np.isfinite(value) & self._rounds_anyway(applied.step)
            budget = np.where(rounds, dtypes.ulp(value, dtype) / 2, budget)
        if noise is Noise.ROUNDED:
            budget = np.maximum(budget - dtypes.ulp(value, dtype) * 0.502, 0)
            error = budget * self._rng.uniform(-1, 1, value.shape)
        else:
            error = budget * self._signs(() if noise is Noise.BIASED else value.shape)
        if not dtypes.is_float(dtype):
            error = error * np.exp(2j * np.pi * self._rng.random(value.shape))
            if not (finite := np.isfinite(value)).all():
                # An op is held only to such a result's not being finite, so later ones may meet either kind.
                value = np.where(finite, value, self._rng.choice([np.inf, complex(np.nan, np.nan)], value.shape))
        value = np.where(budget == 0, value, value + error)
        if noise is Noise.ROUNDED:
            rounded = self._widen(value.astype(dtype))
            return np.where(np.isinf(rounded), value, rounded)
        return value

    def _maybe_unrounded(self, operand: Array, dtype: DType) -> Array:
        """One use of a value may see it rounded and another not, so each use errs on its own."""
        error = np.nan_to_num(correctly_rounded(Application(operand, dtype, (), {})))
        return np.where(error == 0, operand, operand + error * self._signs(operand.shape))

    def _signs(self, shape: tuple[int, ...]) -> Array:
        return np.asarray(2 * self._rng.integers(0, 2, shape, np.int8) - 1)

    def _arbitrary(self, like: Array) -> Array:
        if dtypes.is_inexact(like.dtype):
            # At a kink it is a share of the slope. Elsewhere it is of any class.
            scales = [1] if self._arithmetic.scramble == "kink" else [1, -1, 1e3, -1e3, np.inf, -np.inf, np.nan]
            return np.asarray(self._rng.random(like.shape) * self._rng.choice(scales, like.shape))
        drawn = self._rng.integers(-(2**62), 2**62, like.shape) >> self._rng.integers(0, 64, like.shape)
        if dtypes.kind(like.dtype) != "integer":
            return np.asarray(drawn).astype(like.dtype)
        # Conversions and divisions that have no answer most often give one of these.
        limits = ml_dtypes.iinfo(like.dtype)
        ends = self._rng.choice(np.array([limits.min, limits.max, 0, max(limits.min, -1)], like.dtype), like.shape)
        return np.where(self._signs(like.shape) > 0, ends, np.asarray(drawn).astype(like.dtype))


def values_of(program: Program, arrays: Sequence[Array]) -> list[Array]:
    """What the references make of any program's outputs, rounded to their dtypes."""
    with np.errstate(all="ignore"):
        expanded = record(program, Arguments.of(arrays, {}), for_oracle=True)
        outputs = Evaluation(expanded, arrays, Arithmetic(), np.random.default_rng(0)).outputs.values()
        return [np.asarray(value).astype(var.dtype) for value, var in zip(outputs, program.outputs, strict=True)]


def _bounded(value: Array, dtype: DType) -> Array:
    """`value`, unless rounding it to `dtype` would overflow, or underflow to zero."""
    rounded = value.astype(dtype).astype(value.dtype)
    return np.where(np.isinf(rounded) | (rounded == 0), rounded, value)
