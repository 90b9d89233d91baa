"""Judging a port against its original: first the two programs in float64, then the size of the port's rounding errors.

A port is a second implementation of a function, and a rewrite is a port within one framework. Throughout, `theirs` is
the original's and `own` is the port's.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from jitconform import backends
from jitconform.checks.references import PROGRAMMING_ERRORS
from jitconform.checks.subject import Subject
from jitconform.checks.trial import Trial
from jitconform.checks.truth import Compared, borrowings
from jitconform.model import dtypes
from jitconform.model.dtypes import Array
from jitconform.model.errors import CaseError
from jitconform.model.faults import Blame, Element
from jitconform.model.nests import named_leaves
from jitconform.model.result import Result
from jitconform.model.run import Raised
from jitconform.model.wording import SideNames
from jitconform.oracle import layout, port_screen, ports, rules
from jitconform.oracle.comparison import Comparison, any_wrong
from jitconform.oracle.importing import Imported, ImportOptions, Level
from jitconform.oracle.noting import Origin, Unimportable
from jitconform.oracle.verdict import too_coarse, verdict
from jitconform.program.program import Form

_HIGH, _LOW = 15 / 16, 1 / 16
KEEP_ALL = Level(_HIGH, _LOW)
"""At these draws the dropout of either framework keeps every element."""
_LEVELS = (
    (KEEP_ALL, KEEP_ALL),
    (Level(_HIGH, _HIGH), Level(_HIGH, _HIGH)),
    (Level(_HIGH, _HIGH), Level(_LOW, _LOW)),
)
"""Pairs of constants that replace the random draws: the first for the original, and the second for the port.

Two random streams have no order or layout in common, so every draw is set to one quantile. Dropout may keep an element
for a high draw or for a low one. Either is right, so each pairing is tried.
"""
_ANY_DRAW = Origin.DRAW | Origin.OTHER_DRAW
_LARGE = 3_000_000
"""A run with noise takes at most about a quarter second for a port with this much `Outline.work`."""
_EXPORTS = ("call_exported", "XlaCallModule")
_OTHER_FUNCTIONS = "give a NumPy function as reference=, and the other framework's as tf= or jax="


def require_one_framework(trial: Trial) -> None:
    """Raise `CaseError` if a rewrite's original cannot be traced because it uses another library, such as NumPy."""
    if (
        not (original := trial.original)
        or original.driver is not trial.function.driver
        or original.trace_info.is_traced
    ):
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
    """Return a failure if a gradient cell's function returns another structure, shape or dtype than its original."""
    if not (trial.cell.mode and (original := trial.original)):
        return None
    own, theirs = layout.in_common(trial.function.arrays(trial.function.any_run), original.arrays(original.any_run))
    return layout.verdict(own, own, theirs, Blame.PORT)


def judge_port(trial: Trial, original: Subject, own_run: Compared) -> tuple[Result, Compared]:
    """Judge a port whose compiled run has passed against its own program. Raises `Unimportable`."""
    failures, passed = list[list[Comparison]](), {c.path: c for c in own_run.comparisons}
    is_large, suspects = is_screened(trial), set[str]()
    both = original, trial.subject, trial.side_names
    pairs = large_programs(*both, own_run.imported) if is_large else programs(*both)
    for source, port in pairs:
        if is_large:
            differing, coarse = _screen(trial, original, source, port, own_run)
            if differing and port is own_run.imported and (port.left_the_range or port.follows_its_run):
                port = trial.subject.evaluated(port.options)
                differing, coarse = _screen(trial, original, source, port, own_run)
            if failures and not differing <= suspects:
                continue  # With these draws, arrays differ that agreed with the first pairing.
            suspects |= differing
            compared = ports.compare_some(trial.oracle, source, port, differing)
        else:
            source, coarse = ports.as_exported(source) if _is_export(trial) else source, set(source.program.paths)
            compared = ports.compare_programs(trial.oracle, source, port)
        gaps = borrowings(source if is_large else original.imported(()), has_reference=False)
        if not any_wrong(compared):
            break
        failures.append(compared)
    else:
        return verdict(failures[0], trial.arguments.named, Blame.PORT, trial.demands).with_gaps(*gaps), own_run

    drawn = _drawn(port) | _drawn(source) if port.options.level else set()
    compiled = {path: c for path, c in passed.items() if path in coarse - drawn and not c.is_indirect}
    if compiled:
        theirs = ports.narrowed(original.imported(()), compiled) if is_large else original.imported(())
        eager = {} if trial.cell.mode else original.arrays(original.eager)
        if any_wrong(comparisons := ports.compare_rounding(trial.oracle, theirs, compiled, eager)):
            result = verdict(comparisons, trial.arguments.named, Blame.PORT, trial.demands)
            return result.blaming_each(partial(_blame_for_a_zero, compiled)).with_gaps(*gaps), own_run

    formulas = [_with_cancelled(c, passed[c.path]) for c in compared if c.path in passed]
    passed |= {c.path: passed[c.path].leaving_out(c.unjudged) for c in formulas if c.unjudged.any()}
    comparisons = [c.noting(rules.RANDOM_STREAMS, np.asarray(path in drawn)) for path, c in passed.items()]
    result = verdict(comparisons, trial.arguments.named, Blame.PORT, trial.demands, own_run.cuts)
    gaps += too_coarse(formulas, trial.demands) if is_large else ()
    resolution = max(filter(None, [port_screen.CLOSE * is_large, *(c.resolution for c in compared)]), default=None)
    if resolution and result.resolution:
        result = replace(result, resolution=resolution, compiled_resolution=result.resolution)
    return result.with_gaps(*gaps), replace(own_run, comparisons=comparisons)


