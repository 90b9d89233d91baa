"""The gaps that the comparisons alone do not show: checks that did not run, and what a pass may have missed."""

from collections.abc import Iterator, Sequence

import numpy as np

from jitconform.checks.trial import Trial
from jitconform.model import dtypes
from jitconform.model.case import Cell
from jitconform.model.dtypes import Array
from jitconform.model.errors import CaseError, CouldNotRun, NoDerivative, NotApplicable, WrongDevices
from jitconform.model.gaps import Caveat, Effect, Gap, Note
from jitconform.model.generators import Generator
from jitconform.model.result import Outcome, Result
from jitconform.model.run import Arrays, Returned, Run
from jitconform.model.wording import listed
from jitconform.oracle import rules
from jitconform.oracle.arithmetic import Arithmetic
from jitconform.oracle.blocks import is_large
from jitconform.oracle.comparison import Comparison
from jitconform.oracle.evaluation import Evaluation

_REDRAWS = 3
"""The inputs are drawn this many more times before an output is said to ignore them. An `argmax` may well repeat."""


def skipped(why: str) -> Result:
    """Return the result of a check that does not apply."""
    return Result(Outcome.SKIPPED, why, gaps=(Gap(Note.NOT_APPLICABLE, Effect.NOTE, why),))


def not_checked(cell: Cell, reason: NotApplicable) -> Result:
    """Return the result of a check that had nothing to look at. If it was planned, there is no verdict."""
    why = str(reason)
    if isinstance(reason, WrongDevices):
        return skipped(why)
    if isinstance(reason, CouldNotRun) and cell.case.policy.needs_verdict:
        return Result(Outcome.SKIPPED, why, gaps=(Gap(Caveat.NOT_CHECKED, Effect.NO_VERDICT, why),))
    if not cell.case.is_catalogued and (isinstance(reason, NoDerivative) or _asked_for_gradients(cell)):
        return Result(Outcome.SKIPPED, why, gaps=(gradient_unchecked(cell, f"the gradient was not checked: {why}"),))
    return skipped(why)


def out_of_time(seconds: float) -> Result:
    why, advice = (
        f"the check reached its limit of {seconds:g} seconds",
        "use smaller inputs, or raise timeout= or --jit-timeout",
    )
    return Result(Outcome.SKIPPED, why, gaps=(Gap(Caveat.NOT_CHECKED, Effect.NO_VERDICT, why, advice),))


def gradient_unchecked(cell: Cell, why: str, *, is_partial: bool = False) -> Gap:
    effect = Effect.NO_VERDICT if _asked_for_gradients(cell) and not is_partial else Effect.CAVEAT
    advice = "choose the arguments to differentiate by with wrt=, or skip gradients with checks='values'"
    return Gap(Caveat.GRADIENT_UNCHECKED, effect, why, advice)


def of(trial: Trial, run: Run, result: Result, comparisons: Sequence[Comparison]) -> Iterator[Gap]:
    """Yield the gaps of a verdict on values or gradients."""
    if unrestorable := trial.function.unrestorable:
        why = f"it was not run eagerly, since that would change {listed(unrestorable)}, which cannot be restored"
        yield Gap(Note.NO_EAGER_RUN, Effect.NOTE, why, what=tuple(unrestorable))
    if isinstance(run, Returned) and run.outside_xla:
        yield Gap(Note.OUTSIDE_XLA, Effect.NOTE, run.outside_xla)
    if not result.ok or trial.resized or trial.screening or trial.case.is_catalogued:
        return
    if trial.cell.mode and result.outcome is Outcome.UNDEFINED:
        yield gradient_unchecked(trial.cell, f"the gradient was not checked: {result.message}")
    elif not trial.cell.mode and not trial.function.is_replayed and comparisons:
        yield from _all_nan(trial, comparisons)
        yield from _ignored_input(trial, comparisons)
        yield from _unchecked_state(trial)


def _asked_for_gradients(cell: Cell) -> bool:
    return cell.check == "gradients" and cell.case.checks is not None


def _all_nan(trial: Trial, comparisons: Sequence[Comparison]) -> Iterator[Gap]:
    """Yield a gap if an output is all NaN. It passes if its trace is NaN too, as a gradient inside it can be."""
    nan = tuple(c.path for c in comparisons if c.got.size and dtypes.is_inexact(c.got.dtype) and _is_all_nan(c.got))
    if nan and not any(np.isnan(a).any() for a in trial.arguments.arrays if dtypes.is_inexact(a.dtype)):
        why = f"{listed(nan)} is NaN throughout, in exact arithmetic too, although no argument has NaN"
        yield Gap(Caveat.LITTLE_JUDGED, Effect.CAVEAT, why, "keep each op's input in its domain", nan)


