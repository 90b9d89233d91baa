"""One cell over an assignment: run the replicas, then judge each one's values and where they sit."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from jitconform.backends import FRAMEWORKS
from jitconform.backends.protocol import Call, Driver
from jitconform.checks import values
from jitconform.checks.trial import Trial
from jitconform.devices.assignment import DeviceAssignment, places
from jitconform.devices.plan import Plan
from jitconform.devices.protocol import Failed, Finished, Stranded, replicas_of
from jitconform.devices.truth import on_one_device
from jitconform.model.errors import CaseError, NotApplicable
from jitconform.model.result import Fault, Kind, Outcome, Result
from jitconform.model.run import Raised, Returned, Run, Uncompiled


@dataclass(frozen=True)
class Verdict:
    """How one replica fared."""

    result: Result
    raised: Exception | None = None


def require_devices(assignment: DeviceAssignment, framework: str) -> None:
    """TensorFlow would run on another device, without a word, in place of one that is missing."""
    seen = replicas_of(framework).devices(assignment.platform)
    for place, device in places(assignment):
        if device not in seen:
            sees = f"only {', '.join(seen)}" if seen else f"no {assignment.platform.upper()}"
            hint = "; a behaviour gets virtual CPU devices" if seen == ["cpu:0"] else ""
            raise CaseError(f"{place} is on {device}, but {FRAMEWORKS[framework].title} sees {sees}{hint}")


def judge(trial: Trial, plan: Plan) -> Iterator[Verdict]:
    """A verdict for each rank."""
    replicas = replicas_of(trial.cell.framework)
    if reason := replicas.why_undefined(plan):
        yield from (Verdict(Result(Outcome.UNDEFINED, reason)) for _ in plan.ranks)
        return
    # The function takes one replica's share. It may not even trace with the undivided arguments.
    single = _trial_of(trial, replace(plan, collective=None), 0).subject
    if variable := next(iter(single.survey.variables), None):
        raise CaseError(f"the function closes over {variable!r}, which is on one device; pass its value in args=")

    endings = replicas.run(single.driver, replace(single.call, arguments=trial.arguments), plan)
    finished = any(isinstance(ending, Finished) for ending in endings)
    uncompiled = single.driver.why_not_compiled(single.call) if finished else None
    for rank, ending in enumerate(endings):
        if isinstance(ending, Stranded):
            yield Verdict(Result(Outcome.SKIPPED, "another replica failed before the collective"))
            continue
        result = _values(_trial_of(trial, plan, rank), Uncompiled(uncompiled) if uncompiled else _as_run(ending))
        if isinstance(ending, Failed):
            yield Verdict(result, ending.error)
        else:
            result = replace(result, weaker="; ".join(filter(None, (result.weaker, ending.caveat))) or None)
            yield Verdict(_placed(result, ending, plan.assignment.devices[rank]))


def _trial_of(trial: Trial, plan: Plan, rank: int) -> Trial:
    return replace(trial, cell=replace(trial.cell, case=on_one_device(trial.case, trial.arguments, plan, rank)))


def _as_run(ending: Finished | Failed) -> Run:
    return Returned(ending.arrays) if isinstance(ending, Finished) else Raised.of(ending.error, ending.phase)


@dataclass(frozen=True)
class _AlreadyRun:
    """A driver whose compiled run is a replica's. The eager runs that the oracle asks for are on one device."""

    driver: Driver
    run: Run | Uncompiled

    def compiled(self, call: Call) -> Run | Uncompiled:
        return self.run

    def __getattr__(self, name: str) -> Any:
        return getattr(self.driver, name)


def _values(trial: Trial, run: Run | Uncompiled) -> Result:
    trial.subject.driver = cast(Driver, _AlreadyRun(trial.subject.driver, run))
    try:
        with np.errstate(all="ignore"):
            return values.check(trial)
    except NotApplicable as reason:
        return Result(Outcome.SKIPPED, str(reason))


def _placed(result: Result, ending: Finished, assigned: Sequence[str]) -> Result:
    """`result`, with one more fault if any array is not on exactly the replica's devices."""
    strays = [path for path, homes in ending.homes.items() if set(homes) != set(assigned)]
    if not strays:
        return result
    message = f"{strays[0]} is on {', '.join(ending.homes[strays[0]])}, and should be on {', '.join(assigned)}"
    return replace(
        result,
        outcome=Outcome.DIVERGES,
        message=message if result.ok else f"{result.message}; {message}",
        faults=(*result.faults, Fault(Kind.DEVICE, len(strays))),
    )
