"""Judging a native function in pieces.

A second compile also returns intermediate values, the cuts. Each piece between two cuts is compared with float64. If
that compile's results have the same bits as the real run's, the verdict holds for the real run too.
"""

from collections.abc import Collection, Container, Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from jitconform.checks.layers import MeasuringJudge
from jitconform.checks.trial import Trial
from jitconform.model.dtypes import Array, Mask, same_bits
from jitconform.model.run import Arrays, Phase, Returned, enter
from jitconform.model.time_limit import require_time
from jitconform.oracle import cancellation, empirical, layout
from jitconform.oracle.comparison import Comparison
from jitconform.oracle.deferring import Outputs, exact_results
from jitconform.oracle.importing import Imported
from jitconform.oracle.noting import Site, Unimportable
from jitconform.oracle.pieces import large, two_runs
from jitconform.oracle.pieces.cuts import Cuts, choose, widenings
from jitconform.oracle.pieces.forcing import Reached, Seeking
from jitconform.oracle.pieces.judging import WrongPiece
from jitconform.oracle.verdict import is_sharp

_SMALL = 1_000_000
"""Up to this much `Step.work`, eight runs with noise cost less than a second compile."""
_MOST_AS_A_WHOLE = 50_000_000
"""Results with more values than this are never judged whole, since that takes some 128 bytes for each."""
_MOST_KEPT = 2**28
"""A run whose results take more bytes is not kept during a third compile, and is made again if it was the closer."""


@dataclass(frozen=True)
class CutRun:
    """A run of the second compile."""

    cuts: Cuts
    arrays: Arrays
    differing: frozenset[str]
    """The paths of the arrays that lack the real run's bits."""


@dataclass(frozen=True)
class Passed:
    """The second compile had no wrong piece. This is what follows for the real run."""

    comparisons: list[Comparison]
    """One comparison for each array of the real run that this decides."""
    unlike: list[str]
    """The paths of the arrays that are further from the second compile's than its distance from exact explains."""
    cuts: list[tuple[Site, Comparison]]
    """A sample of each cut's values."""
    as_a_whole: list[Comparison]
    """Each array compared with the exact result, within a tolerance that any other correct run would meet too."""
    imported: Imported
    """The program along the path that the run took."""


@dataclass(frozen=True)
class Failed:
    piece: WrongPiece
    run: CutRun
    variables: Collection[str]

    @property
    def is_proof(self) -> bool:
        """Whether the real run is wrong too. A NaN in a piece may be in a branch that nothing selects."""
        return not (self.run.differing or self.piece.is_only_non_finite)


@dataclass(frozen=True)
class _Followed:
    run: CutRun
    imported: Imported
    last: list[Comparison]
    """Each result of the second compile, against the piece that ends in it."""
    cuts: list[tuple[Site, Comparison]]
    has_taken_on_trust: bool

    def is_sharp(self, trial: Trial) -> bool:
        return is_sharp([*self.last, *(c for _, c in self.cuts)], trial.demands)


def are_possible(trial: Trial) -> bool:
    """Whether the function can be judged in pieces.

    A user's tolerance applies only to the result, and a second compile cannot repeat TensorFlow's global random draws.
    """
    if trial.is_portable or trial.case.tolerance or trial.subject.trace_info.has_random_state:
        return False
    return trial.subject.trace.outline.work <= (trial.subject.options.most_work or np.inf)


def are_needed(trial: Trial) -> bool:
    """Whether runs of the whole program with noise would be slow, or could go where the real run did not."""
    outline = trial.subject.trace.outline
    return outline.work > _SMALL or outline.may_go_another_way


def are_the_only_way(got: Arrays) -> bool:
    """Whether the results are so large that runs of the whole program with noise would exhaust the memory."""
    return sum(array.size for array in got.values()) > _MOST_AS_A_WHOLE


