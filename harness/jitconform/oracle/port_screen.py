"""Clearing the arrays of a large port without a run with noise. An array that is not cleared may still be right.

Two programs that mean the same differ by the rounding of their constants: one divides by 1.4142135 where the other
multiplies by 0.70710677. Once the original computes with the port's numbers, only float64's rounding parts them.
"""

from collections.abc import Iterator
from math import inf

import numpy as np

from jitconform.model import dtypes
from jitconform.model.dtypes import Array, DType
from jitconform.oracle.arithmetic import is_written_exactly
from jitconform.oracle.band import median, typical
from jitconform.oracle.blocks import BLOCK, blocks
from jitconform.program.program import Form, Program

CLOSE = 2.0**-32
"""Two exact results agree within this share of an element, or of its array's median. That is 1/500 ULP of float32."""
COARSER = 4
"""By how many times a port's rounding may exceed its original's."""
FINE = 1e-4
"""Pieces that are judged to this resolution round as float32 does, and have no 16-bit step."""
_ONE_FLIP = 1e-2
"""A ReLU that rounding puts on its other side moves the gradients before it by up to about this, on average."""
_ZERO = 2.0**-16
"""An exact array below this share of the compiled one is zero but for rounding, as a key bias's gradient is."""


class SharedConstants:
    """Finds the number that a port has for a constant. It is within the rounding of the two, or its reciprocal is."""

    def __init__(self, port: Program) -> None:
        self._own = {key: _rounding(*key) for key in set(_scalars(port))}

    def __call__(self, magnitude: float, dtype: DType) -> float | None:
        if (magnitude, dtype) in self._own:
            return magnitude
        rounding = _rounding(magnitude, dtype)
        # Dropout's 0.9 in bfloat16 comes before an optimizer's 0.9 in float32.
        near = (
            (own_dtype != dtype, apart, other)
            for (own, own_dtype), own_rounding in self._own.items()
            for other in (own, 1 / own)
            if (apart := abs(other / magnitude - 1)) <= rounding + own_rounding
        )
        return min(near, default=(None,))[-1]

    def of(self, original: Program) -> dict[tuple[float, DType], float]:
        """Return the constants of either program that have a counterpart in the other, each with its number."""
        found = {key: number for key in _scalars(original) if (number := self(*key))}
        used = set(found.values())
        return found | {(own, dtype): own for own, dtype in self._own if used & {own, 1 / own}}


def agree(right: Array, port: Array, compiled: Array) -> bool:
    """Whether two exact results are finite and the same, but for the rounding of float64."""
    if right.shape != port.shape or right.dtype != port.dtype:
        return False
    if not dtypes.is_inexact(right.dtype):
        return bool(np.array_equal(right, port))
    usual, rounded = _median(right), _median(compiled)
    floor = CLOSE * usual if usual >= _ZERO * rounded else CLOSE / _ZERO * rounded
    pairs = _blocks(right, port)
    return all((np.abs(a - b) <= np.maximum(CLOSE * np.minimum(np.abs(a), np.abs(b)), floor)).all() for a, b in pairs)


def rounds_alike(right: Array, compiled: Array, eager: Array | None, *, may_flip: bool = False) -> bool:
    """Whether the compiled port is about as near to the exact result as its original's `eager` run, or nearer.

    That must hold on average and for the worst element, each measured by its own size and the array's typical one.
    `may_flip` is for a gradient whose pieces all round finely, so that a larger error comes from a kink.
    """
    if eager is None or not right.shape == compiled.shape == eager.shape:
        return False
    if not dtypes.is_inexact(right.dtype):
        return bool(np.array_equal(right, compiled))
    scale = typical(right) or dtypes.tiny(compiled.dtype)
    worst, total = np.zeros(2), np.zeros(2)
    for exact, *runs in _blocks(right, compiled, eager):
        errors = np.abs([run.astype(exact.dtype) - exact for run in runs]) / (np.abs(exact) + scale)
        worst, total = np.maximum(worst, errors.max(1)), total + errors.sum(1)
    eps, figures = dtypes.eps(compiled.dtype), (worst, total / max(right.size, 1))
    if may_flip and figures[1][0] <= _ONE_FLIP:
        return True
    return all(own <= COARSER * max(theirs, eps) < inf for own, theirs in figures)


def changes_a_zero(compiled: Array, eager: Array | None) -> bool:
    """Whether the two runs have a zero with opposite signs."""
    if eager is None or eager.shape != compiled.shape or not dtypes.is_float(compiled.dtype):
        return False
    return any(((a == 0) & (b == 0) & (np.signbit(a) != np.signbit(b))).any() for a, b in _blocks(compiled, eager))


def _scalars(program: Program) -> Iterator[tuple[float, DType]]:
    constants = (step.options["value"] for step in program.steps if step.op is Form.CONSTANT)
    found = ((abs(float(x.item())), x.dtype) for x in constants if x.size == 1 and dtypes.is_float(x.dtype))
    return ((magnitude, dtype) for magnitude, dtype in found if 0 < magnitude < inf)


def _rounding(magnitude: float, dtype: DType) -> float:
    """The share by which a constant may be off the number that was written."""
    wide = np.asarray(magnitude)
    return 0.0 if is_written_exactly(wide, dtype) else float(dtypes.ulp(wide, dtype)) / 2 / magnitude


def _median(array: Array) -> float:
    some = array.flat[:: array.size // BLOCK | 1]
    return median(np.abs(dtypes.widen(some if np.count_nonzero(some) > 64 else array[array != 0])))


def _blocks(*arrays: Array) -> Iterator[list[Array]]:
    flat = [array.reshape(-1) for array in arrays]
    return ([each[block] for each in flat] for block in blocks(flat[0].size))
