"""`assert_replicas_conform`: a case judged over a device assignment, and the exception that it raises."""

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import replace
from textwrap import indent
from types import MappingProxyType
from typing import Any, Unpack

from jitconform import backends
from jitconform.api.building import Options, build, choose, several
from jitconform.api.carried_error import CarriedError
from jitconform.api.immediate import ConformanceError, Report
from jitconform.checks import checking, prepare, replicas
from jitconform.model import dtypes
from jitconform.model.assignment import DeviceAssignment
from jitconform.model.calls import note_as_read, policy_of_the_run, recorded
from jitconform.model.case import Case, Function
from jitconform.model.errors import CaseError
from jitconform.model.plan import Collective, Plan
from jitconform.model.result import Outcome, Result
from jitconform.model.wording import describe

_FOR_ONE_DEVICE = ("checks", "devices", "expect", "gradients", "wrt")


class ReplicaError(ConformanceError):
    """The errors of all failed replicas. Printing it shows each with its rank and traceback.

    It can always be pickled. An error that cannot is replaced by a stand-in, which prints the same.
    """

    def __init__(self, errors: Mapping[int, BaseException], report: Report | None = None) -> None:
        if not errors:
            raise ValueError("a ReplicaError needs at least one failed replica")
        for rank, error in errors.items():
            if not isinstance(error, BaseException):
                raise TypeError(f"the error of replica {rank} is {error!r}, which is not an exception")
        super().__init__(Report(()) if report is None else report)
        self._failures = {rank: CarriedError.of(errors[rank]) for rank in sorted(errors)}

    @property
    def errors(self) -> Mapping[int, BaseException]:
        """Each failed rank's exception, or else an `AssertionError` that says what is wrong with its result."""
        return MappingProxyType({rank: failure.error for rank, failure in self._failures.items()})

    def __str__(self) -> str:
        headline = f"replica{'s' * (len(self._failures) > 1)} {', '.join(map(str, self._failures))} failed"
        sections = (f"replica {rank}:\n{indent(failure.printed, '  ')}" for rank, failure in self._failures.items())
        return "\n".join([headline, *sections])

    def __repr__(self) -> str:
        return f"{type(self).__name__}({dict(self.errors)!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        # Unpickling skips the constructor, which would format the errors again after they have lost their tracebacks.
        return type(self).__new__, (type(self), *self.args), vars(self)


def assert_replicas_conform(
    assignment: DeviceAssignment,
    function: Function | None = None,
    /,
    *,
    sharded: int | str | Iterable[int | str] = (),
    partitioned: int | str | Iterable[int | str] = (),
    collective: str | None = None,
    **options: Unpack[Options],
) -> Report:
    """Run a compiled function on every replica now, and check each result's values and devices.

    The report has a result for each dtype, framework and replica. The first framework and dtype in which
    any replica fails ends the run with a `ReplicaError`.

    Args:
        assignment: The devices.
        function: What one replica computes, if it is portable; otherwise give `tf=` or `jax=`.
        sharded: The arguments, by name or position, whose first axis is divided among the replicas.
            Every replica gets the whole of the others.
        partitioned: The arguments whose last axis is divided among each replica's partitions.
        collective: "sum" or "gather", to combine each array of the result across the replicas.
        options: As for `check`, but the default dtype is float32 alone.
    """
    __tracebackhide__ = True
    if not isinstance(assignment, DeviceAssignment):
        raise CaseError(f"the first argument is a jitconform.DeviceAssignment, not {assignment!r}")
    case = _case(function, options, collective)
    with checking():
        trials = [prepare(cell, seed=0) for cell in case.cells((assignment.platform,))]
        plan = Plan.of(assignment, trials[0].arguments, several(sharded), several(partitioned), _collective(collective))
        for framework in case.frameworks:
            if not backends.why_missing(framework):
                replicas.require_devices(assignment, framework)

        results: list[Result] = []
        for trial in trials:
            errors = {}
            for rank, (result, raised) in enumerate(replicas.check(trial, plan, policy_of_the_run())):
                results.append(recorded(result))
                if not result.ok:
                    errors[rank] = raised or AssertionError(describe(result))
            if errors:
                note_as_read(results)
                raise ReplicaError(errors, Report(tuple(results)))
    if not (report := Report(tuple(results))):
        raise ConformanceError(report)
    for result in (result for result in results if result.outcome is Outcome.SKIPPED):
        warnings.warn(describe(result), stacklevel=2)
    return report


def _case(function: Function | None, options: Mapping[str, Any], collective: str | None) -> Case:
    for option in _FOR_ONE_DEVICE:
        if option in options:
            raise CaseError(f"{option}= does not apply over a device assignment")
    if callable(options.get("original")) and collective:
        raise CaseError("a function as original= does not apply with collective=; give a reference=")
    case = replace(build(function, options), checks=("values",))
    float32 = dtypes.resolve("float32")
    return replace(case, dtypes=(float32,)) if not case.chose_dtypes and float32 in case.dtypes else case


def _collective(name: str | None) -> Collective | None:
    return None if name is None else Collective(*choose("collective", [name], [member.value for member in Collective]))
