"""Inputs that index a table, such as token ids: how large the table is, and the ids that must be among those tried."""

import re
from collections.abc import Callable
from functools import cache

import numpy as np

from jitconform.model import dtypes
from jitconform.model.dtypes import Array, DType
from jitconform.model.run import Raised, Run

_BEYOND_ANY_TABLE = 2**24


def table_size(dtype: DType, filled_with: Callable[[float], Run]) -> int | None:
    """Find by bisection how many ids an input takes. None if it indexes no table.

    Past the end of a table all ids end alike: in an error, in NaN, or in one and the same row. A mask does so past 0.
    """
    named: set[int] = set()

    @cache
    def ending(value: float) -> bytes | None:
        """Return the results' bytes. None stands for an error, or a result that is not finite."""
        if isinstance(ended := filled_with(value), Raised):
            named.update(int(size) - last for size in re.findall(r"not in \[0, (\d+)\)", ended.text) for last in (0, 1))
            return None
        if any(dtypes.is_inexact(each.dtype) and not np.isfinite(each).all() for each in ended.arrays.values()):
            return None
        return b"".join(each.tobytes() for each in ended.arrays.values())

    is_integer = dtypes.kind(dtype) == "integer"
    low, high = 0, int(min(_BEYOND_ANY_TABLE, np.iinfo(dtype).max if is_integer else 2 / dtypes.eps(dtype)))
    if not is_integer and (ending(1) != ending(1.25) or ending(0) == ending(1) or ending(0) is None):
        return None
    if (beyond := ending(high)) != ending(high - 1) or beyond == ending(0):
        return None
    while high - low > 1:
        # A call of a large model is dear, so a mask's size comes first, and any size that an error has named.
        middle = min((each for each in (1, *named) if low < each < high), default=(low + high) // 2)
        low, high = (low, middle) if ending(middle) == beyond else (middle, high)
    # A float that merely saturates, as in a clip, has come this far too.
    return high + (beyond is not None) if is_integer or beyond is None else None


def with_repeats_and_ends(ids: Array, low: int, high: int) -> Array:
    """Return these ids with a few changed, so that one comes three times, and the first and the last are among them.

    The first id ends the first row, since many models take it for padding.
    """
    flat = ids.flatten()
    if flat.size:
        flat[-2:] = flat[flat.size // 2]
        flat[0], flat[min(max(flat.size // len(ids) - 1, 1), flat.size - 1)] = high - 1, low
    return flat.reshape(ids.shape)