def judge_pieces(
    trial: Trial, got: Arrays, eager: Arrays, variables: Collection[str], signs: Mapping[str, Mask | bool]
) -> Passed | Failed | None:
    """Judge the run in pieces. Return None if the second compile does not run, or does not follow the trace.

    `signs` says where the sign of a zero counts, as in `DerivedOracle`.
    """
    run = _cut_run(trial, got, variables)
    if run and run.differing:
        # Those cuts changed what XLA fuses. With fewer the pieces are longer, but may well keep every bit.
        count = len(run.differing)
        run = run if sum(run.arrays[path].nbytes for path in run.differing) <= _MOST_KEPT else None
        fewer = _cut_run(trial, got, variables, fewest=True)
        run = fewer if fewer and len(fewer.differing) <= count - bool(run) else run or _cut_run(trial, got, variables)
        del fewer
    found = _followed(trial, run, variables, signs) if run else None
    if isinstance(found, _Followed) and not (found.is_sharp(trial) or are_the_only_way(got)):
        found = _with_widenings_cut(trial, found, got, variables, signs) or found
    return _for_the_real_run(trial, found, got, eager, signs) if isinstance(found, _Followed) else found


def _with_widenings_cut(
    trial: Trial, coarse: _Followed, got: Arrays, variables: Collection[str], signs: Mapping[str, Mask | bool]
) -> _Followed | Failed | None:
    """Judge again, from the wide values that XLA made of 16-bit ones. Return None if that shows no more.

    A 16-bit cut is uncertain by half a ULP, since XLA may have gone on without rounding it. Half a ULP of a logit of
    100 in bfloat16 is 0.25, which leaves no digit of a float32 softmax.
    """
    exposed = set(widenings(trial.subject.trace.outline))
    run = _cut_run(trial, got, variables, exposed=exposed) if exposed else None
    found = _followed(trial, run, variables, signs) if run and run.differing <= coarse.run.differing else None
    return found if isinstance(found, Failed) or (found and found.is_sharp(trial)) else None


def first_wrong(trial: Trial, got: Arrays, variables: Collection[str], exposed: Container[Site] = ()) -> Failed | None:
    """Look only for a wrong piece. Each of the `exposed` ops is a piece of its own."""
    run = _cut_run(trial, got, variables, exposed=exposed)
    found = run and _followed(trial, run, variables, {})
    return found if isinstance(found, Failed) else None


def by_kernels(trial: Trial, failed: Failed) -> Array | None:
    """Run the wrong piece with the framework's eager kernels, on the same operands, and return its result."""
    subject, piece = trial.subject, failed.piece
    xp = Seeking(failed.run.cuts, piece.where, replace(subject.options, by_kernels=True))
    try:
        with subject.kept():
            results = subject.interpreter(failed.variables)(xp, list(map(xp.given, subject.call.arguments.arrays)))
    except Reached as reached:
        return reached.value
    except Unimportable:
        return None
    return xp.known(results[piece.comparison.path]) if piece.comparison.path in results else None


def _cut_run(
    trial: Trial, got: Arrays, variables: Collection[str], *, fewest: bool = False, exposed: Container[Site] = ()
) -> CutRun | None:
    require_time()
    subject = trial.subject
    cuts = choose(subject.trace.outline, fewest=fewest, exposed=exposed)
    if not cuts:
        return CutRun(cuts, got, frozenset())
    run = subject.run(partial(subject.driver.compiled_with_cuts, trace=subject.trace, cuts=cuts))
    enter(Phase.RUN)
    if not isinstance(run, Returned) or layout.mismatch(arrays := subject.arrays(run, variables), got):
        return None
    differing = frozenset(path for path in got if not same_bits(got[path], arrays[path]))
    return CutRun(cuts, {path: arrays[path] if path in differing else got[path] for path in got}, differing)


