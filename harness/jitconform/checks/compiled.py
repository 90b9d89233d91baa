"""Was the call really compiled?"""

from jitconform.checks import endings
from jitconform.checks.trial import Trial
from jitconform.model.result import Outcome, Result
from jitconform.model.run import Phase, Raised, Uncompiled


def check(trial: Trial) -> Result:
    subject = trial.subject
    run = subject.compiled()
    if isinstance(run, Uncompiled):
        return endings.not_compiled(run.reason)
    if isinstance(run, Raised) and run.phase is not Phase.RUN:
        result = endings.settle(trial, run, subject.eager, None)
        assert result is not None
        return result
    reason = subject.why_not_compiled(thorough=True)
    return endings.not_compiled(reason) if reason else Result(Outcome.CONFORMS)
