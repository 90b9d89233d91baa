"""Computing one step of a program with NumPy at higher precision, exactly or with simulated rounding errors.

An op's budget is the rounding error that a correct kernel may make. An element is open where a rule in `rules.py`
leaves its value unspecified.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import partial, reduce
from math import prod
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

from jitconform.model import dtypes
from jitconform.model.dtypes import Array, DType
from jitconform.model.time_limit import require_time
from jitconform.ops.budgets import Application, correctly_rounded
from jitconform.ops.op import Op
from jitconform.ops.partial_sums import Prefix, measured
from jitconform.program.program import Form, Step, Var

_FLOAT32 = np.dtype(np.float32)
_MANY = 4096
_AS_IN_FLOAT64 = 2.0**-20
"""Scales a float32 budget to 512 times the float64 budget, which covers the error of SciPy's special functions too."""


class Noise(Enum):
    """The ways in which a run turns each op's budget into an error. Together they cover a correct implementation."""

    SCATTERED = auto()
    """Each element is off by its whole budget, one way or the other."""
    BIASED = auto()
    """All elements of an op are off the same way, so that errors add up in sums."""
    ROUNDED = auto()
    """Results are rounded to their dtype, so that ties and absorption happen as they really do."""


KeptBudgets: TypeAlias = dict[tuple[Var, DType, bool], Array]
"""Budgets by result, by dtype, and by whether the partial sums were measured."""


@dataclass(frozen=True)
class Arithmetic:
    bounded: bool = True
    """If true, results overflow and underflow as they would in their own dtype."""
    flush_inputs: bool = False
    flush_results: bool = False
    flush_at_random: bool = False
    """Only some results are flushed, since a product inside a fused multiply-add is not."""
    saturate: bool = False
    """A result beyond the range of the higher precision itself stays finite, or stays above zero."""
    instead: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    """Functions that replace the ops' NumPy references, by op name."""
    noise: Noise | None = None
    gain: float = 1
    """Noise moves each result by this many times its budget."""
    alike_for_each_use: bool = False
    """All uses of a value see the same number. Otherwise a sum may see it unrounded, as a fused multiply-add does."""
    scramble: str | None = None
    """The name of a rule. The elements that it leaves open get arbitrary values."""
    on_gpu: bool = False
    has_tf32: bool = False
    worst_case_sums: bool = False
    """Sums err by their whole budget, and not by what is typical. That is how the catalogue's cells are judged."""
    measures_partial_sums: bool = False
    """A sum's typical error follows its real partial sums. Measuring them costs many times as much as the sum."""
    rounded_constants: bool = False
    """Noise also moves each constant by its own rounding, since another program may have rounded another number."""
    only_constants: bool = False
    """Noise moves only the constants and what is computed from them alone. The rest errs as float64 does."""
    weights: Collection[tuple[int, str]] = ()
    """The `fingerprint`s of the constants that are weights. Weights are data, so noise does not move them."""
    shared_constants: Callable[[float, DType], float | None] | None = None
    """Maps a scalar constant's magnitude and dtype to the number that two compared programs both use for it."""
    kept_budgets: KeptBudgets | None = field(default=None, compare=False)
    """A cache of the budgets of large products, shared between runs. A budget costs as much as the product itself."""

    @property
    def is_exact(self) -> bool:
        """Return whether this arithmetic defines the right value: it overflows as the dtype does, and changes no op."""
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
        """Return a mask of the elements that the op's rule leaves open. By default it has the result's shape."""
        if self.op.open is None:
            return np.zeros(self.result.shape, bool)
        masks = self.op.apply(self.op.open.where, self.operands, self.step.options)
        mask = masks[self.step.part(self.result) or 0] if isinstance(masks, tuple) else masks
        return np.broadcast_to(mask, shape or self.result.shape)

    def impossible(self, got: Array) -> Array:
        """Return a mask of the open elements whose value even the rule forbids, such as an index out of range."""
        if self.op.open is None or self.op.open.among is None:
            return np.zeros(self.result.shape, bool)
        possible = self.op.apply(partial(self.op.open.among, dtypes.widen(got)), self.operands, self.step.options)
        return np.asarray(self.open_elements() & ~possible)

    def budget(self, value: Array, arithmetic: Arithmetic, dtype: DType | None = None) -> Array:
        """Return the error that the op may make when its exact result is `value`, by default in the result's dtype."""
        dtype, step = dtype or self.result.dtype, self.step
        if self.op.budget is None or not dtypes.is_inexact(dtype):
            return np.zeros(self.result.shape)
        kept = arithmetic.kept_budgets if self.op.is_product and dtypes.bits(dtype) <= 32 else None
        key = self.result, dtype, arithmetic.measures_partial_sums
        if kept is not None and key in kept:
            return kept[key]
        part, is_typical = step.part(self.result), not arithmetic.worst_case_sums
        precision = step.precision.on_device(arithmetic.has_tf32)
        applied = Application(value, dtype, self.operands, step.options, part, precision, is_typical, arithmetic.on_gpu)
        if is_typical and arithmetic.measures_partial_sums and self.op.partial_sum and all(map(np.size, self.operands)):
            overshoot, drift = measured(self._partial_sum, self.operands, value, dtype)
            allowed = np.maximum(self.op.budget(replace(applied, overshoot=overshoot)), drift)
        else:
            allowed = self.op.budget(applied)
        if dtypes.bits(dtype) == 64 and not dtypes.HAS_EXTENDED:
            # Without a wider dtype the reference rounds as often as the op, and exact results cannot be recognised.
            allowed = 2 * np.maximum(allowed, dtypes.ulp(value, dtype) / 2 * (value != 0))
        allowed = np.where(np.isfinite(allowed) & np.isfinite(value), allowed, 0)
        if kept is not None and allowed.min(initial=1, where=allowed > 0) > dtypes.tiny(np.dtype(np.float32)):
            kept[key] = allowed.astype(np.float32)
        return allowed

    def _partial_sum(self, prefix: Prefix, operands: Sequence[Array]) -> Array:
        assert self.op.partial_sum
        return np.asarray(self.op.apply(partial(self.op.partial_sum, prefix), operands, self.step.options))