def _followed(
    trial: Trial, run: CutRun, variables: Collection[str], signs: Mapping[str, Mask | bool]
) -> _Followed | Failed | None:
    """Judge each piece of the second compile in turn."""
    subject, is_gradient = trial.subject, bool(trial.cell.mode)
    xp = MeasuringJudge(
        run.cuts, trial.oracle_of, trial.arithmetic, trial.rng, subject.options, is_gradient=is_gradient
    )
    interpreter, arrays = subject.interpreter(variables), subject.call.arguments.arrays

    def failed(piece: WrongPiece) -> Failed:
        xp.publish(trial, {}, piece)
        return Failed(piece, run, variables)

    try:
        with subject.kept():
            results = interpreter(xp, list(map(xp.given, arrays)))
        imported = Imported.after(interpreter, xp, len(arrays), results)
        if not xp.took_every_turn or layout.mismatch(imported.program.named_outputs, run.arrays):
            return None
        last = xp.compare({path: results[path] for path in imported.outputs}, run.arrays, signs)
        # Steps on large arrays are lazy, so only now is it known whether one overflowed.
        imported = replace(imported, left_the_range=xp.calculator.left_the_range)
    except WrongPiece as wrong:
        return failed(wrong.with_traceback(None))
    except Unimportable:
        return failed(xp.wrong_class) if xp.wrong_class else None
    if xp.wrong_class:
        return failed(xp.wrong_class)
    xp.publish(trial, results, last)
    subject.programs.append(imported.program)  # The trial's demands depend on its dtypes.
    return _Followed(run, imported, last, list(xp.evidence()), xp.has_taken_on_trust)


def _for_the_real_run(
    trial: Trial, found: _Followed, got: Arrays, eager: Arrays, signs: Mapping[str, Mask | bool]
) -> Passed | None:
    """Carry the second compile's pass over to the real run.

    Return None if a result was changed by something that no piece checks, such as the sign of a zero.
    """
    imported, run = found.imported, found.run
    held = exact_results(imported.program, imported.arrays)
    imported = replace(imported, outputs=(exact := Outputs(held)), depends_on_rounding=False)
    last = {c.path: c for c in found.last}
    comparable = eager.keys() & (exact.keys() - imported.drawn) if found.has_taken_on_trust else ()
    runs = run.arrays, {path: eager[path] for path in comparable if eager[path].shape == got[path].shape}
    bands, large_signs = {path: c.band for path, c in last.items()}, {} if trial.cell.mode else signs
    passed = {(n, c.path): c for n, c in large.against_the_exact(held, got, runs, bands, large_signs)}

    def as_near_as(number: int, path: str) -> Comparison:
        if c := passed.get((number, path)):
            return c.with_eager(eager.get(path))
        band = empirical.as_near_as(runs[number][path], exact[path], bands[path].budget if path in last else 0.0)
        band = band.for_gradient() if trial.cell.mode else replace(band, signed=signs.get(path, False))
        return Comparison.of(path, band, got[path], eager.get(path))

    lost = (
        {p for p in large.among(held) if p in run.differing and (0, p) not in passed} if are_the_only_way(got) else ()
    )
    whole = {path: as_near_as(0, path) for path in exact if path not in lost}
    if any(c.wrong.any() for path, c in whole.items() if path not in run.differing):
        return None
    if any(as_near_as(1, path).wrong.any() for path in runs[1]):
        return None
    settled = [c for c in found.last if c.path not in run.differing and not (c.is_indirect and run.differing)]
    unlike = [path for path in exact if run.differing and path not in last and path not in run.differing]
    samples = [c.sample for c in whole.values()] if run.differing else []
    scale = cancellation.scale_of(samples, is_gradient=bool(trial.cell.mode))
    for path in (path for path in exact if path in run.differing):
        if path in last and last[path].band.accepts_all(got[path]):
            settled.append(replace(last[path], got=got[path]))
            continue
        is_as_near = path in whole and not whole[path].wrong.any()
        c = whole[path] if is_as_near else None
        c = cancellation.noted(c, scale) if c and not c.in_blocks else c
        if path in last and are_needed(trial) and not (c and is_sharp([c], trial.demands)):
            near = two_runs.held_to_the_second(last[path], got[path], exact[path], is_as_near=is_as_near)
            c = near if near and is_sharp([near], trial.demands) else c
        if c:
            settled.append(c)
        else:
            unlike.append(path)
    whole = {path: c.leaving_out(c.wrong) if c.wrong.any() else c for path, c in whole.items()}
    # An array that was too large to be held whole is near the exact one as far as the second compile's is.
    by_the_second = large.against_the_exact(
        {p: held[p] for p in lost if p not in unlike}, run.arrays, runs[:1], bands, {}
    )
    whole |= {c.path: c.with_eager(eager.get(c.path)) for _, c in by_the_second}
    settled = [c if c.is_indirect else c.with_eager(eager.get(c.path)) for c in settled]
    return Passed(settled, unlike, found.cuts, list(whole.values()), imported)
