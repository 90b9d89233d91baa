"""Finding an element at which a derivative disagrees with finite differences, and ruling out kinks and ties."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from jitconform.model import dtypes
from jitconform.model.dtypes import Array, Mask
from jitconform.oracle.band import typical
from jitconform.oracle.gradients import stops
from jitconform.oracle.gradients.differences import LEAST, SMALL_STEP, Differences, Part
from jitconform.oracle.gradients.runs import Run
from jitconform.oracle.noting import Origin

_NEARBY = 2.0**-17
"""The relative move that takes a point off its kinks. It is below `LEAST`, so probabilities still add up to 1."""
_NUDGE = 2.0**-26
_SOLVERS_TOLERANCE = 0.1
"""A derivative that runs a solver of its own, as an adjoint method does, may be off by this fraction."""

Element = tuple[int, int]
"""The position of an array of the point, and an index into the flattened array."""


class Doubt(Enum):
    """Why a derivative is neither confirmed nor shown to be wrong."""

    SLIGHT = auto()
    """The differences agree, but are precise only to about 1%. That passes, unless a custom rule fails on its own."""
    IMPRECISE = auto()
    SOLVER = auto()
    SAMPLER = auto()
    PHASES = auto()


@dataclass(frozen=True)
class Mismatch:
    element: Element
    claimed: float
    true: float
    beside: Sequence[Array] | None = None
    """A point close by at which the derivative is right, if it is wrong only at this one."""
    doubt: Doubt | None = None


def mismatch(here: Differences) -> Mismatch | Doubt | None:
    """Return a wrong element, a doubt, or None if the derivative is right wherever it exists and is finite."""
    doubts: set[Doubt | None] = set()
    # The calls of `stop_gradient` that one part ignores stay ignored for the next. A large function has one part.
    for part in here.failed_parts if here.is_large else (part for part in here.parts() if not here.agrees(part)):
        stops.choose(here, part)
        if isinstance(outcome := _in_part(here, part), Mismatch):
            return outcome
        doubts.add(outcome)
    if doubts <= {None, Doubt.SLIGHT}:
        return Doubt.SLIGHT if Doubt.SLIGHT in doubts else None
    # A kink spoils the differences of all elements that move with it. A nearby point has no kink, and a wrong formula
    # is still wrong there.
    away = [np.where(x == 0, np.abs(v), v) for x, v in zip(here.pair.point, here.tangents(here.whole), strict=True)]
    nearby = here.at(here.moved(away, _NEARBY / _weight(here)))
    outcomes = [_in_part(nearby, part) for part in nearby.parts() if not nearby.agrees(part)]
    confirmed = (_confirmed(here, element) for element in _isolated(here))
    wrong = next((outcome for outcome in outcomes if isinstance(outcome, Mismatch)), None)
    doubt = max((each for each in outcomes if isinstance(each, Doubt)), key=lambda each: each.value, default=None)
    return wrong or next(filter(None, confirmed), None) or doubt


def finite_derivative(here: Differences, lost: Sequence[Mask]) -> tuple[Element, float] | None:
    """Return one of the `lost` (non-finite) elements at which finite differences are finite, with their value."""
    if not here.is_finite:
        return None
    elements = _sample(lost, here)
    if not here.is_reverse:
        every, sizes = here.finite_differences(here.whole), [y.size * (1 + (y.dtype.kind == "c")) for y in here.values]
        values = (every[sum(sizes[:at]) + index * sizes[at] // here.values[at].size] for at, index in elements)
        return next(((each, float(x)) for each, x in zip(elements, values, strict=True) if np.isfinite(x)), None)
    for element in elements:
        if length := _length(here, element):
            true = float(here.finite_differences(_only(here, element[0], [element[1]]))[0] / length)
            if abs(true) < dtypes.largest(dtypes.real(here.pair.dtypes[element[0]])) / 2:
                return element, true
    return None


def _in_part(here: Differences, part: Part) -> Mismatch | Doubt | None:
    reading = here.reading(part, is_thorough=not here.is_large)
    wrong = np.flatnonzero(reading.excess > 0)
    for entry in wrong[np.argsort(-reading.excess[wrong])][: 2 if here.is_large else 8]:
        element = _furthest_off(here, part, entry, float(reading.step[entry]))
        if wrong_element := _confirmed(here, element, entry):
            return wrong_element
    judged = np.isfinite(reading.claimed)
    if wrong.size or not reading.is_resolved[judged].all():
        return _doubt(here) or Doubt.IMPRECISE
    return None if (reading.agrees | reading.is_negligible)[judged].all() else Doubt.SLIGHT


def _furthest_off(here: Differences, part: Part, entry: int, step: float) -> Element:
    """Bisect the part for its worst element. The discrepancy is linear, so one half's gives the other half's."""

    def off(subset: Part) -> float:
        tangents = here.tangents(subset)
        measured = here.change(tangents, step) / step if step <= SMALL_STEP else here.central(tangents, step)
        return float(np.nan_to_num(measured - here.claimed(tangents)[0])[entry])

    def halved(candidates: Array, total: float, part_of: int | None) -> tuple[int, float]:
        while candidates.size > 1:
            first, second = np.array_split(candidates, 2)
            half = off(
                [mask & (at in first) for at, mask in enumerate(part)]
                if part_of is None
                else _only(here, part_of, first)
            )
            candidates, total = (first, half) if abs(half) >= abs(total - half) else (second, total - half)
        return int(candidates[0]), total

    masks = [np.broadcast_to(mask, x.shape) for mask, x in zip(part, here.pair.point, strict=True)]
    position, total = halved(np.flatnonzero([mask.any() for mask in masks]), off(part), None)
    return position, halved(np.flatnonzero(masks[position]), total, position)[0]


def _confirmed(here: Differences, element: Element, entry: int = 0) -> Mismatch | None:
    """Return a mismatch if the function is differentiable at this element, and the claimed derivative is wrong."""
    part = _only(here, element[0], [element[1]])
    reading = here.reading(part)
    if not (reading.excess[entry] > 0 and reading.is_smooth[entry]):
        return None
    # At a tie, as in a median of equal values, moving one element changes nothing, but the claimed derivative jumps.
    points = [here.moved(here.tangents(part), sign * _NUDGE / _weight(here)) for sign in (1, -1)]
    centre, right, left = (here.derivative_at(point) for point in (here.pair.point, *points))
    is_isolated = any(mask.any() for mask in _jumps(here, centre, right))
    if any(mask.any() for mask in _jumps(here, right, left, entry)):
        return None
    claimed, true = (float(x[entry] / _length(here, element)) + 0.0 for x in (reading.claimed, reading.measured))
    doubt = _doubt(here)
    if abs(claimed - true) < _SOLVERS_TOLERANCE * max(abs(true), _usual(here, element)) and _has_own_solver(here):
        doubt = Doubt.SOLVER
    return Mismatch(element, claimed, true, points[0] if is_isolated else None, doubt)


def _isolated(here: Differences) -> list[Element]:
    """Return some elements whose gradient has one value on both sides of the point, and another at the point."""
    if not here.is_reverse:
        return []
    tangents = here.tangents(here.whole)
    right, left = (here.derivative_at(here.moved(tangents, sign * _NUDGE / _weight(here))) for sign in (1, -1))
    pairs = zip(_jumps(here, here.gradient, right), _jumps(here, right, left), strict=True)
    return _sample([differs & ~is_kink for differs, is_kink in pairs], here)


def _jumps(
    here: Differences, some: Sequence[Array], others: Sequence[Array], entry: int | None = None
) -> Iterator[Mask]:
    """Yield, for each array, a mask of where two values of the derivative differ by more than a small move explains."""
    offset, usual = 0, max((typical(x) for x in (*some, *others)), default=0)
    for one, other in zip(some, others, strict=True):
        differs = np.asarray(np.abs(one - other) > LEAST * (np.abs(one) + usual))
        if entry is not None and not here.is_reverse:
            width = 1 + (one.dtype.kind == "c")
            differs = differs & (np.arange(one.size) == (entry - offset) // width).reshape(one.shape)
            offset += one.size * width
        yield differs


def _doubt(here: Differences) -> Doubt | None:
    if Origin.OTHER_DRAW in here.first.origin:
        return Doubt.SAMPLER
    return Doubt.PHASES if here.first.has_free_phases else None


def _has_own_solver(here: Differences) -> bool:
    run = Run(here.pair, here.rng)
    run.of_derivative(here.pair.point, here.directions)
    return len(run.loops) > len(here.first.loops)


def _usual(here: Differences, element: Element) -> float:
    return typical(here.gradient[element[0]]) if here.is_reverse else 0.0


def _weight(here: Differences) -> float:
    """Return the largest ratio, over the arrays, of the direction's typical size to the point's. It is at least 1."""
    pairs = zip(here.tangents(here.whole), here.pair.point, strict=True)
    return max([1.0, *(typical(v) / (typical(dtypes.widen(x)) or 1) for v, x in pairs)])


def _length(here: Differences, element: Element) -> float:
    """Return the length of the direction at one element, with its sign if it is real."""
    total = here.tangents(_only(here, element[0], [element[1]]))[element[0]].sum()
    return float(abs(total) if total.dtype.kind == "c" else total)


def _only(here: Differences, position: int, indices: Array | list[int]) -> Part:
    mask = np.zeros(here.pair.point[position].shape, bool)
    mask.reshape(-1)[indices] = True
    return [mask if at == position else np.zeros((), bool) for at in range(len(here.pair.point))]


def _sample(masks: Sequence[Mask], here: Differences) -> list[Element]:
    """Return a few of the marked elements, starting with the first of each array."""
    most, marked = 2 if here.is_large else 12, [np.flatnonzero(mask) for mask in masks]
    firsts = [(at, int(flat[0])) for at, flat in enumerate(marked) if flat.size]
    others = [(at, int(index)) for at, flat in enumerate(marked) for index in here.rng.permutation(flat[1:])[:most]]
    return [*firsts[: most // 2], *(others[at] for at in here.rng.permutation(len(others)))][:most]
