"""The figures that a result records beside its verdict: its accuracy, the elements that a rule excused, and digests."""

import hashlib
from collections.abc import Collection, Iterable, Sequence
from functools import cache

import numpy as np

from jitconform.model import dtypes
from jitconform.model.dtypes import Array
from jitconform.model.faults import PROFILE_EDGES, Accuracy, Distance, Element, Excused
from jitconform.model.run import Arrays
from jitconform.oracle.band import thinned
from jitconform.oracle.blocks import Ulps, blocks
from jitconform.oracle.comparison import Comparison
from jitconform.oracle.faults import aligned, element
from jitconform.oracle.rules import RANDOM_STREAMS

_BINS_PER_SIGN = len(PROFILE_EDGES) + 1
_MOST_ULPS = 1e300
_LEFT_OUT = -1.0
_MOST_EXAMPLES = 4


def _ulps(c: Comparison) -> Array:
    """Return each element's error in ULP, flattened. Unjudged, non-finite and excused elements get `_LEFT_OUT`."""
    band, error = c.band, c.band.error(c.got)
    counted = np.ravel(np.isfinite(error) & (c.wrong | ((error <= band.budget) & ~c.unjudged)))
    # Computing an element's ULP is the slow part, and many elements are exact or left out.
    ulps, inexact = np.where(counted, 0, _LEFT_OUT), np.flatnonzero(counted & np.ravel(error > 0))
    units = dtypes.ulp(np.ravel(band.right)[inexact], band.dtype)
    ulps[inexact] = np.minimum(np.ravel(error)[inexact] / units, _MOST_ULPS)
    return ulps


def _errors(c: Comparison) -> Ulps:
    if c.in_blocks:
        return c.in_blocks.ulps_of(c.got)
    counted = (ulps := _ulps(c)) != _LEFT_OUT
    if not counted.any():
        return Ulps(c.got)
    return Ulps(c.got, int(np.count_nonzero(counted)), ulps.sum(where=counted), ulps.max(), int(ulps.argmax()))


def accuracy(comparisons: Sequence[Comparison], arguments: Arrays) -> Accuracy | None:
    """Return the largest and the mean error in ULP, or None if no float or complex element was judged."""
    measured = [(c, _errors(c)) for c in comparisons if dtypes.is_inexact(c.band.dtype)]
    if not (count := sum(ulps.count for _, ulps in measured)):
        return None
    c, worst = max(measured, key=lambda pair: pair[1].largest)
    band, mean = c.band.at(np.array([worst.position])), sum(ulps.total for _, ulps in measured) / count
    ulp, mean_ulp, budget = map(_rounded, (worst.largest, mean, (band.budget / dtypes.ulp(band.right, band.dtype))[0]))
    if not worst.largest:
        return Accuracy(ulp, mean_ulp, budget)
    return Accuracy(ulp, mean_ulp, budget, element(c, worst.position, arguments), _profile(c, arguments))


def distance(comparisons: Sequence[Comparison], drawn: Collection[str]) -> Distance | None:
    """Return the relative distance from exact of the compiled and the eager run, as medians over the arrays.

    Return None if the result has no float or complex array. The eager run is not measured in the arrays that are
    `drawn`, since it has other random draws there. An array that cancels to about zero has no relative distance.
    """
    compiled, eager = [], []
    for c in (c.sample for c in comparisons if dtypes.is_inexact(c.band.dtype) and not c.is_indirect):
        counted = np.isfinite(c.band.right) & ~np.asarray(c.left_open)
        right = thinned(c.band.right, counted)
        if not np.all(c.cancelled) and (scale := np.abs(right).max(initial=0)):
            runs = [c.got] if c.eager is None or c.path in drawn else [c.got, c.eager]
            errors = ((thinned(run, counted).astype(right.dtype) - right) / scale for run in runs)
            of_compiled, *of_eager = (float(np.linalg.norm(error) / np.linalg.norm(right / scale)) for error in errors)
            compiled.append(of_compiled)
            eager += of_eager
    # Where most arrays are drawn, the rest are counters and the like, which say nothing of the eager run.
    eager = eager if 2 * len(eager) >= len(compiled) else []
    figures = (np.median(each) if each else np.nan for each in (compiled, eager))
    compiled_median, eager_median = (_rounded(each) if np.isfinite(each) else None for each in figures)
    return None if compiled_median is None else Distance(compiled_median, eager_median)


