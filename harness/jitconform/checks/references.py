"""Using a case's `reference`, or its derivative, as the right value. The function's own program gives the tolerance."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self
from warnings import catch_warnings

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
from jitconform.oracle.importing import Imported
from jitconform.oracle.stability import Stability

PROGRAMMING_ERRORS = ("AttributeError", "NameError", "TypeError")


@dataclass(frozen=True)
class Reference:
    trial: Trial
    run: Run
    """The reference's run on the arguments in higher precision."""
    evaluate: Callable[[Sequence[Array]], Arrays]
    """Evaluates the reference on other arrays. The result is empty if the reference raises."""

    @classmethod
    def of(cls, trial: Trial) -> Self | None:
        """Return None if the trial has no reference, or needs its derivative and that cannot be worked out."""
        if not trial.reference:
            return None
        return (cls._differentiated if trial.cell.mode else cls._called)(trial, trial.reference)

    @classmethod
    def _called(cls, trial: Trial, reference: Function) -> Self:
        def run(arrays: Sequence[Array], *, is_first: bool = False) -> Run:
            args, kwargs = trial.arguments.rebuild([array.copy() for array in arrays])
            try:
                with trial.function.kept(), catch_warnings(action=None if is_first else "ignore"):
                    result = reference(*args, **kwargs)
            except Exception as error:
                return Raised.of(error, Phase.RUN)
            leaves = named_leaves(result, backends.unpacker(trial.cell.frameworks))
            return Returned({path: np.asarray(leaf) for path, leaf in leaves.items()})

        wide = run([dtypes.widen(array) for array in trial.arguments.arrays], is_first=True)
        if isinstance(wide, Raised) and wide.error in PROGRAMMING_ERRORS:
            raise CaseError(f"the reference raises {wide}")
        return cls(trial, wide, lambda arrays: trial.function.arrays(run(arrays)))

    @classmethod
    def _differentiated(cls, trial: Trial, reference: Function) -> Self | None:
        """Differentiate the reference. Return None unless it is written in NumPy calls that the catalogue has."""
        # NumPy has no stop_gradient, so a function that uses one is meant to disagree with its reference.
        if trial.function.trace_info.stops_gradient:
            return None
        try:
            program = trial.recorded_derivative(lambda xp, *args, **kwargs: reference(*args, **kwargs))
        except (CaseError, NotApplicable):
            return None

        def evaluate(arrays: Sequence[Array], noise: Noise | None = Noise.ROUNDED) -> Arrays:
            return Evaluation(program, arrays, Arithmetic(bounded=False, noise=noise), trial.rng).outputs

        return cls(trial, Returned(evaluate(trial.derivative.arguments.arrays, None)), evaluate)

    def adjusting(self, imported: Imported, got: Arrays) -> Callable[[str, Band], Band]:
        """Return the function that moves a band of the function's own program to the reference's value."""
        trial = self.trial
        stability = Stability(
            imported, self.evaluate, self._arrays, trial.oracle_of, trial.arithmetic.has_tf32, trial.rng
        )

        def adjusted(path: str, of_program: Band) -> Band:
            if (theirs := self._arrays.get(path)) is None or path in imported.drawn:
                return of_program
            band = references.moved(of_program, imported.outputs[path], theirs, lambda: self._keeps_digits[path])
            return band if trial.case.tolerance or path not in got else stability.narrowed(path, band, got[path])

        return adjusted

    @cached_property
    def _arrays(self) -> Arrays:
        return self.run.arrays if isinstance(self.run, Returned) else {}

    @cached_property
    def _keeps_digits(self) -> dict[str, Mask]:
        arrays = self.trial.subject.call.arguments.arrays
        return references.keeping_digits(self.evaluate, arrays, self._arrays, self.trial.rng)
