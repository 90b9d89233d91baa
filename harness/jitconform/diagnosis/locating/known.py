"""Listing the known faults of a function's ops, and deciding whether one of them is why the function fails."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from jitconform import checks
from jitconform.checks.trial import Trial
from jitconform.diagnosis.locating import piece
from jitconform.diagnosis.locating.operands import Operands
from jitconform.ledger import by_op
from jitconform.ledger.by_op import OpFault
from jitconform.model import dtypes
from jitconform.model.arguments import Arguments
from jitconform.model.case import Cell, PortableCase
from jitconform.model.dtypes import Array
from jitconform.model.faults import Kind
from jitconform.model.findings import KnownFault, Severity, rank
from jitconform.model.gaps import Caveat, Effect, Gap
from jitconform.model.place import Place
from jitconform.ops import CATALOGUE
from jitconform.ops.op import Op
from jitconform.oracle.arithmetic import Arithmetic
from jitconform.oracle.comparison import Comparison
from jitconform.oracle.derived import DerivedOracle
from jitconform.oracle.evaluation import Evaluation, values_at
from jitconform.oracle.importing import ImportOptions
from jitconform.oracle.noting import Site
from jitconform.program.program import Form, Program, Step, Var

_RESHAPING = ("broadcast_to", "reshape", "stored")
_TRIES_EACH, _TRIES = 4, 24
"""The most steps that are compiled on their own: for one ledger entry, and in total."""


@dataclass(frozen=True)
class _Suspect:
    fault: OpFault
    step: Step
    alone: Program
    """The step, with its constants and the op that feeds it."""

    @property
    def known(self) -> KnownFault:
        return _known(self.fault, self.step.place)


def _known(fault: OpFault, place: Place | None) -> KnownFault:
    entry, inputs = fault.entry, by_op.inputs_in_words(fault.entry)
    op = " of ".join([fault.ops[0], *fault.feeders[:1]])
    return KnownFault(entry.name, op, entry.reason, inputs, entry.upstream, place, entry.severity, entry.way_round)


def of_derivative(cell: Cell, gaps: Sequence[Gap]) -> tuple[KnownFault, ...]:
    """Return the known fault of the op that was found to make a gradient wrong or NaN, if it has one.

    Finite differences cannot see rounding, so an entry about lost digits does not explain a wrong gradient. Such
    entries are recognised by their severity, which is major or cosmetic.
    """
    labels = "gradients", cell.framework, cell.device, dtypes.name(cell.dtype)
    for gap in (gap for gap in gaps if gap.effect is Effect.FAILS):
        kind = Kind.NAN_INVENTED if gap.name == Caveat.GRADIENT_NAN else Kind.INACCURATE
        for op in gap.what:
            # An entry that names the dtype or the mode is more specific than a general one, so it is tried first.
            for fault in sorted(by_op.built_in().get(op, ()), key=lambda each: -len(each.labels + each.variant)):
                modes = [label for label in fault.variant.split("-") if label in ("reverse", "forward")]
                is_of_rounding = kind is Kind.INACCURATE and fault.entry.severity in (Severity.MAJOR, Severity.COSMETIC)
                fits = fault.labels.startswith("gradients") and "-".join(modes) in ("", cell.mode)
                if fits and fault.reaches(*labels) and kind in fault.entry.kinds and not is_of_rounding:
                    return (_known(fault, None),)
    return ()


def of_ops(trial: Trial, judgement: checks.Judgement | None = None, *, at_extremes: bool = False) -> list[KnownFault]:
    """Return each known fault that the function's operands could trigger under the cell's check, at its first step.

    Args:
        judgement: The trial's judgement, whose program is reused so that nothing is imported again.
        at_extremes: Also list the faults that need NaN, an infinity or an extreme value, or cost only a few ULP.
    """
    sites: dict[Step, Site] = {}
    arrays: Sequence[Array]
    if trial.is_portable:
        program, arrays = trial.program, trial.arguments.arrays
    elif imported := judgement.compared.imported if judgement else trial.function.imported(_variables(trial)):
        program, arrays = imported.program, imported.arrays
        # Keep the calls that the program has dropped: a derivative need not use the result of the op that it is for.
        sites = {step: at for step, at in imported.calls if trial.cell.mode or program.makers.keys() & step.results}
        uncalled = (step for step in program.steps if step.op is Form.CONSTANT or step.name == "stored")
        program = replace(program, steps=(*uncalled, *sites))
    else:
        return []
    # The first inputs are the arguments. Under JAX those include a Keras model's weights.
    free = {var for var, path in zip(program.inputs, trial.arguments.named, strict=False) if "weights[" not in path}
    weights = {var: array for var, array in zip(program.inputs, arrays, strict=True) if var not in free}
    operands, faults = Operands(program, weights, at_extremes), dict[str, KnownFault]()
    for fault, step, _ in _candidates(program, trial.cell, trial.cell.check):
        if fault.entry.name not in faults and operands.can_trigger(fault, step, trial.cell.mode):
            trace = (trial.subject if judgement else trial.function).trace if sites else None
            place = trace.describe(sites[step])[1] if trace and sites.get(step) else step.place
            if not (place and place.backward):
                faults[fault.entry.name] = _known(fault, place if place and place.file else None)
    return sorted(faults.values(), key=lambda fault: rank(fault.severity))


def explaining(trial: Trial, judgement: checks.Judgement) -> tuple[KnownFault, ...]:
    """Return the known faults that account for the result's worst element.

    A suspect step is compiled alone on its real operands, and must fail as its ledger entry says. With the step's wrong
    values substituted, the function's program must then give what the compiled function gave.
    """
    result = judgement.result
    assert result.worst is not None
    failed = next((c for c in judgement.comparisons if c.path == result.worst.array), None)
    if (wrong_piece := judgement.compared.failed) and wrong_piece.is_proof:
        program, arrays = wrong_piece.piece.program, wrong_piece.piece.arrays
        called = piece.with_places(trial, wrong_piece.piece)
    else:
        program, called, arrays = _programs(trial)
    if failed is None or failed.path not in program.paths:
        return ()
    output = program.named_outputs[failed.path]
    program = replace(program.returning(output), paths=(failed.path,))
    suspects = _triggered(list(_suspects(called.returning(output), trial.cell)), program, arrays)
    patched, faults = program, dict[str, KnownFault]()
    for suspect in suspects:
        if not (wrong := _fails_alone(suspect, values_at(patched, arrays, suspect.alone.inputs), trial.cell)):
            continue
        before, patched = patched, _with_values(patched, suspect.alone.outputs[0], wrong)
        if _changes(before, patched, arrays, result.worst.index):
            faults.setdefault(suspect.fault.entry.name, suspect.known)
            oracle = DerivedOracle(patched, arrays, trial.rng, gradient=bool(trial.cell.mode))
            if not oracle.compare({failed.path: failed.got}, {})[0].wrong[result.worst.index]:
                return tuple(faults.values())
    return ()


def _variables(trial: Trial) -> list[str]:
    """Return the names of the variables whose final values count as results."""
    function = trial.function
    return [] if trial.cell.mode else function.changed_variables(function.eager if function.has_eager_run else None)


def _programs(trial: Trial) -> tuple[Program, Program, Sequence[Array]]:
    """Return the oracle's program, the program with each op as it was called, and their inputs."""
    if not trial.is_portable:
        imported = trial.subject.imported(_variables(trial), ImportOptions(with_places=True))
        return imported.program, imported.as_called, imported.arrays
    if trial.cell.mode:
        return trial.derivative_program, trial.derivative_program, trial.derivative.arguments.arrays
    return trial.program, trial.program, trial.arguments.arrays


