"""Holding a native function's compiled run to the program that its own trace is."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

import numpy as np

from jitconform.checks.trial import Trial
from jitconform.model import dtypes
from jitconform.model.dtypes import Array, Mask
from jitconform.model.result import Blame, Result
from jitconform.model.run import Arrays
from jitconform.oracle import factors, layout, rules
from jitconform.oracle.arithmetic import Arithmetic
from jitconform.oracle.band import Band, differ, typical
from jitconform.oracle.comparison import Comparison, any_wrong
from jitconform.oracle.derived import DerivedOracle
from jitconform.oracle.importing import Imported, Manner, Origin, Unimportable
from jitconform.oracle.verdict import verdict

Adjust = Callable[[str, Band], Band]

_COARSER, _MANY = 32, 16
"""Two honest runs of an array of so many values do not differ by so many times in their typical error."""


def oracle_for(trial: Trial, imported: Imported, **options: object) -> DerivedOracle:
    cell = trial.cell
    return DerivedOracle.of(
        imported,
        trial.rng,
        gradient=bool(cell.mode),
        tolerance=trial.case.tolerance,
        has_tf32=trial.has_tf32,
        on_gpu=cell.device == "gpu",
        **options,
    )


def compare(
    trial: Trial, got: Arrays, eager: Arrays, variables: Collection[str], standard: Adjust | None = None
) -> list[Comparison]:
    """Raises `Unimportable`. A `standard` moves each band to another truth, which knows nothing of random draws."""
    imported = trial.subject.imported(variables)
    if misshapen := layout.mismatch(imported.program.named_outputs, got):
        raise Unimportable(f"in its program {misshapen.message}")
    drawn = {path for path, origin in imported.origins.items() if Origin.OPEN_DRAW in origin}
    has_changed = {path for path in drawn if path not in eager or differ(got[path], eager[path]).any()}
    unshared = drawn
    if drawn and not standard:
        got, eager, unshared = _with_shared_draws(trial, got, eager, variables, drawn)

    def adjusted(path: str, band: Band) -> Band:
        return standard(path, band) if standard and path not in unshared else band

    # Another function may have other constants. But in float64, one that went through float32 is a fault.
    is_narrow = any(dtypes.can_widen(array.dtype) for array in got.values())
    base = Arithmetic(rounded_constants=bool(trial.original or (standard and is_narrow)))
    signs = {path: _differ_in_sign(array, eager.get(path)) for path, array in got.items()}
    oracle = oracle_for(trial, imported, base=base, adjusted=standard and adjusted, signs=signs)
    found = factors.compare(oracle, {path: a for path, a in got.items() if path not in unshared}, eager)
    found = [replace(c, is_indirect=c.is_indirect or c.path in drawn) for c in found]
    found = oracle.leaving_out_kinks(found) if standard else found
    found += [
        Comparison.of(p, Band(got[p], got[p].dtype, unsettled=np.ones(got[p].shape, bool)), got[p], None)
        for p in unshared
    ]
    return [c.noting(rules.RANDOM_STREAMS, np.asarray(c.path in has_changed)) for c in found]


def against_eager(got: Arrays, eager: Arrays) -> list[Comparison]:
    """For a function that cannot be imported. Nothing is known of its conditioning, so half of its digits must do."""

    def band(right: Array) -> Band:
        if not dtypes.is_inexact(right.dtype):
            return Band(right, right.dtype)
        wide = dtypes.widen(right)
        return Band(wide, right.dtype, dtypes.eps(right.dtype) ** 0.5 * (np.abs(wide) + typical(wide)), signed=False)

    return [Comparison.of(path, band(eager[path]), array, eager[path]) for path, array in got.items()]


def changed_by_tracing(trial: Trial, passed: list[Comparison], variables: Collection[str]) -> Result | None:
    """The failure, if the eager run is of another function than the trace.

    That is so where it is off the program, or far more accurate, and the very same kernels are not once they run from
    the trace.
    """
    differing = [(c, c.eager) for c in passed if c.eager is not None and c.eager_differs]
    suspects = [(c, eager) for c, eager in differing if _is_off(c, eager).any() or _is_coarser(c, c.got, eager)]
    plain = without_xla(trial, variables) if suspects else {}
    suspects = [(c, eager) for c, eager in suspects if c.path in plain and plain[c.path].shape == eager.shape]
    found = {c.path: _held_to_eager(c, eager) for c, eager in suspects if _is_coarser(c, plain[c.path], eager)}
    masks = {c.path: _is_off(c, eager) & ~_is_off(c, plain[c.path]) for c, eager in suspects}
    if eagers := {c.path: eager for c, eager in suspects if masks[c.path].any()}:
        oracle = oracle_for(trial, trial.subject.imported(variables), base=Arithmetic(rounded_constants=True))
        own = {c.path: c for c, _ in suspects}
        for c in oracle.compare(eagers, {}):
            if (wrong := np.asarray(masks[c.path] & (c.wrong | _is_only_finite(c, c.got)))).any():
                band = replace(c.band, right=dtypes.widen(c.got), unsettled=False, signed=not trial.cell.mode)
                found[c.path] = replace(own[c.path], band=band, wrong=wrong, rules=())
    if not any_wrong(list(found.values())):
        return None
    every = [found.get(c.path, c) for c in passed]
    return blamed(verdict(every, trial.arguments.named, Blame.TRACING), Blame.TRACING)


def _typical_error(c: Comparison, values: Array) -> float:
    """At least a rounding, and relative to the array's typical size."""
    return max(typical(c.band.error(values)) / (typical(c.band.right) or np.inf), dtypes.eps(c.band.dtype) / 2)