def _with_cancelled(formula: Comparison, run: Comparison) -> Comparison:
    """Mark the values that cancel in the port's own run. They have no digits to compare in the formulas either."""
    return replace(formula, cancelled=run.cancelled, unjudged=np.asarray(formula.unjudged & ~np.asarray(run.cancelled)))


def is_screened(trial: Trial) -> bool:
    """Return whether to use `port_screen`: runs with noise would be slow, and the programs are comparable as traced."""
    if trial.case.tolerance or _is_export(trial) or any(map(_is_half, trial.arguments.arrays)):
        return False
    return trial.subject.trace.outline.work > _LARGE


def _screen(
    trial: Trial, original: Subject, theirs: Imported, own: Imported, own_run: Compared
) -> tuple[set[str], set[str]]:
    """Return the paths of the arrays that may differ in double precision, and of those that may be too coarse."""
    passed, coarsest = (
        {c.path: c for c in own_run.comparisons},
        max((c.resolution or 0 for c in (*own_run.comparisons, *own_run.cuts)), default=0),
    )
    may_flip = bool(trial.cell.mode and own_run.cuts) and coarsest <= port_screen.FINE
    differing, coarse, eager = set(), set(), original.arrays(original.eager if original.has_eager_run else None)
    for path in (path for path in own.program.paths if path in theirs.origins):
        right, port, c = theirs.outputs[path], own.outputs[path], passed.get(path)
        origin = theirs.origins[path] | own.origins[path] if own.options.level else Origin.NOTHING
        if Origin.OTHER_DRAW in origin or not port_screen.agree(right, port, c.got if c else port):
            differing.add(path)
        if c and not origin & _ANY_DRAW:
            has_other_zeros = not trial.cell.mode and port_screen.changes_a_zero(c.got, eager.get(path))
            if has_other_zeros or not port_screen.rounds_alike(right, c.got, eager.get(path), may_flip=may_flip):
                coarse.add(path)

    return differing, coarse


def _is_export(trial: Trial) -> bool:
    return not trial.function.trace_info.ops.isdisjoint(_EXPORTS)


def _blame_for_a_zero(own: Mapping[str, Comparison], at: Element, blame: Blame | None) -> Blame | None:
    """Blame the op, and not the port, for a zero whose sign differs from that in the port's own program."""
    got, right = own[at.array].got[at.index], own[at.array].band.right[at.index]
    is_lost = dtypes.is_float(got.dtype) and got == right == 0 and np.signbit(got) != np.signbit(right)
    return Blame.OP if is_lost and blame is Blame.PORT else blame


def programs(
    original: Subject, port: Subject, names: SideNames, *, with_places: bool = False
) -> Iterator[tuple[Imported, Imported]]:
    """Yield the original's and the port's programs, once for each way in which their random draws may correspond.

    Within one framework the two may have identical draws. So may an export, whose generator is plain arithmetic.
    """
    port.imported(())
    with _in_the_original(names):
        original.imported(())
    subjects = _in_float32([original, port])
    may_differ = _may_draw_otherwise(*(each.imported(()) for each in subjects))
    as_drawn = [(None, None)] if original.driver is port.driver or not may_differ else []
    for levels in (*as_drawn, *(_LEVELS if may_differ else ())):
        each_options = (ImportOptions(level=level, with_places=with_places) for level in levels)
        theirs, own = (each.imported((), options) for each, options in zip(subjects, each_options, strict=True))
        yield theirs, own


def large_programs(
    original: Subject, port: Subject, names: SideNames, known: Imported | None = None, *, with_places: bool = False
) -> Iterator[tuple[Imported, Imported]]:
    """Yield what `programs` does, with as few evaluations as possible. The original uses the port's constants.

    `known` is the port's program with its own draws, if that has been imported already.
    """

    def beside(own: Imported, level: Level | None) -> Imported:
        options = ImportOptions(level=level, with_places=with_places)
        with _in_the_original(names):
            return original.evaluated(options, port_screen.SharedConstants(own.program))

    own = known or port.evaluated(ImportOptions(with_places=with_places))
    if original.driver is port.driver or not _drawn(own):
        yield (theirs := beside(own, None)), own
        if not _may_draw_otherwise(theirs, own):
            return
    for their_level, own_level in _LEVELS:
        if not _drawn(theirs := beside(own, their_level)):
            yield theirs, own
            return
        yield theirs, port.evaluated(ImportOptions(level=own_level, with_places=with_places))


@contextmanager
def _in_the_original(names: SideNames) -> Iterator[None]:
    try:
        yield
    except Unimportable as reason:
        raise Unimportable(f"in {names.other}, {reason}") from reason


def _may_draw_otherwise(theirs: Imported, own: Imported) -> bool:
    return bool(_drawn(theirs) and _drawn(own) and not (_bits(own) and _bits(own) == _bits(theirs)))


def _is_half(array: Array) -> bool:
    return dtypes.is_float(array.dtype) and dtypes.bits(array.dtype) == 16


def _drawn(imported: Imported) -> set[str]:
    return {path for path, origin in imported.origins.items() if origin & _ANY_DRAW}


def _bits(imported: Imported) -> set[bytes]:
    """Return the program's constant arrays of unsigned integers, from which JAX makes its random draws."""
    constants = (step.options["value"] for step in imported.program.steps if step.op is Form.CONSTANT)
    return {array.tobytes() for array in constants if array.dtype.kind == "u" and array.size > 1}


def _in_float32(subjects: Sequence[Subject]) -> Sequence[Subject]:
    """Return the subjects traced in float32, if possible. Rounding to 16 bits hides differences in their constants."""
    arguments = subjects[0].call.arguments
    is_half = list(map(_is_half, arguments.arrays))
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
