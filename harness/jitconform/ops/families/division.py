"""Quotients and remainders."""

from dataclasses import replace
from typing import Any

import numpy as np

from jitconform.model import dtypes
from jitconform.model.dtypes import Array
from jitconform.ops.budgets import Application, correctly_rounded, ulps
from jitconform.ops.elementwise import elementwise, map_operand
from jitconform.ops.families.complex import is_complex
from jitconform.ops.op import INEXACT, INTEGER, REAL, Op, Open
from jitconform.ops.samples import fixed, invalid

# Compilers multiply by a rounded reciprocal, and GPUs divide to within 2 ULP.
DIVISION = ulps(2.5, half=1.5)


def quotient(x1: Any, x2: Array) -> Array:
    """Divide. As in C, and unlike in NumPy, a finite number over any complex infinity is zero."""
    return np.where(np.isfinite(x1) & np.isinf(x2), 0, x1 / x2) if is_complex(x2) else np.asarray(x1 / x2)


def _quotient_derivatives(xp: Any, a: Any, b: Any) -> tuple[Any, Any]:
    return 1 / b, -(a / b) / b


def _floor_divide(x1: Array, x2: Array) -> Array:
    return np.asarray(np.floor(x1 / x2) if dtypes.is_float(x1.dtype) else x1 // x2)


def _floor_divide_budget(applied: Application) -> Array:
    """Allow the floor of the exact quotient, as in Python, or of the rounded quotient, as in the Array API.

    Where the quotient is so large that a division's budget exceeds that difference, allow the division's budget.
    """
    x1, x2 = applied.operands
    # A CPU flushes a subnormal quotient even if it would round up to a normal number.
    rounded = dtypes.flush(x1 / x2, applied.dtype).astype(applied.dtype).astype(x1.dtype)
    either = np.fmax(np.abs(np.floor(rounded) - applied.result), np.abs(x1 // x2 - applied.result))
    if applied.on_gpu:
        # On a GPU a / a can be just under 1, so a quotient near an integer may land on either side of it.
        error = DIVISION(replace(applied, result=x1 / x2))
        either = np.fmax(either, np.floor(x1 / x2 + error) - np.floor(x1 / x2 - error))
    return np.asarray(np.fmax(np.where(np.isfinite(either), either, 0), np.rint(DIVISION(applied))))


def _truncate_divide(x1: Array, x2: Array) -> Array:
    return np.asarray((x1 - np.fmod(x1, x2)) // x2)


def _no_quotient(x1: Array, x2: Array) -> Any:
    return not dtypes.is_float(x1.dtype) and (x2 == 0) | ((x1 == np.iinfo(x1.dtype).min) & (x2 == -1))


_NO_QUOTIENT = Open("integer-division", _no_quotient)
_NO_FLOOR = Open("integer-division", lambda x1, x2: _no_quotient(x1, x2) | np.isinf(x1))
_NO_ZEROS = map_operand(elementwise(2), 1, lambda x: x if dtypes.is_float(x.dtype) else np.where(x == 0, 3, x))
# These ops jump where the quotient is a whole number, and have no derivative there, so gradient inputs avoid it.
_NO_ZEROS = map_operand(_NO_ZEROS, 1, lambda x: 0.7 * x, only="for_gradients")
_OFF_ZERO = map_operand(
    map_operand(_NO_ZEROS, 0, lambda x: x + 0.13, only="for_gradients"), 1, lambda x: x + 0.03, only="for_gradients"
)
_BY_ZERO = invalid("by_zero", fixed([9, 6]), fixed([0, 4]), tolerated_in=["jax"], keeps=[None, 1], in_dtype="int32")
_MODULO_ZERO = [replace(each, keeps=[None, 2]) for each in _BY_ZERO]

# fmt: off
OPS = [
    Op("divide", lambda x1, x2: quotient(x1, x2), tf="math.truediv", jax="numpy.divide", kinds=INEXACT, arity=2,
       budget=DIVISION, derivatives=_quotient_derivatives),
    Op("reciprocal", lambda x: quotient(1, x), tf="math.reciprocal", jax="numpy.reciprocal", kinds=INEXACT,
       budget=DIVISION, derivatives=lambda xp, x: -xp.square(1 / x)),
    Op("divide_no_nan", lambda x1, x2: np.where(x2 == 0, 0, quotient(x1, x2)), tf="math.divide_no_nan",
       kinds=INEXACT, arity=2, budget=DIVISION, derivatives=_quotient_derivatives, signs_zero=False),
    Op("xdivy", lambda x1, x2: np.where(x1 == 0, 0, quotient(x1, x2)), tf="math.xdivy",
       kinds=INEXACT, arity=2, budget=DIVISION, derivatives=_quotient_derivatives, signs_zero=False),
    Op("floor_divide", _floor_divide, tf="math.floordiv", jax="numpy.floor_divide", kinds=REAL, arity=2,
       budget=_floor_divide_budget, pullback=lambda xp, g, a, b: (None, None),
       open=_NO_FLOOR, samples=_OFF_ZERO, invalid=_BY_ZERO),
    Op("remainder", np.remainder, tf="math.floormod", jax="numpy.remainder", kinds=REAL, arity=2,
       budget=correctly_rounded, derivatives=lambda xp, a, b: (xp.ones_like(a), -xp.floor(a / b)),
       open=_NO_QUOTIENT, samples=_NO_ZEROS, invalid=_MODULO_ZERO),
    Op("truncate_divide", _truncate_divide, tf="truncatediv", jax="lax.div", kinds=INTEGER, arity=2,
       open=_NO_QUOTIENT, samples=_NO_ZEROS, invalid=_BY_ZERO),
    Op("truncate_remainder", np.fmod, tf="truncatemod", jax="lax.rem", kinds=REAL, arity=2,
       derivatives=lambda xp, a, b: (xp.ones_like(a), -xp.sign(a / b) * xp.floor(xp.abs(a / b))),
       open=_NO_QUOTIENT, samples=_NO_ZEROS, invalid=_MODULO_ZERO),
]
# fmt: on
