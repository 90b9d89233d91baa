"""Ops that are declared by their definition in mpmath. Finite differences of it give derivatives of any order.

A derivative that was written as a formula would cancel where the frameworks' own formulas do, and its budget would then
excuse their errors.
"""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from itertools import product
from math import comb, nan, prod
from typing import Any

import numpy as np

from jitconform.model import dtypes
from jitconform.model.dtypes import Array
from jitconform.ops.budgets import Application, Budget, ulps
from jitconform.ops.elementwise import Range, elementwise, map_operand
from jitconform.ops.op import Op, Open, of_operands, usual_names
from jitconform.ops.refined import Refined, allowing_for_scipy

_ULP, _ULP_IN_16_BITS = 8, 4
"""The budget in ULP, as for any function composed of two or three kernels. It doubles with each order of derivative."""
OPERAND_ROUNDINGS = 4
"""The relative error, in ε, that an operand is assumed to have where a budget allows for the function's condition."""
_STEP, _SMALLEST_SCALE = 2.0**-34, 2.0**-40
_PRECISIONS, _GUARD = (160, 320, 640, 1400), 64
"""Precisions in bits. A difference is taken at the first of `_PRECISIONS` that leaves `_GUARD` bits after
cancelling."""

Orders = tuple[int, ...]


def smooth(
    name: str,
    scipy: Callable[..., Any],
    mpmath: Callable[..., Any],
    *within: Range | None,
    outside: Callable[..., Any] | None = None,
    kinks: Sequence[float] = (),
    conditioned: bool | Budget = False,
    **fields: Any,
) -> Op:
    """Return an elementwise op whose first and second derivatives are checked at the default depth.

    Args:
        scipy: The function of float64 arrays, in a form that does not cancel.
        mpmath: The function of `(mpmath, *operands)`, for one element. This form may cancel.
        within: As for `elementwise`.
        outside: A function of the operands that masks the elements whose value is not specified.
        kinks: Values of the first operand at which some derivative jumps.
        conditioned: True if any formula has to round a multiple or a power of an operand, as sinc rounds pi * x. The
            budget then allows for the effect on the result. If the function oscillates, give a function of the
            `Application` that bounds |x f'(x)| instead.
    """
    arity, definition = len(inspect.signature(scipy).parameters), _Definition(name, mpmath, tuple(kinks), outside)

    def budget(applied: Application) -> Array:
        allowed = ulps(_ULP, _ULP_IN_16_BITS)(applied)
        if not conditioned:
            return allowed
        condition = conditioned(applied) if callable(conditioned) else _condition(scipy, applied)
        return np.asarray(allowed + OPERAND_ROUNDINGS * dtypes.eps(applied.dtype) * condition)

    samples = elementwise(arity, *within)
    for position in range(arity):
        samples = map_operand(samples, position, _some_near_zero, only="for_gradients")
    defaults: Any = {
        "samples": samples,
        "derivatives": partial(definition.derivatives, (0,) * arity),
        "signs_zero": False,
    }
    return Op(
        name,
        of_operands(Refined(scipy, mpmath), usual_names(arity)),
        arity=arity,
        budget=allowing_for_scipy(budget, 2),
        open=outside and Open("outside-domain", outside),
        second_order=True,
        **defaults | fields,
    )


