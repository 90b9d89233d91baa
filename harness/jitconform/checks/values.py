"""Are the values right? Shape, dtype, raising against returning, and being compiled at all come with it."""

from collections.abc import Sequence

import numpy as np

from jitconform.checks.judging import Twin, against_eager, against_program
from jitconform.checks.subject import arrays_of
from jitconform.checks.trial import Trial
from jitconform.model import dtypes
from jitconform.model.arguments import Arguments, named_leaves
from jitconform.model.case import Function
from jitconform.model.dtypes import Array
from jitconform.model.errors import CaseError
from jitconform.model.result import Result
from jitconform.model.run import Phase, Raised, Returned, Run

_PROGRAMMING_ERRORS = ("AttributeError", "NameError", "TypeError")


def check(trial: Trial) -> Result:
    if trial.case.portable:
        return against_program(trial, trial.subject, trial.program)
    reference = trial.case.reference
    return against_eager(trial, trial.subject, trial.original, reference and _twin(reference, trial.arguments))


def _twin(reference: Function, arguments: Arguments) -> Twin:
    def run(arrays: Sequence[Array]) -> Run:
        args, kwargs = arguments.rebuild([array.copy() for array in arrays])
        try:
            result = reference(*args, **kwargs)
        except Exception as error:
            return Raised.of(error, Phase.RUN)
        return Returned({path: np.asarray(leaf) for path, leaf in named_leaves(result).items()})

    wide = run([dtypes.widen(array) for array in arguments.arrays])
    if isinstance(wide, Raised) and wide.error in _PROGRAMMING_ERRORS:
        raise CaseError(f"the reference raises {wide}")
    return Twin(wide, lambda arrays: arrays_of(run(arrays)))
