"""Judging a compiled run, wherever it was made."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from jitconform.checks import caveats, compile_only, exceptions, intercepted, native
from jitconform.checks.trial import Trial
from jitconform.model import memory
from jitconform.model.case import Contract, PortableCase
from jitconform.model.dtypes import Array
from jitconform.model.result import COMPILE_ONLY, Blame, Outcome, Result
from jitconform.model.run import Arrays, Phase, Raised, Returned, Run, Uncompiled
from jitconform.ops.op import Op
from jitconform.oracle import layout, residuals
from jitconform.oracle.comparison import Comparison, any_wrong
from jitconform.oracle.derived import DerivedOracle
from jitconform.oracle.verdict import verdict
from jitconform.program.program import Form, Program


def judge(trial: Trial, run: Run | Uncompiled) -> Result:
    """The verdict on a compiled run of the trial's subject. It makes whatever uncompiled runs it needs."""
    trial.comparisons = ()
    if isinstance(run, Uncompiled):
        return exceptions.not_compiled(run.reason)
    return _CHECKS[trial.cell.check](trial, run)


def compare(trial: Trial, got: Arrays, eager: Arrays) -> list[Comparison]:
    """The arrays of a portable function's result or derivative, each held against its band."""
    case, cell = trial.case, trial.cell
    assert isinstance(case, PortableCase)
    program, arrays = _truth(trial)
    one_call = case.single_op and not cell.mode and len(program.steps) == 1
    if one_call and isinstance(op := program.steps[0].op, Op) and op.factors:
        return residuals.compare(program, arrays, got, eager)
    oracle = DerivedOracle(
        program,
        arrays,
        trial.rng,
        one_call,
        bool(cell.mode),
        case.tolerance,
        trial.has_tf32,
        case.single_op,
        on_gpu=cell.device == "gpu",
    )
    return oracle.compare(got, eager)


def _truth(trial: Trial) -> tuple[Program, Sequence[Array]]:
    if trial.cell.mode:
        return trial.derivative_program, trial.derivative.arguments.arrays
    return trial.program, trial.arguments.arrays


def _values(trial: Trial, run: Run) -> Result:
    """Are the values right? Shape, dtype, and raising against returning come with it. So it is for derivatives."""
    if isinstance(run, Returned):
        memory.require_room((array.shape for array in run.arrays.values()), "results")
    if isinstance(trial.case, PortableCase):
        result = _portable(trial, run)
    else:
        result = (intercepted if trial.function.is_replayed else native).judge(trial, run)
    if result.accuracy and result.accuracy.profile and not _is_elementwise(trial):
        result = replace(result, accuracy=replace(result.accuracy, profile=()))
    return caveats.noted(trial, replace(result, matmul=trial.matmul) if trial.comparisons else result)


def _portable(trial: Trial, run: Run) -> Result:
    case, subject = trial.case, trial.subject
    assert isinstance(case, PortableCase)
    repeats = (case.single_op or trial.screening) and subject.driver.compiles_eager_ops and isinstance(run, Returned)
    eager = None if repeats else subject.eager
    # The reference returns whatever the input, so only eager execution can say that an error is due.
    if ended := exceptions.compare(trial, run, eager, Returned({}) if isinstance(run, Raised) else None):
        return ended
    got, eagerly = subject.arrays(run), subject.arrays(eager)
    if misshapen := layout.verdict(got, eagerly, _truth(trial)[0].named_outputs, Blame.OP):
        return misshapen
    comparisons = compare(trial, got, eagerly)
    if repeats and (trial.screening or trial.cell.mode or case.presentation) and any_wrong(comparisons):
        # That was more than the plain call, so it takes an eager run to say who is at fault.
        eagerly = subject.arrays(subject.eager)
        comparisons = [c.with_eager(eagerly.get(c.path)) for c in comparisons]
    trial.comparisons = comparisons
    return verdict(comparisons, trial.arguments.named, Blame.OP, single_op=case.single_op)


def _is_elementwise(trial: Trial) -> bool:
    """Whether an element of the result depends on one element of each argument, so that a profile means something."""
    if not isinstance(trial.case, PortableCase):
        return False
    return all(
        step.op.elementwise if isinstance(step.op, Op) else step.op is Form.CONSTANT for step in trial.program.steps
    )


def _compiled(trial: Trial, run: Run) -> Result:
    """Was the call really compiled?"""
    subject = trial.subject
    if isinstance(run, Raised) and run.phase is not Phase.RUN:
        result = exceptions.compare(trial, run, subject.eager, None)
        assert result is not None
        return result
    reason = subject.run(lambda call: subject.driver.why_not_compiled(call, thorough=True))
    return exceptions.not_compiled(reason) if reason else Result(Outcome.CONFORMS)


def _lowering(trial: Trial, run: Run) -> Result:
    """Does the function lower for CUDA? That needs no GPU, and finds ops that a release can only run on the CPU."""
    if isinstance(run, Returned):
        return Result(Outcome.CONFORMS)
    anywhere = trial.subject.driver.refusal_to_lower(trial.subject.call, "cpu")
    if anywhere is None:
        return exceptions.unsupported(run)
    if anywhere.missing_op:
        return exceptions.with_error(Result(Outcome.UNDEFINED, str(anywhere)), anywhere)
    # That fault is reported once, by the cell that runs it.
    return Result(Outcome.SKIPPED, f"it does not lower for the CPU either: {anywhere}")


def _invalid(trial: Trial, run: Run) -> Result:
    """Does an op do with invalid inputs what its framework promises?"""
    assert isinstance(trial.case, PortableCase)
    contracts, cell = trial.case.contracts, trial.cell
    contract = contracts.get(f"{cell.framework}-{cell.device}", contracts[cell.framework])
    if contract is not Contract.DEFINED:
        return exceptions.on_invalid_input(trial, run, contract)
    result = _values(trial, run)
    return replace(result, observed="invented" if result.error else "returned")


_CHECKS: dict[str, Callable[[Trial, Run], Result]] = {
    "compiled": _compiled,
    "values": _values,
    "gradients": _values,
    "invalid": _invalid,
    "lowering": _lowering,
    COMPILE_ONLY: compile_only.judge,
    "refusal": exceptions.expected_refusal,
    "errors": exceptions.expected_error,
}
