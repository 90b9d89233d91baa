"""Budgets: how far each element of an op's result may be from the exact value.

A budget is an absolute tolerance that is computed from the op's operands and exact result. It is the same for every
framework. docs/reference/budgets.md lists each op's.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from jitconform.model import dtypes
from jitconform.model.dtypes import Array, DType
from jitconform.model.precision import FULL, TF32, Precision


@dataclass(frozen=True)
class Application:
    """One call of an op, as a budget sees it: the exact result, the dtype that it is rounded to, and the inputs."""

    result: Array
    dtype: DType
    operands: Sequence[Array]
    options: Mapping[str, Any]
    part: int | None = None
    """The position of this result, if the op has several."""
    precision: Precision = FULL
    """How a sum of products is computed."""
    is_typical: bool = False
    """If true, a long sum is allowed its typical error. Its worst-case error would compound through a deep model."""
    on_gpu: bool = False
    overshoot: Array | float = 0.0
    """How far the partial sums typically exceed the result, if that was measured. See `partial_sums.py`."""

    @property
    def ulp(self) -> Array:
        return dtypes.ulp(self.result, self.dtype)

    @property
    def is_half(self) -> bool:
        return dtypes.bits(self.dtype) <= 16


Budget: TypeAlias = Callable[[Application], Array]
"""A function that returns the absolute error allowed for each element."""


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
    """Add half an ULP to `budget` on a GPU, except in 16 bits.

    CUDA counts a function's error from the correctly rounded result, which is itself up to half an ULP off.
    """
    return lambda applied: budget(applied) + (applied.ulp / 2 if applied.on_gpu and not applied.is_half else 0)


def accumulated(
    terms: Callable[[Application], tuple[Array, int]], *, widens: bool = False, is_plain: bool = True
) -> Budget:
    """Return the budget of a sum in any order. `terms` gives the sum of the terms' magnitudes, and their number.

    Rounding errors behave like a random walk, so n terms cost about sqrt(n) roundings of the sum of magnitudes. A long
    16-bit sum is only usable if it accumulates in float32 or in short blocks. So it gets float32's allowance, plus one
    rounding if the op `widens` to float32, or else plus the allowance for a block of 32 terms.

    That is the worst case, in which the partial sums are as large as they can be. Typically they grow steadily towards
    the result, which costs sqrt(n) roundings of the result, and stray from that path by sqrt(n) terms, which costs
    about one rounding of the sum of magnitudes. Where they stray further, they cost 2 sqrt(n) roundings of their
    `overshoot` instead. The typical budget applies only if `is_plain`, which means that the op's result is the sum
    itself and not, say, its logarithm.
    """

    def budget(applied: Application) -> Array:
        magnitudes, count = terms(applied)
        unit = min(dtypes.eps(applied.dtype), dtypes.eps(np.dtype(np.float32))) / 2

        def rounded(n: int, size: Array) -> Array:
            return np.asarray(np.maximum(magnitudes, 2 * np.sqrt(n) * applied.overshoot) + np.sqrt(n) * size)

        size = np.abs(applied.result) if applied.is_typical and is_plain else magnitudes
        allowed = unit * rounded(count, size) + np.where(magnitudes == 0, 0, applied.ulp / 2)
        if applied.is_half and not widens:
            allowed = allowed + dtypes.eps(applied.dtype) / 2 * rounded(min(count, 32), np.abs(applied.result))
        return np.asarray(allowed)

    return budget


_LONG_SUM, _NORM_FACTOR = 64, 0.6
"""In a sum of `_LONG_SUM` products or more, the sum of magnitudes counts as at least `_NORM_FACTOR * sqrt(n) * norm`,
where `norm` is the terms' Euclidean norm. Partial sums stray by about that norm, which costs sqrt(n) roundings of it.
For products of normally distributed values, the bound is just below the sum of magnitudes, and changes nothing. It is
far larger where a few large terms cancel, as those of a transformer's class tokens do, since all the small terms in
between are rounded at the size of the large ones."""


def bilinear(product: Callable[..., Array], count: Callable[..., int]) -> Budget:
    """Return the budget of a sum of `count` products, as in a matmul or a convolution.

    `product` is the op's reference. Applied to the operands' magnitudes, it gives the sum of the terms' magnitudes.
    """

    def magnitudes(applied: Application) -> Array:
        return product(*map(np.abs, applied.operands), **applied.options)

    def norms(applied: Application) -> Array:
        return np.asarray(np.sqrt(product(*(np.abs(x) ** 2 for x in applied.operands), **applied.options)))

    def total_and_count(applied: Application) -> tuple[Array, int]:
        terms, total = count(*applied.operands), magnitudes(applied)
        if applied.is_typical and terms >= _LONG_SUM:
            total = np.fmax(total, _NORM_FACTOR * np.sqrt(terms) * norms(applied))
        return total, terms

    summing = accumulated(total_and_count, widens=True)

    def budget(applied: Application) -> Array:
        precision, allowed = applied.precision, summing(applied)
        if precision == TF32 and dtypes.bits(applied.dtype) != 32:
            return allowed
        if _is_narrower(precision.operand_bits, applied.dtype):
            # Hardware may truncate the factors. That biases the whole sum towards zero, and adds noise to each term.
            size = np.abs(applied.result) + norms(applied) if applied.is_typical else 2 * magnitudes(applied)
            allowed = allowed + 2.0 ** (1 - (precision.operand_bits or 0)) * size
        if precision.sum_bits and precision.sum_bits < (53 if dtypes.bits(applied.dtype) == 64 else 24):
            size = magnitudes(applied) + np.sqrt(count(*applied.operands)) * np.abs(applied.result)
            allowed = allowed + 2.0**-precision.sum_bits * size
        return np.asarray(allowed)

    return budget


def _is_narrower(bits: int | None, dtype: DType) -> bool:
    return bits is not None and 2.0 ** (1 - bits) > dtypes.eps(dtype)
