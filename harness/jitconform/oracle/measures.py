"""What a result records beside its verdict: its accuracy, the elements that a rule excused, and its digests."""

import hashlib
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np

from jitconform.model import dtypes
from jitconform.model.dtypes import Array, Mask
from jitconform.model.faults import PROFILE_EDGES, Accuracy, Distance, Element, Excused
from jitconform.model.run import Arrays
from jitconform.oracle.band import thinned
from jitconform.oracle.comparison import Comparison
from jitconform.oracle.faults import aligned, element

_BINS_PER_SIGN = len(PROFILE_EDGES) + 1
_MOST_ULPS = 1e300
_LEFT_OUT = -1.0
_MOST_EXAMPLES = 4


@dataclass(frozen=True)
class _Errors:
    comparison: Comparison
    ulps: Array
    """Flat. Elements that are unjudged, not finite or excused by a rule are `_LEFT_OUT`."""
    counted: Mask

    @classmethod
    def of(cls, c: Comparison) -> Self:
        band, error = c.band, c.band.error(c.got)
        counted = np.ravel(np.isfinite(error) & (c.wrong | ((error <= band.budget) & ~c.unjudged)))
        # Finding an element's unit is the slow part, and many elements are exact or left out.
        ulps, inexact = np.where(counted, 0, _LEFT_OUT), np.flatnonzero(counted & np.ravel(error > 0))
        units = dtypes.ulp(np.ravel(band.right)[inexact], band.dtype)
        ulps[inexact] = np.minimum(np.ravel(error)[inexact] / units, _MOST_ULPS)
        return cls(c, ulps, counted)


def accuracy(comparisons: Sequence[Comparison], arguments: Arrays) -> Accuracy | None:
    """None where the result has no inexact element that was judged."""
    measured = [_Errors.of(c) for c in comparisons if dtypes.is_inexact(c.band.dtype)]
    count = sum(int(np.count_nonzero(each.counted)) for each in measured)
    if not count:
        return None
    worst = max(measured, key=lambda each: each.ulps.max(initial=_LEFT_OUT))
    c, position = worst.comparison, int(worst.ulps.argmax())
    largest, mean = worst.ulps[position], sum(each.ulps.sum(where=each.counted) for each in measured) / count
    unit = dtypes.ulp(np.asarray(c.band.right.flat[position]), c.band.dtype)
    figures = map(_rounded, (largest, mean, np.broadcast_to(c.band.budget, c.got.shape).flat[position] / unit))
    ulp, mean_ulp, budget = figures
    if not largest:
        return Accuracy(ulp, mean_ulp, budget)
    return Accuracy(ulp, mean_ulp, budget, element(c, position, arguments), _profile(worst, arguments))


def distance(comparisons: Sequence[Comparison], drawn: Collection[str]) -> Distance | None:
    """None where the result has no inexact array. An eager run has other draws in the arrays that are `drawn`."""
    compiled, eager = [], []
    for c in (c for c in comparisons if dtypes.is_inexact(c.band.dtype) and not c.is_indirect):
        counted = np.isfinite(c.band.right) & ~np.asarray(c.left_open)
        right = thinned(c.band.right, counted)
        if scale := np.abs(right).max(initial=0):
            runs = [c.got] if c.eager is None or c.path in drawn else [c.got, c.eager]
            errors = ((thinned(run, counted).astype(right.dtype) - right) / scale for run in runs)
            own, *other = (float(np.linalg.norm(error) / np.linalg.norm(right / scale)) for error in errors)
            compiled.append(own)
            eager += other
    figures = (np.median(each) if each else np.nan for each in (compiled, eager))
    own_median, eager_median = (_rounded(each) if np.isfinite(each) else None for each in figures)
    return None if own_median is None else Distance(own_median, eager_median)


def _profile(errors: _Errors, arguments: Arrays) -> tuple[float | None, ...]:
    inputs = next(iter(aligned(arguments, errors.comparison.got.shape).values()), None)
    if inputs is None or not dtypes.is_float(inputs.dtype):
        return ()
    largest = np.full(2 * _BINS_PER_SIGN + 1, _LEFT_OUT)
    np.maximum.at(largest, _bins()[inputs.astype(np.float64).ravel().view(np.int64) >> 52], errors.ulps)
    return tuple(None if ulps == _LEFT_OUT else _rounded(ulps, 2) for ulps in largest[:-1].tolist())


@cache
def _bins() -> Array:
    """The bin of a float64, by its top 12 bits: sign and exponent. NaN and infinities go in one past the end."""
    outward = np.digitize(np.arange(2048) - 1023, PROFILE_EDGES)
    bins = np.concatenate([_BINS_PER_SIGN + outward, _BINS_PER_SIGN - 1 - outward])
    bins[[2047, 4095]] = 2 * _BINS_PER_SIGN
    return bins


def _rounded(value: float, digits: int = 3) -> float:
    return float(f"{float(value):.{digits}g}")


def excused(comparisons: Sequence[Comparison], arguments: Arrays) -> Excused | None:
    """The elements that a rule excused. None where each is either what the reference gives, or wrong."""
    candidates = ((c, np.flatnonzero(c.band.rejects(c.got) & ~c.wrong)) for c in comparisons if c.rules)
    found = [(c, positions) for c, positions in candidates if positions.size]
    if not found:
        return None
    return Excused(
        sum(positions.size for _, positions in found),
        digest(array for c, positions in found for array in (positions, c.got.flat[positions])),
        _examples(*found[0], arguments),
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


def digest(arrays: Iterable[Array]) -> str:
    """A hash of dtypes, shapes and bits. All NaNs count as one, since devices differ in their sign and payload."""
    state = hashlib.sha256()
    for array in arrays:
        state.update(f"{dtypes.name(array.dtype)}{array.shape}".encode())
        state.update(repr(array.tolist()).encode() if dtypes.kind(array.dtype) == "string" else _bits(array))
    return state.hexdigest()[:16]


def _bits(array: Array) -> bytes:
    if dtypes.is_inexact(array.dtype):
        # An extended float has bytes of padding, which hold anything.
        array = array.flatten().view(dtypes.real(array.dtype))
        array = array.astype(np.float64) if array.itemsize > 8 else array
        array[np.isnan(array)] = np.nan
    return array.tobytes()
