"""Turning the comparisons of a result's arrays into a verdict: its faults, or a pass with whatever was not checked."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from jitconform.model import dtypes
from jitconform.model.faults import Blame
from jitconform.model.gaps import Caveat, Effect, Gap, Note
from jitconform.model.result import Outcome, Result
from jitconform.model.run import Arrays
from jitconform.model.wording import WHY_UNJUDGED, led_by, listed
from jitconform.oracle.comparison import Comparison
from jitconform.oracle.faults import faults_of
from jitconform.oracle.measures import accuracy, digest, excused
from jitconform.oracle.rules import RANDOM_STREAMS, RULES

DRAW_OUTSIDE = "draw the random numbers outside the function, and pass them in as an argument"
BLIND = 0.25
"""If a relative error this large could go unnoticed in an array, there is no verdict."""
_COARSE = {
    **dict.fromkeys(("float16", "tf32", "TF32_TF32_F32", "F16_F16_F32", "F16_F16_F16"), 0.1),
    **dict.fromkeys(("bfloat16", "BF16_BF16_F32", "BF16_BF16_BF16"), BLIND),
}
_COARSE_OTHERWISE = 1e-3
"""An error of 1e-3 is a bug in float32. In 16 bits it is rounding: a layer's resolution is 20 to 60 epsilons."""


def default_resolution(formats: Iterable[str]) -> float:
    """Return the resolution beyond which a pass is `coarse`, for a call with these dtypes and matmul precisions."""
    return max((_COARSE.get(name, _COARSE_OTHERWISE) for name in formats), default=_COARSE_OTHERWISE)


@dataclass(frozen=True)
class Demands:
    """The evidence that a pass needs."""

    resolution: float = _COARSE_OTHERWISE
    is_catalogued: bool = False
    """True for a catalogue cell, which may exist to record what a framework does where the result is unspecified."""
    may_be_empty: bool = False
    """If true, a result with no values can pass on its shapes and dtypes alone."""


def is_sharp(comparisons: Sequence[Comparison], demands: Demands) -> bool:
    """Return whether at least half of each array was judged, and to the resolution that is demanded."""
    return not any(_is_mostly_unjudged(c) or (c.resolution or 0) > demands.resolution for c in comparisons)


def verdict(
    comparisons: Sequence[Comparison],
    arguments: Arrays,
    eagerly_too: Blame,
    demands: Demands,
    cuts: Sequence[Comparison] = (),
) -> Result:
    """Return the result for these comparisons. `eagerly_too` is the blame where the eager result is wrong too.

    `cuts` are the compared intermediate values of a run that was judged in pieces. They count towards the resolution.
    """
    unjudged = {c.path: count for c in comparisons if (count := int((c.unjudged & ~c.wrong).sum()))}
    applied = tuple(dict.fromkeys(rule for c in comparisons for rule in c.rules))
    note = Gap(Note.UNJUDGED, Effect.NOTE, WHY_UNJUDGED, "", tuple(unjudged), sum(unjudged.values()))
    result = Result(
        Outcome.CONFORMS,
        rules=applied,
        elements=sum(c.got.size for c in comparisons),
        gaps=(note,) if unjudged else (),
        accuracy=accuracy(comparisons, arguments),
        latitude=excused(comparisons, arguments),
        # Where the random stream is open, the bits may change from one run to the next.
        output_digest=None if RANDOM_STREAMS.name in applied else digest(c.got for c in comparisons),
    )
    if wrong := [c for c in comparisons if c.wrong.any()]:
        faults = tuple(fault for c in wrong for fault in faults_of(c, arguments, eagerly_too))
        result = replace(result, outcome=Outcome.DIVERGES, faults=faults, wrong_arrays=tuple(c.path for c in wrong))
        return led_by(result, faults)
    if applied:
        result = replace(result, outcome=Outcome.DIFFERS, message="; ".join(RULES[name].statement for name in applied))
    every = [*comparisons, *cuts]
    result = replace(result, resolution=max(filter(None, (c.resolution for c in every)), default=None))
    return result.with_gaps(*_little_judged(every, arguments, demands), *too_coarse(every, demands))


def _is_mostly_unjudged(c: Comparison) -> bool:
    return bool(2 * np.count_nonzero(c.unjudged) > c.got.size)


def _little_judged(comparisons: Sequence[Comparison], arguments: Arrays, demands: Demands) -> Iterator[Gap]:
    if not any(c.got.size for c in comparisons) and not demands.may_be_empty:
        advice = "return what the function computes, and give it inputs that are not empty"
        yield Gap(Caveat.LITTLE_JUDGED, Effect.NO_VERDICT, "no value was compared", advice)
    if demands.is_catalogued:
        # A catalogue cell's inputs leave the op's domain on purpose, and there is no derivative to judge there.
        due = (c.unjudged & ~np.asarray(c.left_open) & (c.band.right == c.band.right) for c in comparisons)
        unseen = sum(map(np.count_nonzero, due))
        thin = list(comparisons) if 2 * unseen > sum(c.got.size for c in comparisons) else []
    else:
        thin = list(filter(_is_mostly_unjudged, comparisons))
    if not thin:
        return
    count, size, paths = sum(int(c.unjudged.sum()) for c in thin), sum(c.got.size for c in thin), [c.path for c in thin]
    cause, advice = WHY_UNJUDGED, "try other inputs, or a wider dtype"
    if with_nan := [path for path, a in arguments.items() if dtypes.is_inexact(a.dtype) and np.isnan(a).any()]:
        cause, advice = f"there is NaN in {listed(with_nan)}", "try finite values"
    elif any(RANDOM_STREAMS.name in c.rules for c in thin):
        cause, advice = "they depend on random numbers that differ between the compared runs", DRAW_OUTSIDE
    why = f"{count:,} of the {size:,} values of {listed(paths)} were not judged, as {cause}"
    yield Gap(Caveat.LITTLE_JUDGED, Effect.NO_VERDICT, why, advice, tuple(paths), count)


def too_coarse(comparisons: Sequence[Comparison], demands: Demands) -> Iterator[Gap]:
    # Several cuts may share a name, which then gets the coarsest of their resolutions.
    coarsest_last = sorted(comparisons, key=lambda c: c.resolution or 0) if not demands.is_catalogued else []
    resolved = {c.path: c.resolution for c in coarsest_last if c.resolution}
    if coarse := sorted((path for path in resolved if resolved[path] > demands.resolution), key=lambda p: -resolved[p]):
        worst, rest = resolved[coarse[0]], max((resolved[p] for p in resolved if p not in coarse), default=None)
        why = f"a relative error of {worst:.1e} could hide in {listed(coarse)}"
        why += f" ({rest:.1e} in the rest)" if rest else ""
        advice = "try better-conditioned inputs or a wider dtype, or accept it with resolution="
        yield Gap(Caveat.COARSE, Effect.NO_VERDICT if worst >= BLIND else Effect.CAVEAT, why, advice, tuple(coarse))
