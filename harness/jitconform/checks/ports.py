"""A port against its original: as two programs in double precision, and then by how coarsely the port rounds."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from jitconform.checks import own_truth
from jitconform.checks.subject import Subject
from jitconform.checks.trial import Trial
from jitconform.model import dtypes
from jitconform.model.result import Blame, Outcome, Result
from jitconform.oracle import rules
from jitconform.oracle.arithmetic import Arithmetic, fingerprint
from jitconform.oracle.band import Band, typical
from jitconform.oracle.comparison import Comparison, any_wrong
from jitconform.oracle.importing import Imported, Level, Manner, Origin, Unimportable
from jitconform.oracle.verdict import verdict
from jitconform.program.program import Form

_HIGH, _LOW = 15 / 16, 1 / 16
_LEVELS = (
    (Level(_HIGH, _LOW), Level(_HIGH, _LOW)),
    (Level(_HIGH, _HIGH), Level(_HIGH, _HIGH)),
    (Level(_HIGH, _HIGH), Level(_LOW, _LOW)),
)
"""For the original and for the port. Two streams have no order or layout in common, so every draw is set to one level.
A function may keep an element for a high draw or for a low one. Either is right, so each pairing is tried."""
_ANY_DRAW = Origin.DRAW | Origin.OTHER_DRAW
_COARSER = 4
"""By how many times a port's rounding may exceed its original's budget."""


def judge(trial: Trial, original: Subject) -> Result:
    """The verdict on a port whose compiled run has passed against its own program. Raises `Unimportable`."""
    own, theirs = trial.subject.imported(()), original.imported(())
    drawn = {path for each in (own, theirs) for path, origin in each.origins.items() if origin & _ANY_DRAW}
    attempts = (_compared(trial, *pair) for pair in programs(original, trial.subject))
    first = next(attempts)
    compared = next((each for each in attempts if not any_wrong(each)), first) if any_wrong(first) else first
    if any_wrong(compared):
        return verdict(compared, trial.arguments.named, Blame.PORT)

    compiled = {c.path: c for c in trial.comparisons if c.path in theirs.outputs and c.path not in drawn}
    if any_wrong(found := _by_rounding(trial, theirs, {p: c for p, c in compiled.items() if not c.is_indirect})):
        return verdict(found, trial.arguments.named, Blame.PORT)

    unjudged = {c.path: c.unjudged for c in compared}
    trial.comparisons = [
        c.leaving_out(unjudged.get(c.path, np.zeros((), bool))).noting(
            rules.RANDOM_STREAMS, np.asarray(c.path in drawn)
        )
        for c in trial.comparisons
    ]
    result = verdict(trial.comparisons, trial.arguments.named, Blame.PORT)
    resolution = max(filter(None, (c.resolution for c in compared)), default=None)
    if result.outcome is Outcome.INCONCLUSIVE or not (resolution and result.resolution):
        return result
    return replace(result, resolution=resolution, compiled_resolution=result.resolution)


def programs(original: Subject, port: Subject, *, with_places: bool = False) -> Iterator[tuple[Imported, Imported]]:
    """The two programs, once for each way in which their draws may correspond."""
    subjects = _in_float32([original, port])
    is_drawn = any(origin & _ANY_DRAW for each in subjects for origin in each.imported(()).origins.values())
    for levels in _LEVELS if is_drawn else [(None, None)]:
        manners = (Manner(level=level, with_places=with_places) for level in levels)
        theirs, own = (each.imported((), manner) for each, manner in zip(subjects, manners, strict=True))
        yield theirs, own


def in_double_precision(theirs: Imported, own: Imported) -> Arithmetic:
    """The arithmetic in which two programs differ only by the rounding of their constants, if they mean the same."""
    weights = _large_values(theirs) & _large_values(own)
    return Arithmetic(bounded=False, rounded_constants=True, only_constants=True, weights=weights)


def _in_float32(subjects: Sequence[Subject]) -> Sequence[Subject]:
    """Traced in float32 if they can be. In 16 bits their constants have lost the digits that they differ in."""
    arguments = subjects[0].call.arguments
    is_half = [dtypes.is_float(a.dtype) and dtypes.bits(a.dtype) == 16 for a in arguments.arrays]
    if not any(is_half):
        return subjects
    wider = arguments.holding(
        [a.astype(np.float32) if half else a for a, half in zip(arguments.arrays, is_half, strict=True)]
    )
    promoted = [replace(each, call=replace(each.call, arguments=wider)) for each in subjects]
    with suppress(Unimportable):
        pairs = (
            (new.imported(()).outputs, old.imported(()).outputs) for new, old in zip(promoted, subjects, strict=True)
        )
        if all([a.shape for a in new.values()] == [a.shape for a in old.values()] for new, old in pairs):
            return promoted
    return subjects


def _compared(trial: Trial, theirs: Imported, own: Imported) -> list[Comparison]:
    """Each program's band allows only for the rounding of its constants, and for that of double precision."""
    base = in_double_precision(theirs, own)
    oracles = [replace(own_truth.oracle_for(trial, each, base=base), tolerance=None) for each in (theirs, own)]
    # In the order in which the port computes them, so that the first wrong array is the nearest to the bug.
    order, outputs = {var: at for at, var in enumerate(own.program.all_vars)}, own.program.named_outputs
    paths = sorted((path for path in outputs if path in theirs.outputs), key=lambda path: order[outputs[path]])

    def comparison(path: str, right: Band, port: Band) -> Comparison:
        band = replace(right, budget=right.budget + port.budget, signed=False).within(trial.case.tolerance)
        if dtypes.is_float(band.dtype) and dtypes.bits(band.dtype) < 32:
            band = replace(band, dtype=np.dtype(np.float32))
        is_open = np.zeros(port.right.shape, bool) | (
            port.unsettled & (np.isfinite(port.right) | (not trial.cell.mode))
        )
        for masks in (masks for oracle in oracles for masks in oracle.open_elements.values()):
            is_open |= masks[path]
        is_open |= Origin.OTHER_DRAW in theirs.origins[path] | own.origins[path]
        # A gradient is not judged where the original has none, but only a kink excuses the port.
        is_open &= np.isfinite(port.right) | (not trial.cell.mode) | (Origin.OTHER_DRAW in own.origins[path])
        return Comparison.of(path, band, port.right, None).leaving_out(is_open)

    for right, port in zip(oracles[0].bands(), oracles[1].bands(), strict=False):
        if not any_wrong(found := [comparison(path, right[path], port[path]) for path in paths]):
            break
    return oracles[1].leaving_out_kinks(oracles[0].leaving_out_kinks(found))


