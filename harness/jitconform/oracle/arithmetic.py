"""One step of a program, computed by NumPy at higher precision: exactly, or as an honest implementation might."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import partial, reduce
from math import prod
from typing import Any

import ml_dtypes
import numpy as np

from jitconform.model import dtypes
from jitconform.model.dtypes import Array, DType
from jitconform.model.time_limit import require_time
from jitconform.ops.budgets import Application, correctly_rounded
from jitconform.ops.op import Op
from jitconform.program.program import Form, Step, Var

_FLOAT32 = np.dtype(np.float32)
_MANY = 4096
_AS_IN_FLOAT64 = 2.0**-20
"""Times float32's budget, this is 512 times float64's, which covers the error of SciPy's special functions too."""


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
    gain: float = 1
    """Noise moves each result by this many times its budget."""
    alike_for_each_use: bool = False
    """Every use of a value sees the same one. Otherwise a sum may see it unrounded, as a fused multiply-add does."""
    scramble: str | None = None
    """A rule, whose open elements get arbitrary values."""
    on_gpu: bool = False
    has_tf32: bool = False
    worst_case_sums: bool = False
    """Sums err by their whole budget, and not by what is typical. That is how the catalogue's cells are judged."""
    rounded_constants: bool = False
    """Noise also moves each constant by its own rounding, since another program may have rounded another number."""
    only_constants: bool = False
    """Noise moves only the constants and what is computed from them alone. The rest errs as float64 does."""
    weights: Collection[tuple[int, str]] = ()
    """The `fingerprint`s of constants that are data, and so have no rounding of their own."""
    shared_constants: Callable[[float, DType], float | None] | None = None
    """Gives the number that stands for a scalar constant in two programs, from its magnitude and its dtype."""
    kept_budgets: dict[tuple[Var, DType], Array] | None = field(default=None, compare=False)
    """Where the budgets of large products are kept for the next run. Each costs as much as the product itself."""

    @property
    def is_exact(self) -> bool:
        """Whether it is the one that gives the right answer."""
        return self.bounded and not (
            self.noise
            or self.scramble
            or self.instead
            or self.flush_inputs
            or self.flush_results
            or self.flush_at_random
        )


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

    def impossible(self, got: Array) -> Array:
        """A mask of the open elements that hold what even the rule does not allow."""
        if self.op.open is None or self.op.open.among is None:
            return np.zeros(self.result.shape, bool)
        possible = self.op.apply(partial(self.op.open.among, dtypes.widen(got)), self.operands, self.step.options)
        return np.asarray(self.open_elements() & ~possible)

    def budget(self, value: Array, arithmetic: Arithmetic, dtype: DType | None = None) -> Array:
        """The error that the op may make where its exact result is `value`, by default in the result's dtype."""
        dtype, step = dtype or self.result.dtype, self.step
        if self.op.budget is None or not dtypes.is_inexact(dtype):
            return np.zeros(self.result.shape)
        kept = arithmetic.kept_budgets if self.op.is_product and dtypes.bits(dtype) <= 32 else None
        if kept is not None and (self.result, dtype) in kept:
            return kept[self.result, dtype]
        part, is_typical = step.part(self.result), not arithmetic.worst_case_sums
        precision = step.precision.on_device(arithmetic.has_tf32)
        allowed = self.op.budget(
            Application(value, dtype, self.operands, step.options, part, precision, is_typical, arithmetic.on_gpu)
        )
        if dtypes.bits(dtype) == 64 and not dtypes.HAS_EXTENDED:
            # The reference has been rounded as often as the op, and nothing shows whether a result was exact.
            allowed = 2 * np.maximum(allowed, dtypes.ulp(value, dtype) / 2 * (value != 0))
        allowed = np.where(np.isfinite(allowed) & np.isfinite(value), allowed, 0)
        if kept is not None and allowed.min(initial=1, where=allowed > 0) > dtypes.tiny(np.dtype(np.float32)):
            kept[self.result, dtype] = allowed.astype(np.float32)
        return allowed


