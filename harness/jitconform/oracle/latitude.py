"""How a framework used the freedom that a rule leaves it."""

from collections.abc import Sequence

import numpy as np

from jitconform.model import dtypes
from jitconform.model.dtypes import Array
from jitconform.model.result import Element, Excused
from jitconform.model.run import Arrays
from jitconform.oracle.comparison import Comparison
from jitconform.oracle.digests import digest
from jitconform.oracle.elements import aligned, element

_MOST_EXAMPLES = 4


def latitude(comparisons: Sequence[Comparison], arguments: Arrays) -> Excused | None:
    """None where every compiled element is either what the reference gives, or wrong."""
    candidates = ((c, np.flatnonzero(c.band.rejects(c.got) & ~c.wrong)) for c in comparisons if c.rules)
    excused = [(c, positions) for c, positions in candidates if positions.size]
    if not excused:
        return None
    return Excused(
        sum(positions.size for _, positions in excused),
        digest(array for c, positions in excused for array in (positions, c.got.flat[positions])),
        _examples(*excused[0], arguments),
    )


def _examples(c: Comparison, positions: Array, arguments: Arrays) -> tuple[Element, ...]:
    """The first for each sort of input, so that two frameworks with the same freedom show the same elements."""
    sorts = np.zeros(positions.size, int)
    for array in aligned(arguments, c.got.shape).values():
        if dtypes.kind(array.dtype) != "complex":
            values = array.flat[positions].astype(float)
            sorts = sorts * 5 + np.select([np.isnan(values), np.isinf(values), values < 0, values == 0], [1, 2, 3, 4])
    firsts = np.sort(np.unique(sorts, return_index=True)[1])[:_MOST_EXAMPLES]
    return tuple(element(c, position, arguments) for position in positions[firsts])
