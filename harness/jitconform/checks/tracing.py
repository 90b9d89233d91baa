"""Checking that a trace is the same function as the eager call. If it is not, turning XLA off will not help."""

from collections.abc import Collection
from dataclasses import replace
from functools import cache

import numpy as np

from jitconform.checks.subject import Subject, identical
from jitconform.checks.trial import Trial
from jitconform.checks.truth import Compared
from jitconform.model import dtypes
from jitconform.model.dtypes import Array, Mask
from jitconform.model.faults import Blame, Kind
from jitconform.model.gaps import Effect, Gap, Note
from jitconform.model.result import Result, divergence
from jitconform.model.run import Returned
from jitconform.oracle import empirical
from jitconform.oracle.arithmetic import Arithmetic
from jitconform.oracle.comparison import Comparison, any_wrong
from jitconform.oracle.importing import Imported, ImportOptions
from jitconform.oracle.verdict import verdict

_FROZEN = (
    "tracing froze Python state: two eager calls with the same arguments return different values, and the compiled "
    "function keeps what it saw as it was traced. Pass that state as an argument, or keep it in a variable"
)
_EAGER_DRAWS = ImportOptions(eager_draws=True)
_HUGE = 30_000_000
"""Runs with noise take minutes for a program with more `Step.work` than this."""
_FEW = 0.01
"""The fraction of an array in which a huge program's eager run may be far from its trace's.

Adam divides a gradient by its own size, so two correct steps differ widely at the few weights where it is near 0.
"""


def frozen_state(function: Subject) -> Result | None:
    """Return a failure if two eager calls differ because of Python state."""
    if not (function.call.native and function.has_eager_run):
        return None
    first, second = function.eager_twice
    is_unsteady = isinstance(first, Returned) and isinstance(second, Returned) and not identical(first, second)
    # A framework's own draws, and kernels that are not deterministic, leave the trace as it is.
    return divergence(Kind.FROZEN_STATE, _FROZEN, Blame.TRACING) if is_unsteady and function.traces_differ() else None


def examined(
    trial: Trial, result: Result, compared: Compared, variables: Collection[str], *, has_reference: bool
) -> Result:
    """Return `result`, unless tracing changed the function. Then a pass fails, or a failure is blamed on tracing."""
    subject, imported, comparisons = trial.subject, compared.imported, compared.as_a_whole
    if not (imported and subject.has_eager_run):
        return result
    if has_reference:
        if (at := result.worst) and result.blame is Blame.COMPILATION:
            plain = subject.without_xla(variables)
            at_worst = (c for c in comparisons if c.path == at.array and c.path in plain)
            return (
                result.blaming(Blame.TRACING)
                if any(c.band.rejects(plain[c.path])[at.index] for c in at_worst)
                else result
            )
        return result
    if not result.ok:
        return result
    work = sum(step.work for step in imported.program.steps)
    if work > _HUGE or (compared.cuts and imported.drawn):
        return _by_kernels(trial, result, comparisons, variables, imported, may_differ=_FEW * (work > _HUGE))
    return _by_noise(trial, result, comparisons, variables, imported)


def _by_kernels(
    trial: Trial,
    result: Result,
    comparisons: list[Comparison],
    variables: Collection[str],
    imported: Imported,
    *,
    may_differ: float,
) -> Result:
    """Compare the eager run with a run of the trace on the same eager kernels.

    Runs with noise are needed only if more than the fraction `may_differ` of an array is far apart.
    """
    subject, drawn = trial.subject, imported.drawn
    if not drawn and not any(map(_is_far_from_eager, comparisons)):
        return result
    eager = subject.arrays(subject.with_eager_draws, variables)
    plain = subject.without_xla(variables, _EAGER_DRAWS) if eager else {}
    if not plain or (drawn and not subject.draws_as_eagerly):
        return _by_noise(trial, result, comparisons, variables, imported)
    both = [c for c in comparisons if c.path in plain and c.path in eager and not c.is_indirect]
    apart = (empirical.count_apart(c, plain[c.path], eager[c.path], has_its_draws=c.path not in drawn) for c in both)
    counts = {c.path: count for c, count in zip(both, apart, strict=True) if count}
    is_coarser = any(empirical.is_coarser_than(c, plain[c.path], eager[c.path]) for c in both if c.path not in drawn)
    if (
        is_coarser
        or len(both) < len(comparisons)
        or any(n > may_differ * eager[path].size for path, n in counts.items())
    ):
        return _by_noise(trial, result, comparisons, variables, imported)
    why = "a few values of the eager run are far from the trace's, and whether rounding explains that was not examined"
    gap = Gap(Note.NO_EAGER_RUN, Effect.NOTE, why, "", tuple(counts), sum(counts.values()))
    return result.with_gaps(gap) if counts else result


