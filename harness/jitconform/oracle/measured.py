"""Judging a native function, by a budget measured from its own uncompiled runs."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from jitconform.model import dtypes
from jitconform.model.case import Tolerance
from jitconform.model.dtypes import Array, DType, Mask
from jitconform.model.run import Arrays, Perturbation
from jitconform.ops.calculus import TAIL
from jitconform.oracle import rules
from jitconform.oracle.band import Band, Spread, differ
from jitconform.oracle.comparison import Comparison, any_wrong
from jitconform.oracle.probes import Evaluator, Probe, Witness, nudged, typical

FIRST_LOOK, FURTHER_LOOKS = 2, (2, 4, 8, 16)
"""Runs for each look. Further ones are taken only while something is suspect."""
LOOKS_FOR_STEPS = (32, 64, 128)
"""Still more, for a few stray elements or a discrete result. Few runs cross a step or hit a tie."""
ELEMENT_LIMIT = 10
"""How many yardsticks one element may be off."""
RMS_LIMIT, RMS_ELEMENTS = 3, 16
"""How many yardsticks an array of at least that many elements may be off, by root mean square."""
STEADY_ULPS = 32
"""An element that never moves more than this is well-conditioned, and is judged relatively."""


@dataclass(frozen=True)
class MeasuredOracle:
    witness: Witness
    rng: np.random.Generator
    twin: Evaluator | None = None
    """An independent truth. Without one it is the witness in float64."""
    port: Witness | None = None
    """The function under test, where the witness is its original."""
    gradient: bool = False
    finite_values: bool = False
    """For a gradient: the function's arguments and results are all finite."""
    tolerance: Tolerance | None = None

    def compare(self, got: Arrays, eager: Arrays) -> tuple[list[Comparison], bool]:
        """The comparisons, and whether any element had to be judged against eager execution alone."""

        def look() -> tuple[list[Comparison], bool]:
            judged = [self._compare(path, got[path], eager.get(path)) for path in self.witness.result]
            return [comparison for comparison, _ in judged], any(disputed for _, disputed in judged)

        self._probe.nudge(FIRST_LOOK)
        found, disputed = look()
        for runs in FURTHER_LOOKS:
            if not (disputed or any_wrong(found)):
                break
            self._probe.nudge(runs)
            for probe in filter(None, (self._probe, self._port_probe)):
                probe.shake(runs)
            found, disputed = look()
        for runs in LOOKS_FOR_STEPS:
            if not any(map(_may_be_steps, found)):
                break
            self._probe.shake(runs)
            found, disputed = look()
        if any_wrong(found):
            masks = self._probe.depending_on(*(Perturbation(seed, conversions=True) for seed in range(8)))
            found = [c.excusing(rules.CONVERSION, masks[c.path]) for c in found]
        inexact = [path for path, array in self.witness.result.items() if dtypes.is_inexact(array.dtype)]
        return found, disputed or any(path not in self._truth for path in inexact)

    @cached_property
    def _probe(self) -> Probe:
        return Probe(self.witness, self.rng, gradient=self.gradient)

    @cached_property
    def _port_probe(self) -> Probe | None:
        return Probe(self.port, self.rng, gradient=self.gradient) if self.port else None

    @cached_property
    def _truth(self) -> Arrays:
        return self._wide(list(self.witness.arrays))

    @cached_property
    def _truth_of_flushed(self) -> Arrays:
        flushed = [dtypes.flush(a, a.dtype) for a in self.witness.arrays]
        unchanged = all(not differ(a, b).any() for a, b in zip(flushed, self.witness.arrays, strict=True))
        return self._truth if unchanged else self._wide(flushed)

    def _wide(self, arrays: list[Array]) -> Arrays:
        """The arrays of the wide run that can stand as truth: those that kept their shape and stayed wide."""
        narrow = self.witness.result
        if self.twin is None and not any(dtypes.can_widen(a.dtype) for a in arrays):
            return {}
        wide = (self.twin or self.witness.eager)([dtypes.widen(a) for a in arrays])
        return {
            path: array.astype(dtypes.widen(narrow[path]).dtype)
            for path, array in wide.items()
            if path in narrow and array.shape == narrow[path].shape
            if self.twin or not dtypes.is_inexact(array.dtype) or array.itemsize > narrow[path].itemsize
        }

    @cached_property
    def _random(self) -> dict[str, Mask]:
        """The elements that depend on a random draw which the compiled function need not repeat."""
        levels = (0.0, 0.3, 0.7, 0.99) if self.witness.draws_random else ()
        fixed = [Perturbation(draws=level, all_draws=self.port is not None) for level in levels]
        return self._probe.depending_on(*fixed) if fixed else {}

    def _compare(self, path: str, got: Array, eager: Array | None) -> tuple[Comparison, bool]:
        """One array's comparison, and whether the wide run and the eager one disagree on any element."""
        witnessed, truth = self.witness.result[path], self._truth.get(path)
        random = self._random.get(path, np.zeros(got.shape, bool))
        spread = self._spread(path, random)
        right, disputed, flushed = spread.centre, np.zeros(got.shape, bool), None
        if truth is not None:
            flushed = self._flushed(path, spread, got.dtype)
            if self.twin is None:
                # Widening can change a function, so the wide run counts only where eager bears it out.
                agrees = ~self._band(truth, spread, got.dtype, floored=True).rejects(witnessed)
                disputed = ~agrees & flushed.rejects(witnessed) & ~random
                spread.add(np.where(agrees & np.isfinite(spread.centre), truth, spread.centre))
            right = np.where(disputed, spread.centre, truth)

        band = self._band(right, spread, got.dtype, floored=truth is None or self.twin is not None)
        band = self._tightened(path, band, got).within(self.tolerance)
        found = Comparison.of(path, band, got, eager).noting(rules.RANDOM_STREAMS, random & differ(got, witnessed))
        found = found.leaving_out(random).excusing_underflow()
        if self.gradient and self.finite_values and eager is not None:
            both = np.isnan(got) & np.isnan(eager) & (self.twin is not None or np.isnan(witnessed))
            found = found.noting(rules.UNSELECTED_BRANCH, both).leaving_out(both)
        if truth is None or flushed is None:
            return found, False

        found = found.excusing(rules.SUBNORMALS, differ(flushed.right, truth) & ~flushed.rejects(got))
        nearer = disputed & ~self._band(truth, spread, got.dtype, floored=False).rejects(got)
        if dtypes.is_inexact(got.dtype):
            # Overflow or cancellation left eager execution no digit.
            found = found.excusing(rules.REWRITE, nearer & (np.abs(spread.centre - truth) >= np.abs(truth)))
        found = found.excusing(rules.EAGER_WRONG, nearer)
        if self.twin and eager is not None:
            found = found.noting(rules.EAGER_WRONG, band.rejects(eager) & ~band.rejects(got) & ~random)
        return found.noting_rescue(~random), bool((disputed & ~nearer).any())

    def _spread(self, path: str, random: Mask) -> Spread:
        """What the probe has seen of one array so far."""
        moved, shaken = self._probe.nudged[path], self._probe.shaken(path)
        spread, dtype = Spread(moved.centre), self.witness.result[path].dtype
        spread.size = np.where(random, 0, moved.size)
        if not dtypes.is_inexact(moved.centre.dtype):
            # An integer that a nudge changes sits at a step. A float that it makes NaN merely sits at the
            # edge of a domain, which both runs see alike.
            spread.unsettled = moved.unsettled.copy()
        if shaken is not None:
            # Shaking goes through a trace. Where that changes the answer by itself, it proves nothing.
            faithful = ~self._band(moved.centre, spread, dtype, floored=True).rejects(shaken.centre) & ~random
            spread.size = np.maximum(spread.size, np.where(faithful, shaken.size, 0))
            spread.unsettled |= faithful & shaken.unsettled
            spread.signed &= ~faithful | shaken.signed
        ported = self._port_probe.shaken(path) if self._port_probe else None
        if ported is not None and dtypes.is_inexact(dtype) and ported.size.shape == spread.size.shape:
            # A port's formula may cancel where the original's does not. That spares an element from being
            # judged relatively, but earns it no more: a port that rounds coarsely is at fault.
            spread.size = np.maximum(spread.size, np.minimum(ported.size, _floor(moved.centre, spread, dtype)))
            spread.signed &= ported.signed | (ported.centre != 0)
        return spread

    def _band(self, right: Array, spread: Spread, dtype: DType, *, floored: bool) -> Band:
        """A yardstick is an element's spread, and no less than the array's typical one.

        Steady elements are spared that floor, unless `floored` says that the spread may hide
        cancellation inside an op. A value far below any residue of cancellation is spared regardless.
        """
        if not dtypes.is_inexact(dtype):
            return Band(right, dtype, unsettled=spread.unsettled)
        ulp = dtypes.ulp(right, dtype)
        steady = (right != 0) & (spread.size <= STEADY_ULPS * ulp)
        if floored:
            steady &= (np.abs(right) < dtypes.eps(dtype) ** 2 * TAIL * typical(right)) & (self.twin is None)
        floor = np.where(steady, 0, _floor(right, spread, dtype))
        yardstick = np.maximum(np.maximum(spread.size, ulp), floor)
        band = Band(right, dtype, ELEMENT_LIMIT * yardstick, spread.unsettled.copy(), spread.signed.copy())
        return band.for_gradient() if self.gradient else band

    def _flushed(self, path: str, spread: Spread, dtype: DType) -> Band:
        """The band for a device that flushes subnormals."""
        value = dtypes.flush(self._truth_of_flushed.get(path, self._truth[path]), dtype)
        return self._band(value, spread, dtype, floored=True)

    def _tightened(self, path: str, band: Band, got: Array) -> Band:
        """An array may not be a little wrong all over, and a tail must keep its leading digit."""
        if not dtypes.is_inexact(band.dtype):
            return band
        budget = np.asarray(band.budget)
        scores = ELEMENT_LIMIT * band.error(got) / budget
        scores = scores[scores <= ELEMENT_LIMIT]
        if scores.size >= RMS_ELEMENTS and np.sqrt(np.mean(np.square(scores))) > RMS_LIMIT:
            budget = budget * RMS_LIMIT / ELEMENT_LIMIT
        if path in self._tails:
            leading_digit = np.abs(band.right) / 8 + ELEMENT_LIMIT * dtypes.ulp(band.right, band.dtype)
            budget = np.where(self._tails[path], np.minimum(budget, leading_digit), budget)
        return replace(band, budget=budget)

    @cached_property
    def _tails(self) -> dict[str, Mask]:
        """The small elements whose digits the twin keeps, also when it is run in the tested dtype."""
        inexact = {path: t for path, t in self._truth.items() if dtypes.is_inexact(t.dtype)}
        small = {path: (t != 0) & (np.abs(t) < TAIL) for path, t in inexact.items()}
        if self.twin is None or not any(mask.any() for mask in small.values()):
            return {}
        for _ in range(8):
            narrow = self.twin(nudged(self.witness.arrays, self.rng, everything=True))
            for path, truth in inexact.items():
                seen = narrow[path].astype(truth.dtype) if path in narrow else np.nan
                small[path] = small[path] & (np.abs(seen - truth) < np.abs(truth) / 64)
        return small


def _floor(right: Array, spread: Spread, dtype: DType) -> float:
    return max(typical(spread.size), dtypes.eps(dtype) / 2 * typical(right))


def _may_be_steps(comparison: Comparison) -> bool:
    count = comparison.wrong.sum()
    return bool(count) and (count * 50 <= comparison.wrong.size or not dtypes.is_inexact(comparison.got.dtype))
