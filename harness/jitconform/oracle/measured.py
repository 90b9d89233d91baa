"""Judging a native function, by a budget measured from its own uncompiled runs."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jitconform.model import dtypes
from jitconform.model.case import Tolerance
from jitconform.model.dtypes import Array, Mask
from jitconform.model.run import Arrays, Perturbation
from jitconform.oracle import rules
from jitconform.oracle.band import Band, differ
from jitconform.oracle.comparison import Comparison, any_wrong
from jitconform.oracle.error_scale import ErrorScale, tightened
from jitconform.oracle.probes import Baseline, Evaluator, Probe
from jitconform.oracle.truth import Truth

FIRST_LOOK, FURTHER_LOOKS = 2, (2, 4, 8, 16)
"""Runs for each look. Further ones are taken only while something is suspect."""
LOOKS_FOR_STEPS = (32, 64, 128)
"""Still more, for a few stray elements or a discrete result. Few runs cross a step or hit a tie."""


@dataclass(frozen=True)
class MeasuredOracle:
    baseline: Baseline
    rng: np.random.Generator
    twin: Evaluator | None = None
    """An independent truth. Without one it is the baseline in float64."""
    port: Baseline | None = None
    """The function under test, where the baseline is its original."""
    gradient: bool = False
    has_branches: bool = False
    """For a gradient: the function selects between values, and its own results are all finite."""
    tolerance: Tolerance | None = None

    def compare(self, got: Arrays, eager: Arrays) -> tuple[list[Comparison], bool]:
        """The comparisons, and whether any element had to be judged against eager execution alone."""

        def look() -> tuple[list[Comparison], bool]:
            judged = [self._compare(path, got[path], eager.get(path)) for path in self.baseline.result]
            return [comparison for comparison, _ in judged], any(disputed for _, disputed in judged)

        self._probe.perturb_inputs(FIRST_LOOK)
        found, disputed = look()
        for runs in FURTHER_LOOKS:
            if not (disputed or any_wrong(found)):
                break
            self._probe.perturb_inputs(runs)
            for probe in filter(None, (self._probe, self._port_probe)):
                probe.perturb_intermediates(runs)
            found, disputed = look()
        for runs in LOOKS_FOR_STEPS:
            if not any(map(_may_be_steps, found)):
                break
            self._probe.perturb_intermediates(runs)
            found, disputed = look()
        if any_wrong(found):
            masks = self._probe.depending_on(*(Perturbation(seed, conversions=True) for seed in range(8)))
            found = [c.excusing(rules.CONVERSION, masks[c.path]) for c in found]
        inexact = [path for path, array in self.baseline.result.items() if dtypes.is_inexact(array.dtype)]
        return found, disputed or any(path not in self._truth.arrays for path in inexact)

    def _compare(self, path: str, got: Array, eager: Array | None) -> tuple[Comparison, bool]:
        """One array's comparison, and whether the wide run and the eager one are at odds over any element."""
        scale = self._error_scale(path)
        if path not in self._truth.arrays:
            return self._held_to(scale.band(scale.eager), path, got, eager), False
        if self.twin is None:
            return self._against_wide_run(scale, path, got, eager)
        band = scale.band(self._truth.arrays[path], relative=False)
        found = self._excusing_flush(self._held_to(band, path, got, eager), scale)
        if eager is not None:
            only_eager_is_wrong = found.band.rejects(eager) & ~found.band.rejects(got)
            found = found.noting(rules.EAGER_WRONG, only_eager_is_wrong & ~self._random[path])
        return found.noting_exact_rewrite(~self._random[path]), False

    def _against_wide_run(
        self, scale: ErrorScale, path: str, got: Array, eager: Array | None
    ) -> tuple[Comparison, bool]:
        """Widening can change a function, so the wide run counts only where eager execution bears it out."""
        truth, expected, random = self._truth.arrays[path], self.baseline.result[path], self._random[path]
        op_at_fault = self._truth.lost_by_one_op(path) & ~random
        if op_at_fault.any():
            op_at_fault &= scale.steady(truth)
        agrees = ~self._finished(scale.band(truth)).rejects(expected) & ~op_at_fault
        flushed = self._finished(scale.band(self._truth.flushed(path)))
        disputed = ~agrees & ~op_at_fault & ~random & flushed.rejects(expected)
        scale = scale.with_eager_error(truth, agrees)

        band = scale.band(np.where(disputed, scale.eager, truth), relative=True)
        found = self._excusing_flush(self._held_to(band, path, got, eager), scale)
        nearer = disputed & ~self._finished(scale.band(truth, relative=True)).rejects(got)
        if dtypes.is_inexact(got.dtype):
            # Overflow or cancellation left eager execution no digit.
            found = found.excusing(rules.REWRITE, nearer & (np.abs(scale.eager - truth) >= np.abs(truth)))
        found = found.excusing(rules.EAGER_WRONG, nearer).noting(rules.EAGER_WRONG, op_at_fault & ~found.wrong)
        return found.noting_exact_rewrite(~random), bool((disputed & ~nearer).any())

    def _held_to(self, band: Band, path: str, got: Array, eager: Array | None) -> Comparison:
        """The comparison, with what is open whatever the truth is."""
        expected, random = self.baseline.result[path], self._random[path]
        band = tightened(self._finished(band), got, self._truth.tails.get(path, False)).within(self.tolerance)
        found = Comparison.of(path, band, got, eager).noting(rules.RANDOM_STREAMS, random & differ(got, expected))
        found = found.leaving_out(random).excusing_underflow()
        if self.has_branches and eager is not None:
            both = np.isnan(got) & np.isnan(eager) & (self.twin is not None or np.isnan(expected))
            found = found.noting(rules.UNSELECTED_BRANCH, both).leaving_out(both)
        return found

    def _excusing_flush(self, found: Comparison, scale: ErrorScale) -> Comparison:
        if not found.wrong.any():
            return found
        flushed = self._finished(scale.band(self._truth.flushed(found.path)))
        changed = differ(flushed.right, self._truth.arrays[found.path])
        return found.excusing(rules.SUBNORMALS, changed & ~flushed.rejects(found.got))

    def _finished(self, band: Band) -> Band:
        return band.for_gradient() if self.gradient else band

    def _error_scale(self, path: str) -> ErrorScale:
        """From what the probes have seen of one array so far."""
        scale = ErrorScale.of(self._probe.by_inputs[path], self.baseline.result[path].dtype, self._random[path])
        if spread := self._probe.by_intermediates(path):
            scale = scale.with_intermediates(spread, self._random[path])
        if self._port_probe and (spread := self._port_probe.by_intermediates(path)):
            scale = scale.with_port(spread)
        return scale

    @cached_property
    def _probe(self) -> Probe:
        return Probe(self.baseline, self.rng, gradient=self.gradient)

    @cached_property
    def _port_probe(self) -> Probe | None:
        return Probe(self.port, self.rng, gradient=self.gradient) if self.port else None

    @cached_property
    def _truth(self) -> Truth:
        return Truth(self.baseline, self.twin, self.rng)

    @cached_property
    def _random(self) -> dict[str, Mask]:
        """The elements that depend on a random draw which the compiled function need not repeat."""
        if not self.baseline.draws_random:
            return {path: np.zeros(array.shape, bool) for path, array in self.baseline.result.items()}
        all_draws = self.port is not None
        return self._probe.depending_on(*(Perturbation(draws=at, all_draws=all_draws) for at in (0.0, 0.3, 0.7, 0.99)))


def _may_be_steps(comparison: Comparison) -> bool:
    count = comparison.wrong.sum()
    return bool(count) and (count * 50 <= comparison.wrong.size or not dtypes.is_inexact(comparison.got.dtype))
