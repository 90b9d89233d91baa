"""The checks, one module each, and the one way in: a cell goes in and its result comes out."""

import traceback

import numpy as np

from jitconform import backends
from jitconform.checks import compiled, errors, gradients, refusal, values
from jitconform.checks.trial import Trial
from jitconform.model.case import Cell
from jitconform.model.errors import CaseError
from jitconform.model.result import Outcome, Result

_CHECKS = {
    "compiled": compiled.check,
    "values": values.check,
    "gradients": gradients.check,
    "refusal": refusal.check,
    "errors": errors.check,
}


def run(cell: Cell, seed: int) -> Result:
    """Raises `NotApplicable` where the check has nothing to look at."""
    if reason := backends.why_missing(cell.framework):
        return cell.labelled(Result(Outcome.SKIPPED, reason))
    try:
        # NaN, infinities and overflow are the oracle's daily business.
        with np.errstate(all="ignore"):
            result = _CHECKS[cell.check](Trial(cell, seed if cell.case.seed is None else cell.case.seed))
    except CaseError as error:
        result = Result(Outcome.ERROR, f"{error}{_place_in(cell, error)}", error=type(error).__name__)
    return cell.labelled(result)


def _place_in(cell: Cell, error: BaseException) -> str:
    """The line of the user's function that an error came through, if there is one."""
    functions = (*cell.case.functions.values(), cell.case.reference)
    files = {code.co_filename for f in functions if (code := getattr(f, "__code__", None))}
    frames = traceback.extract_tb((error.__cause__ or error).__traceback__)
    return next((f" ({f.filename}:{f.lineno})" for f in reversed(frames) if f.filename in files), "")