def _candidates(program: Program, cell: Cell, check: str) -> Iterator[tuple[OpFault, Step, set[Step]]]:
    """Yield each known fault with a step that matches it, and the steps needed to run that step alone.

    A step matches if it has the fault's op and is fed by the ops that the fault needs. Running it alone takes those ops
    and its constants.
    """

    def source(var: Var) -> list[Step]:
        """Return the chain of steps from `var` back, through any reshaping, to the step that computes it."""
        step = program.makers.get(var)
        return [] if step is None else [step, *(source(step.operands[0]) if step.name in _RESHAPING else ())]

    @cache
    def faults(op: str, dtype: str) -> list[OpFault]:
        return [
            each for each in by_op.built_in().get(op, ()) if each.reaches(check, cell.framework, cell.device, dtype)
        ]

    for step in (step for step in program.steps if isinstance(step.op, Op) and getattr(step.op, cell.framework)):
        for fault in faults(step.name, dtypes.name(step.tested)):
            chains = [chain for chain in map(source, step.operands) if chain]
            feeders = [chain for chain in chains if chain[-1].name in fault.feeders]
            chains += [chain for feeder in feeders for chain in map(source, feeder[-1].operands) if chain]
            constants = [chain for chain in chains if chain[-1].op is Form.CONSTANT]
            if len(feeders) >= len(fault.feeders) and (constants or "constant" not in fault.variant):
                yield fault, step, {step, *(each for chain in (*feeders, *constants) for each in chain)}


