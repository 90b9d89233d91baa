"""Judging whether a compiled call raises when it should, and what an op does with invalid inputs."""

import re
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from jitconform.checks.caveats import skipped
from jitconform.checks.preparing import prepare
from jitconform.checks.trial import Trial
from jitconform.model import dtypes
from jitconform.model.case import Contract, PortableCase
from jitconform.model.faults import Blame, Kind
from jitconform.model.gaps import Effect, Gap, Note
from jitconform.model.result import Outcome, Result, divergence
from jitconform.model.run import Phase, Raised, Returned, Run
from jitconform.oracle import empirical, layout
from jitconform.oracle.comparison import Comparison
from jitconform.oracle.verdict import verdict

_REJECTIONS = {"ValueError", "TypeError", "IndexError", "InvalidArgumentError", "OutOfRangeError", "UnimplementedError"}
"""The exception classes with which the frameworks reject an input. Any other class is an internal error."""
_CALL_MISTAKE = re.compile("^(Attribute|Name)Error|unexpected keyword|positional argument|multiple values for argument")
"""The errors that a mistake in the catalogue's call of an op would raise. They must not count as input validation."""
_NO_EAGER_KERNEL = re.compile("ND?HWC|not (yet )?support dilation|supports dilated rates|values to unpack")
"""TensorFlow's messages for an op that exists, but has no eager CPU kernel for this layout or dilation."""


def not_compiled(reason: str) -> Result:
    return divergence(Kind.NOT_COMPILED, f"not compiled: {reason}")


def with_error(result: Result, raised: Raised) -> Result:
    return replace(result, error=raised.error, phase=raised.phase)


def unsupported(raised: Raised) -> Result:
    result = Result(Outcome.UNSUPPORTED, f"refused at {raised.phase}: {raised}", blame=Blame.COMPILATION)
    return with_error(result, raised)


def compare(trial: Trial, compiled: Run, eager: Run | None, truth: Run | None) -> Result | None:
    """Return the verdict, or None if the compiled call returned as it should, so that there are values to judge.

    `truth` is the run of a reference or of a port's original. It is None if eager execution decides.
    """
    eagerly_too = Blame.PORT if trial.original else Blame.OP
    if isinstance(compiled, Returned):
        if isinstance(eager, Raised) and not eager.missing_op and not isinstance(truth, Returned):
            return dropped(eager, "eagerly it raises", Blame.COMPILATION)
        if isinstance(truth, Raised):
            if trial.original and (truth.missing_op or _only_float32(trial, lambda t: t.original and t.original.eager)):
                return skipped(f"{trial.side_names.other} does not run in this dtype: {truth}")
            return dropped(truth, f"{trial.side_names.other} raises", eagerly_too)
        return None

    if isinstance(eager, Returned):
        if compiled.phase is Phase.TRACE and _only_float32(trial, lambda t: t.function.run(t.function.driver.compiled)):
            return skipped(f"the function does not trace in {trial.cell.dtype}: {compiled}")
        if compiled.phase is Phase.TRACE and compiled.missing_op and trial.is_portable and not trial.cell.mode:
            # The op is in a branch that eager execution did not take.
            return with_error(Result(Outcome.UNDEFINED, str(compiled)), compiled)
        if compiled.phase is not Phase.RUN:
            return unsupported(compiled)
        return Result(Outcome.CONFORMS) if isinstance(truth, Raised) else invented(compiled, Blame.COMPILATION)
    if eager is None:
        return invented(compiled, Blame.COMPILATION) if compiled.phase is Phase.RUN else unsupported(compiled)
    if eager.missing_op and not trial.is_portable and _NO_EAGER_KERNEL.search(eager.text):
        # The op exists, so the compiled call's error has another cause.
        return compare(trial, compiled, None, truth)
    if eager.missing_op:
        return with_error(Result(Outcome.UNDEFINED, str(eager)), compiled)
    if _only_float32(trial, lambda t: t.function.eager):
        return skipped(f"the function does not run in {trial.cell.dtype}: {eager}")
    if compiled.phase is Phase.RUN and truth is not None:
        return Result(Outcome.CONFORMS) if isinstance(truth, Raised) else invented(compiled, eagerly_too)
    if trial.case.is_catalogued and compiled.phase is Phase.COMPILE:
        # A catalogue sample is valid, so the refusal stands although the eager kernel gives up on these values.
        return unsupported(compiled)
    if trial.case.is_catalogued and trial.cell.mode and isinstance(trial.function.eager, Returned):
        # The op runs on this sample, so it is the framework's derivative that raises.
        return invented(compiled, Blame.OP)
    hint = "; if it should, say so with expect=" if compiled.phase is Phase.RUN else ""
    alike = (
        "the same"
        if compiled.gist == eager.gist
        else "one of that class"
        if compiled.error == eager.error
        else "another"
    )
    errors = f"{eager}; compiled, it raises {alike} at {compiled.phase}" + f": {compiled}" * (alike != "the same")
    return with_error(Result(Outcome.ERROR, f"the function raises eagerly too: {errors}{hint}"), eager)


def noting_a_missing_kernel(trial: Trial, result: Result) -> Result:
    """Return the result of comparing values, with a note if eager execution lacks a kernel that the function needs."""
    if trial.screening or not (trial.function.call.native and (missing := trial.subject.missing_kernel)):
        return result
    why = f"it was not compared with the eager call, which raises {missing}"
    # Without an eager run, it is unknown whether an eager kernel would be wrong too.
    result = result.blaming(None) if result.blame is Blame.OP else result
    return result.with_gaps(Gap(Note.NO_EAGER_RUN, Effect.NOTE, why))


