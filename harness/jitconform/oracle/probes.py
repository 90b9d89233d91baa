"""Measuring how much a function that the oracle cannot read moves under rounding-sized changes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self, TypeAlias

import numpy as np

from jitconform.model import dtypes
from jitconform.model.dtypes import Array, Mask
from jitconform.model.run import Arrays, Perturbation
from jitconform.oracle.band import Spread, differ

Evaluator: TypeAlias = Callable[[Sequence[Array]], Arrays]
"""A function of the case's arrays. It returns no arrays where the function raises."""


@dataclass(frozen=True)
class Baseline:
    """The function whose uncompiled behaviour is the standard: the one under test, or a port's original."""

    arrays: Sequence[Array]
    result: Arrays
    eager: Evaluator
    perturbed: Callable[[Perturbation], Arrays]
    widened: Evaluator
    """Takes the arrays as they are, and runs a trace in which every float is widened."""
    draws_random: bool = False

    def emulated_by(self, wide: Evaluator, like: Arrays) -> Self:
        """For a function that does not run eagerly in this dtype: a wide evaluation, rounded at the end."""

        def eager(arrays: Sequence[Array]) -> Arrays:
            result = wide([dtypes.widen(array) for array in arrays])
            if any(a.dtype != own.dtype for a, own in zip(arrays, self.arrays, strict=True)):
                return result
            return {path: a.astype(like[path].dtype) if path in like else a for path, a in result.items()}

        return replace(self, result=eager(self.arrays), eager=eager, perturbed=lambda _: {}, widened=lambda _: {})


class Probe:
    """The spread of each of a baseline's arrays, which grows as more runs are made."""

    def __init__(self, baseline: Baseline, rng: np.random.Generator, *, gradient: bool) -> None:
        self._baseline, self._rng, self._gradient = baseline, rng, gradient
        centres = {path: dtypes.widen(array) for path, array in baseline.result.items()}
        self.by_inputs = {path: Spread(centre) for path, centre in centres.items()}
        self._by_intermediates: dict[str, Spread] | None = None

    def perturb_inputs(self, runs: int) -> None:
        """Run with each input moved by up to one ULP."""
        for _ in range(runs):
            inputs = moved_by_an_ulp(self._baseline.arrays, self._rng, everything=self._gradient)
            _add(self.by_inputs, self._baseline.eager(inputs))

    def perturb_intermediates(self, runs: int) -> None:
        """Run with each intermediate result moved by its rounding error. That shows hidden cancellation."""
        if self._by_intermediates is None:
            still = self._baseline.perturbed(Perturbation())
            self._by_intermediates = {path: Spread(dtypes.widen(still[path])) for path in _alike(self.by_inputs, still)}
        for _ in range(runs if self._by_intermediates else 0):
            seed = int(self._rng.integers(2**31))
            _add(self._by_intermediates, self._baseline.perturbed(Perturbation(seed, rounding=True)))

    def by_intermediates(self, path: str) -> Spread | None:
        return self._by_intermediates.get(path) if self._by_intermediates else None

    def depending_on(self, *perturbations: Perturbation) -> dict[str, Mask]:
        """The elements on which these runs do not all agree."""
        first, *others = map(self._baseline.perturbed, perturbations)
        masks = {path: np.zeros(spread.centre.shape, bool) for path, spread in self.by_inputs.items()}
        for other in others:
            for path in set(_alike(self.by_inputs, first)) & set(_alike(self.by_inputs, other)):
                masks[path] |= differ(first[path], other[path])
        return masks


def moved_by_an_ulp(arrays: Sequence[Array], rng: np.random.Generator, *, everything: bool) -> list[Array]:
    """Each float moved by -1, 0 or +1 ULP.

    Round numbers such as 0, 2.5 and -300 stay unless `everything` is asked for: they are exact, and what
    happens exactly at them is what a test is about. For gradients they move, which reveals kinks.
    """
    return [_moved(a, rng, everything) if dtypes.is_inexact(a.dtype) and a.size else a for a in arrays]


def _moved(array: Array, rng: np.random.Generator, everything: bool) -> Array:
    if not dtypes.is_float(array.dtype):
        both = array.copy()
        both.real, both.imag = (_moved(part, rng, everything) for part in (array.real, array.imag))
        return both
    # Neighbouring floats have neighbouring bits. This runs over all of a model's weights, so it avoids widening them.
    bits, steps = array.view(f"i{array.itemsize}"), rng.integers(-1, 2, array.shape, np.int8)
    moved = np.asarray(bits + steps).view(array.dtype)
    if not everything:
        few_digits = bits & (int(1 / dtypes.eps(array.dtype)) // 8 - 1) == 0
        a_count = (np.rint(array + array) == array + array) & (np.abs(array) < dtypes.eps(array.dtype) ** -0.5)
        moved = np.where(few_digits | a_count, array, moved)
    elif (zeros := array == 0).any():
        step = dtypes.eps(array.dtype) * (typical(array.astype(float)) or 1)
        moved = np.where(zeros, np.asarray(steps * step).astype(array.dtype), moved)
    return np.where(np.isfinite(moved) & np.isfinite(array), moved, array)


def typical(values: Array) -> float:
    """The root mean square of the finite values, with the largest tenth cut down to the rest."""
    magnitudes = np.abs(values[np.isfinite(values)])
    if not magnitudes.any():
        return 0.0
    top = np.quantile(magnitudes[magnitudes > 0], 0.9, method="lower")
    return float(top * np.sqrt(np.mean(np.square(np.minimum(magnitudes, top) / top))))


def _alike(spreads: dict[str, Spread], arrays: Arrays) -> list[str]:
    """The paths that `arrays` has in the same shape. A shape can depend on the data."""
    return [path for path, s in spreads.items() if path in arrays and arrays[path].shape == s.centre.shape]


def _add(spreads: dict[str, Spread], arrays: Arrays) -> None:
    for path in _alike(spreads, arrays):
        spreads[path].add(arrays[path])
