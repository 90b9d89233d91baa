"""Checking one cell: a case under one check, framework, device and dtype.

Every way of starting a check calls `run`, which takes three steps for each trial (each call of the function):

    trial = prepare(cell, seed)    # draws the inputs, and records or traces the function; `trials` calls it
    run = execute(trial)           # compiles it and runs it
    judgement = judge(trial, run)  # compares that run with the truth
"""

import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from time import perf_counter

import numpy as np

from jitconform import backends
from jitconform.backends.intercepting import not_intercepted
from jitconform.checks import caveats, further_calls, speed
from jitconform.checks.isolation import ONE_AT_A_TIME
from jitconform.checks.judging import Judgement, judge
from jitconform.checks.preparing import execute, prepare, trials
from jitconform.checks.trial import Sources, Trial
from jitconform.checks.variations import Rerun, no_sharper_than
from jitconform.model import memory
from jitconform.model.case import Cell
from jitconform.model.errors import CaseError, NoDerivative, NotApplicable, SetupError
from jitconform.model.gaps import Effect, Gap
from jitconform.model.generators import Generator
from jitconform.model.place import Place
from jitconform.model.policy import Policy
from jitconform.model.result import Outcome, Result
from jitconform.model.run import Phase, Raised, Returned, Run, Uncompiled, phase_listeners
from jitconform.model.time_limit import DEFAULT_SECONDS, OutOfTime, limited_to
from jitconform.model.timings import Timings
from jitconform.oracle.measures import digest

__all__ = ["Judgement", "checking", "concluded", "execute", "judge", "prepare", "run"]

Examine = Callable[[Trial, Run | Uncompiled, Judgement], Result]


def run(
    cell: Cell,
    seed: int,
    policy: Policy | None = None,
    *,
    screening: bool = False,
    resize: bool = True,
    examine: Examine | None = None,
) -> Result:
    """Check one cell. This always returns a result, unless the cell's framework cannot start.

    Args:
        policy: The policy of the whole run, which is combined with the case's own.
        screening: Skip JAX's eager run, which compiles each op separately, unless the compiled result is wrong.
        resize: Also call the function at other sizes, if it has dynamic axes.
        examine: A function that adds the source locations of the faults to a trial's result.
    """
    return concluded(
        cell, lambda: _check_trials(trials(cell, seed, screening=screening, resize=resize), examine), policy
    )


def concluded(cell: Cell, check: Callable[[], Result], policy: Policy | None = None) -> Result:
    """Call `check` within the time limit, turn any exception into a result, and apply the policy."""
    policy = cell.case.policy | (policy or Policy())
    seconds = policy.seconds or DEFAULT_SECONDS
    with checking(), _phase_times() as times, limited_to(seconds):
        try:
            missing = backends.why_missing(cell.framework)
            result = caveats.skipped(missing) if missing else check()
        except NotApplicable as reason:
            result = caveats.not_checked(cell, reason)
        except OutOfTime:
            result = caveats.out_of_time(seconds)
        except CaseError as error:
            result = Result(Outcome.ERROR, f"{error}{_place_in(cell, error)}", error=type(error).__name__)
        except MemoryError:
            result = Result(Outcome.ERROR, memory.OUT_OF_MEMORY, error="MemoryError")
        except SetupError:
            raise
        except Exception as error:  # The function's own exceptions have become `Raised` runs, so this is a harness bug.
            result = internal_error(error)
    compiling = sum(
        end - start for (phase, start), (_, end) in pairwise(times) if phase in (Phase.LOWER, Phase.COMPILE)
    )
    result = replace(result, timings=Timings(round(times[-1][1] - times[0][1], 4), round(float(compiling), 4)))
    return cell.labelled(policy.applied_to(result))


def internal_error(error: Exception) -> Result:
    frames = traceback.extract_tb(error.__traceback__)
    in_harness = [frame for frame in frames if Path(frame.filename).is_relative_to(Path(__file__).parents[1])] or frames
    where = " < ".join(f"{Path(frame.filename).stem}.{frame.name}" for frame in in_harness[:-4:-1])
    message = f"jitconform itself raised {Raised.of(error, Phase.RUN)} (in {where}); please report that"
    return Result(Outcome.ERROR, message, error=type(error).__name__)


@contextmanager
def checking() -> Iterator[None]:
    """Enter the scope for preparing, executing and judging. Only one thread is in it at a time."""
    # The oracle computes with NaN, infinities and overflow on purpose, so NumPy's warnings are off.
    with ONE_AT_A_TIME, np.errstate(all="ignore"), not_intercepted():
        yield