def expected_refusal(trial: Trial, run: Run) -> Result:
    """Check that a function that should not compile is refused, with the expected error."""
    expected, subject = trial.case.expect[trial.cell.framework], trial.subject
    if isinstance(run, Returned):
        return divergence(Kind.NOT_REFUSED, f"it compiles; expected {expected}", Blame.COMPILATION)
    # Only a function that runs without the compiler shows that the compiler is what refused it.
    if expected.runs_eagerly and isinstance(subject.eager, Raised):
        reason = f"the function raises eagerly too: {subject.eager}; if it should, pass runs_eagerly=False"
        return with_error(Result(Outcome.ERROR, reason), subject.eager)
    if not expected.accepts(run):
        reason = f"refused at {run.phase} with {run}; expected {expected}"
        return with_error(divergence(Kind.WRONG_ERROR, reason, Blame.COMPILATION), run)
    return with_error(Result(Outcome.CONFORMS, str(run), observed="refused"), run)


def expected_error(trial: Trial, run: Run) -> Result:
    """Check that a runtime check still raises the expected error once it is compiled."""
    expected, subject = trial.case.expect[trial.cell.framework], trial.subject
    if isinstance(run, Raised) and expected.accepts(run):
        return with_error(Result(Outcome.CONFORMS, str(run), observed="raised"), run)
    fires_eagerly = isinstance(subject.eager, Raised) and expected.accepts(subject.eager)
    blame = Blame.COMPILATION if fires_eagerly else Blame.OP
    if isinstance(run, Returned):
        result = divergence(Kind.ERROR_DROPPED, f"it returns; expected {expected}", blame)
        return replace(result, error=expected.error, phase=Phase.RUN, observed="dropped")
    if fires_eagerly and run.phase is not Phase.RUN:
        return replace(unsupported(run), observed="refused")
    return with_error(divergence(Kind.WRONG_ERROR, f"it raises {run} at {run.phase}; expected {expected}", blame), run)


def on_invalid_input(trial: Trial, run: Run, contract: Contract) -> Result:
    """Check that an op raises where its framework promises to, and returns where the framework tolerates the input."""
    if isinstance(run, Returned):
        if contract is Contract.TOLERATED:
            return replace(_valid_elements(trial, run), observed="returned")
        if isinstance(eager := trial.subject.eager, Raised) and not eager.missing_op:
            return replace(dropped(eager, "eagerly it raises", Blame.COMPILATION), observed="dropped")
        result = divergence(Kind.ERROR_DROPPED, "it should raise but returns, and so does the eager call", Blame.OP)
        return replace(result, error="Exception", observed="dropped")
    if _CALL_MISTAKE.search(str(run)):
        return with_error(Result(Outcome.ERROR, f"the op's call raises {run}"), run)
    eager, is_refused = trial.subject.eager, run.phase is not Phase.RUN
    if isinstance(eager, Raised) and eager.missing_op:
        return with_error(Result(Outcome.UNDEFINED, str(eager)), run)
    if contract is Contract.TOLERATED and isinstance(eager, Returned):
        result = unsupported(run) if is_refused else invented(run, Blame.COMPILATION)
        return replace(result, observed="refused" if is_refused else "invented")
    result = Result(Outcome.CONFORMS, str(run))
    if _REJECTIONS.isdisjoint(run.classes):
        result = divergence(Kind.WRONG_ERROR, f"it ends in an internal error: {run}", Blame.COMPILATION)
    return with_error(replace(result, observed="refused" if is_refused else "raised"), run)


def _valid_elements(trial: Trial, run: Returned) -> Result:
    """Judge the valid elements. An invalid element may be anything, but must not affect the others or the shape."""
    assert isinstance(trial.case, PortableCase)
    if trial.case.keeps is None:
        eager = trial.subject.arrays(trial.subject.eager)
        return (eager and layout.verdict(run.arrays, eager, eager, Blame.OP)) or Result(Outcome.CONFORMS)
    ((path, got),), listed = run.arrays.items(), np.array(trial.case.keeps, object)
    is_open = np.asarray(np.frompyfunc(lambda x: x is None, 1, 1)(listed), bool)
    right = np.where(is_open, 0, listed).astype(got.dtype)
    if misshapen := layout.verdict(run.arrays, {}, {path: right}, Blame.OP):
        return misshapen
    compared = Comparison.of(path, empirical.of_listed_values(right, is_open), got, None)
    return verdict([replace(compared, left_open=is_open)], {}, Blame.OP, trial.demands)


def _only_float32(trial: Trial, run: Callable[[Trial], object]) -> bool:
    """Return whether `run` raises in this dtype, which the user did not choose, but returns in float32.

    The function is then written for float32 only.
    """
    case, float32 = trial.case, dtypes.resolve("float32")
    if trial.is_portable or case.chose_dtypes or trial.cell.dtype == float32 or float32 not in case.dtypes:
        return False
    # A gradient's failure counts only if the function itself fails too.
    usual = prepare(replace(trial.cell, dtype=float32), trial.seed)
    return isinstance(run(trial), Raised) and isinstance(run(usual), Returned)


def dropped(raised: Raised, who: str, blame: Blame) -> Result:
    return with_error(divergence(Kind.ERROR_DROPPED, f"it returns, but {who} {raised}", blame), raised)


def invented(raised: Raised, blame: Blame) -> Result:
    return with_error(divergence(Kind.ERROR_INVENTED, f"it should return, but raises {raised}", blame), raised)
