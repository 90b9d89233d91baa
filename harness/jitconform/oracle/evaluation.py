"""A program evaluated by NumPy at higher precision, exactly or as an honest implementation might."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import reduce
from typing import Any

import ml_dtypes
import numpy as np

from jitconform.model import dtypes
from jitconform.model.dtypes import Array, DType
from jitconform.ops.budgets import Application, correctly_rounded
from jitconform.program.program import Node, Program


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


class Evaluation:
    """Every value of one run of a program."""

    def __init__(
        self, program: Program, arrays: Sequence[Array], arithmetic: Arithmetic, rng: np.random.Generator
    ) -> None:
        self._arithmetic, self._rng = arithmetic, rng
        self._extended = any(
            dtypes.is_inexact(node.dtype) and dtypes.bits(node.dtype) == 64
            for node in (*program.inputs, *program.steps)
        )
        self._tuples: dict[int, Any] = {}
        self._values = dict(zip(program.inputs, map(self._widen, arrays), strict=True))
        for step in program.steps:
            self._values[step] = self._widen(step.constant) if step.op is None else self._run(step)
        self.outputs = {path: self._values[node] for path, node in program.outputs.items()}

    def budget(self, step: Node, result: Array | None = None) -> Array:
        """The error that `step` may make on these operands."""
        result = self._values[step] if result is None else result
        if step.op is None or step.op.budget is None or not dtypes.is_inexact(step.dtype):
            return np.zeros(step.shape)
        applied = Application(result, step.dtype, self._operands(step), step.options, step.part, self._arithmetic.tf32)
        allowed = step.op.budget(applied)
        return np.where(np.isfinite(allowed) & np.isfinite(result), allowed, 0)

    def open_elements(self, step: Node) -> Array:
        if step.op is None or step.op.open is None:
            return np.zeros(step.shape, bool)
        return np.broadcast_to(
            step.own(step.op.apply(step.op.open.where, self._operands(step), step.options)), step.shape
        )

    def _widen(self, value: Any) -> Array:
        return dtypes.widen(np.asarray(value), extended=self._extended)

    def _operands(self, step: Node) -> list[Array]:
        if self._arithmetic.flush_inputs:
            return [dtypes.flush(self._values[x], x.dtype) for x in step.operands]
        return [self._values[x] for x in step.operands]

    def _run(self, step: Node) -> Array:
        op, arithmetic = step.op, self._arithmetic
        assert op is not None
        operands = self._operands(step)
        if op.fuses and arithmetic.noise is Noise.SCATTERED and dtypes.is_float(step.dtype):
            operands = [self._maybe_unrounded(x, step.dtype) for x in operands]
        value = self._saturated(step, operands) if arithmetic.saturate else self._widen(self._reference(step, operands))
        if arithmetic.scramble and step.open_rule == arithmetic.scramble:
            value = np.where(self.open_elements(step), self._arbitrary(value), value)
        if not dtypes.is_inexact(step.dtype):
            return value
        if arithmetic.noise:
            value = self._disturbed(step, value)
        if arithmetic.flush_at_random:
            value = np.where(self._signs(value.shape) > 0, value, dtypes.flush(value, step.dtype))
        if arithmetic.flush_results:
            # A result that is within its budget of the subnormals may be one.
            value = dtypes.flush(value, step.dtype, self.budget(step, value))
        return _bounded(value, step.dtype) if arithmetic.bounded and op.budget else value

    def _reference(self, step: Node, operands: Sequence[Array]) -> Any:
        op, arithmetic = step.op, self._arithmetic
        assert op is not None
        if op.name in arithmetic.instead:
            return op.apply(arithmetic.instead[op.name], operands, step.options)
        if step.part is None:
            return op.evaluate(operands, step.options, step.tested)
        if (call := id(step.operands)) not in self._tuples:
            results = op.evaluate(operands, step.options, step.tested)
            self._tuples[call] = op.factors.others(self._rng, *results) if op.factors and arithmetic.noise else results
        return self._tuples[call][step.part]

    def _saturated(self, step: Node, operands: Sequence[Array]) -> Array:
        met: set[str] = set()
        with np.errstate(over="call", under="call", call=lambda kind, _: met.add(kind)):
            value = self._widen(self._reference(step, operands))
        if not (met and step.op and step.op.elementwise and dtypes.is_float(step.dtype)):
            return value
        ordinary = reduce(np.logical_and, [np.isfinite(x) & (x != 0) for x in operands])
        lost = (np.isinf(value) & ("overflow" in met)) | ((value == 0) & ("underflow" in met))
        return np.where(ordinary & lost, np.copysign(np.where(value == 0, 1e-307, 1e307), value), value)

    def _rounds_anyway(self, step: Node) -> Array:
        """Elements of a sum that may be rounded although they look exact.

        The higher precision may have absorbed an addend itself. And a compiler may first add up a chain
        of constants, whose sum need not be exact unless they are round numbers.
        """
        first, second = (np.abs(self._values[x]) for x in step.operands)
        smaller, larger = np.minimum(first, second), np.maximum(first, second)
        chain = [x for operand in step.operands if operand.op and operand.op.fuses for x in operand.operands]
        constants = [[x.constant for x in nodes if x.constant is not None] for nodes in (step.operands, chain)]
        folded = all(constants) and any((c.astype(float) * 64 % 1 != 0).any() for each in constants for c in each)
        return np.asarray((smaller != 0) & (folded | (larger + smaller == larger)))

    def _disturbed(self, step: Node, value: Array) -> Array:
        assert step.op is not None
        noise = self._arithmetic.noise
        if not step.op.signs_zero:
            value = np.where(value == 0, 0.0 * self._signs(value.shape), value)
        if step.op.budget is None:
            return value
        budget = self.budget(step, value)
        if step.op.fuses and len(step.operands) == 2 and dtypes.is_float(step.dtype):
            rounds = (budget == 0) & np.isfinite(value) & self._rounds_anyway(step)
            budget = np.where(rounds, dtypes.ulp(value, step.dtype) / 2, budget)
        if noise is Noise.ROUNDED:
            budget = np.maximum(budget - dtypes.ulp(value, step.dtype) * 0.502, 0)
            error = budget * self._rng.uniform(-1, 1, value.shape)
        else:
            error = budget * self._signs(() if noise is Noise.BIASED else value.shape)
        if not dtypes.is_float(step.dtype):
            error = error * np.exp(2j * np.pi * self._rng.random(value.shape))
            if not (finite := np.isfinite(value)).all():
                # An op is held only to such a result's not being finite, so later ones may meet either kind.
                value = np.where(finite, value, self._rng.choice([np.inf, complex(np.nan, np.nan)], value.shape))
        value = np.where(budget == 0, value, value + error)
        if noise is Noise.ROUNDED:
            rounded = self._widen(value.astype(step.dtype))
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


def _bounded(value: Array, dtype: DType) -> Array:
    """`value`, unless rounding it to `dtype` would overflow, or underflow to zero."""
    rounded = value.astype(dtype).astype(value.dtype)
    return np.where(np.isinf(rounded) | (rounded == 0), rounded, value)
