"""How far an op's result may be from the exact one. A budget is the same for every framework."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from jitconform.model import dtypes
from jitconform.model.dtypes import Array, DType
from jitconform.model.precision import FULL, TF32, Precision


@dataclass(frozen=True)
class Application:
    """An op's exact result, with what it was computed from and the dtype that it stands for."""

    result: Array
    dtype: DType
    operands: Sequence[Array]
    options: Mapping[str, Any]
    part: int | None = None
    """Which result this is, where the op has several."""
    precision: Precision = FULL
    """How a sum of products is computed."""
    is_typical: bool = False
    """Whether a long sum is allowed its typical error and not its worst, which would compound through a deep model."""
    on_gpu: bool = False

    @property
    def ulp(self) -> Array:
        return dtypes.ulp(self.result, self.dtype)

    @property
    def is_half(self) -> bool:
        return dtypes.bits(self.dtype) <= 16


Budget: TypeAlias = Callable[[Application], Array]
"""The absolute error allowed for each element."""


def correctly_rounded(applied: Application) -> Array:
    """Allow IEEE 754's half ULP, and nothing where the exact result is representable.

    The extra 0.001 ULP allows for rounding twice, through float32, and for the reference's own rounding. A complex
    result gets 2 ULP, since each part is a short sum of products.
    """
    if not dtypes.is_float(applied.dtype):
        return 2 * applied.ulp
    representable = applied.result.astype(applied.dtype).astype(applied.result.dtype) == applied.result
    return np.where(representable, 0, 0.501 * applied.ulp)


def ulps(count: float, half: float = 1) -> Budget:
    """Allow `count` ULP; in 16 bits allow `half`, since a function is then evaluated in float32 and rounded once.

    A result that is exactly zero must be returned as zero.
    """
    return lambda applied: (half if applied.is_half else count) * applied.ulp * (applied.result != 0)


def from_the_rounded_result(budget: Budget) -> Budget:
    """CUDA counts a function's error from the correctly rounded result, which is itself up to half an ULP off."""
    return lambda applied: budget(applied) + (applied.ulp / 2 if applied.on_gpu and not applied.is_half else 0)


def accumulated(
    terms: Callable[[Application], tuple[Array, int]], *, widens: bool = False, is_plain: bool = True
) -> Budget:
    """The budget of a sum, taken in any order. `terms` gives the sum of the terms' magnitudes, and their number.

    Rounding errors behave like a random walk, so n terms cost about sqrt(n) roundings of the sum of
    magnitudes. A long 16-bit sum is only usable if it accumulates in float32 or in short blocks: it
    gets float32's allowance, plus one rounding if the op `widens`, else that of a block of 32.

    That is the worst case, in which the partial sums are as large as they can be. Typically they run straight to the
    result, which costs sqrt(n) roundings of that, and wander around it by sqrt(n) terms, which costs about one
    rounding of the sum of magnitudes. This holds if the op's result `is_plain`ly the sum.
    """

    def budget(applied: Application) -> Array:
        magnitudes, count = terms(applied)
        unit = min(dtypes.eps(applied.dtype), dtypes.eps(np.dtype(np.float32))) / 2
        rounded = np.sqrt(count) * (np.abs(applied.result) if applied.is_typical and is_plain else magnitudes)
        allowed = unit * (magnitudes + rounded) + np.where(magnitudes == 0, 0, applied.ulp / 2)
        if applied.is_half and not widens:
            block = magnitudes + np.sqrt(min(count, 32)) * np.abs(applied.result)
            allowed = allowed + dtypes.eps(applied.dtype) / 2 * block
        return np.asarray(allowed)

    return budget


_LONG, _EVEN = 64, 0.6
"""Partial sums wander by the norm of the terms, which costs sqrt(n) roundings of that. For products of normal values,
`_EVEN` times this is just below their sum of magnitudes. It is far more where a few large terms cancel, as those of a
transformer's class tokens do, since all the small terms in between are rounded at the size of the large ones."""


def bilinear(product: Callable[..., Array], count: Callable[..., int]) -> Budget:
    """The budget of a sum of `count` products. `product` of the operands' magnitudes gives the terms' magnitudes."""

    def magnitudes(applied: Application) -> Array:
        return product(*map(np.abs, applied.operands), **applied.options)

    def norms(applied: Application) -> Array:
        return np.asarray(np.sqrt(product(*(np.abs(x) ** 2 for x in applied.operands), **applied.options)))

    def wandering(applied: Application) -> tuple[Array, int]:
        terms, found = count(*applied.operands), magnitudes(applied)
        if applied.is_typical and terms >= _LONG:
            found = np.fmax(found, _EVEN * np.sqrt(terms) * norms(applied))
        return found, terms

    summing = accumulated(wandering, widens=True)

    def budget(applied: Application) -> Array:
        precision, allowed = applied.precision, summing(applied)
        if precision == TF32 and dtypes.bits(applied.dtype) != 32:
            return allowed
        if _is_narrower(precision.operand_bits, applied.dtype):
            # Hardware may truncate the factors. That shrinks the whole sum, and scatters each term.
            size = np.abs(applied.result) + norms(applied) if applied.is_typical else 2 * magnitudes(applied)
            allowed = allowed + 2.0 ** (1 - (precision.operand_bits or 0)) * size
        if precision.sum_bits and precision.sum_bits < (53 if dtypes.bits(applied.dtype) == 64 else 24):
            size = magnitudes(applied) + np.sqrt(count(*applied.operands)) * np.abs(applied.result)
            allowed = allowed + 2.0**-precision.sum_bits * size
        return np.asarray(allowed)

    return budget


def _is_narrower(bits: int | None, dtype: DType) -> bool:
    return bits is not None and 2.0 ** (1 - bits) > dtypes.eps(dtype)
