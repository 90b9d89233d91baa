"""The checks, one module each, and the one way in: a cell goes in and its result comes out."""

import traceback
from dataclasses import replace

import numpy as np

from jitconform import backends
from jitconform.checks import compiled, errors, gradients, invalid, lowering, refusal, values
from jitconform.checks.stopwatch import Stopwatch
from jitconform.checks.trial import Trial
from jitconform.model.case import Cell
from jitconform.model.errors import CaseError
from jitconform.model.result import Outcome, Result
from jitconform.oracle.digests import digest

_CHECKS = {
    "compiled": compiled.check,
    "values": values.check,
    "gradients": gradients.check,
    "invalid": invalid.check,
    "lowering": lowering.check,
    "refusal": refusal.check,
    "errors": errors.check,
}


def run(cell: Cell, seed: int, *, screening: bool = False) -> Result:
    """Raises `NotApplicable` where the check has nothing to look at."""
    if reason := backends.why_missing(cell.framework):
        return cell.labelled(Result(Outcome.SKIPPED, reason))
    trial = Trial(cell, seed if cell.case.seed is None else cell.case.seed, screening)
    # NaN, infinities and overflow are the oracle's daily business.
    with Stopwatch() as stopwatch, np.errstate(all="ignore"):
        try:
            result = _with_inputs(_CHECKS[cell.check](trial), trial)
        except CaseError as error:
            result = Result(Outcome.ERROR, f"{error}{_place_in(cell, error)}", error=type(error).__name__)
    return cell.labelled(replace(result, timings=stopwatch.timings))


def _with_inputs(result: Result, trial: Trial) -> Result:
    inputs = [*trial.arguments.arrays, *(() if trial.case.portable else trial.subject.initial_state.values())]
    if trial.cell.mode:
        # A derivative's directions are drawn too. Some draws like theirs stand for them.
        rng = replace(trial).rng
        inputs += [rng.uniform(size=4), rng.choice(2, 16)]
    if result.accuracy and result.accuracy.profile and not _is_elementwise(trial):
        result = replace(result, accuracy=replace(result.accuracy, profile=()))
    return replace(result, input_digest=digest(inputs))


def _is_elementwise(trial: Trial) -> bool:
    """Whether an element of the result depends on one element of each argument, so that a profile means something."""
    return trial.case.portable and all(step.op is None or step.op.elementwise for step in trial.program.steps)


def _place_in(cell: Cell, error: BaseException) -> str:
    """The line of the user's function that an error came through, if there is one."""
    functions = (*cell.case.functions.values(), cell.case.reference)
    files = {code.co_filename for f in functions if (code := getattr(f, "__code__", None))}
    frames = traceback.extract_tb((error.__cause__ or error).__traceback__)
    return next((f" ({f.filename}:{f.lineno})" for f in reversed(frames) if f.filename in files), "")
