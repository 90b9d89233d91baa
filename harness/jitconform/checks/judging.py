"""Running a subject and handing its arrays to the right oracle. Values and gradients share this."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from jitconform.checks import endings
from jitconform.checks.subject import Subject, arrays_of
from jitconform.checks.trial import Trial
from jitconform.model import dtypes
from jitconform.model.dtypes import Array
from jitconform.model.errors import NotApplicable
from jitconform.model.result import Blame, Outcome, Result, divergence
from jitconform.model.run import Arrays, Raised, Returned, Run
from jitconform.oracle import layout, residuals
from jitconform.oracle.comparison import Comparison, any_wrong
from jitconform.oracle.derived import DerivedOracle
from jitconform.oracle.measured import MeasuredOracle
from jitconform.oracle.probes import Evaluator
from jitconform.oracle.verdict import verdict
from jitconform.program.program import Program


@dataclass(frozen=True)
class Twin:
    """An independent truth for a native function."""

    run: Run
    evaluate: Evaluator


def against_program(trial: Trial, subject: Subject, program: Program) -> Result:
    compiled = subject.compiled()
    spared = trial.case.single_op or trial.screening
    repeats = spared and subject.driver.compiles_eager_ops and isinstance(compiled, Returned)
    eager = None if repeats else subject.eager
    # The reference returns whatever the input, so only eager execution can say that an error is due.
    truth = Returned({}) if isinstance(compiled, Raised) else None
    if ended := endings.settle(trial, compiled, eager, truth):
        return ended
    assert isinstance(compiled, Returned)
    if misshapen := _layout(compiled.arrays, arrays_of(eager), program.outputs, Blame.OP):
        return misshapen
    comparisons = _compare(trial, program, subject.call.arguments.arrays, compiled.arrays, arrays_of(eager))
    if repeats and (trial.screening or trial.cell.mode or trial.case.presentation) and any_wrong(comparisons):
        # That was more than the plain call, so it takes an eager run to say who is at fault.
        return verdict(_with_eager(comparisons, arrays_of(subject.eager)), trial.arguments.named, Blame.OP)
    return verdict(comparisons, trial.arguments.named, Blame.OP)


def _compare(trial: Trial, program: Program, arrays: Sequence[Array], got: Arrays, eager: Arrays) -> list[Comparison]:
    gradient = trial.cell.mode is not None
    one_call = trial.case.single_op and not gradient and len({id(step.operands) for step in program.steps}) == 1
    if one_call and (op := program.steps[0].op) and op.factors:
        return residuals.compare(program, arrays, got, eager)
    oracle = DerivedOracle(program, arrays, trial.rng, one_call, gradient, trial.case.tolerance, trial.cell.tf32)
    return oracle.compare(got, eager)


def _with_eager(comparisons: list[Comparison], eager: Arrays) -> list[Comparison]:
    return [replace(c, eager=Comparison.of(c.path, c.band, c.got, eager.get(c.path)).eager) for c in comparisons]


def against_eager(
    trial: Trial, subject: Subject, original: Subject | None, twin: Twin | None, *, has_branches: bool = False
) -> Result:
    eager, compiled = subject.eager, subject.compiled()
    truth = twin.run if twin else original.eager if original else None
    if ended := endings.settle(trial, compiled, eager, truth):
        return ended
    assert isinstance(compiled, Returned)
    standard = original or subject
    witness = standard.witness()
    if isinstance(standard.eager, Raised):
        witness = witness.emulated_by(twin.evaluate if twin else witness.eager, like=compiled.arrays)
        if not witness.result:
            return Result(Outcome.INCONCLUSIVE, f"there is no eager run to compare with: {standard.eager}")

    eagerly_too = Blame.PORT if original else Blame.OP
    got, right = compiled.arrays, witness.result
    if original:
        got, right = layout.without_lone_zeros(got, right), layout.without_lone_zeros(right, got)
        witness = replace(witness, result=right)
    if twin:
        # The twin decides structure and shapes. It runs widened, so it cannot decide dtypes.
        shaped = {p: a.astype(right[p].dtype) if p in right else a for p, a in arrays_of(twin.run).items()}
        right = {p: a for p, a in right.items() if p.startswith("variable ")} | shaped
    if misshapen := _layout(got, arrays_of(eager), right, eagerly_too):
        return misshapen
    if twin and layout.mismatch(witness.result, right):
        witness = witness.emulated_by(twin.evaluate, like=compiled.arrays)

    oracle = MeasuredOracle(
        witness,
        trial.rng,
        twin.evaluate if twin else None,
        port=subject.witness() if original else None,
        gradient=trial.cell.mode is not None,
        has_branches=has_branches,
        tolerance=trial.case.tolerance,
    )
    comparisons, is_weaker = oracle.compare(got, arrays_of(eager))
    result = verdict(comparisons, trial.arguments.named, eagerly_too)
    return replace(result, weaker=_why_weaker(trial)) if is_weaker else result


def _layout(got: Arrays, eager: Arrays, right: Mapping[str, layout.Shaped], eagerly_too: Blame) -> Result | None:
    if not got and not right:
        raise NotApplicable("the function returns no array and changes no variable")
    if found := layout.mismatch(got, right):
        return divergence(*found, eagerly_too if layout.mismatch(eager, right) else Blame.COMPILATION)
    return None


def _why_weaker(trial: Trial) -> str:
    widens = any(dtypes.can_widen(array.dtype) for array in trial.arguments.arrays)
    cause = "in float64 the function fails, narrows or changes" if widens else "no argument can be widened"
    return f"judged against eager execution in the same dtype: {cause}"