def _is_all_nan(array: Array) -> bool:
    return bool(np.isnan(array.flat[0]) and np.isnan(array).all())


def _ignored_input(trial: Trial, comparisons: Sequence[Comparison]) -> Iterator[Gap]:
    direct = [c for c in comparisons if not (c.is_indirect or rules.RANDOM_STREAMS.name in c.rules)]
    steady = [
        c for c in direct if not (c.sample.unjudged | c.sample.cancelled).all() or not (c.unjudged | c.cancelled).all()
    ]
    count, has_changed = len(steady) + len(comparisons) - len(direct), False
    rng = np.random.default_rng([trial.seed, 2**33])
    for _ in range(_REDRAWS if steady else 0):
        pairs = zip(trial.case.arguments.arrays, trial.arguments.arrays, strict=True)
        arrays = [_redrawn(given, drawn, rng) for given, drawn in pairs]
        if all(dtypes.same_bits(new, old) for new, old in zip(arrays, trial.arguments.arrays, strict=True)):
            continue
        has_changed, other = True, _outputs(trial, arrays)
        steady = [c for c in steady if _fits(c, other.get(c.path))]
        if len(steady) < count:
            # If other outputs do change, it is normal that a step count, a learning rate or a state of zeros does not.
            steady = [c for c in steady if dtypes.is_inexact(c.band.dtype) and c.got.size > 1 and c.got.any()]
        if not steady:
            return
    if has_changed:
        paths = tuple(c.path for c in steady)
        why = f"{listed(paths)} hardly changes with the inputs, so even a constant would pass"
        advice = "use trained weights or larger inputs, or return an earlier layer"
        yield Gap(Caveat.IGNORES_INPUT, Effect.CAVEAT, why, advice, paths)


def _redrawn(given: Array | Generator, drawn: Array, rng: np.random.Generator) -> Array:
    """Draw other values like these. A given array is resampled from itself, so that ids and domains stay valid."""
    if isinstance(given, Generator):
        return given.sample(rng, drawn.dtype)
    if is_large(drawn.size) and dtypes.is_float(drawn.dtype):
        # These may be a model's weights, and a draw for each would cost more than the run.
        return np.asarray(np.roll(drawn, rng.integers(drawn.size)) * drawn.dtype.type(rng.uniform(0.5, 1)))
    again = np.asarray(rng.choice(drawn.ravel(), drawn.shape), drawn.dtype) if drawn.size else drawn
    if not dtypes.is_inexact(drawn.dtype):
        return again
    return np.asarray(dtypes.widen(again) * rng.uniform(0.5, 1, drawn.shape)).astype(drawn.dtype)


def _outputs(trial: Trial, arrays: Sequence[Array]) -> Arrays:
    if trial.is_portable:
        try:
            return Evaluation(trial.program, arrays, Arithmetic(bounded=False), trial.rng).outputs
        except CaseError:  # A size that the function states no longer fits the data.
            return {}
    baseline = trial.original or trial.function
    return baseline.arrays(baseline.eager_on(arrays))


def _fits(comparison: Comparison, other: Array | None) -> bool:
    if other is None or other.shape != comparison.got.shape:
        return False
    return comparison.band.accepts_all(other, but=comparison.unjudged)


def _unchecked_state(trial: Trial) -> Iterator[Gap]:
    if not trial.function.call.native or not isinstance(eager := trial.function.eager, Returned):
        return
    function = trial.function
    judged = () if trial.original else function.changed_variables(eager)
    floats = {name: array for name, array in eager.variables.items() if dtypes.is_inexact(array.dtype)}
    lost = [name for name in floats if name not in judged]
    returned = {array.tobytes() for array in eager.arrays.values()} if lost else ()
    lost = [name for name in lost if floats[name].tobytes() not in returned]
    if paths := [*function.unjudged_state, *lost]:
        why = f"the function changes {listed(paths)}, whose new value was not checked"
        yield Gap(Caveat.STATE_UNCHECKED, Effect.CAVEAT, why, "return the new state too", tuple(paths))
