"""Judging the real run against a second compile whose pieces are right, but whose results have different bits.

In 16 bits two correct compiles are both a few percent from the exact result, and Adam's first step turns that into
opposite updates wherever a gradient is near zero. So the two runs' errors are compared in aggregate, and not element by
element.
"""

from dataclasses import replace

import numpy as np

from jitconform.model import dtypes
from jitconform.model.dtypes import Array
from jitconform.oracle import empirical
from jitconform.oracle.band import median, typical
from jitconform.oracle.comparison import Comparison
from jitconform.oracle.verdict import BLIND

_ALIKE = 3
"""Two correct runs differ by less than this factor in their typical error, largest error and number of outliers."""


def held_to_the_second(second: Comparison, got: Array, exact: Array, *, is_as_near: bool) -> Comparison | None:
    """Return the second compile's comparison, with its distance from the real run `got` added to the resolution.

    A fault that only the real run has cannot be larger than that distance. Return None if the errors of the two runs
    are not of the same size. `is_as_near` says that each element of the real run is about as near the exact value as
    the second compile's.
    """
    if not dtypes.is_float(got.dtype) or not all(np.isfinite(each).all() for each in (got, second.got, exact)):
        return None
    of_real, of_second = (np.abs(each.astype(exact.dtype) - exact) for each in (got, second.got))
    usual = typical(of_second)
    outliers = [np.count_nonzero(each > empirical.near_budget(np.zeros(()), usual)) for each in (of_real, of_second)]
    figures = (typical(of_real), usual), (of_real.max(), of_second.max()), outliers
    if not (is_as_near or all(one <= _ALIKE * other for one, other in figures)):
        return None
    is_stray = not is_as_near and of_real > empirical.near_budget(of_second, usual)
    apart, size = np.abs(got.astype(exact.dtype) - second.got.astype(exact.dtype)), np.abs(exact)
    unjudged = second.unjudged | is_stray | (apart > BLIND * np.maximum(size, median(size)))
    return replace(second, is_indirect=True, unjudged=np.asarray(unjudged), apart=median(np.asarray(apart / size)))
