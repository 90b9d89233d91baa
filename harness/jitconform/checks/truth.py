"""Comparing a compiled result with its program's float64 result (the truth), and noting the gaps in that check.

A large native function is judged in pieces: short parts that start from intermediate values, or cuts, of the compiled
run. A gap is anything that the check left out or replaced.
"""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field, replace
from functools import cache, partial

import numpy as np

from jitconform.checks import layers, pieces
from jitconform.checks.references import Reference
from jitconform.checks.trial import Trial
from jitconform.model import dtypes
from jitconform.model.dtypes import Array, Mask
from jitconform.model.errors import CouldNotRun
from jitconform.model.faults import Distance
from jitconform.model.gaps import Caveat, Effect, Gap, Note
from jitconform.model.run import Arrays
from jitconform.model.wording import listed
from jitconform.ops.op import Op
from jitconform.oracle import empirical, factors, layout, measures, residuals, rules
from jitconform.oracle.arithmetic import Arithmetic
from jitconform.oracle.blocks import is_large
from jitconform.oracle.comparison import Comparison, any_wrong
from jitconform.oracle.importing import Imported
from jitconform.oracle.noting import Site, TooLarge, Unimportable
from jitconform.oracle.verdict import DRAW_OUTSIDE, is_sharp

_GIVE_A_REFERENCE = "to catch a bug that the eager call has too, pass a NumPy version as reference="
_BETTER_CONDITIONED = "try better-conditioned inputs or a wider dtype"


@dataclass(frozen=True)
class Compared:
    comparisons: list[Comparison]
    """One comparison for each array of the result, or only the comparison of the first wrong piece."""
    gaps: list[Gap] = field(default_factory=list)
    imported: Imported | None = None
    """A native function's program."""
    cuts: list[Comparison] = field(default_factory=list)
    """A sample of each cut, if the run was judged in pieces."""
    as_a_whole: list[Comparison] = field(default_factory=list)
    """Each array compared with the exact result, in a band that other correct runs fit too."""
    failed: pieces.Failed | None = None

    @property
    def distance(self) -> Distance | None:
        """Return the distance from exact. It is None if pieces continued from factors, whose exact signs may differ."""
        if self.imported and self.cuts and factors.has_any(self.imported.program):
            return None
        return measures.distance(self.as_a_whole, self.imported.drawn if self.imported else ())


def compare(
    trial: Trial, got: Arrays, eager: Arrays, variables: Collection[str] = (), reference: Reference | None = None
) -> Compared:
    """Compare each array with its band. Raises `Unimportable` for a native function whose trace cannot be followed."""
    if trial.is_portable:
        comparisons = _with_recorded_program(trial, got, eager)
        return Compared(comparisons, as_a_whole=comparisons)
    whole = cache(partial(as_a_whole, trial, got, eager, variables, reference))
    if reference or not pieces.are_possible(trial):
        return whole()
    is_small = not pieces.are_needed(trial)
    if is_small and any_wrong(whole().comparisons):
        return whole()
    passes_whole = is_small and is_sharp(whole().comparisons, trial.demands)
    if passes_whole and not layers.are_shown_for_a_pass(trial):
        return whole()
    signs = {path: _differ_in_sign(array, eager.get(path)) for path, array in got.items()}
    judged = pieces.judge_pieces(trial, got, eager, variables, signs)
    if isinstance(judged, pieces.Failed):
        return _with_a_wrong_piece(trial, judged, whole)
    if not judged or passes_whole or (is_small and not judged.cuts):
        return whole()
    compared = _in_pieces(trial, judged, None if pieces.are_the_only_way(got) else whole)
    return compared if not is_small or is_sharp([*compared.comparisons, *compared.cuts], trial.demands) else whole()


def _with_a_wrong_piece(trial: Trial, failed: pieces.Failed, whole: Callable[[], Compared]) -> Compared:
    if failed.is_proof:
        return Compared([failed.piece.comparison.with_eager(pieces.by_kernels(trial, failed))], failed=failed)
    compared = whole()
    if any_wrong(compared.comparisons):
        return replace(compared, failed=failed)
    if failed.piece.is_only_non_finite or is_sharp(compared.comparisons, trial.demands):
        return compared
    why = "an intermediate value is wrong when the function is compiled to return it, and the result is too "
    why += "sensitive to rounding to show whether the usual compile is wrong too"
    return replace(compared, gaps=[*compared.gaps, Gap(Caveat.COARSE, Effect.NO_VERDICT, why, _BETTER_CONDITIONED)])


