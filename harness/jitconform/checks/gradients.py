"""Are the derivatives right, when they are compiled?"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from jitconform.backends.protocol import Call
from jitconform.checks import endings
from jitconform.checks.derivative import Derivative
from jitconform.checks.judging import Twin, against_eager, against_program
from jitconform.checks.subject import Subject, arrays_of
from jitconform.checks.trial import Trial, as_case_error
from jitconform.model import dtypes
from jitconform.model.arguments import named_leaves
from jitconform.model.case import Function
from jitconform.model.dtypes import Array
from jitconform.model.errors import CaseError, NotApplicable
from jitconform.model.result import Blame, Outcome, Result, divergence
from jitconform.model.run import Arrays, Raised, Returned
from jitconform.oracle import layout
from jitconform.oracle.evaluation import Arithmetic, Evaluation, Noise
from jitconform.program.derivatives import DifferentiatingRecorder
from jitconform.program.program import Program


def check(trial: Trial) -> Result:
    if not trial.case.portable:
        return _native(trial)
    subject, derivative = differentiated(trial)
    return against_program(trial, subject, _recorded(derivative, trial.case.functions[trial.cell.framework]))


def differentiated(trial: Trial) -> tuple[Subject, Derivative]:
    """The derivative of a portable function, as a subject of its own."""
    derivative = _derivative(trial, {}, trial.program.outputs)
    return _differentiated(trial.subject, derivative, ()), derivative


def _native(trial: Trial) -> Result:
    subject, original = trial.subject, trial.original
    for each in filter(None, (subject, original)):
        if isinstance(each.eager, Raised):
            raise NotApplicable(f"the function raises, so it has no derivative: {each.eager}")
    results = arrays_of(subject.eager)
    if original:
        results = layout.without_lone_zeros(results, theirs := arrays_of(original.eager))
        if found := layout.mismatch(results, layout.without_lone_zeros(theirs, results)):
            return divergence(*found, Blame.PORT)

    derivative, variables = of_native(trial, results)
    twin = _twin(trial, derivative, subject) if trial.case.reference and not variables else None
    finite = all(np.isfinite(a).all() for a in (*trial.arguments.arrays, *results.values()) if dtypes.is_float(a.dtype))
    result = against_eager(
        trial,
        _differentiated(subject, derivative, variables),
        original and _differentiated(original, derivative, ()),
        twin,
        has_branches=finite and subject.survey.selects,
    )
    # Differentiating inside a compiled function would compile a given function that does not ask for it.
    if result.outcome in (Outcome.CONFORMS, Outcome.DIFFERS) and (reason := subject.why_not_compiled()):
        return endings.not_compiled(reason)
    if trial.case.reference and twin is None:
        return replace(result, weaker=result.weaker or "judged without the reference, which has no derivative")
    return result


def of_native(trial: Trial, results: Arrays) -> tuple[Derivative, tuple[str, ...]]:
    """The derivative of a native function that returned `results`, and the variables that it covers."""
    subject = trial.subject
    # A port's variables have no counterparts that the harness could pair them with.
    variables = () if trial.original or trial.case.wrt is not None else subject.survey.trainable
    return _derivative(trial, {name: subject.initial_state[name] for name in variables}, results), variables


def _derivative(trial: Trial, variables: Arrays, results: Mapping[str, layout.Shaped]) -> Derivative:
    assert trial.cell.mode is not None
    positions = trial.case.differentiated(trial.cell.dtype)
    results = {path: array for path, array in results.items() if trial.case.differentiates(array.dtype)}
    return Derivative.of(trial.cell.mode, trial.arguments, positions, variables, results, trial.rng)


def _differentiated(subject: Subject, derivative: Derivative, variables: Sequence[str]) -> Subject:
    driver, handles = subject.driver, [subject.survey.variables[name] for name in variables]
    function = derivative.function(driver, driver.inline(subject.call.function), driver.named_leaves, handles)
    return Subject(driver, Call(function, derivative.arguments, subject.call.wide), subject.survey, derivative.names)


def _recorded(derivative: Derivative, portable: Function) -> Program:
    recorder = DifferentiatingRecorder()
    function = derivative.function(recorder, recorder.native(portable), named_leaves)
    program = as_case_error(lambda: recorder.record(function, derivative.arguments))
    return replace(program, outputs=dict(zip(derivative.names, program.outputs.values(), strict=True)))


def _twin(trial: Trial, derivative: Derivative, subject: Subject) -> Twin | None:
    """The reference's own derivative, if it is written in NumPy calls that the catalogue has."""
    reference = trial.case.reference
    assert reference is not None
    # NumPy has no stop_gradient, so a function that uses one is meant to disagree with its twin.
    if subject.survey.stops_gradient:
        return None
    try:
        program = _recorded(derivative, lambda xp, *args, **kwargs: reference(*args, **kwargs))
    except (CaseError, NotApplicable):
        return None

    def evaluate(arrays: Sequence[Array]) -> Arrays:
        narrow = [a.dtype for a in arrays] == [node.dtype for node in program.inputs] and not program.needs_64_bits
        arithmetic = Arithmetic(bounded=False, noise=Noise.ROUNDED if narrow else None)
        return Evaluation(program, arrays, arithmetic, trial.rng).outputs

    return Twin(Returned(evaluate([dtypes.widen(a) for a in derivative.arguments.arrays])), evaluate)
