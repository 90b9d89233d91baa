"""From the comparisons of a result's arrays to its outcome."""

from dataclasses import replace

import numpy as np

from jitconform.model import dtypes
from jitconform.model.result import Blame, Outcome, Result
from jitconform.model.run import Arrays
from jitconform.model.wording import led_by
from jitconform.oracle.accuracy import accuracy
from jitconform.oracle.comparison import Comparison
from jitconform.oracle.digests import digest
from jitconform.oracle.faults import faults_of
from jitconform.oracle.latitude import latitude
from jitconform.oracle.rules import RANDOM_STREAMS, RULES

JUDGED_SHARE = 0.25
"""With fewer of its elements judged than this, a cell that shows no fault is inconclusive."""


def verdict(comparisons: list[Comparison], arguments: Arrays, eagerly_too: Blame) -> Result:
    """`eagerly_too` is who is at fault where the eager result is as wrong as the compiled one."""
    elements = sum(c.got.size for c in comparisons)
    unjudged = sum(int((c.unjudged & ~c.wrong).sum()) for c in comparisons)
    applied = tuple(dict.fromkeys(rule for c in comparisons for rule in c.rules))
    result = Result(
        Outcome.CONFORMS,
        rules=applied,
        elements=elements,
        unjudged=unjudged,
        accuracy=accuracy(comparisons, arguments),
        latitude=latitude(comparisons, arguments),
        # Where the random stream is open, the bits may change from one run to the next.
        output_digest=None if RANDOM_STREAMS.name in applied else digest(c.got for c in comparisons),
    )

    if wrong := [c for c in comparisons if c.wrong.any()]:
        faults = tuple(fault for c in wrong for fault in faults_of(c, arguments, eagerly_too))
        result = replace(result, outcome=Outcome.DIVERGES, faults=faults, wrong_arrays=tuple(c.path for c in wrong))
        return led_by(result, faults)
    result = replace(result, resolution=max(filter(None, map(_resolution, comparisons)), default=None))
    if applied:
        return replace(result, outcome=Outcome.DIFFERS, message="; ".join(RULES[r].statement for r in applied))
    if elements - unjudged < JUDGED_SHARE * elements:
        reason = f"{unjudged:,} of {elements:,} values are too ill-conditioned to judge"
        return replace(result, outcome=Outcome.INCONCLUSIVE, message=reason)
    return result


def _resolution(comparison: Comparison) -> float | None:
    """The relative error that the array's median judged element could have had unseen."""
    band = comparison.band
    if not dtypes.is_inexact(band.dtype):
        return None
    magnitude = np.abs(band.right)
    counted = ~comparison.unjudged & (magnitude >= dtypes.tiny(band.dtype)) & np.isfinite(magnitude)
    return float(np.median(np.asarray(band.budget / magnitude)[counted])) if counted.any() else None
