"""A derivative along a direction, beside the finite differences of its function along the same."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np

from jitconform.model import dtypes
from jitconform.model.dtypes import Array, Mask
from jitconform.oracle.arithmetic import Arithmetic
from jitconform.oracle.band import median, typical
from jitconform.oracle.gradients.runs import AS_FLOAT64, EXACT, WITH_ROUNDED_CONSTANTS, Pair, Run, Stops
from jitconform.oracle.gradients.vectors import (
    adjoint,
    direction_for,
    dot,
    is_hermitian,
    moved_along,
    norm,
    real_numbers,
    within,
)
from jitconform.oracle.importing import has_callback
from jitconform.oracle.noting import Unimportable

LEAST = 1e-4
"""The relative difference that counts. A function that approximates may well have the exact function's rule."""
SMALL_STEP = 2.0**-30
"""Relative to an element. Rounding then costs about 1e-7, and of ten million ReLUs hardly one changes sides."""
USUAL_STEP = 2.0**-22
_STEPS = (USUAL_STEP, SMALL_STEP, 2.0**-14, 2.0**-9, 2.0**-38)
_LARGE_STEPS = (2.0**-5, 2.0**-7)
"""For a function that is known only to a solver's tolerance, or to single precision."""
_MARGIN = 4
"""The error that is allowed for, over one that was measured in a few runs."""
_RESOLVED = 0.01
"""A difference confirms a derivative only to within this share."""
LARGE = 1_000_000
"""In `Step.work`. Beyond this a function is moved along one direction alone, unless that shows a fault."""
_MOST_WEIGHT = 2.0**8

Part = Sequence[Mask]
"""For each array of the point, the elements that are moved. A mask may be one boolean for the whole array."""


@dataclass(frozen=True)
class Reading:
    """In reverse mode each field has one entry. In forward mode it has one for each real number of the results."""

    claimed: Array
    """By the derivative's program."""
    measured: Array
    """By the differences whose error is least."""
    error: Array
    step: Array
    allowed: Array
    """How far the two may be apart without any error."""
    size: Array
    """The norm of the terms that add up to `claimed`."""
    is_smooth: Mask
    """The differences of two steps, and of the two sides, are those of a function that has a derivative."""
    is_negligible: Mask
    """The derivative and its error are both below one rounding of the function's results, as in a saturated tail."""

    @property
    def excess(self) -> Array:
        """Positive where the derivative is wrong, if the function has one."""
        beyond = np.abs(self.measured - self.claimed) - self.allowed - _MARGIN * self.error
        return np.asarray(np.nan_to_num(beyond, nan=-np.inf))

    @property
    def is_resolved(self) -> Mask:
        """The differences are precise enough for agreement to mean something."""
        # The error is a cautious estimate. That a wrong derivative lands far inside it would be a coincidence.
        off = np.maximum(np.abs(self.measured - self.claimed), self.error / (2 * _MARGIN))
        return np.asarray(self.agrees | self.is_negligible | (off <= _RESOLVED * self.size + self.allowed))

    @property
    def agrees(self) -> Mask:
        return np.asarray(np.abs(self.measured - self.claimed) <= self.allowed)

    def unless(self, entries: Mask, other: "Reading") -> "Reading":
        """This reading, with some entries from another."""
        return Reading(**{name: np.where(entries, vars(other)[name], own) for name, own in vars(self).items()})


