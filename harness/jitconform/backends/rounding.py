"""How far a perturbed run moves the result of each sort of op, in either framework."""

from collections.abc import Sequence
from enum import Enum, auto
from math import sqrt
from typing import Any

_TF32_ULP = 1 << 13
"""In ULPs of float32, which has 13 more bits."""


class Rounding(Enum):
    ONCE = auto()
    FUNCTION = auto()
    REDUCTION = auto()
    SCAN = auto()
    CONTRACTION = auto()

    @property
    def sums(self) -> bool:
        """Whether the order of terms, and so the sign of a zero result, is open."""
        return self not in (Rounding.ONCE, Rounding.FUNCTION)


def is_round(values: Any) -> Any:
    """Multiples of 1/16 below 256. Their sums and products are exact from float32 up, and are not moved."""
    return (values * 16 % 1 == 0) & (abs(values) < 256)


def ulps_of_error(rounding: Rounding, sizes: Sequence[int], itemsize: int, tf32: bool) -> int:
    """`sizes` are the element counts of the operands, then of the result.

    A sum of n terms errs like a random walk. In 16 bits everything is computed wider and rounded once.
    """
    if tf32 and itemsize == 4 and rounding is Rounding.CONTRACTION:
        return _TF32_ULP
    if itemsize <= 2 or rounding is Rounding.ONCE:
        return 1
    if rounding is Rounding.FUNCTION:
        return 2
    terms = {
        Rounding.REDUCTION: sizes[0] / sizes[-1],
        Rounding.SCAN: sizes[0],
        Rounding.CONTRACTION: sqrt(sizes[0] * sizes[1] / sizes[-1]),
    }[rounding]
    return max(1, round(sqrt(terms) / 8))
