"""Does an op do with invalid inputs what its framework promises?"""

from dataclasses import replace

from jitconform.checks import endings, values
from jitconform.checks.trial import Trial
from jitconform.model.case import Contract
from jitconform.model.result import Blame, Kind, Outcome, Result, divergence
from jitconform.model.run import Phase, Raised, Returned, Uncompiled

_SLIPS = ("AttributeError", "NameError")
"""What a mistake in the op's own call would raise. It must not pass for validation."""


def check(trial: Trial) -> Result:
    contract, subject = trial.case.contracts[trial.cell.framework], trial.subject
    if contract is Contract.DEFINED:
        result = values.check(trial)
        return replace(result, observed="invented" if result.error else "returned")
    run = subject.compiled()
    if isinstance(run, Uncompiled):
        return endings.not_compiled(run.reason)
    if isinstance(run, Returned):
        if contract is Contract.TOLERATED:
            return Result(Outcome.CONFORMS, observed="returned")
        if isinstance(eager := subject.eager, Raised) and not eager.missing_op:
            return replace(endings.dropped(eager, "eagerly it raises", Blame.COMPILATION), observed="dropped")
        result = divergence(Kind.ERROR_DROPPED, "it returns, eagerly too, where an error is due", Blame.OP)
        return replace(result, error="Exception", observed="dropped")
    if run.error in _SLIPS:
        return endings.with_error(Result(Outcome.ERROR, f"the op's call raises {run}"), run)
    eager = subject.eager
    if isinstance(eager, Raised) and eager.missing_op:
        return endings.with_error(Result(Outcome.UNDEFINED, str(eager)), run)
    if contract is Contract.TOLERATED and isinstance(eager, Returned):
        refused = run.phase is not Phase.RUN
        result = endings.unsupported(run) if refused else endings.invented(run, Blame.COMPILATION)
        return replace(result, observed="refused" if refused else "invented")
    observed = "raised" if run.phase is Phase.RUN else "refused"
    return endings.with_error(Result(Outcome.CONFORMS, str(run), observed=observed), run)