def _suspects(program: Program, cell: Cell) -> Iterator[_Suspect]:
    seen = set[tuple[str, Step]]()
    # The backward pass of a product is a product too, so an entry about its gradient may match a step here.
    wanted = ("values", "gradients") if cell.mode else ("values",)
    for fault, step, steps in (each for check in wanted for each in _candidates(program, cell, check)):
        if (fault.entry.name, step) not in seen or fault.constant is None:
            seen.add((fault.entry.name, step))
            alone = Program((), tuple(sorted(steps, key=program.positions.__getitem__)), ())
            yield _Suspect(fault, step, alone.part(steps, step.results[:1]))


def _triggered(suspects: Sequence[_Suspect], program: Program, arrays: Sequence[Array]) -> list[_Suspect]:
    """Return the first few suspects whose operands are in their entry's input ranges and that could show its fault."""
    watched: dict[Var, list[int]] = {}
    for position, suspect in enumerate(suspects):
        for var in suspect.alone.all_vars:
            watched.setdefault(var, []).append(position)
    has_inputs, could_show = set[int](), set[int]()

    def watch(var: Var, value: Array) -> None:
        for position in watched.get(var, ()):
            entry, is_result = suspects[position].fault.entry, var in suspects[position].alone.outputs
            x = np.stack([value.real, value.imag]) if value.dtype.kind == "c" else value.astype(float)
            spans = entry.spans(dtypes.name(var.dtype))
            inside = (np.isnan(x) if np.isnan(s.low) else (s.low <= x) & (x <= s.high) for s in spans)
            if not entry.inputs or (not is_result and any(each.any() for each in inside)):
                has_inputs.add(position)
            shown = {Kind.NAN_DROPPED: np.isnan(x).any(), Kind.ZERO_SIGN: (x == 0).any()} if is_result else {}
            if is_result and any(shown.get(kind, True) for kind in entry.kinds):
                could_show.add(position)

    if suspects:
        Evaluation(program, arrays, Arithmetic(), np.random.default_rng(0), watch)
    tries, chosen = Counter[str](), []
    for suspect in (suspects[position] for position in sorted(has_inputs & could_show)):
        tries[suspect.fault.entry.name] += 1
        chosen += [suspect] * (tries[suspect.fault.entry.name] <= _TRIES_EACH)
    return chosen[:_TRIES]


def _fails_alone(suspect: _Suspect, operands: Sequence[Array], cell: Cell) -> Comparison | None:
    """Compile the suspect step alone, and return its comparison if it fails as its entry says. Else return None."""
    entry, dtype = replace(suspect.fault.entry, inputs=(), max_count=None, max_share=None), suspect.step.tested
    case = PortableCase(
        name=entry.name,
        function=suspect.alone,
        frameworks=(cell.framework,),
        arguments=Arguments.of(operands, {}),
        dtypes=(dtype,),
    )
    trial = checks.prepare(Cell(case, "values", cell.framework, cell.device, dtype), 0, screening=True)
    judgement = checks.judge(trial, checks.execute(trial))
    faults = judgement.result.faults
    return judgement.comparisons[0] if judgement.comparisons and faults and all(map(entry.explains, faults)) else None


def _with_values(program: Program, var: Var, comparison: Comparison) -> Program:
    """Return the program, changed so that `var` takes the compiled values of the elements that were wrong."""
    maker, right = program.makers[var], replace(var)
    mask, got = (
        Step(Form.CONSTANT, (), (Var(x.shape, x.dtype),), {"value": x}) for x in (comparison.wrong, comparison.got)
    )
    chosen = Step(CATALOGUE["where"], (*mask.results, *got.results, right), (var,))
    renamed = replace(maker, results=tuple(right if each is var else each for each in maker.results))
    at = program.positions[maker]
    return replace(program, steps=(*program.steps[:at], renamed, mask, got, chosen, *program.steps[at + 1 :]))


def _changes(before: Program, after: Program, arrays: Sequence[Array], index: tuple[int, ...]) -> bool:
    one, other = (values_at(program, arrays, program.outputs)[0][index] for program in (before, after))
    return bool(one.tobytes() != other.tobytes())
