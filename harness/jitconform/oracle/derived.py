"""The oracle for one program: its right result, and a budget (a tolerance) derived from the budgets of its ops.

The program is evaluated once exactly, and then in rounds of runs with noise, which simulate rounding errors. An
element's band is its exact value, give or take twice its largest deviation. An element is open if a rule in `rules.py`
leaves its value unspecified.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from itertools import cycle, islice
from typing import Any, Self

import numpy as np

from jitconform.model import dtypes
from jitconform.model.case import Tolerance
from jitconform.model.dtypes import Array, Mask
from jitconform.model.run import Arrays
from jitconform.oracle import cancellation, excuses, kinks, rules
from jitconform.oracle.arithmetic import Applied, Arithmetic, KeptBudgets, Noise
from jitconform.oracle.band import MARGIN, Band, Spread, differ, median, pooled
from jitconform.oracle.comparison import Comparison, any_wrong
from jitconform.oracle.evaluation import Evaluation
from jitconform.oracle.importing import Imported
from jitconform.program.program import Program, Var

RUNS_BY_ROUND, RUNS_BY_ROUND_IF_LARGE = (8, 32, 256), (2, 4, 8, 16, 32)
"""The total number of runs with noise after each round.

A few runs can miss a discontinuity, as in `floor`, so another round follows while any element is out of its band.
The first runs of the second round also measure each sum's partial sums, which costs too much to do always.
"""
LARGE = 3_000_000
"""A program with more `Step.work` than this is large. One run with noise then takes about a quarter of a second."""
_LARGE_PIECE = 100_000
"""The same limit for a piece, which needs fewer runs: its screen has found the discontinuities that runs may miss."""
_GROSS_GAIN = 16
"""A fault that still shows under this many times the noise is reported after the first round."""
_MANY_WRONG = 10_000
"""A large piece with this many wrong elements is reported after the first round if half of them still show."""

_NOISES = (Noise.SCATTERED, Noise.ROUNDED, Noise.SCATTERED, Noise.BIASED)
_ALLOWED_ARITHMETICS = (
    (rules.SUBNORMALS, Arithmetic(flush_inputs=True, flush_results=True)),
    (rules.SUBNORMALS, Arithmetic(flush_results=True)),
    (rules.SUBNORMALS, Arithmetic(flush_inputs=True)),
    (rules.REWRITE, Arithmetic(bounded=False)),
)
_ZERO_TIMES_NAN = Arithmetic(instead={"chain": np.multiply})
"""The chain rule as a plain product, as frameworks have it, so that a zero cotangent times NaN is NaN."""


@dataclass(frozen=True)
class DerivedOracle:
    program: Program
    arrays: Sequence[Array]
    rng: np.random.Generator
    single_op: bool = False
    """The program is one catalogue op, which gets its own budget and no margin."""
    gradient: bool = False
    tolerance: Tolerance | None = None
    has_tf32: bool = False
    catalogued: bool = False
    """The program is a cell of the op catalogue, where sums get their worst-case budget."""
    on_gpu: bool = False
    imported: Imported | None = None
    """The import of a native function's trace that gave the program, with the values that it computed on the way."""
    base: Arithmetic = field(default_factory=Arithmetic)
    """The arithmetic that all runs start from."""
    adjusted: Callable[[str, Band], Band] | None = None
    """Maps an array's path and band to the band that it must be in, where another function gives the right value."""
    signs: Mapping[str, Mask | bool] = field(default_factory=dict)
    """The elements at which the sign of a zero may be judged, by path. A path that is missing allows all."""
    in_magnitude: frozenset[str] = frozenset()
    """The paths of arrays whose signs are not unique, and of which only the absolute values are compared."""
    suspects: Mapping[str, Mask] = field(default_factory=dict)
    """The only elements that can be wrong, by path, if the others have passed a screen already."""

    @classmethod
    def of(cls, imported: Imported, rng: np.random.Generator, **options: Any) -> Self:
        return cls(imported.program, imported.arrays, rng, imported=imported, **options)

    def compare(self, got: Arrays, eager: Arrays) -> list[Comparison]:
        """Return one comparison for each of the program's outputs that is in `got`."""
        final = None
        for round_index, bands in enumerate(self.bands()):
            compared = [
                Comparison.of(path, band, got[path], eager.get(path)) for path, band in bands.items() if path in got
            ]
            compared = [
                replace(c, wrong=c.wrong & self.suspects[c.path]) if c.path in self.suspects else c for c in compared
            ]
            left_open = self._not_settled_by(compared) if self.adjusted else self.open_elements
            if excuses.KINK in left_open and not self.single_op:
                compared = kinks.leaving_out_infinite_ranges(compared, self._kink_ranges)
                within = kinks.within_range(compared, left_open[excuses.KINK], self._kink_ranges)
                left_open = left_open | {excuses.KINK: within}
            compared = [excuses.excuse_open(comparison, left_open).excusing_underflow() for comparison in compared]
            # An eager result outside its band only makes the outcome `differs`, which is not worth a third round.
            if not any_wrong(compared) and (
                round_index or not any(excuses.eager_wrong(c, left_open).any() for c in compared)
            ):
                break
            if not round_index and (final := self._final_if_gross(compared)):
                break
        compared = final or self._excuse_arithmetic(compared)
        compared = list(map(self._with_impossible, compared)) if self.single_op else compared
        compared = self._with_lost_numbers(compared) if self.imported else compared
        compared = list(map(self._with_own_nans, compared)) if self.adjusted and not self.gradient else compared
        compared = compared if self.catalogued or self.single_op else self._with_cancelled(compared)
        return [c.noting_exact_rewrite().noting(rules.EAGER_WRONG, excuses.eager_wrong(c, left_open)) for c in compared]

    def bands(self) -> Iterator[dict[str, Band]]:
        """Yield the bands after each round of runs with noise. A later call starts from the last completed round."""
        return self._bands(self.base, self._exact, self._spreads)

    def outputs(self, arrays: Sequence[Array]) -> Arrays:
        """Evaluate the program on other arrays, without overflow."""
        return self._evaluate(replace(self.base, bounded=False), arrays).outputs

    @cached_property
    def open_elements(self) -> dict[str, dict[str, Mask]]:
        """Return, by rule and path, a mask of the output elements that depend on values which the rule leaves open."""
        exact, outputs = self._exact, self.program.named_outputs
        if self.single_op:
            return {
                r: {path: _last(exact, var).open_elements() for path, var in outputs.items()} for r in exact.open_rules
            }
        masks: dict[str, dict[str, Mask]] = {}
        for rule in sorted(exact.open_rules):
            masks[rule] = {path: np.zeros(right.shape, bool) for path, right in exact.outputs.items()}
            if rule == excuses.KINK:
                masks[rule] = {path: size > 0 for path, size in self._kink_ranges.items()}
                continue
            for _ in range(self._scrambled_runs):
                for path, value in self._evaluate(replace(self.base, scramble=rule)).outputs.items():
                    masks[rule][path] |= differ(value, exact.outputs[path])
        return masks

    def leaving_out_kinks(self, found: list[Comparison]) -> list[Comparison]:
        if not (self.gradient and any_wrong(found)):
            return found
        return kinks.leaving_out_jumps(found, self.outputs, self.arrays, self._exact.outputs, self.rng)

    def _final_if_gross(self, compared: list[Comparison]) -> list[Comparison] | None:
        """Return the comparisons with their excuses, or None if further rounds could still clear what is wrong.

        The gross errors may be the very ones that are excused, such as flushed subnormals.
        """
        if not self._is_gross(compared):
            return None
        excused = self._excuse_arithmetic(compared)
        is_alike = all(np.array_equal(a.wrong, b.wrong) for a, b in zip(compared, excused, strict=True))
        return excused if is_alike or not any_wrong(excused) or self._is_gross(excused) else None

    def _is_gross(self, compared: list[Comparison]) -> bool:
        """Return whether nearly all wrong elements stay wrong under far more noise, so that no round could help.

        A discontinuity that one run in hundreds crosses is crossed by most runs with that much noise.
        """
        wrong = [c for c in compared if c.wrong.any()]
        if not wrong or self.catalogued or self.single_op or self.adjusted or self.base.only_constants:
            return False
        if any(map(excuses.could_be_a_coincidence, wrong)) or any(map(excuses.tests_for_equality, self.program.steps)):
            return False
        spreads = {c.path: Spread(self._exact.outputs[c.path]) for c in wrong}
        for index, noise in enumerate((Noise.SCATTERED, Noise.BIASED) * (1 if self._is_large else 3)):
            loud = replace(self.base, noise=noise, gain=_GROSS_GAIN, measures_partial_sums=index < 2)
            run = self._evaluate(loud).outputs
            for path, spread in spreads.items():
                spread.add(run[path])

        def still_wrong(c: Comparison) -> int:
            s = spreads[c.path]
            # Noise this large moves all elements by about the same amount, so each gets at least the median.
            budget = c.band.budget + MARGIN * np.maximum(s.size, median(s.size))
            # More noise says nothing of a zero's sign. Where that is left to chance, only more runs show it.
            wider = replace(c.band, budget=budget, unsettled=c.band.unsettled | s.unsettled, signed=False)
            return int(np.count_nonzero(c.wrong & wider.rejects(c.got)))

        # Two runs miss about a quarter of the discontinuities. Among many elements that fraction varies little, so it
        # is enough that half of them stay wrong.
        counts = [np.count_nonzero(c.wrong) for c in wrong]
        share = 0.5 if self._is_large and self.suspects and min(counts) >= _MANY_WRONG else 0.9
        return all(still_wrong(c) >= share * count for c, count in zip(wrong, counts, strict=True))

    @cached_property
    def _kink_ranges(self) -> dict[str, Array]:
        mixing = replace(self.base, scramble=excuses.KINK)
        return kinks.ranges(self._exact.outputs, lambda: self._evaluate(mixing).outputs, is_large=self._is_large)

    def _not_settled_by(self, compared: list[Comparison]) -> dict[str, dict[str, Mask]]:
        """Return only the open elements that are wrong. An element that has the other function's value is right."""
        return {rule: {c.path: masks[c.path] & c.wrong for c in compared} for rule, masks in self.open_elements.items()}

    @property
    def _scrambled_runs(self) -> int:
        return 4 if self._is_large else 48

    @cached_property
    def _is_large(self) -> bool:
        most = _LARGE_PIECE if self.suspects else LARGE
        return sum(step.work for step in self.program.steps) > most and not self.catalogued

    @cached_property
    def _exact(self) -> Evaluation | Imported:
        if self.imported and not self.in_magnitude and (self.base.bounded or not self.imported.left_the_range):
            return self.imported
        return self._evaluate(self.base)

    @cached_property
    def _spreads(self) -> dict[str, Spread]:
        return {} if self.single_op else {path: Spread(right) for path, right in self._exact.outputs.items()}

    def _evaluate(self, arithmetic: Arithmetic, arrays: Sequence[Array] | None = None) -> Evaluation | Imported:
        # A single op's overflow is judged by its band, which allows either answer at the threshold.
        arithmetic = self._with_settings(replace(arithmetic, bounded=False) if self.single_op else arithmetic)
        run: Evaluation | Imported
        if self.imported and self.imported.depends_on_rounding:
            run = self.imported.again(arrays or self.arrays, arithmetic, self.rng)
            # A run that took another branch may have results of other shapes, which cannot be compared.
            for path, right in self.imported.outputs.items():
                if path not in run.outputs or run.outputs[path].shape != right.shape:
                    run.outputs[path] = right
        else:
            run = Evaluation(self.program, arrays or self.arrays, arithmetic, self.rng)
        run.outputs.update({path: np.abs(run.outputs[path]) for path in self.in_magnitude})
        return run

    @cached_property
    def _kept_budgets(self) -> KeptBudgets | None:
        """Return the cache of the products' budgets, or None where another run may have another program."""
        if not self.imported:
            return {} if self.suspects else None
        return None if self.imported.depends_on_rounding else self.imported.kept_budgets

    def _with_settings(self, arithmetic: Arithmetic) -> Arithmetic:
        is_plain = arithmetic.noise and not (arithmetic.flush_inputs or arithmetic.flush_results)
        kept = self._kept_budgets if is_plain and self._is_large else None
        return replace(
            arithmetic,
            kept_budgets=kept,
            has_tf32=self.has_tf32,
            on_gpu=self.on_gpu,
            worst_case_sums=self.catalogued or self.single_op,
        )

    def _bands(
        self, arithmetic: Arithmetic, exact: Evaluation | Imported, spreads: dict[str, Spread] | None = None
    ) -> Iterator[dict[str, Band]]:
        outputs = self.program.named_outputs
        if self.single_op:
            yield {path: self._single_op_band(_last(exact, var), exact.outputs[path]) for path, var in outputs.items()}
            return
        spreads = spreads or {path: Spread(right) for path, right in exact.outputs.items()}

        def band(path: str, s: Spread) -> Band:
            dtype = dtypes.real(outputs[path].dtype) if path in self.in_magnitude else outputs[path].dtype
            is_pooled = self._is_large and dtypes.is_inexact(dtype)
            size = pooled(s.size, median(s.size), s.centre if self.suspects else None) if is_pooled else s.size
            derived = Band(s.centre, dtype, MARGIN * size, s.unsettled, s.signed & self.signs.get(path, True))
            return self._finish(self.adjusted(path, derived) if self.adjusted else derived)

        # Moving the constants moves everything at once, so about every other run crosses a nearby discontinuity.
        if_small = RUNS_BY_ROUND[:2] if self.base.only_constants else RUNS_BY_ROUND
        totals = RUNS_BY_ROUND_IF_LARGE if self._is_large else if_small
        for total in totals:
            done = max((spread.runs for spread in spreads.values()), default=0)
            if total < done:
                continue
            for index, noise in enumerate(islice(cycle(_NOISES), done, total)):
                measures = total == totals[1] and index < len(_NOISES)
                run = self._evaluate(replace(arithmetic, noise=noise, measures_partial_sums=measures)).outputs
                for path, spread in spreads.items():
                    spread.add(run.pop(path))
            yield {path: band(path, spread) for path, spread in spreads.items()}

    def _single_op_band(self, applied: Applied, right: Array) -> Band:
        budget = applied.budget(right, self._with_settings(self.base))
        return self._finish(Band(right, applied.result.dtype, budget, signed=applied.op.signs_zero))

    def _finish(self, band: Band) -> Band:
        return (band.for_gradient() if self.gradient else band).within(self.tolerance)

    def _excuse_arithmetic(self, compared: list[Comparison]) -> list[Comparison]:
        """Excuse the wrong elements that another allowed arithmetic both changes and explains."""
        for rule, allowed in _ALLOWED_ARITHMETICS:
            if not any_wrong(compared):
                return compared
            arithmetic = replace(allowed, rounded_constants=self.base.rounded_constants)
            exact = self._evaluate(arithmetic)
            if self.single_op and arithmetic.flush_inputs:
                compared = [c.excusing(rule, self._as_for_zero(c, exact)) for c in compared]
            changed = {c.path: excuses.changed(exact.outputs[c.path], self._exact.outputs[c.path]) for c in compared}
            if not self.catalogued:
                changed = {
                    c.path: changed[c.path] & ~excuses.is_slight(exact.outputs[c.path], self._exact.outputs[c.path], c)
                    for c in compared
                }
            if not (affected := sum(np.count_nonzero(c.wrong & changed[c.path]) for c in compared)):
                continue
            # If this arithmetic can excuse under 1% of the wrong elements, further runs would not change the verdict.
            is_hopeless = self._is_large and 100 * affected < sum(np.count_nonzero(c.wrong) for c in compared)
            for bands in islice(self._bands(arithmetic, exact), 1 if is_hopeless else None):
                compared = [c.excusing(rule, changed[c.path] & ~bands[c.path].rejects(c.got)) for c in compared]
                if not any((c.wrong & changed[c.path]).any() for c in compared):
                    break
        if any_wrong(compared) and not self.single_op:
            compared = self._excuse_zeros(self._leave_out_of_range(compared))
        if not (self.gradient and any_wrong(compared)):
            return compared
        compared = kinks.leaving_out_poles(compared, self.outputs, self.arrays)
        naive = self._evaluate(_ZERO_TIMES_NAN).outputs
        nan = {c.path: np.isnan(naive[c.path]) & ~np.isnan(self._exact.outputs[c.path]) for c in compared}
        return [c.excusing(rules.UNSELECTED_BRANCH, nan[c.path] & excuses.nan_eagerly_too(c)) for c in compared]

    def _with_cancelled(self, compared: list[Comparison]) -> list[Comparison]:
        """Count as judged the arrays that cancel, as the gradient for a bias before a normalisation does."""

        @cache
        def amplified(gain: float) -> Arrays:
            return self._evaluate(replace(self.base, noise=Noise.SCATTERED, gain=gain)).outputs

        scale = cancellation.scale_of(compared, is_gradient=self.gradient)
        return [cancellation.noted(c, scale, amplified) for c in compared]

    def _with_impossible(self, c: Comparison) -> Comparison:
        return c.rejecting(_last(self._exact, self.program.named_outputs[c.path]).impossible(c.got), c.band)

    def _with_lost_numbers(self, compared: list[Comparison]) -> list[Comparison]:
        """Fail a NaN or an infinity that eager execution lacks. A fused multiply-add excuses only lost digits.

        In a softmax of large scores, `x - max(x)` is above zero if only one of the two uses of `x` sees it rounded.
        """
        lost = {c.path: mask for c in compared if (mask := excuses.only_compiled_is_not_finite(c)).any()}
        for masks in self.open_elements.values() if lost else ():
            lost = {path: mask & ~masks[path] for path, mask in lost.items()}
        if not any(mask.any() for mask in lost.values()):
            return compared
        for bands in self._bands(replace(self.base, alike_for_each_use=True), self._exact):
            lost = {c.path: lost[c.path] & bands[c.path].rejects(c.got) for c in compared if c.path in lost}
            if not any(mask.any() for mask in lost.values()):
                return compared
        return [c.rejecting(lost[c.path], bands[c.path]) if c.path in lost else c for c in compared]

    def _with_own_nans(self, c: Comparison) -> Comparison:
        """Fail where the function is NaN even in float64 but the reference or the original is finite.

        Noise would leave that unjudged, since it turns 0 / 0 into an infinity.
        """
        if not dtypes.is_inexact(c.band.dtype):
            return c
        is_lost = np.isnan(self._exact.outputs[c.path]) & np.isnan(c.got) & np.isfinite(c.band.right) & c.unjudged
        for masks in self.open_elements.values() if is_lost.any() else ():
            is_lost &= ~masks[c.path]
        return c.rejecting(np.asarray(is_lost), replace(c.band, unsettled=c.band.unsettled & ~is_lost))

    def _as_for_zero(self, comparison: Comparison, flushed: Evaluation | Imported) -> Mask:
        """Return a mask of the results that an op may give when it reads a subnormal input as zero.

        The op may return the subnormal unchanged, or its result for zero may be open.
        """
        var, got = self.program.named_outputs[comparison.path], dtypes.widen(comparison.got)
        handed_back = (got != 0) & (dtypes.flush(got, var.dtype) == 0) & (flushed.outputs[comparison.path] == 0)
        return np.asarray(handed_back | _last(flushed, var).open_elements())

    def _leave_out_of_range(self, compared: list[Comparison]) -> list[Comparison]:
        """Leave out the wrong elements where even the higher precision overflows.

        The exact answer is unknown there, and a rewrite by the compiler may have found it.
        """
        plain, saturated = (self._evaluate(Arithmetic(bounded=False, saturate=s)).outputs for s in (False, True))
        unknown = {c.path: differ(*(run[c.path].astype(c.band.dtype) for run in (plain, saturated))) for c in compared}
        return [c.leaving_out(c.wrong & unknown[c.path]) for c in compared]

    def _excuse_zeros(self, compared: list[Comparison]) -> list[Comparison]:
        """Excuse a zero whose sign depends on which subnormals were flushed on the way to it, or on an open value.

        The same goes for the infinity that such a zero gives at a pole.
        """
        ways = [(rules.SUBNORMALS, Arithmetic(flush_at_random=True))] * 16
        for name in sorted(self._exact.open_rules - {excuses.KINK}):
            ways += [(rules.RULES[name], Arithmetic(scramble=name))] * self._scrambled_runs
        for rule, arithmetic in ways:
            zeros = {c.path: c.wrong & excuses.turns_on_a_sign_of_zero(c) for c in compared}
            if not any(mask.any() for mask in zeros.values()):
                break
            run = self._evaluate(arithmetic).outputs
            compared = [c.excusing(rule, zeros[c.path] & excuses.flushes_to(run[c.path], c)) for c in compared]
        return compared


def _last(run: Evaluation | Imported, result: Var) -> Applied:
    assert isinstance(run, Evaluation)
    return run.applied(result)
