"""Judging a call that a test has made: against its trace alone, since the function may not be called again."""

import re

import numpy as np

from jitconform.checks import exceptions, own_truth
from jitconform.checks.trial import Trial
from jitconform.model import dtypes
from jitconform.model.errors import NotApplicable
from jitconform.model.result import Blame, Result
from jitconform.model.run import Phase, Raised, Returned, Run
from jitconform.oracle import layout
from jitconform.oracle.comparison import Comparison
from jitconform.oracle.importing import TooLarge, Unimportable
from jitconform.oracle.verdict import verdict

_WRITES = re.compile("Assign.*Variable|Resource(Sparse)?(Apply|Scatter)|.*SliceAssign")


def judge(trial: Trial, run: Run) -> Result:
    """Raises `NotApplicable` for a call that has to be left out."""
    if isinstance(run, Raised):
        return exceptions.invented(run, Blame.COMPILATION) if run.phase is Phase.RUN else exceptions.unsupported(run)
    if trial.subject.survey.has_random_state:
        raise NotApplicable("it draws from TensorFlow's global generator")
    try:
        return _against_program(trial, run)
    except TooLarge:
        raise NotApplicable("it is past --jit-intercept-size") from None
    except Unimportable as reason:
        raise NotApplicable(f"its trace cannot be imported: {reason}") from None


def _against_program(trial: Trial, run: Returned) -> Result:
    subject = trial.subject
    # A variable that the run left alone may be one whose update was lost.
    every = Returned({}, subject.initial_state) if any(map(_WRITES.match, subject.survey.ops)) else run
    variables = subject.changed_variables(run, every)
    got, imported = subject.arrays(run, variables), subject.imported(variables)
    if layout.mismatch(right := imported.program.named_outputs, got):
        eager = own_truth.without_xla(trial, variables)
        if layout.mismatch(right, eager) or not (misshapen := layout.verdict(got, eager, right, Blame.OP)):
            raise Unimportable("its program has other results")
        return misshapen
    found = own_truth.compare(trial, got, {}, variables)
    # Running the trace op by op is dear, and is needed only to say who is at fault.
    if any(map(_is_suspect, found)):
        found = own_truth.compare(trial, got, own_truth.without_xla(trial, variables), variables)
    trial.comparisons = found
    return own_truth.with_borrowed(verdict(found, trial.arguments.named, Blame.OP), imported.borrowed)


def _is_suspect(c: Comparison) -> bool:
    is_lost = dtypes.is_inexact(c.got.dtype) and (np.isfinite(c.band.right) & ~np.isfinite(c.got)).any()
    return bool(c.wrong.any() or is_lost)
