"""A user's elementwise function as an op. Its derivative comes from finite differences of its reference."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from jitconform.model import dtypes
from jitconform.model.dtypes import Array
from jitconform.ops.budgets import Application
from jitconform.ops.elementwise import Range, elementwise, map_operand
from jitconform.ops.op import Op, Open, of_operands
from jitconform.ops.samples import Sample

REFERENCES_ERROR = 8
"""The error that the user's reference itself may have, in ULP of float64, in which it computes."""
DERIVATIVE_FACTOR = 4
"""The derivative's budget, as a multiple of the op's own."""
_REACH = 100
_STEP, _SCALE_AT_ZERO = 2.0**-13, 2.0**-6
"""The step of a finite difference is about `_STEP` times the operand, or times `_SCALE_AT_ZERO` for an operand of 0."""


def own_op(
    home: str,
    reference: Callable[..., Any],
    names: Sequence[str],
    functions: Mapping[str, Callable[..., Any]],
    ulp: float,
    within: Sequence[Range | None],
    kinds: tuple[str, ...],
) -> Op:
    def in_float64(*operands: Array) -> Array:
        return np.asarray(reference(*(x.astype(np.float64) for x in operands)))

    def is_outside(*operands: Array) -> Array:
        pairs = ((x, limits) for x, limits in zip(operands, within, strict=False) if limits)
        return np.asarray(reduce(np.logical_or, (~((low <= x) & (x <= high)) for x, (low, high) in pairs)))

    def budget(applied: Application) -> Array:
        return np.asarray((ulp + REFERENCES_ERROR * (dtypes.bits(applied.dtype) == 64)) * applied.ulp)

    def new_op(name: str, function: Callable[..., Any], **more: Any) -> Op:
        is_open = Open("outside-domain", is_outside) if any(within) else None
        return Op(name, of_operands(function, names), kinds=kinds, arity=len(names), open=is_open, home=home, **more)

    name, derivatives = home.rpartition(":")[2], [_PartialDerivative(in_float64, at, ulp) for at in range(len(names))]
    derivative_ops = [new_op(f"derivative of {name}", each.value, budget=each.budget) for each in derivatives]
    return new_op(
        name,
        in_float64,
        budget=budget,
        samples=_samples(len(names), within),
        derivatives=lambda xp, *operands: tuple(xp[derivative_op](*operands) for derivative_op in derivative_ops),
        # Nothing specifies the sign of a zero that a user's formula returns.
        signs_zero=False,
        **{framework: partial(_called, function) for framework, function in functions.items()},
    )


def _samples(arity: int, within: Sequence[Range | None]) -> list[Sample]:
    samples = elementwise(arity, *(bounds and _near(*bounds) for bounds in within))
    # The small draw, which is used for constants and other shapes, is mostly special values. It is clipped to the
    # domain, or too little would be left to judge.
    for position, limits in ((at, bounds) for at, bounds in enumerate(within) if bounds):
        samples = map_operand(samples, position, partial(np.clip, a_min=limits[0], a_max=limits[1]), "small")
    return samples


def _near(low: float, high: float) -> Range:
    """Return the range to draw from. A wide or unbounded domain is cut to within `_REACH` of its point nearest 0."""
    return max(low, min(high, 0) - _REACH), min(high, max(low, 0) + _REACH)


def _called(function: Callable[..., Any], module: object, *operands: Any) -> Any:
    return function(*operands)


class _PartialDerivative:
    """The derivative with respect to one operand, from a five-point central difference."""

    def __init__(self, function: Callable[..., Array], position: int, ulp: float) -> None:
        self._function, self._position, self._ulp = function, position, ulp

    def value(self, *operands: Array) -> Array:
        step, (far_left, left, _, right, far_right) = self._around(operands)
        return np.asarray((8 * (right - left) - (far_right - far_left)) / (12 * step))

    def budget(self, applied: Application) -> Array:
        """Allow for the derivative being computed from the op's rounded result, or from a rounded operand."""
        step, (far_left, left, centre, right, far_right) = self._around(applied.operands)
        x, bend = np.abs(applied.operands[self._position]), np.abs(left - 2 * centre + right)
        scale = np.abs(applied.result) + x * bend / step**2 + np.abs(centre) / np.maximum(x, 1)
        # The fourth difference is large at a kink, where any value between the one-sided derivatives is accepted.
        roughness = np.abs(far_left - 4 * left + 6 * centre - 4 * right + far_right)
        noise = 2 * REFERENCES_ERROR * dtypes.ulp(centre, np.dtype(np.float64))
        return np.asarray(
            DERIVATIVE_FACTOR * self._ulp * dtypes.eps(applied.dtype) * scale + (roughness + noise) / step
        )

    def _around(self, operands: Sequence[Array]) -> tuple[Array, list[Array]]:
        at, x = self._position, operands[self._position].astype(np.float64)
        step = np.exp2(np.floor(np.log2(_STEP * np.where(x == 0, _SCALE_AT_ZERO, np.abs(x)))))
        values = (self._function(*operands[:at], x + n * step, *operands[at + 1 :]) for n in range(-2, 3))
        return step, [value.astype(np.float64) for value in values]
