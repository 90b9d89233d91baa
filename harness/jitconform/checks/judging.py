"""The one judge. It compares a compiled run with its truth, wherever the run was made and whatever the function is."""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from jitconform.checks import caveats, compile_only, exceptions, gradients, ports, tracing, truth
from jitconform.checks.references import Reference
from jitconform.checks.subject import Subject
from jitconform.checks.trial import Trial
from jitconform.checks.truth import Compared
from jitconform.model import memory
from jitconform.model.case import Contract, PortableCase
from jitconform.model.faults import Blame, Distance, Element
from jitconform.model.result import COMPILE_ONLY, Outcome, Result
from jitconform.model.run import Arrays, Phase, Raised, Returned, Run, Uncompiled
from jitconform.oracle import layout
from jitconform.oracle.band import Band
from jitconform.oracle.comparison import Comparison
from jitconform.oracle.noting import Unimportable
from jitconform.oracle.verdict import verdict


@dataclass(frozen=True)
class Judgement:
    result: Result
    """The policy has not been applied yet, so its gaps have not changed its outcome."""
    compared: Compared = field(default_factory=lambda: Compared([]))

    @property
    def comparisons(self) -> Sequence[Comparison]:
        """There is one comparison for each array, or none if the check ended before it compared values."""
        return self.compared.comparisons


def judge(trial: Trial, run: Run | Uncompiled) -> Judgement:
    """Judge a compiled run of the trial's subject. It makes whatever uncompiled runs it needs."""
    if isinstance(run, Uncompiled):
        return Judgement(exceptions.not_compiled(run.reason))
    if check := _WITHOUT_VALUES.get(trial.cell.check):
        return Judgement(check(trial, run))
    return (_invalid if trial.cell.check == "invalid" else _values)(trial, run)


def _values(trial: Trial, run: Run) -> Judgement:
    """Judge the values or the derivatives, along with their shapes and dtypes, and whether the call should raise."""
    if isinstance(run, Returned):
        memory.require_room((array.shape for array in run.arrays.values()), "results")
        # A model's first call has shown whether it keeps state in Python.
        if not trial.eager_run and (frozen := tracing.frozen_state(trial.function)):
            return Judgement(frozen)
    ports.require_one_framework(trial)
    if misshapen := ports.other_layout(trial):
        return Judgement(misshapen)
    original = trial.original and (trial.differentiated(trial.original) if trial.cell.mode else trial.original)
    reference = Reference.of(trial)
    judgement = _against_truth(trial, run, original, reference)
    result, comparisons = judgement.result, judgement.comparisons
    if trial.cell.mode and comparisons:
        # Differentiating inside a compiled function would compile a given function that does not ask for it.
        function = trial.function
        if result.ok and function.call.native and (why := function.run(function.driver.why_not_compiled)):
            return Judgement(exceptions.not_compiled(why))
        result = gradients.examined(trial, result, judgement.compared, has_reference=bool(reference))
    if result.accuracy and result.accuracy.profile and not trial.is_elementwise:
        result = replace(result, accuracy=replace(result.accuracy, profile=()))
    if comparisons:
        result = exceptions.noting_a_missing_kernel(trial, replace(result, matmul=trial.matmul))
    result = replace(result, has_reference=True) if trial.reference and not result.ok else result
    return Judgement(result.with_gaps(*caveats.of(trial, run, result, comparisons)), judgement.compared)


def _against_truth(trial: Trial, run: Run, original: Subject | None, reference: Reference | None) -> Judgement:
    subject, eager_run = trial.subject, trial.eager_beside(run)
    due = reference.run if reference else original.any_run if original else None
    if trial.is_portable and isinstance(run, Raised):
        # A portable program never raises, so only eager execution can say that an error is expected.
        due = Returned({})
    if ended := exceptions.compare(trial, run, eager_run, due):
        ports.require_a_working_original(trial, ended)
        return Judgement(ended.blaming(Blame.PORT) if reference and ended.blame is Blame.OP else ended)
    # A port's variables have no counterparts that the harness could pair them with.
    variables = [] if original or trial.cell.mode else subject.changed_variables(eager_run, run)
    got, eager = subject.arrays(run, variables), subject.arrays(eager_run, variables)
    try:
        if misshapen := _layout(trial, got, eager, original or subject, reference, variables):
            return Judgement(misshapen)
        compared = truth.compare(trial, got, eager, variables, reference)
        if compared.failed and compared.failed.is_proof:
            return Judgement(_of_a_wrong_piece(trial, compared.comparisons[0]), compared)
        result = verdict(compared.comparisons, trial.arguments.named, Blame.OP, trial.demands, compared.cuts)
        result = tracing.examined(trial, result, compared, variables, has_reference=bool(reference))
        if reference and not result.ok:
            result = _off_its_reference(result, truth.as_a_whole(trial, got, eager, variables, None).comparisons)
        if original and result.ok:
            result, compared = ports.judge_port(trial, original, compared)
        if result.ok and not trial.case.is_catalogued:
            result = replace(result, distance=_distance(trial, compared))
    except Unimportable as reason:
        right = (original or subject).arrays(due or eager_run, variables)
        compared = truth.compare_without_a_program(trial, got, right, reason)
        found = [c.with_eager(eager.get(c.path)) for c in compared.comparisons]
        result = verdict(found, trial.arguments.named, Blame.PORT if due else Blame.OP, trial.demands)
    return Judgement(result.with_gaps(*compared.gaps), compared)


