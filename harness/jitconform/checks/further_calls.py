"""Further calls that a user would make of a native function: a second call, or a call that is wrapped another way.

The other ways are a gradient taken outside the compiled call, and `jax.jit` with the Python numbers traced.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from jitconform import backends
from jitconform.checks.judging import Judgement, judge
from jitconform.checks.subject import identical
from jitconform.checks.trial import Trial
from jitconform.checks.variations import Rerun, no_sharper_than
from jitconform.model.arguments import Slot
from jitconform.model.case import Function
from jitconform.model.gaps import Caveat, Effect, Gap
from jitconform.model.result import Result
from jitconform.model.run import Raised, Returned, Run, Uncompiled
from jitconform.model.wording import listed
from jitconform.oracle import layout


def after(trial: Trial, first: Returned, passed: Judgement) -> Result:
    """Return the result of the first call, unless a further call fails or adds a caveat."""
    subject, function, result = trial.subject, trial.function, passed.result
    if trial.cell.mode:
        if not (function.trace_info.has_own_derivatives or function.driver.is_wrapped(function.call.function)):
            return result
        outside = trial.differentiated(function, _compiled_primal(trial))
        run = outside.run(outside.driver.as_written)
        if isinstance(run, Raised):
            why = f"a gradient taken outside the compiled call raises {run}"
            return result.with_gaps(
                Gap(Caveat.GRADIENT_OUTSIDE, Effect.CAVEAT, why, "take the gradient inside the compiled function")
            )
        return _also(trial, run, passed, "in a gradient taken outside the compiled call")

    again = subject.run(subject.driver.compiled)
    if not isinstance(again, Uncompiled) and not (isinstance(again, Returned) and identical(first, again)):
        result = _also(trial, again, passed, "at the second call")
    if result.ok and not trial.resized and (traced := function.run(function.driver.with_numbers_traced)):
        numbers, run = traced
        if isinstance(run, Raised) or not _within_bands(trial, run, passed):
            return result.with_gaps(_static_numbers(numbers, run))
    return result


def _also(trial: Trial, run: Run, passed: Judgement, when: str) -> Result:
    if isinstance(run, Returned) and _within_bands(trial, run, passed):
        return passed.result
    if trial.case.usage and (near := Rerun(trial).also_passed(run, passed.result)):
        return no_sharper_than(passed.result, near.resolution or 0)
    result = judge(trial, run).result
    return passed.result if result.ok else replace(result, message=f"{result.message} ({when})")


def _within_bands(trial: Trial, run: Returned, passed: Judgement) -> bool:
    """Return whether each element of `run` is in the passed run's band, or was unjudged or excused in that run."""
    arrays = trial.subject.arrays(run, trial.subject.changed_variables(run, trial.subject.eager))
    for c in (c for c in passed.compared.as_a_whole if not c.is_indirect):
        if c.path not in arrays or layout.mismatch({c.path: arrays[c.path]}, {c.path: c.got}):
            return False
        if (c.band.rejects(arrays[c.path]) & ~c.unjudged & ~c.band.rejects(c.got)).any():
            return False
    return True


def _compiled_primal(trial: Trial) -> Function:
    """Return the compiled function, to be differentiated from outside. Its arrays are the compiled call's arguments."""
    driver, call = trial.function.driver, trial.function.call
    if driver.is_wrapped(call.function) and not (call.jit_compile or trial.case.matmul):
        return driver.inline(call.function) if driver.updates_arguments(call.function) else call.function
    unpack = backends.unpacker([trial.cell.framework])

    def primal(*args: Any, **kwargs: Any) -> Any:
        inlined = driver.inline(call.function)
        return driver.jit(lambda *arrays: call.on(arrays, inlined))(*call.arguments.arrays_in(args, kwargs, unpack))

    return primal


def _static_numbers(numbers: Sequence[Slot], run: Run) -> Gap:
    ending = f"it raises {run.error}" if isinstance(run, Raised) else "the result changes"
    keys = list(dict.fromkeys(slot.position[0] for slot in numbers))
    needs = [
        f"{option}={names if len(names) > 1 else names[0]!r}"
        for option, kind in (("static_argnums", int), ("static_argnames", str))
        if (names := tuple(key for key in keys if isinstance(key, kind)))
    ]
    paths = tuple(slot.path for slot in numbers)
    why = f"{listed(paths)} stayed static here, but jax.jit would trace it, and then {ending}"
    return Gap(Caveat.STATIC_VALUE, Effect.CAVEAT, why, f"check jax.jit(f, {', '.join(needs)}) instead", paths)