def _large_values(imported: Imported) -> set[tuple[int, str]]:
    """The fingerprints of its variables and of its constant arrays. Those that both programs have are weights."""
    constants = (step.options["value"] for step in imported.program.steps if step.op is Form.CONSTANT)
    arrays = (*constants, *imported.arrays[imported.count :])
    return {fingerprint(array) for array in arrays if array.size > 1 and dtypes.is_inexact(array.dtype)}


def _by_rounding(trial: Trial, theirs: Imported, compiled: dict[str, Comparison]) -> list[Comparison]:
    """The port's compiled run in its original's band.

    Its formula may cancel where the original's does not. That spares an element from being judged relatively, but earns
    it no more than a few times the array's typical budget: a port that rounds coarsely, or overflows, is at fault.
    """

    def allowing_for_the_port(path: str, band: Band) -> Band:
        if path not in compiled:
            return band
        port = compiled[path].band
        band = replace(band, unsettled=band.unsettled | (port.unsettled & np.isfinite(port.right)))
        if not dtypes.is_inexact(band.dtype):
            return band
        budget = np.maximum(band.budget, 2 * dtypes.ulp(band.right, band.dtype))
        floor = _COARSER * np.maximum(budget, max(typical(budget), dtypes.eps(band.dtype) * typical(band.right)))
        signed = (
            band.signed
            & (port.right == 0)
            & (np.signbit(band.right.real) == np.signbit(eager.get(path, band.right).real))
        )
        return replace(band, budget=np.maximum(budget, np.minimum(budget + 2 * port.budget, floor)), signed=signed)

    assert trial.original is not None
    eager = {} if trial.cell.mode else trial.original.arrays(trial.original.eager)
    oracle = own_truth.oracle_for(
        trial, theirs, base=Arithmetic(rounded_constants=True), adjusted=allowing_for_the_port
    )
    got = {path: c.got for path, c in compiled.items()}
    found = oracle.compare(got, {path: c.eager for path, c in compiled.items() if c.eager is not None}) if got else []
    # What a rule excused in the port's own program, such as a flushed subnormal, stays excused.
    own = (compiled[c.path] for c in found)
    found = [c.leaving_out(c.wrong & port.band.rejects(c.got)) for c, port in zip(found, own, strict=True)]
    return oracle.leaving_out_kinks(found)
