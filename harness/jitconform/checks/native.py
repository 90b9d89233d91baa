"""Judging a user's own function: against its own program, its reference or its original, and over several calls."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from jitconform import backends
from jitconform.checks import caveats, custom_rules, exceptions, own_truth, ports
from jitconform.checks.references import Twin
from jitconform.checks.subject import Subject, identical
from jitconform.checks.trial import Trial
from jitconform.model import dtypes
from jitconform.model.case import Function
from jitconform.model.result import Blame, Kind, Outcome, Result, divergence
from jitconform.model.run import Arrays, Raised, Returned, Run, Uncompiled
from jitconform.oracle import layout, rules
from jitconform.oracle.comparison import Comparison
from jitconform.oracle.importing import Unimportable
from jitconform.oracle.verdict import verdict

_FROZEN = (
    "tracing froze Python state: two eager calls with the same arguments return other values, and the compiled "
    "function keeps what it saw as it was traced. Pass that state as an argument, or keep it in a variable"
)


def judge(trial: Trial, run: Run) -> Result:
    function, original = trial.function, trial.original
    first, second = function.eager_twice
    is_unsteady = isinstance(first, Returned) and isinstance(second, Returned) and not identical(first, second)
    # A framework's own draws, and kernels that are not deterministic, leave the trace as it is.
    if isinstance(run, Returned) and is_unsteady and function.traces_differ():
        return divergence(Kind.FROZEN_STATE, _FROZEN, Blame.TRACING)
    if not trial.cell.mode:
        return _against_truth(trial, run, original, Twin.of(trial, trial.reference) if trial.reference else None)

    results = function.arrays(first)
    if original:
        own, theirs = layout.in_common(results, original.arrays(original.eager))
        if misshapen := layout.verdict(own, own, theirs, Blame.PORT):
            return misshapen
    twin = Twin.differentiated(trial, trial.reference) if trial.reference else None
    result = _against_truth(trial, run, original and trial.differentiated(original), twin)
    # Differentiating inside a compiled function would compile a given function that does not ask for it.
    if result.outcome in (Outcome.CONFORMS, Outcome.DIFFERS) and (
        why := function.run(function.driver.why_not_compiled)
    ):
        return exceptions.not_compiled(why)
    if trial.reference and twin is None:
        result = replace(result, weaker=result.weaker or "judged without the reference, which has no derivative")
    return _with_custom_rules(trial, result) if trial.comparisons and not trial.resized else result


def with_further_calls(trial: Trial, first: Returned, result: Result) -> Result:
    """A pass, after the other calls that a user would make: a second one, or one that is wrapped in another way."""
    subject, function = trial.subject, trial.function
    if trial.cell.mode:
        if not (function.survey.has_own_derivatives or function.driver.is_wrapped(function.call.function)):
            return result
        outside = trial.differentiated(function, _compiled_primal(trial))
        run = outside.run(outside.driver.as_written)
        if isinstance(run, Raised):
            return caveats.outside_gradient(result, str(run))
        return _also(trial, run, result, "in a gradient taken outside the compiled call")

    again = subject.run(subject.driver.compiled)
    if not isinstance(again, Uncompiled) and not (isinstance(again, Returned) and identical(first, again)):
        result = _also(trial, again, result, "at the second call")
    if result.ok and not trial.resized and (traced := function.run(function.driver.with_numbers_traced)):
        numbers, run = traced
        if isinstance(run, Raised) or not _within_bands(trial, run):
            return caveats.static_numbers(result, numbers, run if isinstance(run, Raised) else None)
    return result


def _also(trial: Trial, run: Run, passed: Result, when: str) -> Result:
    """`passed`, unless another run of the same subject fails."""
    if isinstance(run, Returned) and _within_bands(trial, run):
        return passed
    result = judge(trial, run)
    return passed if result.ok else replace(result, message=f"{result.message} ({when})")


def _within_bands(trial: Trial, run: Returned) -> bool:
    """Whether each element is in the band of the run that passed, or was left open or excused in that."""
    arrays = trial.subject.arrays(run, trial.subject.changed_variables(run, trial.subject.eager))
    for c in (c for c in trial.comparisons if not c.is_indirect):
        if c.path not in arrays or layout.mismatch({c.path: arrays[c.path]}, {c.path: c.got}):
            return False
        if (c.band.rejects(arrays[c.path]) & ~c.unjudged & ~c.band.rejects(c.got)).any():
            return False
    return True


def _compiled_primal(trial: Trial) -> Function:
    """The function under the compiler, with its arrays as the compiled function's arguments."""
    driver, call = trial.function.driver, trial.function.call
    if driver.is_wrapped(call.function) and not (call.jit_compile or trial.case.matmul):
        return driver.inline(call.function) if driver.updates_arguments(call.function) else call.function
    unpack = backends.unpacker([trial.cell.framework])

    def primal(*args: Any, **kwargs: Any) -> Any:
        inlined = driver.inline(call.function)
        return driver.jit(lambda *arrays: call.on(arrays, inlined))(*call.arguments.arrays_in(args, kwargs, unpack))

    return primal


