"""From a cell to its result, in three steps that can also be taken apart.

trial = prepare(cell, seed)   # draws the inputs, and records or traces the function
run = execute(trial)          # compiles it and runs it
result = judge(trial, run)    # takes a run from anywhere, such as a replica's
"""

import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import pairwise
from time import perf_counter

import numpy as np

from jitconform import backends
from jitconform.backends.intercepting import not_intercepted
from jitconform.checks import caveats, native, speed
from jitconform.checks.isolation import ONE_AT_A_TIME
from jitconform.checks.judging import judge
from jitconform.checks.trial import Sources, Trial, execute, prepare, trials
from jitconform.model import memory
from jitconform.model.case import Cell, NativeCase, PortableCase
from jitconform.model.errors import CaseError, NoDerivative, NotApplicable
from jitconform.model.place import Place
from jitconform.model.result import Outcome, Result
from jitconform.model.run import Phase, Returned, Run, Uncompiled, phase_listeners
from jitconform.model.timings import Timings
from jitconform.oracle.measures import digest

__all__ = ["checking", "execute", "judge", "prepare", "run"]


Examine = Callable[[Trial, Run | Uncompiled, Result], Result]


def run(
    cell: Cell, seed: int, *, screening: bool = False, resize: bool = True, examine: Examine | None = None
) -> Result:
    """Check one cell. Raises `NotApplicable` where the check has nothing to look at.

    Args:
        screening: Spare an eager run that XLA would compile op by op, unless the compiled result is wrong.
        resize: Also call the function at other sizes, where it leaves some open.
        examine: Adds to a trial's result where in the function its faults are.
    """
    if reason := backends.why_missing(cell.framework):
        return cell.labelled(Result(Outcome.SKIPPED, reason))
    with checking(), _phase_times() as times:
        try:
            result = _of_all(trials(cell, seed, screening=screening, resize=resize), examine)
        except CaseError as error:
            result = Result(Outcome.ERROR, f"{error}{_place_in(cell, error)}", error=type(error).__name__)
        except MemoryError:
            result = Result(Outcome.ERROR, memory.OUT_OF_MEMORY, error="MemoryError")
        except NoDerivative as reason:
            result = caveats.without_a_derivative(cell, Result(Outcome.SKIPPED, str(reason)))
    compiling = sum(
        end - start for (phase, start), (_, end) in pairwise(times) if phase in (Phase.LOWER, Phase.COMPILE)
    )
    result = replace(result, timings=Timings(round(times[-1][1] - times[0][1], 4), round(float(compiling), 4)))
    return cell.labelled(result.strictly(cell.case.allow) if cell.case.strict else result)


@contextmanager
def checking() -> Iterator[None]:
    """The scope for preparing, executing and judging. Other threads wait to enter it."""
    # NaN, infinities and overflow are the oracle's daily business.
    with ONE_AT_A_TIME, np.errstate(all="ignore"), not_intercepted():
        yield


def _of_all(each: Iterator[Trial], examine: Examine | None) -> Result:
    """The first failure among a cell's trials; or else the first one's result, counting the values of all."""
    passed: Result | None = None
    inapplicable = None
    for trial in each:
        try:
            result = _of_one(trial, examine)
        except NotApplicable as reason:
            inapplicable = inapplicable or reason
            continue
        if not result.ok:
            shapes = ", ".join(f"{path} {list(array.shape)}" for path, array in list(trial.arguments.named.items())[:4])
            return replace(result, message=f"{result.message} (at the shapes {shapes})") if trial.resized else result
        if passed is None or passed.outcome is Outcome.SKIPPED:
            passed = result
        else:
            passed = caveats.joined(passed, result)
            if result.elements and passed.elements:
                unjudged = (passed.unjudged or 0) + (result.unjudged or 0)
                passed = replace(passed, elements=passed.elements + result.elements, unjudged=unjudged)
    if passed is None:
        raise inapplicable or AssertionError("a cell has at least one trial")
    return passed


def _of_one(trial: Trial, examine: Examine | None) -> Result:
    first = execute(trial)
    result = judge(trial, first)
    result = examine(trial, first, result) if examine else result
    has_none = result.outcome is Outcome.ERROR or (
        result.outcome is Outcome.UNDEFINED and trial.cell.mode and trial.weights
    )
    can_be_called = isinstance(trial.case, NativeCase) and not trial.function.is_replayed
    if trial.cell.check == "gradients" and has_none and can_be_called:
        result = _for_plain_arguments(trial, result, examine)
    elif can_be_called and isinstance(first, Returned) and trial.comparisons and result.ok:
        result = native.with_further_calls(trial, first, result)
    is_whole = not trial.resized and trial.sources is not Sources.WEIGHTS
    if trial.case.speed and is_whole and trial.cell.check in ("values", "gradients") and isinstance(first, Returned):
        result = replace(result, speed=speed.measured(trial))
    inputs = [*trial.arguments.arrays, *trial.function.initial_state.values()]
    if trial.cell.mode:
        # A derivative's directions are drawn too. Some draws like theirs stand for them.
        rng = replace(trial).rng
        inputs += [rng.uniform(size=4), rng.choice(2, 16)]
    return replace(result, input_digest=digest(inputs))


def _for_plain_arguments(trial: Trial, error: Result, examine: Examine | None) -> Result:
    """The gradient raises, eagerly too. A model that only serves need not have one for its weights."""
    if trial.case.wrt is not None or trial.sources is Sources.PLAIN_ARGUMENTS:
        return error
    result = replace(error, outcome=Outcome.SKIPPED)
    if trial.sources is not Sources.WEIGHTS:
        with suppress(NotApplicable):
            result = _of_one(replace(trial, sources=Sources.PLAIN_ARGUMENTS), examine)
    why = f" in full, since that raises {error.error}"
    return caveats.without_a_derivative(trial.cell, result, why) if result.ok else result


@contextmanager
def _phase_times() -> Iterator[list[tuple[Phase | None, float]]]:
    """When the scope began, when it entered each phase, and when it ended."""
    times: list[tuple[Phase | None, float]] = []

    def mark(phase: Phase | None) -> None:
        times.append((phase, perf_counter()))

    mark(None)
    phase_listeners.append(mark)
    try:
        yield times
    finally:
        phase_listeners.remove(mark)
        mark(None)


def _place_in(cell: Cell, error: BaseException) -> str:
    """The line of the user's function that an error came through, if there is one."""
    case = cell.case
    functions = [case.function] if isinstance(case, PortableCase) else []
    functions += [*case.functions.values(), *filter(None, [case.reference])] if isinstance(case, NativeCase) else []
    files = {code.co_filename for f in functions if (code := getattr(f, "__code__", None))}
    frames = traceback.extract_tb((error.__cause__ or error).__traceback__)
    return next((f" ({Place(f.filename, f.lineno or 0)})" for f in reversed(frames) if f.filename in files), "")
