"""Comparing a directional derivative with finite differences of its function along the same direction.

The point is the list of differentiated arrays. The claimed derivative comes from the derivative's program, and the
measured one from finite differences.
"""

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
"""The smallest relative difference that fails. An approximation may well use the exact function's derivative."""
SMALL_STEP = 2.0**-30
"""The step, relative to each element. Rounding then costs about 1e-7, and hardly one ReLU in ten million flips."""
USUAL_STEP = 2.0**-22
_STEPS = (USUAL_STEP, SMALL_STEP, 2.0**-14, 2.0**-9, 2.0**-38)
_LARGE_STEPS = (2.0**-5, 2.0**-7)
"""Further steps, for a function that is accurate only to a solver's tolerance, or to single precision."""
_MARGIN = 4
"""The allowed error is this multiple of the error that a few runs measured."""
_RESOLVED = 0.01
"""Finite differences confirm a derivative only if they are precise to this fraction of it."""
LARGE = 1_000_000
"""A function with more `Step.work` than this is moved along only one direction, unless that shows a fault."""
_MOST_PARTS = 8
_MOST_WEIGHT = 2.0**8

Part = Sequence[Mask]
"""The elements that are moved, as a mask for each array of the point. A mask may be one boolean for its array."""


@dataclass(frozen=True)
class Reading:
    """The claimed and the measured derivative along one direction.

    In reverse mode each field has one entry. In forward mode it has an entry for each real number in the results.
    """

    claimed: Array
    """The value that the derivative's program gives."""
    measured: Array
    """The finite difference at the step with the least error."""
    error: Array
    step: Array
    allowed: Array
    """The tolerance between `claimed` and `measured`, before `error` is added."""
    size: Array
    """The norm of the terms that add up to `claimed`."""
    is_smooth: Mask
    """True where the differences at two steps, and on both sides, agree as they do for a differentiable function."""
    is_negligible: Mask
    """The derivative and its error are both below one rounding of the function's results, as in a saturated tail."""

    @property
    def excess(self) -> Array:
        """Return the difference beyond the tolerance. It is positive where a smooth function's derivative is wrong."""
        beyond = np.abs(self.measured - self.claimed) - self.allowed - _MARGIN * self.error
        return np.asarray(np.nan_to_num(beyond, nan=-np.inf))

    @property
    def is_resolved(self) -> Mask:
        """Return where the finite differences are precise enough for agreement to mean something."""
        # `error` is a cautious estimate. A wrong derivative would land far inside it only by coincidence.
        off = np.maximum(np.abs(self.measured - self.claimed), self.error / (2 * _MARGIN))
        return np.asarray(self.agrees | self.is_negligible | (off <= _RESOLVED * self.size + self.allowed))

    @property
    def agrees(self) -> Mask:
        return np.asarray(np.abs(self.measured - self.claimed) <= self.allowed)

    def or_better(self, other: "Reading") -> "Reading":
        """Where this disagrees, take the other step's reading if that agrees or is more precise.

        A step whose error exceeds a disagreement that this one has established can agree only by chance.
        """
        is_chance = (self.excess > 0) & self.is_smooth & (other.error > np.abs(self.measured - self.claimed))
        return self.unless(~self.agrees & ((other.agrees & ~is_chance) | (other.error < self.error)), other)

    def unless(self, entries: Mask, other: "Reading") -> "Reading":
        """Return this reading, with the masked `entries` taken from `other`."""
        return Reading(**{name: np.where(entries, vars(other)[name], value) for name, value in vars(self).items()})