def widened(value: Any, dtype: DType) -> Array:
    """Return `value` in float64, or in `longdouble` if `dtype` has 64 bits. The result may be the same array."""
    array: Array = np.asarray(value)
    if not dtypes.is_inexact(array.dtype):
        return array
    is_extended = dtypes.is_inexact(dtype) and dtypes.bits(dtype) == 64
    if dtypes.is_float(array.dtype):
        return array.astype(np.longdouble if is_extended else np.float64, copy=False)
    return array.astype(np.clongdouble if is_extended else np.complex128, copy=False)


def is_written_exactly(constant: Array, dtype: DType) -> Array:
    """Return where a widened constant counts as unrounded: it is a whole number, or has four bits, as 0.75 does."""
    magnitude = np.abs(constant)
    is_whole = (magnitude % 1 == 0) & (dtypes.ulp(constant, dtype) <= 1)
    return np.asarray((np.frexp(magnitude)[0] * 16 % 1 == 0) | is_whole | np.isinf(constant))


def _is_in_range(value: Array, dtype: DType) -> bool:
    """Return whether all elements are zero or normal numbers of `dtype`. This is faster than rounding them."""
    magnitude, tiny = np.abs(value), dtypes.tiny(dtype)
    if not magnitude.max() <= dtypes.largest(dtype):
        return False
    return bool(magnitude.min() >= tiny or np.count_nonzero(magnitude < tiny) == np.count_nonzero(magnitude == 0))


def fingerprint(array: Array) -> tuple[int, str]:
    """Return a key that is equal for two copies of the same weights, even if one is transposed or reshaped."""
    return array.size, f"{np.abs(widened(array, np.dtype(np.float32))).sum():.11e}"


