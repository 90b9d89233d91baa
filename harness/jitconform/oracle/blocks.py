"""Computing the band of a large array a block at a time, since the whole is too large to hold in float64."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self, TypeAlias

import numpy as np

from jitconform.model import dtypes
from jitconform.model.dtypes import Array, Mask
from jitconform.oracle.band import Band, Index, part

LARGE = 2**17
"""An array with at least this many elements is handled in blocks."""
BLOCK = 2**15
"""The size of a block. A few float64 blocks fit in the CPU's cache, and NumPy's call overhead is small at this size."""
_SAMPLE = 2**13


def is_large(size: int) -> bool:
    return size >= LARGE


def blocks(size: int) -> Iterator[slice]:
    return (slice(start, start + BLOCK) for start in range(0, size, BLOCK))


def sample_of(array: Array) -> tuple[Array, float]:
    """Return a sample of flat positions, and the fraction of the array that they represent.

    They are spread evenly. In a sparse array, such as the gradient for an embedding, they are spread over the values
    that are not zero.
    """
    even = np.arange(0, array.size, array.size // _SAMPLE | 1)
    if 4 * np.count_nonzero(array.flat[even]) > even.size or not (filled := np.flatnonzero(array != 0)).size:
        return even, 1.0
    return filled[:: filled.size // _SAMPLE | 1].copy(), filled.size / array.size


@dataclass
class Ulps:
    """The errors of an array's judged elements, in units in the last place."""

    of: Array
    count: int = 0
    total: float = 0.0
    largest: float = -1.0
    position: int = 0

    def add(self, start: int, error: Array, right: Array, counted: Mask) -> None:
        """Count a block that starts at this flat position."""
        ulps = error / dtypes.ulp(right, self.of.dtype)
        if (count := int(np.count_nonzero(counted))) < counted.size:
            ulps[~counted] = 0
        self.count, self.total = self.count + count, self.total + float(ulps.sum())
        if count and ulps[at := int(ulps.argmax())] > self.largest:
            self.largest, self.position = float(ulps[at]), start + at


Source: TypeAlias = Callable[[], Callable[[Index], Band]]
"""A factory for the function that computes a band at given flat positions. That function may hold large copies."""


class BandInBlocks(Band):
    """The band of a large array that has passed. It keeps only a sample, and a function that recomputes the rest.

    Reading `right` or `budget` computes all of it. So does `replace`, whose result is an ordinary band.
    """

    source: Source | None = None
    narrower: Source | None
    """The source of a tighter band that is cheaper to compute, and so is tried first."""
    positions: Array
    sample: Band
    ulps: Ulps

    @classmethod
    def of(cls, source: Source, narrower: Source | None, signed: Mask | bool, ulps: Ulps) -> Self:
        band, positions = object.__new__(cls), sample_of(ulps.of)[0]
        vars(band).update(source=source, narrower=narrower, dtype=ulps.of.dtype, signed=signed, unsettled=False)
        vars(band).update(positions=positions, sample=source()(positions), ulps=ulps)
        return band

    def at(self, index: Index) -> Band:
        return self.source()(index) if self.source else super().at(index)

    def rejects(self, got: Array) -> Mask:
        if not self.source:
            return super().rejects(got)
        at, flat = (self.narrower or self.source)(), got.reshape(-1)
        rejected = np.concatenate([at(block).rejects(flat[block]) for block in blocks(got.size)])
        if self.narrower and (outside := np.flatnonzero(rejected)).size:
            at = self.source()
            for positions in (outside[block] for block in blocks(outside.size)):
                rejected[positions] = at(positions).rejects(flat[positions])
        return rejected.reshape(got.shape)

    def accepts_all(self, got: Array, but: Mask | bool = False) -> bool:
        if self.source and not self.sample.accepts_all(part(got, self.positions), part(but, self.positions)):
            return False
        return super().accepts_all(got, but)

    def ulps_of(self, got: Array) -> Ulps:
        assert self.source
        if got is self.ulps.of:
            return self.ulps
        at, flat, ulps = self.source(), got.reshape(-1), Ulps(got)
        for block in blocks(got.size):
            error = (band := at(block)).error(flat[block])
            ulps.add(block.start, error, band.right, error <= band.budget)
        return ulps

    @cached_property
    def right(self) -> Array:
        return self._whole[0]

    @cached_property
    def budget(self) -> Array:
        return self._whole[1]

    @cached_property
    def _whole(self) -> tuple[Array, Array]:
        assert self.source
        at, shape = self.source(), self.ulps.of.shape
        right, budget = np.empty((2, self.ulps.of.size), self.sample.right.dtype)
        for block in blocks(right.size):
            band = at(block)
            right[block], budget[block] = band.right, band.budget
        return right.reshape(shape), budget.reshape(shape)