def _distance(trial: Trial, compared: Compared) -> Distance | None:
    """Return the distance from the exact result.

    A quantised model is evaluated once more for this. Its pieces used the compiled run's integers, and the exact
    computation rounds to others.
    """
    imported = compared.imported
    if not (trial.case.usage and imported and compared.cuts and imported.is_quantised):
        return compared.distance
    if trial.cell.mode or trial.resized or imported.drawn or trial.function.trace_info.writes_variables:
        return None
    try:
        exact = trial.subject.evaluated(imported.options).outputs
    except Unimportable:  # With other integers it may take a path that raises.
        return None
    arrays = (c for c in compared.as_a_whole if exact[c.path].shape == c.got.shape)
    found = [Comparison.of(c.path, Band(exact[c.path], c.band.dtype), c.got, c.eager) for c in arrays]
    return replace(compared, as_a_whole=found).distance


def _off_its_reference(result: Result, with_own_program: Sequence[Comparison]) -> Result:
    """Blame the framework only where the compiled run also differs from the function's own trace in float64."""
    own = {c.path: c for c in with_own_program}

    def blame(at: Element, before: Blame | None) -> Blame | None:
        if before is Blame.TRACING or (c := own.get(at.array)) is None:
            return before
        if not c.wrong[at.index]:
            return Blame.PORT
        return Blame.OP if c.eager is None or c.band.rejects(c.eager)[at.index] else Blame.COMPILATION

    return result.blaming_each(blame)


def _of_a_wrong_piece(trial: Trial, piece: Comparison) -> Result:
    """Return the failure of a wrong piece. It names no arguments, and blames nobody unless eager kernels ran it too."""
    result = verdict([piece], {}, Blame.OP, trial.demands)
    return result.blaming(None) if piece.eager is None else result


def _layout(
    trial: Trial, got: Arrays, eager: Arrays, baseline: Subject, reference: Reference | None, variables: Collection[str]
) -> Result | None:
    """Return a failure if the pytree, shapes or dtypes differ from those of `baseline`, run eagerly or else traced."""
    subject = trial.subject
    if trial.is_portable:
        return layout.verdict(got, eager, trial.truth.named_outputs, Blame.OP)
    if baseline.has_eager_run and isinstance(baseline.eager, Returned):
        right = baseline.arrays(baseline.eager, variables)
    else:
        right = baseline.imported(variables).results
        eager = subject.without_xla(variables) if layout.mismatch(got, right) and not eager else eager
    if baseline is not subject:
        got, right = layout.in_common(got, right)
    if reference:
        # The reference decides structure and shapes. It runs in float64, so it cannot decide dtypes.
        shaped = {p: a.astype(right[p].dtype) if p in right else a for p, a in subject.arrays(reference.run).items()}
        right = {p: a for p, a in right.items() if p not in subject.arrays(subject.eager) and p in eager} | shaped
    found = layout.verdict(got, eager, right, Blame.OP if baseline is subject and not reference else Blame.PORT)
    if found and found.blame is Blame.COMPILATION:
        with suppress(Unimportable):
            if not layout.mismatch(subject.imported(variables).program.named_outputs, got):
                return replace(found, blame=Blame.TRACING)
    return found


def _compiled(trial: Trial, run: Run) -> Result:
    """Was the call really compiled?"""
    subject = trial.subject
    if isinstance(run, Raised) and run.phase is not Phase.RUN:
        result = exceptions.compare(trial, run, trial.eager_beside(run), None)
        assert result is not None
        return result
    reason = subject.run(lambda call: subject.driver.why_not_compiled(call, thorough=True))
    return exceptions.not_compiled(reason) if reason else Result(Outcome.CONFORMS)


def _lowering(trial: Trial, run: Run) -> Result:
    """Does the function lower for CUDA? That needs no GPU, and finds ops that a release can only run on the CPU."""
    if isinstance(run, Returned):
        return Result(Outcome.CONFORMS)
    anywhere = trial.subject.driver.inspector.refusal_to_lower(trial.subject.call, "cpu")
    if anywhere is None:
        return exceptions.unsupported(run)
    if anywhere.missing_op:
        return exceptions.with_error(Result(Outcome.UNDEFINED, str(anywhere)), anywhere)
    # That fault is reported once, by the cell that runs it.
    return caveats.skipped(f"it does not lower for the CPU either: {anywhere}")


def _invalid(trial: Trial, run: Run) -> Judgement:
    """Does an op do with invalid inputs what its framework promises?"""
    assert isinstance(trial.case, PortableCase)
    contracts, cell = trial.case.contracts, trial.cell
    contract = contracts.get(f"{cell.framework}-{cell.device}", contracts[cell.framework])
    if contract is not Contract.DEFINED:
        return Judgement(exceptions.on_invalid_input(trial, run, contract))
    found = _values(trial, run)
    return replace(found, result=replace(found.result, observed="invented" if found.result.error else "returned"))


_WITHOUT_VALUES: dict[str, Callable[[Trial, Run], Result]] = {
    "compiled": _compiled,
    "lowering": _lowering,
    COMPILE_ONLY: compile_only.judge_compile,
    "refusal": exceptions.expected_refusal,
    "errors": exceptions.expected_error,
}
