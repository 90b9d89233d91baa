"""A case's `reference`, or its derivative, as the truth. The function's own program still gives the budget."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from jitconform import backends
from jitconform.checks.trial import Trial
from jitconform.model import dtypes
from jitconform.model.case import Function
from jitconform.model.dtypes import Array, Mask
from jitconform.model.errors import CaseError, NotApplicable
from jitconform.model.nests import named_leaves
from jitconform.model.run import Arrays, Phase, Raised, Returned, Run
from jitconform.ops.calculus import TAIL
from jitconform.oracle.arithmetic import Arithmetic, Noise
from jitconform.oracle.band import Band, typical
from jitconform.oracle.evaluation import Evaluation

_PROGRAMMING_ERRORS = ("AttributeError", "NameError", "TypeError")
_OWN_ERROR = 8
"""In ULP of float64, which is what the reference itself computes in."""


@dataclass(frozen=True)
class Twin:
    trial: Trial
    run: Run
    """On the widened arguments."""
    evaluate: Callable[[Sequence[Array]], Arrays]
    """It returns no arrays where the reference raises."""

    @classmethod
    def of(cls, trial: Trial, reference: Function) -> Self:
        def run(arrays: Sequence[Array]) -> Run:
            args, kwargs = trial.arguments.rebuild([array.copy() for array in arrays])
            try:
                with trial.function.kept():
                    result = reference(*args, **kwargs)
            except Exception as error:
                return Raised.of(error, Phase.RUN)
            leaves = named_leaves(result, backends.unpacker(trial.cell.frameworks))
            return Returned({path: np.asarray(leaf) for path, leaf in leaves.items()})

        wide = run([dtypes.widen(array) for array in trial.arguments.arrays])
        if isinstance(wide, Raised) and wide.error in _PROGRAMMING_ERRORS:
            raise CaseError(f"the reference raises {wide}")
        return cls(trial, wide, lambda arrays: trial.function.arrays(run(arrays)))

    @classmethod
    def differentiated(cls, trial: Trial, reference: Function) -> Self | None:
        """The reference's own derivative, if it is written in NumPy calls that the catalogue has."""
        # NumPy has no stop_gradient, so a function that uses one is meant to disagree with its twin.
        if trial.function.survey.stops_gradient:
            return None
        try:
            program = trial.recorded_derivative(lambda xp, *args, **kwargs: reference(*args, **kwargs))
        except (CaseError, NotApplicable):
            return None

        def evaluate(arrays: Sequence[Array], noise: Noise | None = Noise.ROUNDED) -> Arrays:
            return Evaluation(program, arrays, Arithmetic(bounded=False, noise=noise), trial.rng).outputs

        return cls(trial, Returned(evaluate(trial.derivative.arguments.arrays, None)), evaluate)

    def moved(self, path: str, own: Band, exact: Array) -> Band:
        """A band of the function's program, whose exact value is `exact`, moved to the reference's.

        The two formulas may cancel in different places, so no element is held to less than the array's typical budget.
        But a tail must keep its leading digit where the reference does.
        """
        if (theirs := self._arrays.get(path)) is None:
            return own
        if not dtypes.is_inexact(own.dtype):
            return replace(own, right=theirs.astype(own.dtype))
        theirs = theirs.astype(own.right.dtype)
        # `own` may be that of an arithmetic that flushes, and then stays off the exact value by as much.
        right = np.where(np.isfinite(exact) & (own.right != exact), own.right + (theirs - exact), theirs)
        unit, budget = dtypes.ulp(right, own.dtype), np.asarray(own.budget)
        floor = np.maximum(typical(budget), 2 * unit) + _OWN_ERROR * dtypes.ulp(right, dtypes.doubled(own.dtype))
        is_faint = np.abs(right) < dtypes.eps(own.dtype) ** 2 * TAIL * typical(right)
        budget = np.maximum(budget, np.where(is_faint, 2 * unit, floor))
        if (is_small := (right != 0) & (np.abs(right) < TAIL)).any():
            leading_digit = np.abs(right) / 8 + 10 * unit
            budget = np.where(is_small & self._keeps_digits[path], np.minimum(budget, leading_digit), budget)
        return replace(own, right=right, budget=budget)

    @cached_property
    def _arrays(self) -> Arrays:
        return self.run.arrays if isinstance(self.run, Returned) else {}

    @cached_property
    def _keeps_digits(self) -> dict[str, Mask]:
        """Where the reference is right to 1 in 64 in the tested dtype too, also for inputs that are an ULP off."""
        kept = {path: np.ones(array.shape, bool) for path, array in self._arrays.items()}
        for _ in range(8):
            narrow = self.evaluate([self._an_ulp_off(array) for array in self.trial.subject.call.arguments.arrays])
            for path, right in self._arrays.items():
                if dtypes.is_inexact(right.dtype):
                    is_alike = path in narrow and narrow[path].shape == right.shape
                    kept[path] &= is_alike and np.abs(narrow[path].astype(right.dtype) - right) < np.abs(right) / 64
        return kept

    def _an_ulp_off(self, array: Array) -> Array:
        if not dtypes.is_inexact(array.dtype):
            return array
        wide = dtypes.widen(array)
        unit = np.where(wide == 0, dtypes.eps(array.dtype) * (typical(wide) or 1), dtypes.ulp(wide, array.dtype))
        return np.asarray(wide + unit * self.trial.rng.integers(-1, 2, array.shape)).astype(array.dtype)
