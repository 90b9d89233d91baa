"""A model's further calls, or variations: on other valid inputs, at other sizes, and traced with dynamic shapes."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from jitconform.backends.protocol import Call
from jitconform.checks.subject import Subject
from jitconform.checks.trial import Trial
from jitconform.model.case import NativeCase
from jitconform.model.dtypes import Array
from jitconform.model.result import Outcome, Result
from jitconform.model.run import Arrays, Raised, Returned, Run, Uncompiled
from jitconform.model.usage import Variation
from jitconform.oracle import layout
from jitconform.oracle.noting import Unimportable
from jitconform.oracle.spreads import Allowance

_SMALL = 1_000_000
"""A model with at most this `Step.work` has every call judged in full, which takes less than a second."""
_SHARP = 0.1
"""Comparing two runs suffices if it resolves this fraction of the resolution at which a pass becomes `coarse`."""
_COARSEST = 0.01
"""It also suffices if it is as sharp as the full judgement was, up to this relative error.

The full judgement sees each layer, and the comparison only the result. Later layers can shrink a gross fault to a few
percent of that, which is how far apart two correct runs in bfloat16 are.
"""


def trials(first: Trial) -> Iterator[Trial]:
    """Yield a trial for each of the cell's valid variations that the model accepts without XLA."""
    assert first.case.usage is not None
    for wanted in first.case.usage.valid:
        variation = wanted if first.cell.check in wanted.checks else None
        while variation and isinstance(forward := _forward(first, variation), Raised):
            variation = variation.otherwise
        if variation:
            # A small model is run eagerly again, which shows Python state that only this variation uses.
            is_kept = _is_large(first) and not _model(first).missing_kernel
            eager_run = forward if is_kept and isinstance(forward, Returned) else None
            yield replace(trial_of(first, variation), eager_run=eager_run)


def trial_of(first: Trial, variation: Variation) -> Trial:
    cell, case = first.cell, first.case
    if variation.function:
        assert isinstance(case, NativeCase) and case.usage
        varied = replace(case, functions={cell.framework: variation.function}, usage=replace(case.usage, wrapped={}))
        cell = replace(cell, case=varied)
    arguments = _call(first.function, variation).arguments
    return replace(first, cell=cell, arguments=arguments, resized=True, variation=variation)


@dataclass
class Rerun:
    """Reruns a trial's compiled function, and compares it with the same call without XLA or with a port's original."""

    first: Trial

    def runs(self, variation: Variation, eager_run: Run | None = None) -> tuple[Run | Uncompiled, Run | Uncompiled]:
        """Return the compiled run of a variation, and the run to compare it with. `eager_run` is as in `Trial`."""
        first, baseline = self.first, self._baseline
        subject, forward = first.subject, eager_run or _forward(first, variation)
        call = subject.call.holding(arrays := self._arrays(variation, forward))
        call = replace(call, function=variation.function) if variation.function else call
        compiled = subject.run(subject.driver.compiled, call)
        if not (first.cell.mode or baseline.missing_kernel):
            return compiled, forward
        return compiled, baseline.run(baseline.driver.eager, baseline.call.holding(arrays))

    def arrays(self, compiled: Returned, plain: Returned) -> tuple[Arrays, Arrays]:
        """Return the results of two such runs under the same paths, with the variables that they changed."""
        subject = self.first.subject
        variables = () if self.first.original or self.first.cell.mode else subject.changed_variables(compiled, plain)
        return layout.in_common(subject.arrays(compiled, variables), self._baseline.arrays(plain, variables))

    @cached_property
    def allowance(self) -> Allowance | None:
        """Measure how far apart the two runs are on the trial's own inputs. Return None if they cannot be compared."""
        compiled, plain = self.first.subject.run(self.first.subject.driver.compiled), self._baseline.eager
        if not (isinstance(compiled, Returned) and isinstance(plain, Returned)):
            return None
        got, right = self.arrays(compiled, plain)
        return Allowance.of(got, right) if got.keys() == right.keys() else None

    def passed(self, trial: Trial, judged: Result) -> Result | None:
        """Return a pass if the variation's two runs are about as close as those of the `judged` call.

        None means that the variation must be judged in full. A small model always is, unless it is judged as a port.
        """
        assert trial.variation is not None
        return self._compared(*self.runs(trial.variation, trial.eager_run)) if self._is_enough(judged) else None

    def also_passed(self, run: Run, judged: Result) -> Result | None:
        """Do what `passed` does for another compiled run of the `judged` call itself."""
        return self._compared(run, self._baseline.eager) if self._is_enough(judged) else None

    def _is_enough(self, judged: Result) -> bool:
        if not ((self.first.original or _is_large(self.first)) and judged.elements and self.allowance):
            return False
        in_full = min(judged.compiled_resolution or judged.resolution or 0, _COARSEST)
        return self.allowance.resolution <= max(in_full, _SHARP * self.first.demands.resolution)

    def _compared(self, compiled: Run | Uncompiled, plain: Run | Uncompiled) -> Result | None:
        if not (self.allowance and isinstance(compiled, Returned) and isinstance(plain, Returned)):
            return None
        got, right = self.arrays(compiled, plain)
        if not self.allowance.covers(got, right):
            return None
        elements = sum(array.size for array in got.values())
        return Result(Outcome.CONFORMS, elements=elements, resolution=self.allowance.resolution)

    @cached_property
    def _baseline(self) -> Subject:
        first = self.first
        if first.original is None:
            return first.subject
        return first.differentiated(first.original) if first.cell.mode else first.original

    def _arrays(self, variation: Variation, forward: Run | Uncompiled) -> list[Array]:
        """Return the variation's arrays. A gradient's cotangents come last, and are resized to the new results."""
        first, arrays = self.first, _call(self.first.subject, variation).arguments.arrays
        if not first.cell.mode:
            return arrays
        count = len(first.arguments.arrays)
        assert isinstance(forward, Returned)
        pairs = zip(arrays[count:], first.derivative.outputs, strict=True)
        return [*arrays[:count], *(np.resize(each, forward.arrays[path].shape) for each, path in pairs)]


def no_sharper_than(result: Result, resolution: float) -> Result:
    if result.compiled_resolution:
        return replace(result, compiled_resolution=max(result.compiled_resolution, resolution))
    return replace(result, resolution=max(result.resolution or 0, resolution) or None)


def _forward(first: Trial, variation: Variation) -> Run | Uncompiled:
    """Run the model without XLA, or with XLA if an op has no eager kernel."""
    model = _model(first)
    return model.run(model.driver.compiled if model.missing_kernel else model.driver.eager, _call(model, variation))


def _is_large(first: Trial) -> bool:
    with suppress(Unimportable):
        return first.subject.trace.outline.work > _SMALL
    return False


def _model(first: Trial) -> Subject:
    return first.original or first.function


def _call(subject: Subject, variation: Variation) -> Call:
    return subject.call.holding([*variation.arrays, *subject.call.arguments.arrays[len(variation.arrays) :]])