def _profile(c: Comparison, arguments: Arrays) -> tuple[float | None, ...]:
    inputs = next(iter(aligned(arguments, c.got.shape).values()), None)
    if inputs is None or c.in_blocks or not dtypes.is_float(inputs.dtype):
        return ()
    largest = np.full(2 * _BINS_PER_SIGN + 1, _LEFT_OUT)
    np.maximum.at(largest, _bins()[inputs.astype(np.float64).ravel().view(np.int64) >> 52], _ulps(c))
    return tuple(None if ulps == _LEFT_OUT else _rounded(ulps, 2) for ulps in largest[:-1].tolist())


@cache
def _bins() -> Array:
    """Return a table from a float64's top 12 bits, sign and exponent, to its bin. NaN and inf go one past the end."""
    outward = np.digitize(np.arange(2048) - 1023, PROFILE_EDGES)
    bins = np.concatenate([_BINS_PER_SIGN + outward, _BINS_PER_SIGN - 1 - outward])
    bins[[2047, 4095]] = 2 * _BINS_PER_SIGN
    return bins


def _rounded(value: float, digits: int = 3) -> float:
    return float(f"{float(value):.{digits}g}")


def excused(comparisons: Sequence[Comparison], arguments: Arrays) -> Excused | None:
    """Summarise the elements that a rule excused. Return None if every element is either in its band or wrong."""
    # `random-streams` excuses no element of an array that passed in blocks, whose band is slow to compute again.
    ruled = (c for c in comparisons if c.rules and not (c.in_blocks and c.rules == (RANDOM_STREAMS.name,)))
    candidates = ((c, np.flatnonzero(c.band.rejects(c.got) & ~c.wrong)) for c in ruled)
    by_array = [(c, positions) for c, positions in candidates if positions.size]
    if not by_array:
        return None
    return Excused(
        sum(positions.size for _, positions in by_array),
        digest(array for c, positions in by_array for array in (positions, c.got.flat[positions])),
        _examples(*by_array[0], arguments),
    )


def _examples(c: Comparison, positions: Array, arguments: Arrays) -> tuple[Element, ...]:
    """Return the first element of each class of input, so that two frameworks under one rule show the same ones."""
    sorts = np.zeros(positions.size, int)
    for array in aligned(arguments, c.got.shape).values():
        if dtypes.kind(array.dtype) != "complex":
            values = array.flat[positions].astype(float)
            sorts = sorts * 5 + np.select([np.isnan(values), np.isinf(values), values < 0, values == 0], [1, 2, 3, 4])
    firsts = np.sort(np.unique(sorts, return_index=True)[1])[:_MOST_EXAMPLES]
    return tuple(element(c, position, arguments) for position in positions[firsts])


def digest(arrays: Iterable[Array]) -> str:
    """Hash the arrays' dtypes, shapes and bits. All NaNs are equal, since devices differ in their sign and payload."""
    state = hashlib.sha256()
    for array in arrays:
        state.update(f"{dtypes.name(array.dtype)}{array.shape}".encode())
        if dtypes.kind(array.dtype) == "string":
            state.update(repr(array.tolist()).encode())
        else:
            flat = array.reshape(-1)
            for block in blocks(array.size):
                state.update(_bits(flat[block]))
    return state.hexdigest()[:16]


def _bits(array: Array) -> bytes:
    if dtypes.is_inexact(array.dtype):
        # A `longdouble` has padding bytes, whose contents are arbitrary.
        array = array.flatten().view(dtypes.real(array.dtype))
        array = array.astype(np.float64) if array.itemsize > 8 else array
        array[np.isnan(array)] = np.nan
    return array.tobytes()
