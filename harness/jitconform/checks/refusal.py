"""Is what cannot compile refused, in the expected way?"""

from jitconform.checks import endings
from jitconform.checks.trial import Trial
from jitconform.model.result import Blame, Kind, Outcome, Result, divergence
from jitconform.model.run import Raised, Returned, Uncompiled


def check(trial: Trial) -> Result:
    expected, subject = trial.case.expect[trial.cell.framework], trial.subject
    run = subject.compiled()
    if isinstance(run, Uncompiled):
        return endings.not_compiled(run.reason)
    if isinstance(run, Returned):
        return divergence(Kind.NOT_REFUSED, f"it compiles; expected {expected}", Blame.COMPILATION)
    # That it runs without the compiler proves that the compiler is who refused.
    if expected.runs_eagerly and isinstance(subject.eager, Raised):
        reason = f"the function raises eagerly too: {subject.eager}; if it should, pass runs_eagerly=False"
        return endings.with_error(Result(Outcome.ERROR, reason), subject.eager)
    if not expected.accepts(run):
        reason = f"refused at {run.phase} with {run}; expected {expected}"
        return endings.with_error(divergence(Kind.WRONG_ERROR, reason, Blame.COMPILATION), run)
    return endings.with_error(Result(Outcome.CONFORMS, str(run), observed="refused"), run)
