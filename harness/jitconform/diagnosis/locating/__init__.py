"""Finding where in a user's function a failure comes from. `checks.run`, if given `examine`, calls it on each trial."""

import warnings
from dataclasses import replace
from functools import partial

from jitconform.checks import Judgement
from jitconform.checks.trial import Trial
from jitconform.diagnosis.locating import known, piece, ports, xla_branch
from jitconform.model.errors import NotApplicable
from jitconform.model.faults import Blame
from jitconform.model.place import Place
from jitconform.model.result import COMPILE_ONLY, Outcome, Result
from jitconform.model.run import Phase, Raised, Returned, Run, Uncompiled
from jitconform.model.time_limit import OutOfTime
from jitconform.oracle.noting import Unimportable


def examine(trial: Trial, run: Run | Uncompiled, judgement: Judgement) -> Result:
    """Return the judgement's result with the source locations that are at fault. The outcome never changes."""
    result = judgement.result
    try:
        return _located(trial, run, judgement).with_places(Place.with_source)
    except (Unimportable, NotApplicable, OutOfTime):
        return result
    except Exception as error:
        warnings.warn(f"jitconform could not locate the failure of {trial.cell.name}: {error!r}", stacklevel=1)
        return result


def _located(trial: Trial, run: Run | Uncompiled, judgement: Judgement) -> Result:
    result = judgement.result
    if trial.cell.check == COMPILE_ONLY:
        if not (isinstance(run, Raised) and result.outcome is Outcome.UNSUPPORTED):
            return result
        search = partial(trial.subject.driver.inspector.blockers_on_a_gpu, card=trial.cell.card, refusal=run)
        return replace(result, blockers=tuple(trial.subject.run(search)))
    if wrong := known.of_derivative(trial.cell, result.gaps):
        return replace(result, explained_by=wrong)
    if result.blame is Blame.PORT and (result.worst or result.layout):
        return replace(result, first_difference=ports.first_difference(trial, trial.original, result))
    if result.blame is Blame.TRACING and isinstance(run, Returned):
        result = replace(result, only_for_xla=xla_branch.is_taken(trial, run, result))
    if result.worst and result.blame in (Blame.COMPILATION, Blame.OP, None):
        result = replace(result, explained_by=known.explaining(trial, judgement))
        if not result.explained_by:
            result = replace(result, wrong_piece=piece.first_wrong(trial, judgement))
    if trial.is_portable or isinstance(run, Uncompiled) or trial.cell.check == "lowering":
        return result
    refusal = run if isinstance(run, Raised) and result.outcome is Outcome.UNSUPPORTED else None
    if not (refusal or trial.cell.check == "values" or not result.ok) or (isinstance(run, Raised) and not refusal):
        return result
    subject, driver = trial.subject, trial.subject.driver
    if refusal and refusal.phase is Phase.TRACE and not subject.run(driver.inspector.traces_without_xla):
        result = replace(result.blaming(Blame.TRACING), message=f"{result.message} (so does plain tf.function)")
    return replace(
        result, blockers=tuple(subject.run(lambda call: driver.inspector.blockers(call, subject.trace_info, refusal)))
    )
