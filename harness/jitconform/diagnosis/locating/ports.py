"""Finding the first line at which a port differs from its original, or a function from its reference."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from jitconform.checks import ports
from jitconform.checks.references import Reference
from jitconform.checks.subject import Subject
from jitconform.checks.trial import Trial
from jitconform.diagnosis.locating.alignment import Side
from jitconform.diagnosis.locating.pairing import Pair, difference
from jitconform.diagnosis.locating.rounding import cancelling
from jitconform.model import dtypes
from jitconform.model.faults import Element
from jitconform.model.findings import Difference
from jitconform.model.place import among
from jitconform.model.result import Result
from jitconform.model.wording import SideNames
from jitconform.oracle.gradients.vectors import norm
from jitconform.oracle.importing import Imported, ImportOptions
from jitconform.oracle.ports import in_double_precision, narrowed
from jitconform.oracle.stability import narrowing
from jitconform.program.program import Step

_NUMPY = str(Path(np.__file__).parent)
_WITH_PLACES = ImportOptions(with_places=True)
_ENOUGH_ARRAYS = 4
_NEAR = 0.1
"""Two results within this relative distance are taken to have used the same random draws, as in dropout."""


def first_difference(trial: Trial, original: Subject | None, result: Result) -> Difference | None:
    """Return where the function first differs from `original`, or from its reference if `original` is None.

    For a gradient, the backward passes are compared if the forward passes agree.
    """
    if original is None:
        if not (trial.reference and (located := _from_the_reference(trial, result))):
            return None
        at = located.original_place
        return replace(located, original_place=at and among([(at.file, at.line)], _NUMPY))
    wrong = result.wrong_arrays[:_ENOUGH_ARRAYS]
    forward = _aligned(trial, original, trial.function, () if trial.cell.mode else wrong)
    if forward.differs:
        return forward.first()
    if trial.cell.mode and (backward := _aligned(trial, trial.differentiated(original), trial.subject, wrong)).differs:
        return backward.first(forward)
    floats = (var.dtype for var in forward.theirs.program.all_vars if dtypes.is_float(var.dtype))
    narrowest = min(map(dtypes.bits, floats), default=0)
    steps = (step for step in forward.own.program.steps if step.place and dtypes.is_float(step.results[0].dtype))
    return _in_rounding(trial, next((s for s in steps if dtypes.bits(s.results[0].dtype) < narrowest), None), result)


def _aligned(trial: Trial, original: Subject, port: Subject, wrong: Sequence[str]) -> Pair:
    """Align the two programs, pairing their random draws in the way that makes the most values agree."""
    if ports.is_screened(trial):
        return _large_aligned(original, port, trial.side_names, wrong)
    pairs = []
    for theirs, own in ports.programs(original, port, trial.side_names, with_places=True):
        arithmetic = in_double_precision(theirs, own)
        pairs.append(
            Pair.of(trial.side_names, *(Side(each.program, each.arrays, arithmetic) for each in (theirs, own)))
        )
    return max(pairs, key=lambda pair: len(pair.own.agreeing))


def _large_aligned(original: Subject, port: Subject, names: SideNames, wrong: Sequence[str]) -> Pair:
    """Align only the steps that lead to the `wrong` arrays, for the pairing of draws that brings those closest."""
    candidates = []
    for pair in ports.large_programs(original, port, names, with_places=True):
        paths = [path for path in wrong or pair[1].program.paths if all(path in each.origins for each in pair)]
        theirs, own = (narrowed(each, paths) for each in pair)
        candidates.append((_distance(theirs, own), theirs, own))
        if candidates[-1][0] < _NEAR:
            break
    _, theirs, own = min(candidates, key=lambda each: each[0])
    arithmetic = in_double_precision(theirs, own, shares_constants=True)
    shared = arithmetic.shared_constants
    assert shared is not None
    # The two are known to differ. Allowing for 16-bit rounding of the port's own constants would only hide where.
    arithmetic = replace(arithmetic, shared_constants=lambda magnitude, dtype: shared(magnitude, dtype) or magnitude)
    # In a quantised model any noise moves some values to the next integer, after which everything would seem to agree.
    runs = 0 if any(step.name == "round" for step in theirs.program.steps) else 2
    return Pair.of(names, *(Side(each.program, each.arrays, arithmetic, runs) for each in (theirs, own)))


def _distance(theirs: Imported, own: Imported) -> float:
    """The largest relative distance between two results' arrays of one shape."""
    pairs = ((right + 0.0, own.outputs[path]) for path, right in theirs.outputs.items())
    shares = (norm([a - b]) / (norm([a]) or 1) for a, b in pairs if a.shape == b.shape)
    return max(shares, default=0.0)


def _from_the_reference(trial: Trial, result: Result) -> Difference | None:
    own = trial.function.imported((), _WITH_PLACES)
    if result.worst and _is_right_but_for_rounding(trial, result.worst):
        return _in_rounding(trial, narrowing(own), result)
    if not (recorded := trial.recorded_reference()):
        return None
    arithmetic = in_double_precision(own, own)
    pair = Pair.of(trial.side_names, Side(*recorded, arithmetic), Side(own.program, own.arrays, arithmetic))
    return pair.first() if pair.differs else None


def _is_right_but_for_rounding(trial: Trial, at: Element) -> bool:
    """Whether the function's own program, computed exactly, is within the budget of the reference's value."""
    reference, own = Reference.of(trial), trial.subject.imported(())
    theirs = trial.subject.arrays(reference.run) if reference else {}
    if at.array not in theirs or at.array not in own.outputs or not dtypes.is_inexact(own.outputs[at.array].dtype):
        return False
    return bool(np.abs(own.outputs[at.array][at.index] - theirs[at.array][at.index]) <= (at.budget or 0))


def _in_rounding(trial: Trial, cast: Step | None, result: Result) -> Difference | None:
    """Find where the port rounds more than a mathematically equal original: in a narrower dtype, or by cancellation."""
    if cast:
        return difference(
            cast, f"it rounds to {cast.results[0].dtype.name}, and {trial.side_names.other} does not", None
        )
    own = trial.subject.imported((), _WITH_PLACES)
    if not (cancellation := cancelling(own, result.worst)):
        return None
    return difference(
        cancellation[0], f"its terms cancel to 1 part in {cancellation[1]:.2g}, which magnifies their rounding", None
    )
