"""The oracle: a program's right answer, with a budget that is derived from its ops' own."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from itertools import cycle, islice
from typing import Any, Self

import numpy as np

from jitconform.model import dtypes
from jitconform.model.case import Tolerance
from jitconform.model.dtypes import Array, DType, Mask
from jitconform.model.run import Arrays
from jitconform.oracle import cancellation, excuses, rules
from jitconform.oracle.arithmetic import Applied, Arithmetic, Noise
from jitconform.oracle.band import MARGIN, Band, Spread, differ, median, pooled, typical
from jitconform.oracle.comparison import Comparison, any_wrong
from jitconform.oracle.evaluation import Evaluation
from jitconform.oracle.importing import Imported
from jitconform.program.program import Program, Var

LOOKS, LOOKS_IF_LARGE = (8, 32, 256), (2, 4, 8, 16, 32)
"""Runs in all after each look. A few runs can miss a step, so suspect elements are looked at again."""
LARGE = 3_000_000
"""In `Step.work`. A run with noise then takes about a quarter second."""
_LARGE_PIECE = 100_000
"""A piece needs fewer looks, since its screen has found the steps that runs with noise may miss."""
_GROSS = 16
"""A fault that stands out of so many times the noise is reported after the first look."""
_MANY_WRONG = 10_000
"""A large piece with so many wrong elements is reported after the first look if half of them stand out."""

_NOISES = (Noise.SCATTERED, Noise.ROUNDED, Noise.SCATTERED, Noise.BIASED)
_ALLOWED_ARITHMETICS = (
    (rules.SUBNORMALS, Arithmetic(flush_inputs=True, flush_results=True)),
    (rules.SUBNORMALS, Arithmetic(flush_results=True)),
    (rules.SUBNORMALS, Arithmetic(flush_inputs=True)),
    (rules.REWRITE, Arithmetic(bounded=False)),
)
_ZERO_TIMES_NAN = Arithmetic(instead={"chain": np.multiply})
_KINK_MARGIN = 4
"""Random shares of the slopes seldom come near the extremes, which a framework may well take."""
_BESIDE = 2.0**-30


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
    """It is a cell of the catalogue, in which sums get their whole budget."""
    on_gpu: bool = False
    imported: Imported | None = None
    base: Arithmetic = field(default_factory=Arithmetic)
    """What all runs have in common."""
    adjusted: Callable[[str, Band], Band] | None = None
    """Makes of an array's band, by its path, the one that it is held to. Another function is then the standard."""
    signs: Mapping[str, Mask | bool] = field(default_factory=dict)
    """By path, the elements at which the sign of a zero may be judged, where that is not all."""
    in_magnitude: frozenset[str] = frozenset()
    """The paths of arrays whose signs are not unique, and of which only the absolute values are compared."""
    suspects: Mapping[str, Mask] = field(default_factory=dict)
    """By path, the only elements that can be wrong, where the others have passed already."""

    @classmethod
    def of(cls, imported: Imported, rng: np.random.Generator, **options: Any) -> Self:
        return cls(imported.program, imported.arrays, rng, imported=imported, **options)

    def compare(self, got: Arrays, eager: Arrays) -> list[Comparison]:
        """One comparison for each of the program's outputs that `got` has."""
        for look, bands in enumerate(self.bands()):
            found = [
                Comparison.of(path, band, got[path], eager.get(path)) for path, band in bands.items() if path in got
            ]
            found = [replace(c, wrong=c.wrong & self.suspects[c.path]) if c.path in self.suspects else c for c in found]
            left_open = self._not_settled_by(found) if self.adjusted else self.open_elements
            left_open = self._within_kinks(found, left_open)
            found = [excuses.excuse_open(comparison, left_open).excusing_underflow() for comparison in found]
            # An eager result out of its band only makes a `differs`, which is not worth the last look.
            if not any_wrong(found) and (look or not any(excuses.eager_wrong(c, left_open).any() for c in found)):
                break
            if not look and self._is_gross(found):
                break
        found = self._excuse_arithmetic(found)
        found = list(map(self._with_impossible, found)) if self.single_op else found
        found = self._with_lost_numbers(found) if self.imported else found
        found = list(map(self._with_own_nans, found)) if self.adjusted and not self.gradient else found
        found = found if self.catalogued or self.single_op else self._with_cancelled(found)
        return [c.noting_exact_rewrite().noting(rules.EAGER_WRONG, excuses.eager_wrong(c, left_open)) for c in found]

    def bands(self) -> Iterator[dict[str, Band]]:
        """The bands after each look. A later call starts from the last look that was taken."""
        return self._bands(self.base, self._exact, self._spreads)

    def outputs(self, arrays: Sequence[Array]) -> Arrays:
        """What the program makes of other arrays, without overflow."""
        return self._evaluate(replace(self.base, bounded=False), arrays).outputs

    @cached_property
    def open_elements(self) -> dict[str, dict[str, Mask]]:
        """By rule and array, the elements that change when the values that the rule leaves open do."""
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
            for _ in range(4 if self._is_large else 48):
                for path, value in self._evaluate(replace(self.base, scramble=rule)).outputs.items():
                    masks[rule][path] |= differ(value, exact.outputs[path])
        return masks

    def leaving_out_kinks(self, found: list[Comparison]) -> list[Comparison]:
        """Leave out the wrong elements of a gradient that jump when the inputs move a little.

        At a kink each framework has a convention of its own, and a trace has only the one.
        """
        for _ in range(4):
            if not (self.gradient and any_wrong(found)):
                break
            moved, own = self.outputs([_beside(array, self.rng) for array in self.arrays]), self._exact.outputs
            found = [
                c.leaving_open(c.wrong & _jumps(moved[c.path], own[c.path])) if c.path in own else c for c in found
            ]
        return found

    def _is_gross(self, found: list[Comparison]) -> bool:
        """Whether nearly all of the wrong elements are still wrong under far more noise, so that no look could help.

        A step that one run in hundreds takes is taken by most runs with that much noise.
        """
        wrong = [c for c in found if c.wrong.any()]
        if not wrong or self.catalogued or self.single_op or self.adjusted or self.base.only_constants:
            return False
        if any(map(excuses.could_be_a_coincidence, wrong)) or any(map(excuses.tests_for_equality, self.program.steps)):
            return False
        spreads = {c.path: Spread(self._exact.outputs[c.path]) for c in wrong}
        for noise in (Noise.SCATTERED, Noise.BIASED) * (1 if self._is_large else 3):
            run = self._evaluate(replace(self.base, noise=noise, gain=_GROSS)).outputs
            for path, spread in spreads.items():
                spread.add(run[path])

        def still_wrong(c: Comparison) -> int:
            s = spreads[c.path]
            # Noise that is so large moves a value by an amount that hardly depends on the element.
            budget = c.band.budget + MARGIN * np.maximum(s.size, median(s.size))
            wider = replace(c.band, budget=budget, unsettled=c.band.unsettled | s.unsettled)
            return int(np.count_nonzero(c.wrong & wider.rejects(c.got)))

        # Two runs miss about a quarter of the steps. Among many elements that share varies little, so half is enough.
        counts = [np.count_nonzero(c.wrong) for c in wrong]
        share = 0.5 if self._is_large and self.suspects and min(counts) >= _MANY_WRONG else 0.9
        return all(still_wrong(c) >= share * count for c, count in zip(wrong, counts, strict=True))

    def _within_kinks(
        self, found: list[Comparison], left_open: dict[str, dict[str, Mask]]
    ) -> dict[str, dict[str, Mask]]:
        """At a kink, only what some share of the slopes could give is open."""
        if excuses.KINK not in left_open or self.single_op:
            return left_open
        within = {c.path: ~(c.band.error(c.got) > c.band.budget + self._kink_ranges[c.path]) for c in found}
        return left_open | {excuses.KINK: {path: left_open[excuses.KINK][path] & mask for path, mask in within.items()}}

    @cached_property
    def _kink_ranges(self) -> dict[str, Array]:
        spreads = {path: Spread(right) for path, right in self._exact.outputs.items()}
        for _ in range(4 if self._is_large else 16):
            for path, value in self._evaluate(replace(self.base, scramble=excuses.KINK)).outputs.items():
                spreads[path].add(value)
        margin = _KINK_MARGIN * (4 if self._is_large else 1)
        return {path: np.where(s.unsettled, np.inf, margin * s.size) for path, s in spreads.items()}

    def _not_settled_by(self, found: list[Comparison]) -> dict[str, dict[str, Mask]]:
        """An open element that has the other function's value is right."""
        return {rule: {c.path: masks[c.path] & c.wrong for c in found} for rule, masks in self.open_elements.items()}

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
        arithmetic = self._own(replace(arithmetic, bounded=False) if self.single_op else arithmetic)
        run: Evaluation | Imported
        if self.imported and self.imported.depends_on_rounding:
            run = self.imported.again(arrays or self.arrays, arithmetic, self.rng)
            # A run that went another way may have results of other shapes, which say nothing of these.
            for path, right in self.imported.outputs.items():
                if path not in run.outputs or run.outputs[path].shape != right.shape:
                    run.outputs[path] = right
        else:
            run = Evaluation(self.program, arrays or self.arrays, arithmetic, self.rng)
        run.outputs.update({path: np.abs(run.outputs[path]) for path in self.in_magnitude})
        return run

    @cached_property
    def _kept_budgets(self) -> dict[tuple[Var, DType], Array] | None:
        """None where another run may have another program."""
        if not self.imported:
            return {} if self.suspects else None
        return None if self.imported.depends_on_rounding else self.imported.kept_budgets

    def _own(self, arithmetic: Arithmetic) -> Arithmetic:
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
            yield {path: self._own_band(_last(exact, var), exact.outputs[path]) for path, var in outputs.items()}
            return
        spreads = spreads or {path: Spread(right) for path, right in exact.outputs.items()}

        def band(path: str, s: Spread) -> Band:
            dtype = dtypes.real(outputs[path].dtype) if path in self.in_magnitude else outputs[path].dtype
            is_pooled = self._is_large and dtypes.is_inexact(dtype)
            size = pooled(s.size, median(s.size), s.centre if self.suspects else None) if is_pooled else s.size
            own = Band(s.centre, dtype, MARGIN * size, s.unsettled, s.signed & self.signs.get(path, True))
            return self._finish(self.adjusted(path, own) if self.adjusted else own)

        # Rounded constants move everything at once, so there a step shows in about every other run.
        for total in LOOKS_IF_LARGE if self._is_large else LOOKS[:2] if self.base.only_constants else LOOKS:
            done = max((spread.runs for spread in spreads.values()), default=0)
            if total < done:
                continue
            for noise in islice(cycle(_NOISES), done, total):
                run = self._evaluate(replace(arithmetic, noise=noise)).outputs
                for path, spread in spreads.items():
                    spread.add(run.pop(path))
            yield {path: band(path, spread) for path, spread in spreads.items()}

    def _own_band(self, applied: Applied, right: Array) -> Band:
        budget = applied.budget(right, self._own(self.base))
        return self._finish(Band(right, applied.result.dtype, budget, signed=applied.op.signs_zero))

    def _finish(self, band: Band) -> Band:
        return (band.for_gradient() if self.gradient else band).within(self.tolerance)

    def _excuse_arithmetic(self, found: list[Comparison]) -> list[Comparison]:
        """Excuse the wrong elements that another allowed arithmetic both changes and explains."""
        for rule, allowed in _ALLOWED_ARITHMETICS:
            if not any_wrong(found):
                return found
            arithmetic = replace(allowed, rounded_constants=self.base.rounded_constants)
            exact = self._evaluate(arithmetic)
            if self.single_op and arithmetic.flush_inputs:
                found = [c.excusing(rule, self._as_for_zero(c, exact)) for c in found]
            changed = {c.path: excuses.changed(exact.outputs[c.path], self._exact.outputs[c.path]) for c in found}
            if not self.catalogued:
                changed = {
                    c.path: changed[c.path] & ~excuses.is_slight(exact.outputs[c.path], self._exact.outputs[c.path], c)
                    for c in found
                }
            if not (affected := sum(np.count_nonzero(c.wrong & changed[c.path]) for c in found)):
                continue
            # Where it can excuse only a few of the wrong elements, further runs would not change the verdict.
            is_hopeless = self._is_large and 100 * affected < sum(np.count_nonzero(c.wrong) for c in found)
            for bands in islice(self._bands(arithmetic, exact), 1 if is_hopeless else None):
                found = [c.excusing(rule, changed[c.path] & ~bands[c.path].rejects(c.got)) for c in found]
                if not any((c.wrong & changed[c.path]).any() for c in found):
                    break
        if any_wrong(found) and not self.single_op:
            found = self._excuse_zeros(self._leave_out_of_range(found))
        if not (self.gradient and any_wrong(found)):
            return found
        found, naive = self._leave_out_poles(found), self._evaluate(_ZERO_TIMES_NAN).outputs
        nan = {c.path: np.isnan(naive[c.path]) & ~np.isnan(self._exact.outputs[c.path]) for c in found}
        return [c.excusing(rules.UNSELECTED_BRANCH, nan[c.path] & excuses.nan_eagerly_too(c)) for c in found]

    def _with_cancelled(self, found: list[Comparison]) -> list[Comparison]:
        """Count as judged the arrays that cancel, as the gradient for a bias before a normalisation does."""

        @cache
        def amplified(gain: float) -> Arrays:
            return self._evaluate(replace(self.base, noise=Noise.SCATTERED, gain=gain)).outputs

        scale = cancellation.scale_of(found, is_gradient=self.gradient)
        return [cancellation.noted(c, scale, amplified) for c in found]

    def _with_impossible(self, c: Comparison) -> Comparison:
        return c.rejecting(_last(self._exact, self.program.named_outputs[c.path]).impossible(c.got), c.band)

    def _with_lost_numbers(self, found: list[Comparison]) -> list[Comparison]:
        """A fused multiply-add may cost digits, but is no excuse for a NaN or an infinity that eager execution lacks.

        In a softmax of large scores, `x - max(x)` is above zero if only one of the two sees `x` rounded.
        """
        lost = {c.path: mask for c in found if (mask := excuses.only_compiled_is_not_finite(c)).any()}
        for masks in self.open_elements.values() if lost else ():
            lost = {path: mask & ~masks[path] for path, mask in lost.items()}
        if not any(mask.any() for mask in lost.values()):
            return found
        for bands in self._bands(replace(self.base, alike_for_each_use=True), self._exact):
            lost = {c.path: lost[c.path] & bands[c.path].rejects(c.got) for c in found if c.path in lost}
            if not any(mask.any() for mask in lost.values()):
                return found
        return [c.rejecting(lost[c.path], bands[c.path]) if c.path in lost else c for c in found]

    def _with_own_nans(self, c: Comparison) -> Comparison:
        """A function that gives NaN, and does so in exact arithmetic too, is not one whose standard has a number there.

        Noise would leave that unjudged, since it turns 0 / 0 into an infinity.
        """
        if not dtypes.is_inexact(c.band.dtype):
            return c
        is_lost = np.isnan(self._exact.outputs[c.path]) & np.isnan(c.got) & np.isfinite(c.band.right) & c.unjudged
        for masks in self.open_elements.values() if is_lost.any() else ():
            is_lost &= ~masks[c.path]
        return c.rejecting(np.asarray(is_lost), replace(c.band, unsettled=c.band.unsettled & ~is_lost))

    def _as_for_zero(self, comparison: Comparison, flushed: Evaluation | Imported) -> Mask:
        """A subnormal that is read as zero may be handed back as it came, or land on a value that is left open."""
        var, got = self.program.named_outputs[comparison.path], dtypes.widen(comparison.got)
        handed_back = (got != 0) & (dtypes.flush(got, var.dtype) == 0) & (flushed.outputs[comparison.path] == 0)
        return np.asarray(handed_back | _last(flushed, var).open_elements())

    def _leave_out_of_range(self, found: list[Comparison]) -> list[Comparison]:
        """Where the higher precision overflows too, the exact answer is unknown, and a rewrite may have found it."""
        plain, saturated = (self._evaluate(Arithmetic(bounded=False, saturate=s)).outputs for s in (False, True))
        unknown = {c.path: differ(*(run[c.path].astype(c.band.dtype) for run in (plain, saturated))) for c in found}
        return [c.leaving_out(c.wrong & unknown[c.path]) for c in found]

    def _leave_out_poles(self, found: list[Comparison]) -> list[Comparison]:
        """Zero times an infinite slope counts as zero. Where the slope is huge close by, there is no derivative."""
        for step in (_BESIDE, -_BESIDE):
            suspect = {c.path: c.wrong & np.isnan(c.got) & (c.band.right == 0) for c in found}
            if not any(mask.any() for mask in suspect.values()):
                break
            arrays = [dtypes.widen(a) + step if dtypes.is_inexact(a.dtype) else a for a in self.arrays]
            beside = self.outputs(arrays)
            found = [c.leaving_out(suspect[c.path] & (np.abs(beside[c.path]) > 1)) for c in found]
        return found

    def _excuse_zeros(self, found: list[Comparison]) -> list[Comparison]:
        """The sign of a zero can depend on which of the subnormals that it came from were flushed."""
        for _ in range(16):
            zeros = {c.path: c.wrong & (c.got == 0) & (c.band.right == 0) for c in found}
            if not any(mask.any() for mask in zeros.values()):
                break
            run = self._evaluate(Arithmetic(flush_at_random=True)).outputs
            found = [c.excusing(rules.SUBNORMALS, zeros[c.path] & excuses.flushes_to(run[c.path], c)) for c in found]
        return found


def _last(run: Evaluation | Imported, result: Var) -> Applied:
    assert isinstance(run, Evaluation)
    return run.applied(result)


def _beside(array: Array, rng: np.random.Generator) -> Array:
    if not dtypes.is_inexact(array.dtype):
        return array
    wide = dtypes.widen(array)
    return np.asarray(wide + _BESIDE * rng.uniform(-1, 1, wide.shape) * np.where(wide == 0, typical(wide) or 1, wide))


def _jumps(moved: Array, own: Array) -> Mask:
    """Whether it changed by far more than its inputs did."""
    return np.asarray(np.abs(moved - own) > _BESIDE**0.5 * (np.abs(own) + typical(own)))
