"""A port against its original: as two programs in double precision, and then by how coarsely the port rounds."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from jitconform import backends
from jitconform.checks.references import PROGRAMMING_ERRORS
from jitconform.checks.subject import Subject
from jitconform.checks.trial import Trial
from jitconform.checks.truth import Compared
from jitconform.model import dtypes
from jitconform.model.errors import CaseError
from jitconform.model.faults import Blame, Element
from jitconform.model.nests import named_leaves
from jitconform.model.result import Result
from jitconform.model.run import Raised
from jitconform.oracle import layout, ports, rules
from jitconform.oracle.comparison import Comparison, any_wrong
from jitconform.oracle.importing import Imported, ImportOptions, Level
from jitconform.oracle.noting import Origin, Unimportable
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
_EXPORTS = ("call_exported", "XlaCallModule")
_OTHER_FUNCTIONS = "give a NumPy function as reference=, and the other framework's as tf= or jax="


def require_one_framework(trial: Trial) -> None:
    """Raise `CaseError` if a rewrite's original cannot be traced since it computes in something else."""
    if not (original := trial.original) or original.driver is not trial.function.driver or original.survey.is_traced:
        return
    leaves: list[Any] = []

    def noting(*args: Any, **kwargs: Any) -> None:
        result = original.call.function(*args, **kwargs)
        leaves.extend(named_leaves(result, backends.unpacker(trial.cell.frameworks)).values())

    original.run(original.driver.eager, replace(original.call, function=noting))
    if leaves and not any(map(original.driver.is_array, leaves)):
        title = backends.FRAMEWORKS[trial.cell.framework].title
        raise CaseError(f"the original returns {type(leaves[0]).__name__}, not a {title} array; {_OTHER_FUNCTIONS}")


def require_a_working_original(trial: Trial, ended: Result) -> None:
    """Raise `CaseError` if a rewrite has failed only because its original cannot be called."""
    original = trial.original
    if not (ended.blame is Blame.PORT and original and original.driver is trial.function.driver):
        return
    if isinstance(raised := original.eager, Raised) and raised.error in PROGRAMMING_ERRORS:
        raise CaseError(f"the original raises {raised}. It must be of the same framework; {_OTHER_FUNCTIONS}")


def other_layout(trial: Trial) -> Result | None:
    """Return the failure, if a gradient cell's function is laid out in another way than its original."""
    if not (trial.cell.mode and (original := trial.original)):
        return None
    own, theirs = layout.in_common(trial.function.arrays(trial.function.any_run), original.arrays(original.any_run))
    return layout.verdict(own, own, theirs, Blame.PORT)


def judge(trial: Trial, original: Subject, own_run: Compared) -> tuple[Result, Compared]:
    """Judge a port whose compiled run has passed against its own program. Raises `Unimportable`."""
    own, passed = trial.subject.imported(()), own_run.comparisons
    try:
        theirs = original.imported(())
    except Unimportable as reason:
        raise Unimportable(f"in its original, {reason}") from reason
    failures, is_export = [], not trial.function.survey.ops.isdisjoint(_EXPORTS)
    for source, port in programs(original, trial.subject):
        source = ports.as_exported(source) if is_export else source
        if not any_wrong(compared := ports.compare_programs(trial.oracle, source, port)):
            break
        failures.append(compared)
    else:
        return verdict(failures[0], trial.arguments.named, Blame.PORT, trial.demands), own_run

    drawn = _drawn(own) | _drawn(theirs) if port.options.level else set()
    compiled = {c.path: c for c in passed if c.path in theirs.outputs and c.path not in drawn and not c.is_indirect}
    eager = {} if trial.cell.mode else original.arrays(original.eager)
    if any_wrong(found := ports.compare_rounding(trial.oracle, theirs, compiled, eager)):
        result = verdict(found, trial.arguments.named, Blame.PORT, trial.demands)
        return result.blaming_each(partial(_blame_for_a_zero, compiled)), own_run

    unjudged = {c.path: c.unjudged for c in compared}
    passed = [c.leaving_out(unjudged.get(c.path, np.False_) & ~np.asarray(c.cancelled)) for c in passed]
    passed = [c.noting(rules.RANDOM_STREAMS, np.asarray(c.path in drawn)) for c in passed]
    result = verdict(passed, trial.arguments.named, Blame.PORT, trial.demands, own_run.cuts)
    resolution = max(filter(None, (c.resolution for c in compared)), default=None)
    if resolution and result.resolution:
        result = replace(result, resolution=resolution, compiled_resolution=result.resolution)
    return result, replace(own_run, comparisons=passed)


def _blame_for_a_zero(own: Mapping[str, Comparison], at: Element, blame: Blame | None) -> Blame | None:
    """A zero whose sign is not that of the port's own program is the framework's doing."""
    got, right = own[at.array].got[at.index], own[at.array].band.right[at.index]
    is_lost = dtypes.is_float(got.dtype) and got == right == 0 and np.signbit(got) != np.signbit(right)
    return Blame.OP if is_lost and blame is Blame.PORT else blame


def programs(original: Subject, port: Subject, *, with_places: bool = False) -> Iterator[tuple[Imported, Imported]]:
    """The two programs, once for each way in which their draws may correspond.

    In one framework they may well have the very same draws. So may an export, whose generator is plain arithmetic.
    """
    subjects = _in_float32([original, port])
    theirs, own = (each.imported(()) for each in subjects)
    may_differ = _drawn(theirs) and _drawn(own) and not (_bits(own) and _bits(own) == _bits(theirs))
    as_drawn = [(None, None)] if original.driver is port.driver or not may_differ else []
    for levels in (*as_drawn, *(_LEVELS if may_differ else ())):
        each_options = (ImportOptions(level=level, with_places=with_places) for level in levels)
        theirs, own = (each.imported((), options) for each, options in zip(subjects, each_options, strict=True))
        yield theirs, own


def _drawn(imported: Imported) -> set[str]:
    return {path for path, origin in imported.origins.items() if origin & _ANY_DRAW}


def _bits(imported: Imported) -> set[bytes]:
    """Its arrays of unsigned integers, which is what JAX's draws are made from."""
    constants = (step.options["value"] for step in imported.program.steps if step.op is Form.CONSTANT)
    return {array.tobytes() for array in constants if array.dtype.kind == "u" and array.size > 1}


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
