"""Judging a portable function, by a budget derived from its ops' own."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import cycle, islice

import numpy as np

from jitconform.model import dtypes
from jitconform.model.case import Tolerance
from jitconform.model.dtypes import Array, Mask
from jitconform.model.run import Arrays
from jitconform.oracle import rules
from jitconform.oracle.band import Band, Spread, differ
from jitconform.oracle.comparison import Comparison, any_wrong
from jitconform.oracle.evaluation import Applied, Arithmetic, Evaluation, Noise
from jitconform.program.program import Program

LOOKS = (8, 32, 256)
"""Runs in all after each look. A few runs can miss a step, so suspect elements are looked at again."""
MARGIN = 2
"""The budget over the largest deviation seen. Sampling falls short of the worst case."""

_NOISES = (Noise.SCATTERED, Noise.ROUNDED, Noise.SCATTERED, Noise.BIASED)
_ALLOWED_ARITHMETICS = (
    (rules.SUBNORMALS, Arithmetic(flush_inputs=True, flush_results=True)),
    (rules.SUBNORMALS, Arithmetic(flush_results=True)),
    (rules.SUBNORMALS, Arithmetic(flush_inputs=True)),
    (rules.REWRITE, Arithmetic(bounded=False)),
)
_ZERO_TIMES_NAN = Arithmetic(instead={"chain": np.multiply})
_KINK = "kink"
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
    tf32: bool = False

    def compare(self, got: Arrays, eager: Arrays) -> list[Comparison]:
        exact = self._evaluate(Arithmetic())
        left_open = self._open_elements(exact)
        for look, bands in enumerate(self._bands(Arithmetic(), exact)):
            found = [Comparison.of(path, band, got[path], eager.get(path)) for path, band in bands.items()]
            found = [_excuse_open(comparison, left_open).excusing_underflow() for comparison in found]
            # An eager result out of its band only makes a `differs`, which is not worth the last look.
            if not any_wrong(found) and (look or not any(_eager_wrong(c, left_open).any() for c in found)):
                break
        found = self._excuse_arithmetic(found)
        return [c.noting_exact_rewrite().noting(rules.EAGER_WRONG, _eager_wrong(c, left_open)) for c in found]

    def _evaluate(self, arithmetic: Arithmetic) -> Evaluation:
        # A single op's overflow is judged by its band, which allows either answer at the threshold.
        arithmetic = replace(arithmetic, bounded=False) if self.single_op else arithmetic
        return Evaluation(self.program, self.arrays, replace(arithmetic, tf32=self.tf32), self.rng)

    def _bands(self, arithmetic: Arithmetic, exact: Evaluation) -> Iterator[dict[str, Band]]:
        """The bands after each look."""
        outputs = self.program.named_outputs
        if self.single_op:
            yield {path: self._own_band(exact.applied(var), exact.outputs[path]) for path, var in outputs.items()}
            return
        spreads = {path: Spread(right) for path, right in exact.outputs.items()}
        for done, total in zip((0, *LOOKS), LOOKS, strict=False):
            for noise in islice(cycle(_NOISES), total - done):
                for path, value in self._evaluate(replace(arithmetic, noise=noise)).outputs.items():
                    spreads[path].add(value)
            yield {
                path: self._finish(Band(s.centre, outputs[path].dtype, MARGIN * s.size, s.unsettled, s.signed))
                for path, s in spreads.items()
            }

    def _own_band(self, applied: Applied, right: Array) -> Band:
        budget = applied.budget(right, self.tf32)
        return self._finish(Band(right, applied.result.dtype, budget, signed=applied.op.signs_zero))

    def _finish(self, band: Band) -> Band:
        return (band.for_gradient() if self.gradient else band).within(self.tolerance)

    def _open_elements(self, exact: Evaluation) -> dict[str, dict[str, Mask]]:
        """By rule and array, the elements that change when the values that the rule leaves open do."""
        met, outputs = exact.open_rules, self.program.named_outputs
        if self.single_op:
            return {rule: {path: exact.applied(var).open_elements() for path, var in outputs.items()} for rule in met}
        masks: dict[str, dict[str, Mask]] = {}
        for rule in sorted(met):
            runs = [self._evaluate(Arithmetic(scramble=rule)).outputs for _ in range(16 if rule == _KINK else 48)]
            masks[rule] = {
                path: np.asarray(np.any([differ(run[path], right) for run in runs], axis=0))
                for path, right in exact.outputs.items()
            }
        return masks

    def _excuse_arithmetic(self, found: list[Comparison]) -> list[Comparison]:
        """Excuse the wrong elements that another allowed arithmetic both changes and explains."""
        for rule, arithmetic in _ALLOWED_ARITHMETICS:
            if not any_wrong(found):
                return found
            exact = self._evaluate(arithmetic)
            if self.single_op and arithmetic.flush_inputs:
                found = [c.excusing(rule, self._as_for_zero(c, exact)) for c in found]
            changed = {c.path: _changed(exact.outputs[c.path], c.band.right) for c in found}
            if not any((c.wrong & changed[c.path]).any() for c in found):
                continue
            for bands in self._bands(arithmetic, exact):
                found = [c.excusing(rule, changed[c.path] & ~bands[c.path].rejects(c.got)) for c in found]
                if not any((c.wrong & changed[c.path]).any() for c in found):
                    break
        if any_wrong(found) and not self.single_op:
            found = self._excuse_zeros(self._leave_out_of_range(found))
        if not (self.gradient and any_wrong(found)):
            return found
        found, naive = self._leave_out_poles(found), self._evaluate(_ZERO_TIMES_NAN).outputs
        return [c.excusing(rules.UNSELECTED_BRANCH, np.isnan(naive[c.path]) & _nan_eagerly_too(c)) for c in found]

    def _as_for_zero(self, comparison: Comparison, flushed: Evaluation) -> Mask:
        """A subnormal that is read as zero may be handed back as it came, or land on a value that is left open."""
        var, got = self.program.named_outputs[comparison.path], dtypes.widen(comparison.got)
        handed_back = (got != 0) & (dtypes.flush(got, var.dtype) == 0) & (flushed.outputs[comparison.path] == 0)
        return np.asarray(handed_back | flushed.applied(var).open_elements())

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
            beside = Evaluation(self.program, arrays, Arithmetic(bounded=False), self.rng).outputs
            found = [c.leaving_out(suspect[c.path] & (np.abs(beside[c.path]) > 1)) for c in found]
        return found

    def _excuse_zeros(self, found: list[Comparison]) -> list[Comparison]:
        """The sign of a zero can depend on which of the subnormals that it came from were flushed."""
        for _ in range(16):
            zeros = {c.path: c.wrong & (c.got == 0) & (c.band.right == 0) for c in found}
            if not any(mask.any() for mask in zeros.values()):
                break
            run = self._evaluate(Arithmetic(flush_at_random=True)).outputs
            found = [c.excusing(rules.SUBNORMALS, zeros[c.path] & _flushes_to(run[c.path], c)) for c in found]
        return found


def _flushes_to(value: Array, comparison: Comparison) -> Mask:
    return ~_changed(dtypes.flush(value, comparison.band.dtype), comparison.got.astype(value.dtype))


def _changed(value: Array, right: Array) -> Mask:
    """Elements that differ, if only in the sign of a zero."""
    if value.dtype.kind != "f":
        return differ(value, right)
    return np.asarray(differ(value, right) | ((right == 0) & (np.signbit(value) != np.signbit(right))))


def _nan_eagerly_too(comparison: Comparison) -> Mask:
    # There is no eager result where it would only repeat the compiled one.
    eager = comparison.got if comparison.eager is None else comparison.eager
    return np.asarray(np.isnan(comparison.got) & np.isnan(eager))


def _excuse_open(comparison: Comparison, left_open: dict[str, dict[str, Mask]]) -> Comparison:
    for rule, masks in left_open.items():
        elements = masks[comparison.path]
        if rule != _KINK:
            answers = [a for a in (comparison.got, comparison.eager) if a is not None]
            for answer in answers:
                comparison = comparison.noting(rules.RULES[rule], elements & comparison.band.rejects(answer))
        comparison = comparison.leaving_out(elements)
    return comparison


def _eager_wrong(comparison: Comparison, left_open: dict[str, dict[str, Mask]]) -> Mask:
    """Elements that are right compiled and wrong eagerly."""
    band, eager = comparison.band, comparison.eager
    if eager is None or not comparison.eager_differs:
        return np.zeros((), bool)
    wrong = band.rejects(eager) & ~band.rejects(comparison.got)
    if wrong.any() and dtypes.is_inexact(band.dtype):
        # Eager execution may flush subnormals too.
        wrong = wrong & ((eager != 0) | (band.right == 0) | (dtypes.flush(band.right, band.dtype) != 0))
    for masks in left_open.values():
        wrong = wrong & ~masks[comparison.path]
    return np.asarray(wrong)
