"""Raising against returning: the verdicts that need no look at values."""

from collections.abc import Callable
from dataclasses import replace

from jitconform.checks.trial import Trial
from jitconform.model import dtypes
from jitconform.model.result import Blame, Kind, Outcome, Result, divergence
from jitconform.model.run import Phase, Raised, Returned, Run, Uncompiled


def not_compiled(reason: str) -> Result:
    return divergence(Kind.NOT_COMPILED, f"not compiled: {reason}", Blame.COMPILATION)


def with_error(result: Result, raised: Raised) -> Result:
    return replace(result, error=raised.error, phase=raised.phase)


def unsupported(raised: Raised) -> Result:
    result = Result(Outcome.UNSUPPORTED, f"refused at {raised.phase}: {raised}", blame=Blame.COMPILATION)
    return with_error(result, raised)


def settle(trial: Trial, compiled: Run | Uncompiled, eager: Run | None, truth: Run | None) -> Result | None:
    """The verdict, unless the compiled call returned as it should have.

    `truth` is how a reference or a port's original ended; None where eager execution is the standard.
    """
    eagerly_too = Blame.PORT if trial.original else Blame.OP
    if isinstance(compiled, Uncompiled):
        return not_compiled(compiled.reason)
    if isinstance(compiled, Returned):
        if isinstance(eager, Raised) and not eager.missing_op and not isinstance(truth, Returned):
            return dropped(eager, "eagerly it raises", Blame.COMPILATION)
        if isinstance(truth, Raised):
            if trial.original and (truth.missing_op or _only_float32(trial, lambda t: t.original and t.original.eager)):
                return Result(Outcome.SKIPPED, f"the port's original does not run in this dtype: {truth}")
            return dropped(truth, f"its {'original' if trial.original else 'reference'} raises", eagerly_too)
        return None

    if isinstance(eager, Returned):
        if compiled.phase is Phase.TRACE and _only_float32(trial, lambda t: t.subject.compiled()):
            return Result(Outcome.SKIPPED, f"the function does not trace in {trial.cell.dtype}: {compiled}")
        if compiled.phase is Phase.TRACE and compiled.missing_op and trial.case.portable and not trial.cell.mode:
            # The op is in a branch that eager execution did not take.
            return with_error(Result(Outcome.UNDEFINED, str(compiled)), compiled)
        if compiled.phase is not Phase.RUN:
            return unsupported(compiled)
        return Result(Outcome.CONFORMS) if isinstance(truth, Raised) else invented(compiled, Blame.COMPILATION)
    assert eager is not None
    if eager.missing_op:
        return with_error(Result(Outcome.UNDEFINED, str(eager)), compiled)
    if _only_float32(trial, lambda t: t.subject.eager):
        return Result(Outcome.SKIPPED, f"the function does not run in {trial.cell.dtype}: {eager}")
    if compiled.phase is Phase.RUN and truth is not None:
        return Result(Outcome.CONFORMS) if isinstance(truth, Raised) else invented(compiled, eagerly_too)
    if trial.case.single_op and compiled.phase is Phase.COMPILE:
        # A catalogue sample is valid, so the refusal stands although the eager kernel gives up on these values.
        return unsupported(compiled)
    hint = "; if it should, say so with expect=" if compiled.phase is Phase.RUN else ""
    return with_error(Result(Outcome.ERROR, f"the function raises eagerly too: {eager}{hint}"), eager)


def _only_float32(trial: Trial, run: Callable[[Trial], object]) -> bool:
    """Whether a run that raised in a dtype that nobody chose returns in float32, which the function is written for."""
    case, float32 = trial.case, dtypes.resolve("float32")
    if case.portable or case.chose_dtypes or trial.cell.dtype == float32 or float32 not in case.dtypes:
        return False
    # A gradient's failure counts only if the function itself fails too.
    usual = Trial(replace(trial.cell, dtype=float32), trial.seed)
    return isinstance(run(trial), Raised) and isinstance(run(usual), Returned)


def dropped(raised: Raised, who: str, blame: Blame) -> Result:
    return with_error(divergence(Kind.ERROR_DROPPED, f"it returns, but {who} {raised}", blame), raised)


def invented(raised: Raised, blame: Blame) -> Result:
    return with_error(divergence(Kind.ERROR_INVENTED, f"it should return, but raises {raised}", blame), raised)
