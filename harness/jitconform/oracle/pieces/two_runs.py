"""What a second compile whose pieces are right shows of a real run that has other bits.

In 16 bits two honest compiles are both some percent from the exact result, and Adam's first step turns that into
opposite updates wherever a gradient is near zero. So the two runs' errors are compared as wholes, and not one by one.
"""

from dataclasses import replace

import numpy as np

from jitconform.model import dtypes
from jitconform.model.dtypes import Array
from jitconform.oracle import standards
from jitconform.oracle.band import median, typical
from jitconform.oracle.comparison import Comparison
from jitconform.oracle.verdict import BLIND

_ALIKE = 3
"""Two honest runs differ by less than this factor in their typical error, their largest, and their outliers."""


def held_to_the_second(second: Comparison, got: Array, exact: Array, *, is_as_near: bool) -> Comparison | None:
    """Return the second compile's comparison, made as coarse as the real run is far from it.

    A fault that only the real run has cannot have moved it further than that. None means that the two do not err alike.
    `is_as_near` says that each element of the real run is about as near the exact one as the second compile's.
    """
    if not dtypes.is_float(got.dtype) or not all(np.isfinite(each).all() for each in (got, second.got, exact)):
        return None
    own, theirs = (np.abs(each.astype(exact.dtype) - exact) for each in (got, second.got))
    usual = typical(theirs)
    outliers = [np.count_nonzero(each > standards.near_budget(np.zeros(()), usual)) for each in (own, theirs)]
    figures = (typical(own), usual), (own.max(), theirs.max()), outliers
    if not (is_as_near or all(one <= _ALIKE * other for one, other in figures)):
        return None
    is_stray = not is_as_near and own > standards.near_budget(theirs, usual)
    apart, size = np.abs(got.astype(exact.dtype) - second.got.astype(exact.dtype)), np.abs(exact)
    unjudged = second.unjudged | is_stray | (apart > BLIND * np.maximum(size, median(size)))
    return replace(second, is_indirect=True, unjudged=np.asarray(unjudged), apart=median(np.asarray(apart / size)))
