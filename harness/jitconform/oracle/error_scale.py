"""From the spread of a native function's uncompiled runs to the band that its compiled run must be in."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from jitconform.model import dtypes
from jitconform.model.dtypes import Array, DType, Mask
from jitconform.ops.calculus import TAIL
from jitconform.oracle.band import Band, Spread
from jitconform.oracle.probes import typical

ELEMENT_LIMIT = 10
"""By how many error scales one element may be off."""
RMS_LIMIT, RMS_ELEMENTS = 3, 16
"""By how many error scales an array of at least that many elements may be off, by root mean square."""
STEADY_ULPS = 32
"""An element that never moves more than this is well-conditioned."""


@dataclass(frozen=True)
class ErrorScale:
    """The honest error of each element of one array."""

    eager: Array
    """Widened."""
    dtype: DType
    size: Array
    unsettled: Mask | bool = False
    signed: Mask | bool = True

    @classmethod
    def of(cls, by_inputs: Spread, dtype: DType, random: Mask) -> Self:
        # An integer that moving the inputs changes sits at a step. A float that it makes NaN merely sits at the
        # edge of a domain, which both runs see alike.
        unsettled = False if dtypes.is_inexact(dtype) else by_inputs.unsettled.copy()
        return cls(by_inputs.centre, dtype, np.where(random, 0, by_inputs.size), unsettled)

    def with_intermediates(self, spread: Spread, random: Mask) -> Self:
        """Intermediates are perturbed in a trace. Where that changes the answer by itself, it proves nothing."""
        faithful = ~self.band(self.eager).rejects(spread.centre) & ~random
        return replace(
            self,
            size=np.maximum(self.size, np.where(faithful, spread.size, 0)),
            unsettled=self.unsettled | (faithful & spread.unsettled),
            signed=self.signed & (~faithful | spread.signed),
        )

    def with_port(self, spread: Spread) -> Self:
        """A port's formula may cancel where its original's does not.

        That spares an element from being judged relatively, but earns it no more: a port that rounds
        coarsely is at fault.
        """
        if not dtypes.is_inexact(self.dtype) or spread.size.shape != self.size.shape:
            return self
        size = np.maximum(self.size, np.minimum(spread.size, self._floor(self.eager)))
        return replace(self, size=size, signed=self.signed & (spread.signed | (spread.centre != 0)))

    def with_eager_error(self, truth: Array, where: Mask) -> Self:
        error = Spread(self.eager)
        error.add(np.where(where & np.isfinite(self.eager), truth, self.eager))
        size, unsettled = np.maximum(self.size, error.size), self.unsettled | error.unsettled
        return replace(self, size=size, unsettled=unsettled, signed=self.signed & error.signed)

    def steady(self, right: Array) -> Mask:
        return np.asarray((right != 0) & (self.size <= STEADY_ULPS * dtypes.ulp(right, self.dtype)))

    def band(self, right: Array, relative: bool | None = None) -> Band:
        """No element is held to less than the array's typical error, unless it is steady and judged `relative`ly.

        Cancellation inside an op can hide from the probes, so by default only values far below any
        residue of cancellation are.
        """
        if not dtypes.is_inexact(self.dtype):
            return Band(right, self.dtype, unsettled=self.unsettled)
        far_below = np.abs(right) < dtypes.eps(self.dtype) ** 2 * TAIL * typical(right)
        floor = np.where(self.steady(right) & (far_below if relative is None else relative), 0, self._floor(right))
        scales = np.maximum(np.maximum(self.size, dtypes.ulp(right, self.dtype)), floor)
        return Band(right, self.dtype, ELEMENT_LIMIT * scales, self.unsettled, self.signed)

    def _floor(self, right: Array) -> float:
        return max(typical(self.size), dtypes.eps(self.dtype) / 2 * typical(right))


def tightened(band: Band, got: Array, tails: Mask | bool) -> Band:
    """An array may not be a little wrong all over, and a tail must keep its leading digit."""
    if not dtypes.is_inexact(band.dtype):
        return band
    budget = np.asarray(band.budget)
    scores = ELEMENT_LIMIT * band.error(got) / budget
    scores = scores[scores <= ELEMENT_LIMIT]
    if scores.size >= RMS_ELEMENTS and np.sqrt(np.mean(np.square(scores))) > RMS_LIMIT:
        budget = budget * RMS_LIMIT / ELEMENT_LIMIT
    leading_digit = np.abs(band.right) / 8 + ELEMENT_LIMIT * dtypes.ulp(band.right, band.dtype)
    return replace(band, budget=np.where(tails, np.minimum(budget, leading_digit), budget))
