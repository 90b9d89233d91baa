"""A quick test of a large port against its original, without runs with noise. An array that fails may still be right.

Two equivalent programs differ by the rounding of their constants: one divides by 1.4142135 where the other multiplies
by 0.70710677. Once the original uses the port's constants, they differ only by float64's rounding.

An array passes if the two programs agree to 2e-10 in float64, and the compiled port is at most four times as far from
exact as the original's eager run. A gradient whose pieces were all judged to 1e-4 may also be 1% off on average,
because one ReLU that rounds the other way moves it that far.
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
"""Two exact results must agree to this fraction of an element, or of its array's median. That is 1/500 float32 ULP."""
COARSER = 4
"""A port's rounding error may be this many times its original's."""
FINE = 1e-4
"""Pieces that are judged to this resolution round as float32 does, and have no 16-bit step."""
_ONE_FLIP = 1e-2
"""If rounding flips one ReLU, the gradients of the layers before it change by up to about this fraction on average."""
_ZERO = 2.0**-16
"""An exact array below this fraction of the compiled one is zero but for rounding, as a key bias's gradient is."""


class SharedConstants:
    """Maps a constant to the port's version of it: a constant, or its reciprocal, that is equal but for rounding."""

    def __init__(self, port: Program) -> None:
        self._of_port = {key: _rounding(*key) for key in set(_scalars(port))}

    def __call__(self, magnitude: float, dtype: DType) -> float | None:
        if (magnitude, dtype) in self._of_port:
            return magnitude
        rounding = _rounding(magnitude, dtype)
        # Prefer the same dtype, so that a bfloat16 0.9 matches dropout's and not an optimizer's 0.9 in float32.
        near = (
            (port_dtype != dtype, apart, other)
            for (constant, port_dtype), port_rounding in self._of_port.items()
            for other in (constant, 1 / constant)
            if (apart := abs(other / magnitude - 1)) <= rounding + port_rounding
        )
        return min(near, default=(None,))[-1]

    def of(self, original: Program) -> dict[tuple[float, DType], float]:
        """Map each constant that has a counterpart in the other program to the number that both programs will use."""
        matched = {key: number for key in _scalars(original) if (number := self(*key))}
        used = set(matched.values())
        return matched | {(value, dtype): value for value, dtype in self._of_port if used & {value, 1 / value}}


def agree(right: Array, port: Array, compiled: Array) -> bool:
    """Return whether two exact results are finite and equal, but for the rounding of float64."""
    if right.shape != port.shape or right.dtype != port.dtype:
        return False
    if not dtypes.is_inexact(right.dtype):
        return bool(np.array_equal(right, port))
    usual, rounded = _median(right), _median(compiled)
    floor = CLOSE * usual if usual >= _ZERO * rounded else CLOSE / _ZERO * rounded
    pairs = _blocks(right, port)
    return all((np.abs(a - b) <= np.maximum(CLOSE * np.minimum(np.abs(a), np.abs(b)), floor)).all() for a, b in pairs)


def rounds_alike(right: Array, compiled: Array, eager: Array | None, *, may_flip: bool = False) -> bool:
    """Return whether the compiled port is about as near the exact result as the original's `eager` run, or nearer.

    That must hold for the mean error and for the largest, each relative to the element plus the array's typical size.
    Pass `may_flip` for a gradient whose pieces were all judged to `FINE`, so that a larger error must come from a kink.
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
    return all(port <= COARSER * max(original, eps) < inf for port, original in figures)


def changes_a_zero(compiled: Array, eager: Array | None) -> bool:
    """Return whether some element is zero in both runs, with opposite signs."""
    if eager is None or eager.shape != compiled.shape or not dtypes.is_float(compiled.dtype):
        return False
    return any(((a == 0) & (b == 0) & (np.signbit(a) != np.signbit(b))).any() for a, b in _blocks(compiled, eager))


def _scalars(program: Program) -> Iterator[tuple[float, DType]]:
    constants = (step.options["value"] for step in program.steps if step.op is Form.CONSTANT)
    scalars = ((abs(float(x.item())), x.dtype) for x in constants if x.size == 1 and dtypes.is_float(x.dtype))
    return ((magnitude, dtype) for magnitude, dtype in scalars if 0 < magnitude < inf)


def _rounding(magnitude: float, dtype: DType) -> float:
    """Return the relative error that a constant may have from being rounded to `dtype`."""
    wide = np.asarray(magnitude)
    return 0.0 if is_written_exactly(wide, dtype) else float(dtypes.ulp(wide, dtype)) / 2 / magnitude


def _median(array: Array) -> float:
    sample = array.flat[:: array.size // BLOCK | 1]
    return median(np.abs(dtypes.widen(sample if np.count_nonzero(sample) > 64 else array[array != 0])))


def _blocks(*arrays: Array) -> Iterator[list[Array]]:
    flat = [array.reshape(-1) for array in arrays]
    return ([each[block] for each in flat] for block in blocks(flat[0].size))