def _in_pieces(trial: Trial, passed: pieces.Passed, whole: Callable[[], Compared] | None) -> Compared:
    imported, comparisons = passed.imported, passed.comparisons
    gaps = borrowings(imported, has_reference=False)
    comparisons = [
        c.noting(rules.RANDOM_STREAMS, np.asarray(c.path in imported.drawn and (c.eager is None or c.eager_differs)))
        for c in comparisons
    ]
    changes = f"{listed(passed.unlike)} changes when the function is compiled to return its intermediate values too"
    if passed.unlike and not whole:
        why = f"{changes}, and the results are too large to test whether rounding explains that"
        advice = "check it in float32, or check fewer layers"
        gaps.append(Gap(Caveat.COARSE, Effect.NO_VERDICT, why, advice, tuple(passed.unlike)))
    elif passed.unlike and whole:
        if any_wrong(whole().comparisons):
            return whole()
        settled = {c.path for c in comparisons}
        comparisons += (rest := [c for c in whole().comparisons if c.path not in settled])
        if not is_sharp(rest, trial.demands):
            why = f"{changes}, and the function is too ill-conditioned to show whether rounding explains that"
            gaps.append(Gap(Caveat.COARSE, Effect.NO_VERDICT, why, _BETTER_CONDITIONED, tuple(passed.unlike)))
    order, demands = {path: position for position, path in enumerate(imported.outputs)}, trial.demands
    comparisons = sorted(comparisons, key=lambda c: order.get(c.path, -1))
    cuts = [c if is_sharp([c], demands) else replace(c, path=_name(trial, site)) for site, c in passed.cuts]
    return Compared(comparisons, gaps, imported, cuts, passed.as_a_whole)


def _name(trial: Trial, site: Site) -> str:
    op, place = trial.subject.trace.describe(site)
    return f"the result of {op}" + f" in {place.scope}" * bool(place.scope)


def as_a_whole(
    trial: Trial, got: Arrays, eager: Arrays, variables: Collection[str], reference: Reference | None
) -> Compared:
    """Compare with the whole program, never in pieces."""
    subject = trial.subject
    imported = subject.imported(variables)
    if misshapen := layout.mismatch(imported.program.named_outputs, got):
        raise Unimportable(f"when it is recomputed, {misshapen.message}")
    drawn, real, gaps = imported.drawn, got, borrowings(imported, has_reference=bool(reference))
    is_redrawn = {p: p in drawn and (p not in eager or not dtypes.same_bits(got[p], eager[p])) for p in got}
    unknown: set[str] = set()
    if drawn and subject.has_fixed_draws:
        if subject.is_replayed:
            raise CouldNotRun("it draws from TensorFlow's global generator")
        fixed = subject.arrays(subject.with_fixed_draws, variables)
        unknown = {path for path in drawn if path not in fixed or fixed[path].shape != got[path].shape}
        got = {path: fixed[path] if path in drawn else array for path, array in got.items() if path not in unknown}
        why = "TensorFlow's stateful random ops cannot be replayed, so a copy with fixed random numbers was judged"
        advice = "to have the function itself judged, use the tf.random.stateless_* ops"
        gaps.append(Gap(Note.SUBSTITUTED_RUN, Effect.NOTE, why, advice, tuple(sorted(drawn))))
    if drawn and reference:
        why = f"the reference cannot be given the random numbers behind {listed(sorted(drawn))}"
        gaps.append(Gap(Caveat.NO_INDEPENDENT_TRUTH, Effect.CAVEAT, why, DRAW_OUTSIDE))

    adjusted = reference.adjusting(imported, got) if reference else None

    def compared(uncompiled: Arrays) -> list[Comparison]:
        # A reference or an original may have other constants, so their rounding is allowed for. But against a
        # reference, a float64 result whose constant went through float32 is a fault.
        is_narrow = any(dtypes.can_widen(array.dtype) for array in got.values())
        base = Arithmetic(rounded_constants=bool(trial.original or (reference and is_narrow)))
        signs = {path: _differ_in_sign(array, uncompiled.get(path)) for path, array in got.items()}
        oracle = trial.oracle(imported, base=base, adjusted=adjusted, signs=signs)
        comparisons = factors.compare(oracle, got, uncompiled)
        return oracle.leaving_out_kinks(comparisons) if reference else comparisons

    # An eager run has other random draws. Running the trace op by op is slow, and is needed only to assign blame.
    comparable = {path: array for path, array in eager.items() if path not in drawn}
    comparisons = compared(comparable)
    if any(_is_suspect(c) for c in comparisons if c.path in drawn or not subject.has_eager_run):
        comparisons = compared({**subject.without_xla(variables), **comparable})
    if drawn and subject.has_fixed_draws:
        others = {path: [run[path] for run in (got, eager) if path in run] for path in sorted(drawn)}
        limits = [empirical.within_what_draws_give(path, real[path], each) for path, each in others.items()]
        kept = [c for c in limits if c.wrong.any() or c.path in unknown]
        comparisons = [replace(c, is_indirect=c.is_indirect or c.path in drawn) for c in comparisons]
        comparisons = [*(c for c in comparisons if all(c.path != each.path for each in kept)), *kept]
    comparisons = [c.noting(rules.RANDOM_STREAMS, np.asarray(is_redrawn.get(c.path, False))) for c in comparisons]
    return Compared(comparisons, gaps, imported, as_a_whole=comparisons)