class Differences:
    """`gradient` is the derivative's exact value in reverse mode, if it is at hand."""

    def __init__(self, pair: Pair, rng: np.random.Generator, gradient: Sequence[Array] | None = None) -> None:
        self.pair, self.rng, self.stops, self._known = pair, rng, Stops(), gradient
        self.first = Run(pair, rng, stops=self.stops)
        self.values = self.first.of_function(pair.point)
        self.is_large, self.is_reverse = self.first.work > LARGE, pair.cotangents is not None
        is_narrow = pair.is_opaque or not all(self.first.borrowed_ops.values())
        self.is_coarse = bool(is_narrow or self.first.loops or self.first.unconverged > 1e-12)
        self.is_finite = all(np.isfinite(y).all() for y in self.values)

    @cached_property
    def cotangents(self) -> list[Array]:
        """A result that is not finite has no derivative, and so is left out."""
        pairs = zip(self.pair.cotangents or (), self.values, strict=False)
        return [g if self.is_finite else np.where(np.isfinite(y), g, 0).astype(g.dtype) for g, y in pairs]

    @cached_property
    def gradient(self) -> Sequence[Array]:
        # The one at hand follows the compiled run, whose loops may have taken other turns.
        is_at_hand = self.is_finite and not self.first.loops
        return self._known if self._known is not None and is_at_hand else self.derivative_at(self.pair.point)

    def derivative_at(self, point: Sequence[Array], arithmetic: Arithmetic = EXACT) -> list[Array]:
        return Run(self.pair, self.rng, arithmetic).of_derivative(point, self.directions)

    @property
    def directions(self) -> Sequence[Array]:
        return self.cotangents if self.is_reverse else self.tangents(self.whole)

    @cached_property
    def _direction(self) -> list[Array]:
        """Random, and in proportion to each element. In a large function each array gets about the same say."""
        drawn = [direction_for(x, self.rng) for x in self.pair.point]
        if not (self.is_reverse and self.is_large) or self.is_coarse:
            return drawn
        norms = [dot(g, v)[1] for g, v in zip(self.gradient, drawn, strict=True)]
        for v, own in zip(drawn, norms, strict=True):
            v *= min(_MOST_WEIGHT, max(norms) / own if own else 1)
        return drawn

    @cached_property
    def _is_hermitian(self) -> list[bool]:
        return list(map(is_hermitian, self.pair.point))

    def tangents(self, part: Part) -> list[Array]:
        """A Hermitian matrix stays so, since an op that needs one reads whichever half it likes."""
        masked = (within(v, mask) for v, mask in zip(self._direction, part, strict=True))
        return [(v + adjoint(v)) / 2 if own else v for v, own in zip(masked, self._is_hermitian, strict=True)]

    def moved(self, tangents: Sequence[Array], step: float) -> list[Array]:
        each = zip(self.pair.point, self.pair.dtypes, tangents, strict=True)
        return [moved_along(x, v, step, dtype) if v.any() else x for x, dtype, v in each]

    @cached_property
    def whole(self) -> Part:
        """Every element at which the derivative is finite."""
        if not self.is_reverse:
            return [np.ones((), bool)] * len(self.pair.point)
        return [np.ones((), bool) if (finite := np.isfinite(g)).all() else finite for g in self.gradient]

    def parts(self) -> Iterator[Part]:
        """Divide the elements by the size of their terms, so that large ones do not hide an error in small ones."""
        count = int(np.clip(LARGE // max(self.first.work, 1), 1, 8))
        if count == 1 or not self.is_reverse or not (sizes := np.concatenate([*map(np.ravel, self._terms)])).size:
            yield self.whole
            return
        edges = np.unique([0, *np.quantile(sizes, np.arange(1, count) / count, method="lower"), np.inf])
        for low, high in pairwise(edges):
            part = [mask & (low <= x) & (x < high) for x, mask in zip(self._terms, self.whole, strict=True)]
            if any(mask.any() for mask in part):
                yield part

    @cached_property
    def failed_parts(self) -> list[Part]:
        """The parts that fail the quick test."""
        return [part for part in self.parts() if not self.agrees(part)]

    def agrees(self, part: Part) -> bool:
        """The quick test, of two runs. If it fails, that may still be a kink or rounding."""
        tangents = self.tangents(part)
        claimed, size = self.claimed(tangents)
        apart = np.abs(self.central(tangents, SMALL_STEP) - claimed)
        return bool((apart <= self.allowed(size))[np.isfinite(claimed)].all())

    def central(self, tangents: Sequence[Array], step: float) -> Array:
        return np.asarray((self.change(tangents, step) - self.change(tangents, -step)) / (2 * step))

    def change(self, tangents: Sequence[Array], step: float) -> Array:
        return self._entries(self._changes(self.moved(tangents, step)))

    def claimed(self, tangents: Sequence[Array], arithmetic: Arithmetic = EXACT) -> tuple[Array, Array]:
        """What the derivative makes of these tangents, and the norm of its terms."""
        if not self.is_reverse:
            pushed = Run(self.pair, self.rng, arithmetic).of_derivative(self.pair.point, tangents)
            finite = [np.where(np.isfinite(y), t, np.nan) for t, y in zip(pushed, self.values, strict=True)]
            return (entries := real_numbers(finite)), np.abs(entries)
        gradient = self.gradient if arithmetic is EXACT else self._noisy_gradients[self.rng.integers(2)]
        each = [dot(g, v) for g, v in zip(gradient, tangents, strict=True)]
        return np.array([sum(total for total, _ in each)]), np.array([norm([np.array([size for _, size in each])])])

    def reading(self, part: Part, *, is_thorough: bool = True) -> Reading:
        """Try steps until the differences agree with the derivative, or unless `is_thorough` until they are precise."""
        tangents = self.tangents(part)
        claimed, size = self.claimed(tangents)
        allowed = self.allowed(size)

        def best_of(steps: Sequence[float]) -> Reading:
            best = None
            for step in steps:
                measured, error, is_smooth = self._estimate(tangents, step)
                flags = is_smooth, np.asarray(size + error <= self._one_rounding)
                own = Reading(claimed, measured, error, np.full(error.shape, step), allowed, size, *flags)
                best = own if best is None else best.unless(~best.agrees & (own.agrees | (own.error < best.error)), own)
                if (best.agrees | ~np.isfinite(claimed) | ((best.error <= allowed) & (not is_thorough))).all():
                    break
            assert best is not None
            return best

        best = best_of(_STEPS)
        if self.is_coarse and not best.agrees.all():
            # A solver's result is a staircase, which is flat at small steps. So a large step that fits outranks them.
            own = best_of(_LARGE_STEPS)
            is_staircase = np.abs(own.measured - best.measured) > np.abs(own.measured - claimed)
            fits = (own.excess <= 0) & own.is_resolved & is_staircase
            best = best.unless(~best.agrees & (fits | (own.error < best.error)), own)
        if (best.excess > 0).any():
            # A constant of the derivative, such as 2 / sqrt(pi), has been rounded, and cancelling may amplify that.
            noisy = (self.claimed(tangents, WITH_ROUNDED_CONSTANTS)[0] for _ in range(2 if self.is_large else 6))
            best = replace(best, error=best.error + np.max([np.abs(x - claimed) for x in noisy], axis=0))
        return best

    def finite_differences(self, part: Part) -> Array:
        """The function's derivative along a part, with NaN where it has none."""
        tangents, found, least = self.tangents(part), np.array(np.nan), np.array(np.inf)
        for step in _STEPS[:3]:
            measured, error, is_smooth = self._estimate(tangents, step)
            is_better = is_smooth & (error < least) & (error <= _RESOLVED * np.abs(measured) + self._one_rounding)
            found, least = np.where(is_better, measured, found), np.where(is_better, error, least)
        return np.asarray(found)

    def ignores(self, position: int) -> tuple[bool, bool]:
        """Whether the function ignores an array of the point, and whether the derivative does."""
        tangents = self.tangents([mask & (at == position) for at, mask in enumerate(self.whole)])
        return not self.change(tangents, _LARGE_STEPS[0]).any(), not np.nan_to_num(self.claimed(tangents)[1]).any()

    def at(self, point: Sequence[Array]) -> Self:
        """The same at another point, with the same calls of `stop_gradient` ignored."""
        other = type(self)(replace(self.pair, point=point), self.rng)
        other.stops.ignored = self.stops.ignored
        other.stops.lines |= self.stops.lines
        return other

    def _estimate(self, tangents: Sequence[Array], step: float) -> tuple[Array, Array, Mask]:
        """The central difference, its error, and whether the function is smooth at this step.

        For a smooth function the gap between the two sides halves with the step. At a kink it stays.
        """
        runs = [self._changes(self.moved(tangents, share * step)) for share in (1, -1, 0.5, -0.5)]
        right, left, half_right, half_left = (self._entries(each) / step for each in runs)
        full, half = (right - left) / 2, half_right - half_left
        unevenness = 2 * np.abs(full - half) + np.abs(right + left - 4 * (half_right + half_left))
        # Where a result has not moved at all, it may be independent, or rounding may have swallowed the change.
        noise = self._noise_in(runs[0], is_still=not any(y.any() for y in runs[0])) / step
        error = np.nan_to_num(unevenness + noise, nan=np.inf, posinf=np.inf)
        return half, error, np.asarray(unevenness <= np.abs(half) / 8 + _MARGIN * noise)

    def _noise_in(self, changes: Sequence[Array], *, is_still: bool) -> Array:
        if not self.is_reverse:
            return real_numbers(
                [x * (1 + 1j) if y.dtype.kind == "c" else x for x, y in zip(self._noise, changes, strict=True)]
            )
        each = zip(self.cotangents, self._noise, changes, strict=True)
        return np.array([norm([np.abs(g) * noise * (is_still | (change != 0)) for g, noise, change in each])])

    @cached_property
    def _noise(self) -> list[Array]:
        """How far each result may be off, from rounding in double precision and from loops that have not converged."""
        noisy = self._changes(self.pair.point, AS_FLOAT64)
        noise = []
        for change, y in zip(noisy, self.values, strict=True):
            size = np.maximum(np.abs(y), typical(y) * self.is_coarse)
            is_single = self.pair.is_opaque and (y.astype(np.complex64) == y).all() and (y.real % 1 != 0).any()
            share = max(2.0**-22 if is_single else 2.0**-48, self.first.unconverged)
            noise.append(np.nan_to_num(np.abs(change) + share * size, posinf=0))
        return noise

    def _changes(self, point: Sequence[Array], arithmetic: Arithmetic = EXACT) -> list[Array]:
        """How far each result is from its own at the point. It is NaN for a run that raises or changes a shape."""
        run = Run(self.pair, self.rng, arithmetic, self.stops)
        run.may_call_back = has_callback(self.first.borrowed_ops)
        try:
            made = run.of_function(point)
        except Unimportable:
            made = [np.full(y.shape, np.nan) for y in self.values]
        pairs = zip(made, self.values, strict=True)
        return [np.where(np.isfinite(y), x - y if x.shape == y.shape else np.nan, 0) for x, y in pairs]

    def _entries(self, changes: Sequence[Array]) -> Array:
        if not self.is_reverse:
            return real_numbers(changes)
        pairs = zip(self.cotangents, changes, strict=True)
        return np.array([sum((dtypes.widen(g) * change).sum().real for g, change in pairs)])

    def allowed(self, size: Array) -> Array:
        """An element in the tail of its function is held to the size of a usual one."""
        usual = self._usual_term if self.is_reverse else median(size)
        return np.asarray(max(LEAST, _MARGIN * self._coarsest) * (size + usual))

    @property
    def has_coarse_constants(self) -> bool:
        return _MARGIN * self._coarsest > LEAST

    @cached_property
    def _one_rounding(self) -> float:
        return dtypes.eps(np.dtype(np.float32)) * max(map(typical, self.values), default=0)

    @cached_property
    def _coarsest(self) -> float:
        """A derivative's constants have the dtypes of its function's values."""
        narrow = (dtypes.eps(each) for each in self.pair.dtypes)
        return max(self.first.coarsest_constant, *narrow)

    @property
    def _terms(self) -> list[Array]:
        pairs = zip(self.gradient, self._direction, strict=True)
        return [np.nan_to_num(np.abs(g * v), posinf=0) for g, v in pairs]

    @cached_property
    def _usual_term(self) -> float:
        return 0.0 if self.is_large else median(np.concatenate([*map(np.ravel, self._terms), []]))

    @cached_property
    def _noisy_gradients(self) -> list[list[Array]]:
        return [self.derivative_at(self.pair.point, WITH_ROUNDED_CONSTANTS) for _ in range(2)]