class Calculator:
    """Computes the steps of a program, in order, in one `Arithmetic`."""

    def __init__(self, arithmetic: Arithmetic, rng: np.random.Generator) -> None:
        self.arithmetic, self.rng = arithmetic, rng
        self.makers: dict[Var, Step | None] = {}
        self.open_rules: set[str] = set()
        """The rules that left any element of any step open. A run with noise does not collect them."""
        self.left_the_range = False
        """True once any result has overflowed, or underflowed to zero."""
        self._from_constants: set[Var] = set()

    def constant(self, step: Step) -> Array:
        arithmetic, value, (var,) = self.arithmetic, step.options["value"], step.results
        self.makers[var], wide, dtype = step, widened(value, var.dtype), var.dtype
        may_be_shared = value.size == 1 and dtypes.is_float(dtype) and 0 < abs(wide.item()) < np.inf
        shared = arithmetic.shared_constants
        if shared and may_be_shared and (number := shared(abs(float(wide.item())), dtype)):
            # Both programs have rounded this constant alike, so even in 16 bits it gets only float32's rounding.
            wide, dtype = np.asarray(np.copysign(number, wide)), max(dtype, _FLOAT32, key=dtypes.bits)
        if not (arithmetic.noise and arithmetic.rounded_constants):
            return wide
        if not dtypes.is_inexact(var.dtype):
            self._from_constants.add(var)
            return wide
        if value.size > 1 and arithmetic.weights and fingerprint(value) in arithmetic.weights:
            return wide
        self._from_constants.add(var)
        gain = arithmetic.gain if arithmetic.only_constants else 1
        signs = self._signs_by_value(wide) if wide.size > 1 else self._signs(wide.shape)
        error = gain * dtypes.ulp(wide, dtype) / 2 * signs
        return np.where(is_written_exactly(wide, dtype), wide, wide + error)

    def operands(self, step: Step, values: Sequence[Array]) -> Sequence[Array]:
        """Return the values of the step's operands, with subnormals flushed if this arithmetic flushes inputs."""
        if self.arithmetic.flush_inputs:
            return [dtypes.flush(value, var.dtype) for value, var in zip(values, step.operands, strict=True)]
        return values

    def results(self, step: Step, values: Sequence[Array], exact: Sequence[Any] | None = None) -> list[Array]:
        """Return the step's results. `exact` is the result of the op's reference, if the caller has it already."""
        arithmetic, op, dtype = self.arithmetic, step.op, step.results[0].dtype
        assert isinstance(op, Op)
        require_time()
        operands = given = self.operands(step, values)
        if arithmetic.only_constants and self._from_constants.issuperset(step.operands):
            self._from_constants.update(step.results)
        may_fuse = op.fuses and arithmetic.noise is Noise.SCATTERED and not arithmetic.alike_for_each_use
        if may_fuse and dtypes.is_float(dtype) and self._rounds(step):
            pairs = zip(operands, step.operands, strict=True)
            given = [self._maybe_unrounded(x, dtype) if self._is_computed(var) else x for x, var in pairs]
        if arithmetic.saturate:
            exact = self._saturated(step, op, given)
        elif exact is None or given is not values or op.factors or op.name in arithmetic.instead:
            exact = self._reference(step, op, given)
        self.makers.update(dict.fromkeys(step.results, step))
        outputs = zip(step.results, exact, strict=True)
        return [self._finished(Applied(op, step, var, operands), widened(value, var.dtype)) for var, value in outputs]

    def _is_computed(self, var: Var) -> bool:
        return (maker := self.makers.get(var)) is not None and maker.op is not Form.CONSTANT

    def _rounds(self, step: Step) -> bool:
        """Return whether noise gives the step the errors of its own dtype, and not those of float64."""
        is_narrow = bool(step.options.get("is_narrow"))
        # With shared constants, a 16-bit value that is computed from constants gets only float64's errors. If the other
        # program has that value as a literal, the literal's own rounding covers the difference.
        is_shared = self.arithmetic.shared_constants is not None and step.results[0].dtype.itemsize == 2
        is_constant = step.results[0] in self._from_constants and not is_shared
        return is_narrow or not self.arithmetic.only_constants or is_constant

    def _finished(self, applied: Applied, value: Array) -> Array:
        """Apply this arithmetic's scrambling, noise, flushing and overflow to the exact `value`."""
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
            # A result that is within its budget of the subnormal range may really be subnormal.
            value = dtypes.flush(value, dtype, applied.budget(value, arithmetic))
        return self._bounded(value, dtype) if arithmetic.bounded and op.budget else value

    def _bounded(self, value: Array, dtype: DType) -> Array:
        """Return `value` with infinity or zero wherever rounding it to `dtype` would overflow or underflow to zero."""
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
        flags: set[str] = set()
        with np.errstate(over="call", under="call", call=lambda kind, _: flags.add(kind)):
            value, *others = self._reference(step, op, operands)
        if flags and op.elementwise and dtypes.is_float(step.results[0].dtype):
            ordinary = reduce(np.logical_and, [np.isfinite(x) & (x != 0) for x in operands])
            lost = (np.isinf(value) & ("overflow" in flags)) | ((value == 0) & ("underflow" in flags))
            value = np.where(ordinary & lost, np.copysign(np.where(value == 0, 1e-307, 1e307), value), value)
        return [value, *others]

    def _rounds_anyway(self, applied: Applied) -> Array:
        """Return a mask of the elements of a sum that may be rounded although they look exact.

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
                # A non-finite complex result need only be non-finite, so later ops may get either inf or NaN.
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
        """Add one rounding error to `operand`, anew for each use, since only some uses may see it rounded."""
        error = np.nan_to_num(correctly_rounded(Application(operand, dtype, (), {})))
        return np.where(error == 0, operand, operand + error * self._signs(operand.shape))

    def _signs(self, shape: tuple[int, ...]) -> Array:
        if (size := prod(shape)) > 2**16:
            bits = np.unpackbits(np.frombuffer(self.rng.bytes(size // 8 + 1), np.uint8), count=size)
            return np.asarray(2 * bits.view(np.int8).reshape(shape) - 1)
        return np.asarray(2 * self.rng.integers(0, 2, shape, np.int8) - 1)

    def _signs_by_value(self, values: Array) -> Array:
        """Draw a sign for each distinct value. Equal constants, such as a box filter's, were all rounded alike."""
        hashes = np.abs(values).astype(np.float64).view(np.uint64) * (self.rng.integers(2**64, dtype=np.uint64) | 1)
        return np.where(hashes >> 63, np.sign(values), -np.sign(values))

    def _arbitrary(self, like: Array) -> Array:
        if dtypes.is_inexact(like.dtype):
            # At a kink the value is a fraction of the derivative. Elsewhere it may have any size, or be NaN.
            scales = [1] if self.arithmetic.scramble == "kink" else [1, -1, 1e3, -1e3, np.inf, -np.inf, np.nan]
            return np.asarray(self.rng.random(like.shape) * self.rng.choice(scales, like.shape))
        drawn = self.rng.integers(-(2**62), 2**62, like.shape) >> self.rng.integers(0, 64, like.shape)
        if dtypes.kind(like.dtype) != "integer":
            return np.asarray(drawn).astype(like.dtype)
        # An unspecified conversion, quotient or power is most often the minimum, the maximum, 0, 1 or -1.
        limits = ml_dtypes.iinfo(like.dtype)
        ends = self.rng.choice(np.array([limits.min, limits.max, 0, 1, max(limits.min, -1)], like.dtype), like.shape)
        return np.where(self._signs(like.shape) > 0, ends, np.asarray(drawn).astype(like.dtype))