def _with_custom_rules(trial: Trial, result: Result) -> Result:
    """A rule that is not its function's derivative may be a surrogate. Against another truth it explains a failure."""
    is_off_another = not result.ok and result.blame in (Blame.OP, Blame.PORT) and (trial.reference or trial.original)
    if not (result.ok or is_off_another) or not (found := custom_rules.mismatches(trial)):
        return result
    if result.ok:
        return caveats.custom_derivative(result, "; ".join(map(str, found)))
    result = replace(result, message=f"{result.message}; {found[0]}")
    # A port may have its surrogate from its original, and differ for another reason.
    return result if trial.original else own_truth.blamed(result, Blame.RULE)


def _against_truth(trial: Trial, run: Run, original: Subject | None, twin: Twin | None) -> Result:
    subject, standard = trial.subject, original or trial.subject
    if ended := exceptions.compare(
        trial, run, subject.eager, twin.run if twin else original.eager if original else None
    ):
        return ended
    # A port's variables have no counterparts that the harness could pair them with.
    variables = [] if original or trial.cell.mode else subject.changed_variables(subject.eager, run)
    got, eager = subject.arrays(run, variables), subject.arrays(subject.eager, variables)
    try:
        if misshapen := _layout(trial, got, eager, standard, twin, variables):
            return misshapen
        result = _against_program(trial, got, eager, twin, variables)
        if original and result.ok:
            result = ports.judge(trial, original)
    except Unimportable as reason:
        return _against_eager(trial, got, standard.arrays(twin.run if twin else standard.eager, variables), reason)
    theirs = original.imported(()).borrowed if original and result.ok else {}
    return own_truth.with_borrowed(result, {**theirs, **subject.imported(variables).borrowed}, has_twin=bool(twin))


def _layout(
    trial: Trial, got: Arrays, eager: Arrays, standard: Subject, twin: Twin | None, variables: Collection[str]
) -> Result | None:
    """Structure, shapes and dtypes are those of the standard's eager run, or failing that of its program."""
    right, subject = standard.arrays(standard.eager, variables), trial.subject
    if isinstance(standard.eager, Raised):
        program = standard.imported(variables)
        right = {path: program.outputs[path].astype(var.dtype) for path, var in program.program.named_outputs.items()}
    if standard is not subject:
        got, right = layout.in_common(got, right)
    if twin:
        # The twin decides structure and shapes. It runs widened, so it cannot decide dtypes.
        shaped = {p: a.astype(right[p].dtype) if p in right else a for p, a in subject.arrays(twin.run).items()}
        right = {p: a for p, a in right.items() if p not in subject.arrays(subject.eager) and p in eager} | shaped
    found = layout.verdict(got, eager, right, Blame.OP if standard is subject else Blame.PORT)
    if found and found.blame is Blame.COMPILATION:
        with suppress(Unimportable):
            if not layout.mismatch(subject.imported(variables).program.named_outputs, got):
                return replace(found, blame=Blame.TRACING)
    return found


def _against_program(trial: Trial, got: Arrays, eager: Arrays, twin: Twin | None, variables: Collection[str]) -> Result:
    exact = trial.subject.imported(variables).outputs
    standard = (lambda path, band: twin.moved(path, band, exact[path])) if twin else None
    found = own_truth.compare(trial, got, eager, variables, standard)
    trial.comparisons = found = _noting_unselected_branches(trial, found)
    result = verdict(found, trial.arguments.named, Blame.OP)
    if result.ok and not twin:
        return own_truth.changed_by_tracing(trial, found, variables) or result
    if twin and result.worst and result.blame is Blame.COMPILATION:
        at, plain = result.worst, own_truth.without_xla(trial, variables)
        if any(c.path == at.array and c.path in plain and c.band.rejects(plain[c.path])[at.index] for c in found):
            return own_truth.blamed(result, Blame.TRACING)
    return result


def _noting_unselected_branches(trial: Trial, found: list[Comparison]) -> list[Comparison]:
    """A gradient's NaN that eager execution has too, in a function that selects and is itself finite."""
    function = trial.function
    if not (trial.cell.mode and function.survey.selects):
        return found
    arrays = (*trial.arguments.arrays, *function.arrays(function.eager).values())
    if not all(np.isfinite(a).all() for a in arrays if dtypes.is_float(a.dtype)):
        return found
    both = [np.isnan(c.got) & (c.eager is not None and np.isnan(c.eager)) for c in found]
    return [c.noting(rules.UNSELECTED_BRANCH, nan).leaving_out(nan) for c, nan in zip(found, both, strict=True)]


def _against_eager(trial: Trial, got: Arrays, right: Arrays, reason: Unimportable) -> Result:
    """`right` is the reference's result, or the eager one of the function or of its original."""
    if not right:
        return Result(Outcome.INCONCLUSIVE, f"it has no eager run, and its trace cannot be imported: {reason}")
    common = {path: array for path, array in got.items() if path in right}
    shaped = {path: right[path].astype(array.dtype) for path, array in common.items()}
    trial.comparisons = own_truth.against_eager(common, shaped)
    if trial.function.survey.draws_random and not all(np.array_equal(common[p], shaped[p]) for p in common):
        trial.comparisons = [c.noting(rules.RANDOM_STREAMS, c.wrong).leaving_out(c.wrong) for c in trial.comparisons]
    result = verdict(trial.comparisons, trial.arguments.named, Blame.OP)
    blame = Blame.PORT if trial.original else result.blame
    return replace(result, blame=result.blame and blame, weaker=f"its trace cannot be imported: {reason}")