def compare_without_a_program(trial: Trial, got: Arrays, right: Arrays, reason: Unimportable) -> Compared:
    """Compare a function that cannot be imported with `right`, to half of the dtype's digits.

    `right` is the reference's result, or the eager result of the function or of its original.
    """
    if isinstance(reason, TooLarge):
        raise CouldNotRun("it is past --jit-intercept-size")
    if not right:
        raise CouldNotRun(f"it cannot be run eagerly, and jitconform cannot recompute it in float64: {reason}")
    shaped = {path: right[path].astype(array.dtype) for path, array in got.items() if path in right}
    comparisons = [Comparison.of(p, empirical.of_unknown_conditioning(a), got[p], a) for p, a in shaped.items()]
    if trial.function.trace_info.draws_random and any(c.eager_differs for c in comparisons):
        redrawn = [empirical.within_what_draws_give(p, got[p], [a]) for p, a in shaped.items()]
        pairs = zip(comparisons, redrawn, strict=True)
        comparisons = [other.noting(rules.RANDOM_STREAMS, c.wrong) if c.wrong.any() else c for c, other in pairs]
    gap = Gap(
        Caveat.NO_INDEPENDENT_TRUTH,
        Effect.CAVEAT,
        f"jitconform cannot recompute it in float64: {reason}",
        _GIVE_A_REFERENCE,
    )
    return Compared(comparisons, [gap], as_a_whole=comparisons)


def borrowings(imported: Imported, *, has_reference: bool) -> list[Gap]:
    def gaps() -> Iterator[Gap]:
        if imported.borrowed:
            why = "the expected values were computed with the framework's own kernels for these ops"
            yield Gap(Note.BORROWED, Effect.NOTE, why, what=tuple(sorted(imported.borrowed)))
        if narrow := [name for name, is_exact in imported.borrowed.items() if not (is_exact or has_reference)]:
            why = f"{', '.join(narrow)} could not be computed in a wider dtype"
            yield Gap(Caveat.NO_INDEPENDENT_TRUTH, Effect.CAVEAT, why, _GIVE_A_REFERENCE, tuple(narrow))

    return list(gaps())


def _with_recorded_program(trial: Trial, got: Arrays, eager: Arrays) -> list[Comparison]:
    oracle = trial.oracle()
    if oracle.single_op and isinstance(op := oracle.program.steps[0].op, Op) and op.factors:
        comparisons = residuals.compare(oracle.program, oracle.arrays, got, eager)
    else:
        comparisons = oracle.compare(got, eager)
    if not eager and any_wrong(comparisons) and (trial.screening or trial.cell.mode or trial.presentation):
        # More than the plain op was compiled, so an eager run is needed to assign blame.
        eager = trial.subject.arrays(trial.subject.eager)
        return [c.with_eager(eager.get(c.path)) for c in comparisons]
    return comparisons


def _is_suspect(c: Comparison) -> bool:
    is_lost = dtypes.is_inexact(c.got.dtype) and (np.isfinite(c.band.right) & ~np.isfinite(c.got)).any()
    return bool(c.wrong.any() or is_lost)


def _differ_in_sign(got: Array, eager: Array | None) -> Mask | bool:
    """Return where compiling changed a sign. Only there is a zero's sign judged, since many kernels promise none."""
    if eager is None or eager.shape != got.shape or not dtypes.is_float(got.dtype):
        return False
    differ = np.asarray(np.signbit(got) != np.signbit(eager))
    if not is_large(got.size):
        return differ
    differ &= (got == 0) | (eager == 0)
    return differ if differ.any() else False
