"""Finding code that takes another branch when it is traced for XLA, as TensorFlow lets it."""

from jitconform.checks.trial import Trial
from jitconform.model.dtypes import Array
from jitconform.model.result import Result
from jitconform.model.run import Returned
from jitconform.oracle.spreads import Spread

_CLOSER = 16
"""A run repeats another if they are this many times closer than the failing run and the eager one."""


def is_taken(trial: Trial, run: Returned, result: Result) -> bool:
    """Return whether a trace without XLA repeats the eager run, while a trace for XLA repeats the failing `run`.

    Both traces are fresh, so a stale trace in the user's cache is not mistaken for such a branch.
    """
    subject = trial.subject
    if not (result.worst and subject.has_eager_run):
        return False
    path, variables = result.worst.array, subject.changed_variables(subject.eager, run)
    eager, failing = (subject.arrays(each, variables).get(path) for each in (subject.eager, run))
    if eager is None or failing is None:
        return False
    apart = Spread.of(failing, eager).largest

    def repeats(array: Array, *, jit_compile: bool) -> bool:
        fresh = subject.run(lambda call: subject.driver.inspector.traced_anew(call, jit_compile=jit_compile))
        got = subject.arrays(fresh, variables).get(path)
        return got is not None and _CLOSER * Spread.of(got, array).largest < apart

    return repeats(eager, jit_compile=False) and repeats(failing, jit_compile=True)