def _by_noise(
    trial: Trial, result: Result, comparisons: list[Comparison], variables: Collection[str], imported: Imported
) -> Result:
    subject, drawn = trial.subject, imported.drawn
    if failure := _changed(trial, [c for c in comparisons if c.path not in drawn], variables, imported):
        return failure
    if not drawn:
        return result
    eager = subject.arrays(subject.with_eager_draws, variables)
    plain = subject.without_xla(variables, _EAGER_DRAWS) if eager else {}
    if not (plain and subject.draws_as_eagerly):
        why = "the eager call and the traced one draw different random numbers, so they were not compared"
        return result.with_gaps(Gap(Note.NO_EAGER_RUN, Effect.NOTE, why, what=tuple(sorted(drawn))))
    differing = {p: a for p, a in plain.items() if p in drawn and p in eager and not dtypes.same_bits(a, eager[p])}
    if not differing:
        return result
    imported = subject.imported(variables, _EAGER_DRAWS)
    return _changed(trial, trial.oracle(imported).compare(differing, eager), variables, imported) or result


def _changed(trial: Trial, passed: list[Comparison], variables: Collection[str], imported: Imported) -> Result | None:
    """Return a failure if the eager call computes another function than the trace.

    That is the case if the eager result is outside the program's band, or is far more accurate than the compiled one,
    while the same eager kernels give no such result when they run the trace.
    """
    subject, is_coarser = trial.subject, empirical.is_coarser_than
    differing = {c.path: (c, c.eager) for c in passed if c.eager is not None and c.eager_differs}

    @cache
    def is_suspect(path: str) -> bool:
        c, eager = differing[path]
        return bool(_is_off(c, eager).any()) or is_coarser(c, c.got, eager)

    plain = subject.without_xla(variables, imported.options) if any(map(is_suspect, differing)) else {}
    suspects = [
        (c, eager) for path, (c, eager) in differing.items() if path in plain and plain[path].shape == eager.shape
    ]
    suspects = [(c, x) for c, x in suspects if not dtypes.same_bits(plain[c.path], x) and is_suspect(c.path)]
    failures = {
        c.path: empirical.held_to_eager(c, eager) for c, eager in suspects if is_coarser(c, plain[c.path], eager)
    }
    masks = {c.path: _is_off(c, eager) & ~_is_off(c, plain[c.path]) for c, eager in suspects}
    if eagers := {c.path: eager for c, eager in suspects if masks[c.path].any()}:
        oracle = trial.oracle(imported, base=Arithmetic(rounded_constants=True))
        by_path = {c.path: c for c, _ in suspects}
        for c in oracle.compare(eagers, {}):
            if (wrong := np.asarray(masks[c.path] & (c.wrong | _is_only_finite(c, c.got)))).any():
                band = replace(c.band, right=dtypes.widen(c.got), unsettled=False, signed=not trial.cell.mode)
                failures[c.path] = replace(by_path[c.path], band=band, wrong=wrong, rules=())
    if not any_wrong(list(failures.values())):
        return None
    every = [failures.get(c.path, c) for c in passed]
    return verdict(every, trial.arguments.named, Blame.TRACING, trial.demands).blaming(Blame.TRACING)


def _is_far_from_eager(c: Comparison) -> bool:
    if c.eager is None or not c.eager_differs:
        return False
    return (
        empirical.is_coarser_than(c, c.got, c.eager) or empirical.count_apart(c, c.got, c.eager, has_its_draws=True) > 0
    )


def _is_off(c: Comparison, values: Array) -> Mask:
    return np.asarray(c.band.rejects(values) | _is_only_finite(c, values))


def _is_only_finite(c: Comparison, values: Array) -> Mask | bool:
    """Return where `values` is finite but the program's gradient is not. The band accepts anything there."""
    if not (dtypes.is_inexact(values.dtype) and np.any(c.band.unsettled)):
        return False
    return np.asarray(c.band.unsettled & ~np.isfinite(c.band.right) & np.isfinite(values))
