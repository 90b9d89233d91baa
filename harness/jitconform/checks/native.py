"""Judging a user's own function: against its reference, its original or its uncompiled runs, and over several calls."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jitconform import backends
from jitconform.checks import caveats, exceptions
from jitconform.checks.subject import Subject, identical
from jitconform.checks.trial import Trial
from jitconform.model import dtypes
from jitconform.model.case import Function
from jitconform.model.dtypes import Array
from jitconform.model.errors import CaseError, NotApplicable
from jitconform.model.nests import named_leaves
from jitconform.model.result import Blame, Kind, Outcome, Result, divergence
from jitconform.model.run import Arrays, Phase, Raised, Returned, Run, Uncompiled
from jitconform.oracle import layout
from jitconform.oracle.evaluation import Arithmetic, Evaluation, Noise
from jitconform.oracle.measured import MeasuredOracle
from jitconform.oracle.probes import Evaluator
from jitconform.oracle.verdict import verdict

_PROGRAMMING_ERRORS = ("AttributeError", "NameError", "TypeError")
_FROZEN = (
    "tracing froze Python state: two eager calls with the same arguments return other values, and the compiled "
    "function keeps what it saw as it was traced. Pass that state as an argument, or keep it in a variable"
)


@dataclass(frozen=True)
class _Twin:
    """A `reference`, or its derivative: a truth that owes nothing to the framework."""

    run: Run
    """On the widened arguments."""
    evaluate: Evaluator


def judge(trial: Trial, run: Run) -> Result:
    function, original = trial.function, trial.original
    first, second = function.eager_twice
    is_unsteady = isinstance(first, Returned) and isinstance(second, Returned) and not identical(first, second)
    # A framework's own draws, and kernels that are not deterministic, leave the trace as it is.
    if isinstance(run, Returned) and is_unsteady and function.traces_differ():
        return divergence(Kind.FROZEN_STATE, _FROZEN, Blame.TRACING)
    if not trial.cell.mode:
        return _against_truth(trial, run, original, _twin(trial, trial.reference) if trial.reference else None)

    results = function.arrays(first)
    if original:
        own, theirs = layout.in_common(results, original.arrays(original.eager))
        if misshapen := layout.verdict(own, own, theirs, Blame.PORT):
            return misshapen
    twin = _differentiated_twin(trial, trial.reference) if trial.reference else None
    finite = all(np.isfinite(a).all() for a in (*trial.arguments.arrays, *results.values()) if dtypes.is_float(a.dtype))
    result = _against_truth(
        trial, run, original and trial.differentiated(original), twin, has_branches=finite and function.survey.selects
    )
    # Differentiating inside a compiled function would compile a given function that does not ask for it.
    if result.outcome in (Outcome.CONFORMS, Outcome.DIFFERS) and (
        why := function.run(function.driver.why_not_compiled)
    ):
        return exceptions.not_compiled(why)
    if trial.reference and twin is None:
        return replace(result, weaker=result.weaker or "judged without the reference, which has no derivative")
    return result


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
    for c in trial.comparisons:
        if c.path not in arrays or layout.mismatch({c.path: arrays[c.path]}, {c.path: c.got}):
            return False
        if (c.band.rejects(arrays[c.path]) & ~c.unjudged & ~c.band.rejects(c.got)).any():
            return False
    return True


def _compiled_primal(trial: Trial) -> Function:
    """The function under the compiler, with its arrays as the compiled function's arguments."""
    driver, call = trial.function.driver, trial.function.call
    if driver.is_wrapped(call.function) and not call.jit_compile:
        return driver.inline(call.function) if driver.updates_arguments(call.function) else call.function
    unpack = backends.unpacker([trial.cell.framework])

    def primal(*args: Any, **kwargs: Any) -> Any:
        inlined = driver.inline(call.function)
        return driver.jit(lambda *arrays: call.on(arrays, inlined))(*call.arguments.arrays_in(args, kwargs, unpack))

    return primal