def _check_trials(cell_trials: Iterable[Trial], examine: Examine | None) -> Result:
    """Return the first failure among a cell's trials, or else the first pass with the counts and gaps of all.

    A model's later trials are variations: calls on other data that production sends, such as a batch of one. `Rerun`
    tries to pass each cheaply, from the first trial's work. Only if that fails is the variation judged in full.
    """
    passes: list[Result] = []
    inapplicable, rerun = None, None
    for trial in cell_trials:
        rerun = rerun or Rerun(trial)
        if trial.variation and not (passes and passes[0].elements):
            break
        try:
            result = rerun.passed(trial, passes[0]) if trial.variation else None
            if result:
                passes[0] = no_sharper_than(passes[0], result.resolution or 0)
            elif trial.variation and trial.cell.mode and rerun.first.original:
                # It is compared with the original, so eager ops at the new sizes are needed only to assign blame.
                result = _check_trial(replace(trial, screening=True), None)
            result = result if result and result.ok else _check_trial(trial, examine)
        except NotApplicable as reason:
            inapplicable = inapplicable or reason
            continue
        if not result.ok:
            result = replace(result, variation=trial.variation.words if trial.variation else None)
            return replace(result, message=f"{result.message} ({_which_call(trial)})") if trial.resized else result
        if trial.resized:
            # The harness chose these inputs, and a batch of one may well be degenerate.
            result = replace(result, gaps=tuple(_as_a_note(gap, trial) for gap in result.gaps))
        passes.append(replace(result, variations=(trial.variation.words,)) if trial.variation else result)
    if not passes:
        raise inapplicable or AssertionError("a cell has at least one trial")
    first = next((result for result in passes if result.outcome is not Outcome.SKIPPED), passes[0])
    return replace(
        first,
        elements=None if first.elements is None else sum(result.elements or 0 for result in passes),
        gaps=tuple(gap for result in passes for gap in result.gaps),
        variations=tuple(words for result in passes for words in result.variations),
    )


def _as_a_note(gap: Gap, trial: Trial) -> Gap:
    """Say which call the gap is about, since the result's resolution and caveats are those of the first call."""
    if gap.effect is Effect.NOTE:
        return gap
    return replace(gap, effect=Effect.NOTE, why=f"{_which_call(trial)}, {gap.why}")


def _which_call(trial: Trial) -> str:
    if trial.variation:
        return f"on {trial.variation.words}"
    shapes = (f"{path} {list(array.shape)}" for path, array in list(trial.arguments.named.items())[:4])
    return f"at the shapes {', '.join(shapes)}"


def _check_trial(trial: Trial, examine: Examine | None) -> Result:
    first = execute(trial)
    refusal = _no_derivative(trial, first)
    if refusal and trial.case.usage and trial.original:
        raise refusal  # JAX would take a minute to unroll a model's loop, and then end in the same way.
    judgement = judge(trial, first)
    result = examine(trial, first, judgement) if examine else judgement.result
    if refusal and result.outcome is Outcome.UNSUPPORTED:
        raise refusal
    if trial.function.call.native and trial.function.has_eager_run:
        has_no_derivative = result.outcome is Outcome.ERROR or (result.outcome is Outcome.UNDEFINED and trial.weights)
        if trial.cell.check == "gradients" and has_no_derivative:
            result = _for_plain_arguments(trial, result, examine)
        elif isinstance(first, Returned) and judgement.comparisons and result.ok and not trial.screening:
            result = further_calls.after(trial, first, replace(judgement, result=result))
    is_whole = not trial.resized and trial.sources is not Sources.WEIGHTS
    if trial.case.speed and is_whole and trial.cell.check in ("values", "gradients") and isinstance(first, Returned):
        result = replace(result, speed=speed.measured(trial))
    inputs = [*trial.arguments.arrays, *trial.function.traced_state]
    if trial.cell.mode:
        # Cotangents and tangents are random too. A few draws from the same stream represent them in the digest.
        rng = replace(trial).rng
        inputs += [rng.uniform(size=4), rng.choice(2, 16)]
    is_drawn = trial.cell.mode or any(isinstance(each, Generator) for each in trial.case.arguments.arrays)
    return replace(result, input_digest=digest(inputs), has_fixed_inputs=trial.case.seed is not None or not is_drawn)


def _no_derivative(trial: Trial, run: Run | Uncompiled) -> NoDerivative | None:
    """Return the reason to skip a gradient that was not asked for and cannot be traced, as with `lax.while_loop`."""
    is_refused = isinstance(run, Raised) and run.phase is Phase.TRACE and run.missing_op
    is_default = trial.cell.check == "gradients" and trial.case.checks is None and trial.function.call.native
    lacks_one = is_refused and is_default and trial.function.trace_info.is_traced
    return NoDerivative(f"the framework has no such derivative: {run}") if lacks_one else None


def _for_plain_arguments(trial: Trial, error: Result, examine: Examine | None) -> Result:
    """Retry a gradient that raises, eagerly too, for the plain arguments alone.

    A model that is used only for serving need not have a gradient for its weights.
    """
    if trial.case.wrt is not None or trial.sources is Sources.PLAIN_ARGUMENTS:
        return error
    result = replace(error, outcome=Outcome.SKIPPED, gaps=())
    if trial.sources is not Sources.WEIGHTS:
        with suppress(NotApplicable):
            result = _check_trial(replace(trial, sources=Sources.PLAIN_ARGUMENTS), examine)
    is_partial = bool(result.elements) or trial.sources is Sources.WEIGHTS
    why = f"the gradient was not checked in full, since that raises {error.error}"
    return result.with_gaps(caveats.gradient_unchecked(trial.cell, why, is_partial=is_partial)) if result.ok else result


@contextmanager
def _phase_times() -> Iterator[list[tuple[Phase | None, float]]]:
    """Yield a list that collects the times at which the scope begins, enters each phase, and ends."""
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
    """Return " (file:line)" for the line of the user's function that an error passed through, or an empty string."""
    files = {code.co_filename for f in cell.case.callables if (code := getattr(f, "__code__", None))}
    frames = traceback.extract_tb((error.__cause__ or error).__traceback__)
    return next((f" ({Place(f.filename, f.lineno or 0)})" for f in reversed(frames) if f.filename in files), "")