class Differences:
    """The finite differences of one `Pair`. `gradient` is its exact reverse-mode gradient, if that is known already."""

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
        """Return the cotangents, with zero wherever the result is not finite and so has no derivative."""
        pairs = zip(self.pair.cotangents or (), self.values, strict=False)
        return [g if self.is_finite else np.where(np.isfinite(y), g, 0).astype(g.dtype) for g, y in pairs]

    @cached_property
    def gradient(self) -> Sequence[Array]:
        # The known gradient follows the compiled run, whose loops may have run another number of iterations.
        is_at_hand = self.is_finite and not self.first.loops
        return self._known if self._known is not None and is_at_hand else self.derivative_at(self.pair.point)

    def derivative_at(self, point: Sequence[Array], arithmetic: Arithmetic = EXACT) -> list[Array]:
        return Run(self.pair, self.rng, arithmetic).of_derivative(point, self.directions)

    @property
    def directions(self) -> Sequence[Array]:
        return self.cotangents if self.is_reverse else self.tangents(self.whole)

    @cached_property
    def _direction(self) -> list[Array]:
        """Draw a random direction, in proportion to each element.

        Unless the function is small, its arrays count about equally, so that the large ones do not hide a small one.
        """
        drawn = [direction_for(x, self.rng) for x in self.pair.point]
        if not self.is_reverse or self.first.work <= LARGE // _MOST_PARTS or self.is_coarse:
            return drawn
        norms = [dot(g, v)[1] for g, v in zip(self.gradient, drawn, strict=True)]
        for v, size in zip(drawn, norms, strict=True):
            v *= min(_MOST_WEIGHT, max(norms) / size if size else 1)
        return drawn

    @cached_property
    def _is_hermitian(self) -> list[bool]:
        return list(map(is_hermitian, self.pair.point))

    def tangents(self, part: Part) -> list[Array]:
        """Return the direction, restricted to `part`.

        A Hermitian matrix stays Hermitian, since an op that needs one may read either triangle.
        """
        masked = (within(v, mask) for v, mask in zip(self._direction, part, strict=True))
        return [(v + adjoint(v)) / 2 if kept else v for v, kept in zip(masked, self._is_hermitian, strict=True)]

    def moved(self, tangents: Sequence[Array], step: float) -> list[Array]:
        triples = zip(self.pair.point, self.pair.dtypes, tangents, strict=True)
        return [moved_along(x, v, step, dtype) if v.any() else x for x, dtype, v in triples]

    @cached_property
    def whole(self) -> Part:
        """Return the part that has every element at which the derivative is finite."""
        if not self.is_reverse:
            return [np.ones((), bool)] * len(self.pair.point)
        return [np.ones((), bool) if (finite := np.isfinite(g)).all() else finite for g in self.gradient]

    def parts(self) -> Iterator[Part]:
        """Group the elements by the size of their terms, so that large terms do not hide an error in small ones."""
        count = int(np.clip(LARGE // max(self.first.work, 1), 1, _MOST_PARTS))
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
        """Return the parts that fail the quick test in `agrees`."""
        return [part for part in self.parts() if not self.agrees(part)]

    def agrees(self, part: Part) -> bool:
        """Compare with one central difference, which costs two runs. A failure may still be a kink or rounding."""
        tangents = self.tangents(part)
        claimed, size = self.claimed(tangents)
        apart = np.abs(self.central(tangents, SMALL_STEP) - claimed)
        return bool((apart <= self.allowed(size))[np.isfinite(claimed)].all())

    def central(self, tangents: Sequence[Array], step: float) -> Array:
        return np.asarray((self.change(tangents, step) - self.change(tangents, -step)) / (2 * step))

    def change(self, tangents: Sequence[Array], step: float) -> Array:
        return self._entries(self._changes(self.moved(tangents, step)))

    def claimed(self, tangents: Sequence[Array], arithmetic: Arithmetic = EXACT) -> tuple[Array, Array]:
        """Return the claimed derivative along these tangents, and the norm of its terms."""
        if not self.is_reverse:
            pushed = Run(self.pair, self.rng, arithmetic).of_derivative(self.pair.point, tangents)
            finite = [np.where(np.isfinite(y), t, np.nan) for t, y in zip(pushed, self.values, strict=True)]
            return (entries := real_numbers(finite)), np.abs(entries)
        gradient = self.gradient if arithmetic is EXACT else self._noisy_gradients[self.rng.integers(2)]
        dots = [dot(g, v) for g, v in zip(gradient, tangents, strict=True)]
        return np.array([sum(total for total, _ in dots)]), np.array([norm([np.array([size for _, size in dots])])])

    def reading(self, part: Part, *, is_thorough: bool = True) -> Reading:
        """Try steps until the differences agree with the derivative or, without `is_thorough`, are precise."""
        tangents = self.tangents(part)
        claimed, size = self.claimed(tangents)
        allowed = self.allowed(size)

        def best_of(steps: Sequence[float]) -> Reading:
            best = None
            for step in steps:
                measured, error, is_smooth = self._estimate(tangents, step)
                flags = is_smooth, np.asarray(size + error <= self._one_rounding)
                new = Reading(claimed, measured, error, np.full(error.shape, step), allowed, size, *flags)
                best = new if best is None else best.or_better(new)
                if (best.agrees | ~np.isfinite(claimed) | ((best.error <= allowed) & (not is_thorough))).all():
                    break
            assert best is not None
            return best

        best = best_of(_STEPS)
        if self.is_coarse and not best.agrees.all():
            # A solver's result is a staircase, which is flat at small steps. So a large step that agrees is preferred.
            new = best_of(_LARGE_STEPS)
            is_staircase = np.abs(new.measured - best.measured) > np.abs(new.measured - claimed)
            fits = (new.excess <= 0) & new.is_resolved & is_staircase
            best = best.unless(~best.agrees & (fits | (new.error < best.error)), new)
        if (best.excess > 0).any():
            # A constant in the derivative, such as 2 / sqrt(pi), is rounded, and cancellation may amplify that error.
            noisy = (self.claimed(tangents, WITH_ROUNDED_CONSTANTS)[0] for _ in range(2 if self.is_large else 6))
            best = replace(best, error=best.error + np.max([np.abs(x - claimed) for x in noisy], axis=0))
        return best

    def finite_differences(self, part: Part) -> Array:
        """Return the measured derivative along a part, with NaN where the function has none."""
        tangents, best, least = self.tangents(part), np.array(np.nan), np.array(np.inf)
        for step in _STEPS[:3]:
            measured, error, is_smooth = self._estimate(tangents, step)
            is_better = is_smooth & (error < least) & (error <= _RESOLVED * np.abs(measured) + self._one_rounding)
            best, least = np.where(is_better, measured, best), np.where(is_better, error, least)
        return np.asarray(best)

    def ignores(self, position: int) -> tuple[bool, bool]:
        """Return whether the function ignores one array of the point, and whether the derivative does."""
        tangents = self.tangents([mask & (at == position) for at, mask in enumerate(self.whole)])
        return not self.change(tangents, _LARGE_STEPS[0]).any(), not np.nan_to_num(self.claimed(tangents)[1]).any()

    def at(self, point: Sequence[Array]) -> Self:
        """Return the differences at another point, with the same calls of `stop_gradient` ignored."""
        other = type(self)(replace(self.pair, point=point), self.rng)
        other.stops.ignored = self.stops.ignored
        other.stops.lines |= self.stops.lines
        return other

    def _estimate(self, tangents: Sequence[Array], step: float) -> tuple[Array, Array, Mask]:
        """Return the central difference, its error, and whether the function is smooth at this step.

        For a smooth function the two one-sided differences get twice as close when the step is halved. At a kink they
        do not.
        """
        runs = [self._changes(self.moved(tangents, share * step)) for share in (1, -1, 0.5, -0.5)]
        right, left, half_right, half_left = (self._entries(each) / step for each in runs)
        full, half = (right - left) / 2, half_right - half_left
        unevenness = 2 * np.abs(full - half) + np.abs(right + left - 4 * (half_right + half_left))
        # A result that has not moved may not depend on the moved elements, or rounding may have absorbed the change.
        noise = self._noise_in(runs[0], is_still=not any(y.any() for y in runs[0])) / step
        error = np.nan_to_num(unevenness + noise, nan=np.inf, posinf=np.inf)
        return half, error, np.asarray(unevenness <= np.abs(half) / 8 + _MARGIN * noise)

    def _noise_in(self, changes: Sequence[Array], *, is_still: bool) -> Array:
        if not self.is_reverse:
            return real_numbers(
                [x * (1 + 1j) if y.dtype.kind == "c" else x for x, y in zip(self._noise, changes, strict=True)]
            )
        triples = zip(self.cotangents, self._noise, changes, strict=True)
        return np.array([norm([np.abs(g) * noise * (is_still | (change != 0)) for g, noise, change in triples])])

    @cached_property
    def _noise(self) -> list[Array]:
        """Estimate each result's error, from rounding in double precision and from loops that have not converged."""
        noisy = self._changes(self.pair.point, AS_FLOAT64)
        noise = []
        for change, y in zip(noisy, self.values, strict=True):
            size = np.maximum(np.abs(y), typical(y) * self.is_coarse)
            is_single = self.pair.is_opaque and (y.astype(np.complex64) == y).all() and (y.real % 1 != 0).any()
            share = max(2.0**-22 if is_single else 2.0**-48, self.first.unconverged)
            noise.append(np.nan_to_num(np.abs(change) + share * size, posinf=0))
        return noise

    def _changes(self, point: Sequence[Array], arithmetic: Arithmetic = EXACT) -> list[Array]:
        """Return how far each result is from `self.values`. That is NaN if the run raises or changes a shape."""
        run = Run(self.pair, self.rng, arithmetic, self.stops)
        run.may_call_back = has_callback(self.first.borrowed_ops)
        try:
            results = run.of_function(point)
        except Unimportable:
            results = [np.full(y.shape, np.nan) for y in self.values]
        pairs = zip(results, self.values, strict=True)
        return [np.where(np.isfinite(y), x - y if x.shape == y.shape else np.nan, 0) for x, y in pairs]

    def _entries(self, changes: Sequence[Array]) -> Array:
        if not self.is_reverse:
            return real_numbers(changes)
        pairs = zip(self.cotangents, changes, strict=True)
        return np.array([sum((dtypes.widen(g) * change).sum().real for g, change in pairs)])

    def allowed(self, size: Array) -> Array:
        """Return the tolerance for terms of this size. A tiny derivative gets at least that of a typical one."""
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
        """Return the largest epsilon of the function's constants and inputs. The derivative's constants share it."""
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