def widened(value: Any, dtype: DType) -> Array:
    """`value` in the precision that stands for the exact one of `dtype`. It may be the same array."""
    array: Array = np.asarray(value)
    if not dtypes.is_inexact(array.dtype):
        return array
    is_extended = dtypes.is_inexact(dtype) and dtypes.bits(dtype) == 64
    if dtypes.is_float(array.dtype):
        return array.astype(np.longdouble if is_extended else np.float64, copy=False)
    return array.astype(np.clongdouble if is_extended else np.complex128, copy=False)


def is_written_exactly(constant: Array, dtype: DType) -> Array:
    """Whether a widened constant has not been rounded: a whole number, or one of four bits such as 0.75."""
    magnitude = np.abs(constant)
    is_whole = (magnitude % 1 == 0) & (dtypes.ulp(constant, dtype) <= 1)
    return np.asarray((np.frexp(magnitude)[0] * 16 % 1 == 0) | is_whole | np.isinf(constant))


def _is_in_range(value: Array, dtype: DType) -> bool:
    """Whether each element is zero or a normal number of `dtype`. This is faster than rounding them."""
    magnitude, tiny = np.abs(value), dtypes.tiny(dtype)
    if not magnitude.max() <= dtypes.largest(dtype):
        return False
    return bool(magnitude.min() >= tiny or np.count_nonzero(magnitude < tiny) == np.count_nonzero(magnitude == 0))


def fingerprint(array: Array) -> tuple[int, str]:
    """What two copies of the same weights have in common, whatever their layout."""
    return array.size, f"{np.abs(widened(array, np.dtype(np.float32))).sum():.11e}"