def _against_truth(
    trial: Trial, run: Run, original: Subject | None, twin: _Twin | None, *, has_branches: bool = False
) -> Result:
    subject = trial.subject
    if ended := exceptions.compare(
        trial, run, subject.eager, twin.run if twin else original.eager if original else None
    ):
        return ended
    # A port's variables have no counterparts that the harness could pair them with.
    variables = [] if original or trial.cell.mode else subject.changed_variables(subject.eager, run)
    got, eager, standard = subject.arrays(run, variables), subject.arrays(subject.eager, variables), original or subject
    baseline = standard.baseline(variables)
    if isinstance(standard.eager, Raised):
        baseline = baseline.emulated_by(twin.evaluate if twin else baseline.eager, like=got)
        if not baseline.result:
            return Result(Outcome.INCONCLUSIVE, f"there is no eager run to compare with: {standard.eager}")

    eagerly_too, right = Blame.PORT if original else Blame.OP, baseline.result
    if original:
        got, right = layout.in_common(got, right)
        baseline = replace(baseline, result=right)
    if twin:
        # The twin decides structure and shapes. It runs widened, so it cannot decide dtypes.
        shaped = {p: a.astype(right[p].dtype) if p in right else a for p, a in subject.arrays(twin.run).items()}
        right = {p: a for p, a in right.items() if p not in subject.arrays(subject.eager) and p in eager} | shaped
    if misshapen := layout.verdict(got, eager, right, eagerly_too):
        return misshapen
    if twin and layout.mismatch(baseline.result, right):
        baseline = baseline.emulated_by(twin.evaluate, like=got)

    oracle = MeasuredOracle(
        baseline,
        trial.rng,
        twin.evaluate if twin else None,
        port=subject.baseline(variables) if original else None,
        gradient=trial.cell.mode is not None,
        has_branches=has_branches,
        tolerance=trial.case.tolerance,
    )
    comparisons, is_weaker = oracle.compare(got, eager)
    trial.comparisons = comparisons
    result = verdict(comparisons, trial.arguments.named, eagerly_too)
    if not is_weaker:
        return result
    widens = any(dtypes.can_widen(array.dtype) for array in (*trial.arguments.arrays, *got.values()))
    cause = "in float64 the function fails, narrows or changes" if widens else "no argument can be widened"
    return replace(result, weaker=f"judged against eager execution in the same dtype: {cause}")


def _twin(trial: Trial, reference: Function) -> _Twin:
    def run(arrays: Sequence[Array]) -> Run:
        args, kwargs = trial.arguments.rebuild([array.copy() for array in arrays])
        try:
            with trial.function.kept():
                result = reference(*args, **kwargs)
        except Exception as error:
            return Raised.of(error, Phase.RUN)
        leaves = named_leaves(result, backends.unpacker(trial.cell.frameworks))
        return Returned({path: np.asarray(leaf) for path, leaf in leaves.items()})

    wide = run([dtypes.widen(array) for array in trial.arguments.arrays])
    if isinstance(wide, Raised) and wide.error in _PROGRAMMING_ERRORS:
        raise CaseError(f"the reference raises {wide}")
    return _Twin(wide, lambda arrays: trial.function.arrays(run(arrays)))


def _differentiated_twin(trial: Trial, reference: Function) -> _Twin | None:
    """The reference's own derivative, if it is written in NumPy calls that the catalogue has."""
    # NumPy has no stop_gradient, so a function that uses one is meant to disagree with its twin.
    if trial.function.survey.stops_gradient:
        return None
    try:
        program = trial.recorded_derivative(lambda xp, *args, **kwargs: reference(*args, **kwargs))
    except (CaseError, NotApplicable):
        return None

    def evaluate(arrays: Sequence[Array]) -> Arrays:
        narrow = [a.dtype for a in arrays] == [var.dtype for var in program.inputs] and not program.needs_64_bits
        arithmetic = Arithmetic(bounded=False, noise=Noise.ROUNDED if narrow else None)
        return Evaluation(program, arrays, arithmetic, trial.rng).outputs

    return _Twin(Returned(evaluate([dtypes.widen(a) for a in trial.derivative.arguments.arrays])), evaluate)
