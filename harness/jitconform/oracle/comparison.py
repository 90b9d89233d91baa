"""One array of a compiled result, compared with its band: the right values and their tolerances."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from jitconform.model import dtypes
from jitconform.model.dtypes import Array, Mask
from jitconform.oracle.band import Band, part, thinned
from jitconform.oracle.blocks import BandInBlocks
from jitconform.oracle.rules import REWRITE, SUBNORMALS, Rule


@dataclass(frozen=True)
class Comparison:
    path: str
    band: Band
    got: Array
    eager: Array | None
    wrong: Mask
    unjudged: Mask
    rules: tuple[str, ...] = ()
    is_indirect: bool = False
    """True if `got` is not the compiled run's own array, but a residual of it, or comes from a run with other draws."""
    left_open: Mask | bool = False
    """The unjudged elements whose value a rule leaves unspecified."""
    cancelled: Mask | bool = False
    """Elements that cancel to within the rounding of their terms. They are judged, but have no relative error."""
    apart: float = 0.0
    """If `got` comes from a second compile, the relative distance of a typical element from the real run's."""

    @classmethod
    def of(cls, path: str, band: Band, got: Array, eager: Array | None) -> Self:
        return cls(path, band, got, None, band.rejects(got), np.asarray(band.unsettled | band.too_loose())).with_eager(
            eager
        )

    def with_eager(self, eager: Array | None) -> Self:
        fits = eager is not None and (eager.shape, eager.dtype) == (self.got.shape, self.got.dtype)
        return replace(self, eager=eager if fits else None)

    @property
    def in_blocks(self) -> BandInBlocks | None:
        """Return the band if it is computed a block at a time, and otherwise None."""
        return self.band if isinstance(self.band, BandInBlocks) and self.band.source else None

    @property
    def sample(self) -> "Comparison":
        """Return a sample of the comparison for statistics, or all of it if the band is in memory."""
        if not (band := self.in_blocks):
            return self
        arrays = (self.got, self.eager, self.wrong, self.unjudged, self.left_open, self.cancelled)
        got, eager, wrong, unjudged, left_open, cancelled = (part(each, band.positions) for each in arrays)
        masks = {"wrong": wrong, "unjudged": unjudged, "left_open": left_open, "cancelled": cancelled}
        return replace(self, band=band.sample, got=got, eager=eager, **masks)

    @cached_property
    def resolution(self) -> float | None:
        """Return the relative error that the array's median judged element could have had without failing."""
        if self.in_blocks:
            return self.sample.resolution
        band = self.band
        if not dtypes.is_inexact(band.dtype):
            return None
        magnitude = np.abs(band.right)
        counted = ~self.unjudged & (magnitude >= dtypes.tiny(band.dtype)) & np.isfinite(magnitude)
        counted = counted & ~np.asarray(self.cancelled)
        shares = thinned(np.broadcast_to(band.budget, counted.shape), counted) / thinned(magnitude, counted)
        return float(np.median(shares)) + self.apart if shares.size else None

    @property
    def eager_differs(self) -> bool:
        """Return whether the eager and compiled results differ in any bit. Only then must it be judged too."""
        return self.eager is not None and not dtypes.same_bits(self.eager, self.got)

    def excusing(self, rule: Rule, elements: Mask) -> Self:
        """Return a copy in which `rule` excuses the wrong elements that the mask `elements` selects."""
        return replace(self.noting(rule, self.wrong & elements), wrong=np.asarray(self.wrong & ~elements))

    def noting(self, rule: Rule, elements: Mask) -> Self:
        applies = rule.name not in self.rules and elements.any()
        return replace(self, rules=(*self.rules, rule.name)) if applies else self

    def leaving_out(self, elements: Mask) -> Self:
        """Leave these elements unjudged, whatever they hold."""
        return replace(self, wrong=np.asarray(self.wrong & ~elements), unjudged=self.unjudged | elements)

    def leaving_open(self, elements: Mask) -> Self:
        """Leave these elements unjudged, within limits: where the right value is finite, they must be finite too."""
        if dtypes.is_inexact(self.band.dtype):
            elements = elements & ~(self.wrong & np.isfinite(self.band.right) & ~np.isfinite(self.got))
        return replace(self.leaving_out(elements), left_open=self.left_open | elements)

    def rejecting(self, elements: Mask, band: Band) -> Self:
        """Return a copy in which `elements` are wrong too, because the narrower `band` rejects them."""
        if not elements.any():
            return self
        return replace(self, band=band, wrong=np.asarray(self.wrong | elements), unjudged=self.unjudged & ~elements)

    def excusing_underflow(self) -> Self:
        """Excuse differences among subnormals and zero, which are one value to a device that flushes subnormals."""
        right = self.band.right
        if not (self.wrong.any() and dtypes.is_inexact(self.band.dtype)):
            return self
        got = self.got.astype(right.dtype)
        alike = dtypes.flush(got, self.band.dtype) == dtypes.flush(right, self.band.dtype)
        return self.excusing(SUBNORMALS, alike & (got != right))

    def noting_exact_rewrite(self, among: Mask | bool = True) -> Self:
        """Note a `rewrite` where cancellation left eager execution no digit, and the compiled result is exact."""
        band = self.band
        if self.eager is None or not self.eager_differs or not dtypes.is_float(band.dtype):
            return self
        magnitude = np.abs(band.right)
        exact = band.error(self.got) <= dtypes.ulp(band.right, band.dtype) / 2
        lost = (band.error(self.eager) >= magnitude) & (magnitude >= dtypes.tiny(band.dtype))
        return self.noting(REWRITE, exact & lost & among)


def any_wrong(comparisons: list[Comparison]) -> bool:
    return any(comparison.wrong.any() for comparison in comparisons)
