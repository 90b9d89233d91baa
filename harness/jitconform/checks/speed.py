"""Timing a call with and without XLA. No verdict depends on this."""

from collections.abc import Callable, Iterator, Sequence
from math import ceil
from time import perf_counter

import numpy as np

from jitconform.backends.protocol import Call, TimedCalls, attempt
from jitconform.checks.trial import Trial
from jitconform.model.run import Raised
from jitconform.model.timings import Quartiles, Speed
from jitconform.model.wording import listed

_FEWEST, _MOST, _SECONDS = 5, 200, 1.0
"""The fewest and the most rounds that are timed. Between these limits, timing stops after `_SECONDS`."""


def measured(trial: Trial) -> Speed | None:
    """Time the trial's call with and without XLA. Return None if either call raises."""
    subject = trial.subject

    def timed(call: Call) -> Speed:
        with subject.driver.inspector.timed_calls(call) as timed_calls:
            return of(timed_calls, tuple(_recompiles(trial, timed_calls.fixed())))

    # An exception here is either in the verdict already, or comes only from the call without XLA.
    speed = attempt(lambda: subject.run(timed), Raised.of)
    return None if isinstance(speed, Raised) else speed


def of(timed_calls: TimedCalls, recompiles: tuple[str, ...] = ()) -> Speed:
    both = timed_calls.with_xla, timed_calls.without_xla
    first, _warming = ([_seconds(each) for each in both] for _ in range(2))
    rounds: list[list[float]] = []
    while len(rounds) < _FEWEST or (len(rounds) < _MOST and sum(map(sum, rounds)) < _SECONDS):
        # The two calls take turns to go first, so that a change in the machine's load affects both.
        order = -1 if len(rounds) % 2 else 1
        rounds.append([_seconds(each) for each in both[::order]][::order])
    compiled, plain = (Quartiles(*map(float, each)) for each in np.quantile(rounds, [0.25, 0.5, 0.75], axis=0).T)
    compiling, is_faster = max(first[0] - compiled.median, 0), compiled.high < plain.low
    pays_after = max(ceil(compiling / (plain.median - compiled.median)), 1) if is_faster else None
    return Speed(compiling, compiled, plain, len(rounds), pays_after, timed_calls.peak_bytes(), recompiles)


def _seconds(call: Callable[[], object]) -> float:
    start = perf_counter()
    call()
    return perf_counter() - start


def _recompiles(trial: Trial, fixed: Sequence[str]) -> Iterator[str]:
    if shaped := [path for path, array in trial.arguments.named.items() if array.ndim]:
        yield f"each new shape of {listed(shaped)}"
    statics = [slot.path for slot in trial.arguments.statics if isinstance(slot.given, int | float | complex | str)]
    if values := [*statics, *(path for path in fixed if not trial.cell.mode)]:
        yield f"each new value of {listed(values)}"