def _is_coarser(c: Comparison, values: Array, eager: Array) -> bool:
    """Whether an array has lost digits all over that the eager run kept. The same kernels err alike."""
    if not dtypes.is_inexact(c.band.dtype) or np.count_nonzero(np.abs(c.band.right) > 0) < _MANY:
        return False
    return _typical_error(c, values) > _COARSER * _typical_error(c, eager)


def _held_to_eager(c: Comparison, eager: Array) -> Comparison:
    right = dtypes.widen(eager)
    budget = _COARSER / 2 * _typical_error(c, eager) * np.maximum(np.abs(right), typical(right))
    return replace(
        Comparison.of(c.path, Band(right, c.band.dtype, budget, signed=False), c.got, eager), unjudged=c.unjudged
    )


def without_xla(trial: Trial, variables: Collection[str]) -> Arrays:
    """What the framework's eager kernels make of the trace. Empty if they cannot run it."""
    try:
        plain = trial.subject.imported(variables, Manner(by_kernels=True))
    except Unimportable:
        return {}
    return {path: plain.outputs[path].astype(var.dtype) for path, var in plain.program.named_outputs.items()}


def with_borrowed(result: Result, borrowed: Mapping[str, bool], *, has_twin: bool = False) -> Result:
    """`borrowed` is as in `Imported`."""
    narrow = ", ".join(name for name, is_exact in borrowed.items() if not (is_exact or has_twin))
    weaker = f"{narrow} could not be computed in a wider dtype" if narrow else None
    return replace(result, borrowed=tuple(sorted(borrowed)), weaker=weaker)


def blamed(result: Result, blame: Blame) -> Result:
    return replace(result, blame=blame, faults=tuple(replace(fault, blame=blame) for fault in result.faults))


def _with_shared_draws(
    trial: Trial, got: Arrays, eager: Arrays, variables: Collection[str], drawn: set[str]
) -> tuple[Arrays, Arrays, set[str]]:
    """The compiled and the eager result with the program's draws, and the paths for which there is no compiled one."""
    runs = (trial.subject.arrays(run, variables) for run in trial.subject.with_shared_draws)
    compiled, eagerly = ({p: run[p] for p in drawn & run.keys() if run[p].shape == got[p].shape} for run in runs)
    return {**got, **compiled}, {p: a for p, a in eager.items() if p not in drawn} | eagerly, drawn - compiled.keys()


def _differ_in_sign(got: Array, eager: Array | None) -> Mask | bool:
    """The sign of a zero is judged only where compiling changes it. Many kernels promise none."""
    if eager is None or eager.shape != got.shape or not dtypes.is_float(got.dtype):
        return False
    return np.asarray(np.signbit(got) != np.signbit(eager))


def _is_off(c: Comparison, values: Array) -> Mask:
    return np.asarray(c.band.rejects(values) | _is_only_finite(c, values))


def _is_only_finite(c: Comparison, values: Array) -> Mask | bool:
    """A gradient's band says nothing where the program's own is not finite."""
    return dtypes.is_inexact(values.dtype) and np.asarray(
        c.band.unsettled & ~np.isfinite(c.band.right) & np.isfinite(values)
    )
