"""A case's `reference`, or its derivative, as the truth. The function's own program still gives the budget."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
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
from jitconform.oracle import references
from jitconform.oracle.arithmetic import Arithmetic, Noise
from jitconform.oracle.band import Band
from jitconform.oracle.evaluation import Evaluation

_PROGRAMMING_ERRORS = ("AttributeError", "NameError", "TypeError")


@dataclass(frozen=True)
class Reference:
    trial: Trial
    run: Run
    """On the widened arguments."""
    evaluate: Callable[[Sequence[Array]], Arrays]
    """It returns no arrays where the reference raises."""

    @classmethod
    def of(cls, trial: Trial) -> Self | None:
        """Return None if the trial has no reference, or needs its derivative and that cannot be worked out."""
        if not trial.reference:
            return None
        return (cls._differentiated if trial.cell.mode else cls._called)(trial, trial.reference)

    @classmethod
    def _called(cls, trial: Trial, reference: Function) -> Self:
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
    def _differentiated(cls, trial: Trial, reference: Function) -> Self | None:
        """The reference's own derivative, if it is written in NumPy calls that the catalogue has."""
        # NumPy has no stop_gradient, so a function that uses one is meant to disagree with its reference.
        if trial.function.survey.stops_gradient:
            return None
        try:
            program = trial.recorded_derivative(lambda xp, *args, **kwargs: reference(*args, **kwargs))
        except (CaseError, NotApplicable):
            return None

        def evaluate(arrays: Sequence[Array], noise: Noise | None = Noise.ROUNDED) -> Arrays:
            return Evaluation(program, arrays, Arithmetic(bounded=False, noise=noise), trial.rng).outputs

        return cls(trial, Returned(evaluate(trial.derivative.arguments.arrays, None)), evaluate)

    def band(self, path: str, own: Band, exact: Array) -> Band:
        """Move a band of the function's own program, whose exact value is `exact`, to the reference's value."""
        if (theirs := self._arrays.get(path)) is None:
            return own
        return references.moved(own, exact, theirs, lambda: self._keeps_digits[path])

    @cached_property
    def _arrays(self) -> Arrays:
        return self.run.arrays if isinstance(self.run, Returned) else {}

    @cached_property
    def _keeps_digits(self) -> dict[str, Mask]:
        arrays = self.trial.subject.call.arguments.arrays
        return references.keeping_digits(self.evaluate, arrays, self._arrays, self.trial.rng)
