"""Does a runtime check still fire once it is compiled?"""

from dataclasses import replace

from jitconform.checks import endings
from jitconform.checks.trial import Trial
from jitconform.model.result import Blame, Kind, Outcome, Result, divergence
from jitconform.model.run import Phase, Raised, Returned, Uncompiled


def check(trial: Trial) -> Result:
    expected, subject = trial.case.expect[trial.cell.framework], trial.subject
    run = subject.compiled()
    if isinstance(run, Uncompiled):
        return endings.not_compiled(run.reason)
    if isinstance(run, Raised) and expected.accepts(run):
        return endings.with_error(Result(Outcome.CONFORMS, str(run), observed="raised"), run)

    fires_eagerly = isinstance(subject.eager, Raised) and expected.accepts(subject.eager)
    blame = Blame.COMPILATION if fires_eagerly else Blame.OP
    if isinstance(run, Returned):
        result = divergence(Kind.ERROR_DROPPED, f"it returns; expected {expected}", blame)
        return replace(result, error=expected.error, phase=Phase.RUN, observed="dropped")
    if fires_eagerly and run.phase is not Phase.RUN:
        return replace(endings.unsupported(run), observed="refused")
    reason = f"it raises {run} at {run.phase}; expected {expected}"
    return endings.with_error(divergence(Kind.WRONG_ERROR, reason, blame), run)