@dataclass(frozen=True)
class _Definition:
    name: str
    function: Callable[..., Any]
    kinks: tuple[float, ...]
    outside: Callable[..., Any] | None

    def derivatives(self, orders: Orders, xp: Any, *operands: Any) -> tuple[Any, ...]:
        return tuple(xp[_derivative(self, higher)](*operands) for higher in _one_more(orders))

    def derivative(self, orders: Orders, *operands: Array) -> Array:
        """Return the derivative of these orders. It is NaN where none exists, which leaves that element unjudged."""
        arrays = np.broadcast_arrays(*operands)
        has_none = np.isin(arrays[0], self.kinks) | (self.outside is not None and self.outside(*arrays))
        has_one = np.asarray(~has_none & np.isfinite(arrays).all(axis=0))
        points = zip(*(x[has_one].astype(float).tolist() for x in arrays), strict=True)
        values = np.full_like(arrays[0], np.nan)
        values[has_one] = [_difference(self.function, orders, point) for point in points]
        return values

    def budget(self, orders: Orders, applied: Application) -> Array:
        """Allow for rounded operands as well as some ULP, since near a derivative's zeros that rounding dominates."""
        allowed, operands = 2 ** sum(orders) * ulps(_ULP, _ULP_IN_16_BITS)(applied), applied.operands
        for position, x in enumerate(operands):
            higher, shift = orders, OPERAND_ROUNDINGS * dtypes.eps(applied.dtype) * np.abs(x)
            # A 16-bit rounding is so large that its second-order term matters where the derivative is stationary.
            for power in (1, 2) if applied.is_half else (1,):
                higher = _one_more(higher)[position]
                allowed = allowed + np.nan_to_num(shift**power / power * np.abs(self.derivative(higher, *operands)))
        return np.asarray(allowed)


@cache
def _derivative(definition: _Definition, orders: Orders) -> Op:
    return Op(
        f"derivative {list(orders)} of {definition.name}",
        of_operands(partial(definition.derivative, orders), usual_names(len(orders))),
        arity=len(orders),
        budget=partial(definition.budget, orders),
        derivatives=partial(definition.derivatives, orders),
        signs_zero=False,
    )


def _one_more(orders: Orders) -> list[Orders]:
    return [tuple(order + (at == raised) for at, order in enumerate(orders)) for raised in range(len(orders))]


@lru_cache(maxsize=50_000)
def _difference(function: Callable[..., Any], orders: Orders, point: tuple[float, ...]) -> float:
    """Return the central difference of these orders, or 0 if it vanishes at every precision."""
    import mpmath

    steps = [_STEP * max(abs(x), _SMALLEST_SCALE) for x in point]
    for bits in _PRECISIONS:
        with mpmath.workprec(bits):
            terms = []
            for counts in product(*(range(order + 1) for order in orders)):
                axes = list(zip(point, steps, orders, counts, strict=True))
                weight = prod((-1) ** k * comb(n, k) for _, _, n, k in axes)
                beside = [mpmath.mpf(x) + (n / 2 - k) * mpmath.mpf(step) for x, step, n, k in axes]
                try:
                    terms.append(weight * function(mpmath, *beside))
                except (ValueError, ZeroDivisionError):  # A pole.
                    return nan
            if any(map(mpmath.im, terms)) or not mpmath.isfinite(total := mpmath.fsum(terms)):
                return nan
            if abs(total) > mpmath.ldexp(max(map(abs, terms)), _GUARD - bits):
                value = float(mpmath.re(total) / mpmath.fprod(map(pow, steps, orders)))
                # If the derivative vanishes at zero, all that remains is the truncation error, about the step squared.
                return 0.0 if 0 in point and abs(value) < 256 * min(steps) ** 2 else value
    return 0.0


def _condition(function: Callable[..., Any], applied: Application) -> Array:
    """Estimate the sum of |x * df/dx| over the operands, which is the result's change for a relative change of them."""
    operands, step = [x.astype(np.float64) for x in applied.operands], 2.0**-26

    def moved(position: int, factor: float) -> Array:
        return np.asarray(function(*(x * factor if at == position else x for at, x in enumerate(operands))))

    changes = (np.abs(moved(at, 1 + step) - moved(at, 1 - step)) for at in range(len(operands)))
    return np.asarray(np.nan_to_num(sum(changes) / (2 * step), posinf=0))


def _some_near_zero(values: Array) -> Array:
    """Scale down every sixth value, by up to twelve digits."""
    scales = np.ones(values.shape)
    scales[4::6] = np.logspace(-1, -12, len(scales[4::6]))
    return np.asarray(values * scales)