class Calculator:
    """Carries out steps, in the order of their program, in one arithmetic."""

    def __init__(self, arithmetic: Arithmetic, rng: np.random.Generator) -> None:
        self.arithmetic, self.rng = arithmetic, rng
        self.makers: dict[Var, Step | None] = {}
        self.open_rules: set[str] = set()
        """The rules that left any element of any step open. A run with noise does not look."""
        self.left_the_range = False
        """Whether any result overflowed, or underflowed to zero."""
        self._of_constants: set[Var] = set()

    def constant(self, step: Step) -> Array:
        arithmetic, value, (var,) = self.arithmetic, step.options["value"], step.results
        self.makers[var], wide, dtype = step, widened(value, var.dtype), var.dtype
        may_be_shared = value.size == 1 and dtypes.is_float(dtype) and 0 < abs(wide.item()) < np.inf
        shared = arithmetic.shared_constants
        if shared and may_be_shared and (number := shared(abs(float(wide.item())), dtype)):
            # Both programs have rounded it alike, so 16 bits part them no further than 32 would.
            wide, dtype = np.asarray(np.copysign(number, wide)), max(dtype, _FLOAT32, key=dtypes.bits)
        if not (arithmetic.noise and arithmetic.rounded_constants):
            return wide
        if not dtypes.is_inexact(var.dtype):
            self._of_constants.add(var)
            return wide
        if value.size > 1 and arithmetic.weights and fingerprint(value) in arithmetic.weights:
            return wide
        self._of_constants.add(var)
        gain = arithmetic.gain if arithmetic.only_constants else 1
        error = gain * dtypes.ulp(wide, dtype) / 2 * self._signs(wide.shape)
        return np.where(is_written_exactly(wide, dtype), wide, wide + error)

    def operands(self, step: Step, values: Sequence[Array]) -> Sequence[Array]:
        """The values of the step's operands, as this arithmetic reads them."""
        if self.arithmetic.flush_inputs:
            return [dtypes.flush(value, var.dtype) for value, var in zip(values, step.operands, strict=True)]
        return values

    def results(self, step: Step, values: Sequence[Array], exact: Sequence[Any] | None = None) -> list[Array]:
        """`exact` is what the op's reference makes of these values, if the caller has it already."""
        arithmetic, op, dtype = self.arithmetic, step.op, step.results[0].dtype
        assert isinstance(op, Op)
        require_time()
        operands = given = self.operands(step, values)
        if arithmetic.only_constants and self._of_constants.issuperset(step.operands):
            self._of_constants.update(step.results)
        may_fuse = op.fuses and arithmetic.noise is Noise.SCATTERED and not arithmetic.alike_for_each_use
        if may_fuse and dtypes.is_float(dtype) and self._rounds(step):
            pairs = zip(operands, step.operands, strict=True)
            given = [self._maybe_unrounded(x, dtype) if self._is_computed(var) else x for x, var in pairs]
        if arithmetic.saturate:
            exact = self._saturated(step, op, given)
        elif exact is None or given is not values or op.factors or op.name in arithmetic.instead:
            exact = self._reference(step, op, given)
        self.makers.update(dict.fromkeys(step.results, step))
        made = zip(step.results, exact, strict=True)
        return [self._finished(Applied(op, step, var, operands), widened(value, var.dtype)) for var, value in made]

    def _is_computed(self, var: Var) -> bool:
        return (maker := self.makers.get(var)) is not None and maker.op is not Form.CONSTANT

    def _rounds(self, step: Step) -> bool:
        """Whether the step errs as its own dtype does."""
        is_narrow = bool(step.options.get("is_narrow"))
        # A program that has such a result as a 16-bit constant of its own is allowed that constant's rounding.
        is_shared = self.arithmetic.shared_constants is not None and step.results[0].dtype.itemsize == 2
        is_constant = step.results[0] in self._of_constants and not is_shared
        return is_narrow or not self.arithmetic.only_constants or is_constant

    def _finished(self, applied: Applied, value: Array) -> Array:
        """The reference's `value`, as this arithmetic leaves it."""
        arithmetic, op, dtype = self.arithmetic, applied.op, applied.result.dtype
        if op.open and op.open.rule == arithmetic.scramble:
            value = np.where(applied.open_elements(), self._arbitrary(value), value)
        elif op.open and not arithmetic.noise and op.open.rule not in self.open_rules and applied.open_elements().any():
            self.open_rules.add(op.open.rule)
        if not dtypes.is_inexact(dtype):
            return value
        if arithmetic.noise:
            value = (self._with_noise if self._rounds(applied.step) else self._with_wide_noise)(applied, value)
        if arithmetic.flush_at_random:
            value = np.where(self._signs(value.shape) > 0, value, dtypes.flush(value, dtype))
        if arithmetic.flush_results:
            # A result that is within its budget of the subnormals may be one.
            value = dtypes.flush(value, dtype, applied.budget(value, arithmetic))
        return self._bounded(value, dtype) if arithmetic.bounded and op.budget else value

    def _bounded(self, value: Array, dtype: DType) -> Array:
        """`value`, unless rounding it to `dtype` would overflow, or underflow to zero."""
        if value.size > _MANY and value.dtype == np.float64 and _is_in_range(value, dtype):
            return value
        rounded = value.astype(dtype)
        ends = np.isinf(rounded) | (rounded == 0)
        if not ends.any() or not (ends & (rounded != value)).any():
            return value
        self.left_the_range = True
        return np.where(ends, rounded.astype(value.dtype), value)

    def _reference(self, step: Step, op: Op, operands: Sequence[Array]) -> list[Array]:
        if instead := self.arithmetic.instead.get(op.name):
            results = op.apply(instead, operands, step.options)
        else:
            results = op.evaluate(operands, step.options, step.tested)
        if op.factors and step.several and self.arithmetic.noise:
            results = op.factors.others(self.rng, *results)
        return [
            widened(x, var.dtype) for x, var in zip(results if step.several else [results], step.results, strict=True)
        ]

    def _saturated(self, step: Step, op: Op, operands: Sequence[Array]) -> list[Array]:
        met: set[str] = set()
        with np.errstate(over="call", under="call", call=lambda kind, _: met.add(kind)):
            value, *others = self._reference(step, op, operands)
        if met and op.elementwise and dtypes.is_float(step.results[0].dtype):
            ordinary = reduce(np.logical_and, [np.isfinite(x) & (x != 0) for x in operands])
            lost = (np.isinf(value) & ("overflow" in met)) | ((value == 0) & ("underflow" in met))
            value = np.where(ordinary & lost, np.copysign(np.where(value == 0, 1e-307, 1e307), value), value)
        return [value, *others]

    def _rounds_anyway(self, applied: Applied) -> Array:
        """Elements of a sum that may be rounded although they look exact.

        The higher precision may have absorbed an addend itself. And a compiler may first add up a chain
        of constants, whose sum need not be exact unless they are round numbers.
        """

        def makers(*steps: Step) -> list[Step]:
            return [maker for each in steps for x in each.operands if (maker := self.makers.get(x))]

        step, (first, second) = applied.step, map(np.abs, applied.operands)
        smaller, larger = np.minimum(first, second), np.maximum(first, second)
        chain = makers(*(each for each in makers(step) if isinstance(each.op, Op) and each.op.fuses))
        constants = [[s.options["value"] for s in steps if s.op is Form.CONSTANT] for steps in (makers(step), chain)]
        folded = all(constants) and any((c.astype(float) * 64 % 1 != 0).any() for each in constants for c in each)
        return np.asarray((smaller != 0) & (folded | (larger + smaller == larger)))

    def _with_noise(self, applied: Applied, value: Array) -> Array:
        op, dtype, noise = applied.op, applied.result.dtype, self.arithmetic.noise
        if not op.signs_zero and not value.all():
            value = np.where(value == 0, 0.0 * self._signs(value.shape), value)
        if op.budget is None:
            return value
        budget = applied.budget(value, self.arithmetic)
        if op.fuses and len(applied.operands) == 2 and dtypes.is_float(dtype) and not budget.all():
            rounds = (budget == 0) & np.isfinite(value) & self._rounds_anyway(applied)
            budget = np.where(rounds, dtypes.ulp(value, dtype) / 2, budget)
        if noise is Noise.ROUNDED:
            budget = np.maximum(budget - dtypes.ulp(value, dtype) * 0.502, 0)
            error = budget * self.rng.uniform(-1, 1, value.shape)
        else:
            error = self.arithmetic.gain * budget * self._signs(() if noise is Noise.BIASED else value.shape)
        if not dtypes.is_float(dtype):
            error = error * np.exp(2j * np.pi * self.rng.random(value.shape))
            if not (finite := np.isfinite(value)).all():
                # An op is held only to such a result's not being finite, so later ones may meet either kind.
                value = np.where(finite, value, self.rng.choice([np.inf, complex(np.nan, np.nan)], value.shape))
        value = np.where(budget == 0, value, value + error)
        if noise is Noise.ROUNDED:
            rounded = widened(value.astype(dtype), dtype)
            return np.where(np.isinf(rounded), value, rounded)
        return value

    def _with_wide_noise(self, applied: Applied, value: Array) -> Array:
        if applied.op.budget is None or applied.op.name == "astype":
            return value
        single = np.dtype(np.float32 if dtypes.is_float(applied.result.dtype) else np.complex64)
        error = applied.budget(value, self.arithmetic, single) * np.float64(_AS_IN_FLOAT64)
        return np.where(error == 0, value, value + error * self._signs(value.shape))

    def _maybe_unrounded(self, operand: Array, dtype: DType) -> Array:
        """One use of a value may see it rounded and another not, so each use errs on its own."""
        error = np.nan_to_num(correctly_rounded(Application(operand, dtype, (), {})))
        return np.where(error == 0, operand, operand + error * self._signs(operand.shape))

    def _signs(self, shape: tuple[int, ...]) -> Array:
        if (size := prod(shape)) > 2**16:
            bits = np.unpackbits(np.frombuffer(self.rng.bytes(size // 8 + 1), np.uint8), count=size)
            return np.asarray(2 * bits.view(np.int8).reshape(shape) - 1)
        return np.asarray(2 * self.rng.integers(0, 2, shape, np.int8) - 1)

    def _arbitrary(self, like: Array) -> Array:
        if dtypes.is_inexact(like.dtype):
            # At a kink it is a share of the slope. Elsewhere it is of any class.
            scales = [1] if self.arithmetic.scramble == "kink" else [1, -1, 1e3, -1e3, np.inf, -np.inf, np.nan]
            return np.asarray(self.rng.random(like.shape) * self.rng.choice(scales, like.shape))
        drawn = self.rng.integers(-(2**62), 2**62, like.shape) >> self.rng.integers(0, 64, like.shape)
        if dtypes.kind(like.dtype) != "integer":
            return np.asarray(drawn).astype(like.dtype)
        # Conversions and divisions that have no answer most often give one of these.
        limits = ml_dtypes.iinfo(like.dtype)
        ends = self.rng.choice(np.array([limits.min, limits.max, 0, max(limits.min, -1)], like.dtype), like.shape)
        return np.where(self._signs(like.shape) > 0, ends, np.asarray(drawn).astype(like.dtype))
