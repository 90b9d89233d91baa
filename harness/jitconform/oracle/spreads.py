"""Checking that two runs of a model are no further apart on new inputs than on the inputs that were judged in full.

Two runs that have both been judged right differ by their rounding. On other inputs they round about as much, so a
difference of that size needs no float64 truth. A larger one proves nothing, and calls for the full judgement.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from math import inf
from typing import Self

import numpy as np

from jitconform.model import dtypes
from jitconform.model.dtypes import Array
from jitconform.model.run import Arrays
from jitconform.oracle.band import typical

_ON_AVERAGE, _AT_MOST = 3, 8
"""The factors by which the mean and the largest difference may grow. A maximum varies more than a mean does."""
_FEW = 0.01
"""This fraction of the values may be in arrays that are only rounding noise, like an attention key bias's gradient."""


@dataclass(frozen=True)
class Spread:
    """The differences between two arrays, each relative to its element's magnitude plus the array's typical one."""

    mean: float
    """The root mean square of the differences."""
    largest: float

    @classmethod
    def of(cls, got: Array, plain: Array) -> Self:
        if got.shape != plain.shape:
            return cls(inf, inf)
        if dtypes.same_bits(got, plain):
            return cls(0.0, 0.0)
        differences = relative_differences(got, plain)
        return cls(float(np.sqrt(np.mean(np.square(differences)))), float(differences.max()))


def relative_differences(got: Array, plain: Array) -> Array:
    """Return each element's relative difference: infinite where integers differ, or only one run is NaN or inf."""
    if not dtypes.is_inexact(plain.dtype):
        return np.where(got == plain, 0, inf)
    got, plain = (x.astype(np.float32) if dtypes.bits(x.dtype) < 32 else x for x in (got, plain))
    differences = np.asarray(np.abs(got - plain) / (np.abs(plain) + typical(plain)))
    if (unordered := np.isnan(differences)).any():
        is_same = (got == plain) | (np.isnan(got) & np.isnan(plain))
        differences[unordered] = np.where(is_same, 0, inf)[unordered]
    return differences


@dataclass(frozen=True)
class Allowance:
    """The largest `Spread` that each array may have between two runs."""

    spreads: Mapping[str, Spread]
    resolution: float
    """The relative error that could hide in all but a few of the values."""

    @classmethod
    def of(cls, got: Arrays, plain: Arrays) -> Self:
        """Measure two runs that have been judged. A small array may agree by luck, so each gets at least the median."""
        seen = {path: Spread.of(got[path], plain[path]) for path in got}
        floats = [path for path in got if dtypes.is_inexact(got[path].dtype)]
        mean, largest = np.median([(seen[path].mean, seen[path].largest) for path in floats] or [(0, 0)], axis=0)
        spreads = dict.fromkeys(got, Spread(0.0, 0.0))
        for path in floats:
            rounding = dtypes.eps(got[path].dtype)
            spreads[path] = Spread(
                _ON_AVERAGE * max(seen[path].mean, mean, rounding),
                _AT_MOST * max(seen[path].largest, largest, rounding),
            )
        coarsest_first = sorted(got, key=lambda path: -spreads[path].mean)
        sizes = np.cumsum([got[path].size for path in coarsest_first])
        beyond_a_few = (path for path, size in zip(coarsest_first, sizes, strict=True) if size > _FEW * sizes[-1])
        return cls(spreads, next((float(spreads[path].mean) for path in beyond_a_few), 0.0))

    def covers(self, got: Arrays, plain: Arrays) -> bool:
        if not got.keys() == plain.keys() == self.spreads.keys():
            return False
        pairs = ((Spread.of(got[path], plain[path]), allowed) for path, allowed in self.spreads.items())
        return all(seen.mean <= allowed.mean and seen.largest <= allowed.largest < inf for seen, allowed in pairs)
