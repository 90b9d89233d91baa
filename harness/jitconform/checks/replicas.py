"""Checking one cell on a device assignment: run the replicas, then judge each replica's values and devices."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from jitconform import backends, checks
from jitconform.checks.preparing import prepare
from jitconform.checks.trial import Trial
from jitconform.model.arguments import Arguments
from jitconform.model.assignment import DeviceAssignment, places
from jitconform.model.case import Case, Function, NativeCase, PortableCase
from jitconform.model.errors import CaseError, NotApplicable
from jitconform.model.faults import Fault, Kind
from jitconform.model.nests import Unpack, flatten
from jitconform.model.plan import Collective, Plan
from jitconform.model.policy import Policy
from jitconform.model.result import Outcome, Result
from jitconform.model.run import Raised, Returned, Run, Uncompiled
from jitconform.program.namespace import Namespace, on_machine

_AS_PORTABLE: dict[Collective, Function] = {
    # Use one sum and not a chain of additions, since a sum's budget holds for any order that the framework chooses.
    Collective.SUM: lambda xp, *parts: xp.sum(xp.stack(parts), axis=0),
    Collective.GATHER: lambda xp, *parts: xp.stack(parts),
}


def require_devices(assignment: DeviceAssignment, framework: str) -> None:
    """Raise `CaseError` for an assigned device that is missing. TensorFlow would silently run on another device."""
    seen = backends.driver_class(framework).devices(assignment.platform)
    for place, device in places(assignment):
        if device not in seen:
            sees = f"only {', '.join(seen)}" if seen else f"no {assignment.platform.upper()}"
            hint = "; a behaviour gets virtual CPU devices" if seen == ["cpu:0"] else ""
            raise CaseError(f"{place} is on {device}, but {backends.FRAMEWORKS[framework].title} sees {sees}{hint}")


def check(trial: Trial, plan: Plan, policy: Policy) -> Iterator[tuple[Result, BaseException | None]]:
    """Yield each rank's result, and the exception that the rank raised, if any."""
    runs = [None for _ in plan.ranks] if backends.why_missing(trial.cell.framework) else _runs(trial, plan)
    for rank, run in enumerate(runs):
        cell = replace(trial.cell, case=replace(trial.case, variant=f"replica{rank}"))
        result = checks.concluded(cell, partial(_judged, trial, plan, rank, run), policy)
        yield result, run.exception if isinstance(run, Raised) else None


def _runs(trial: Trial, plan: Plan) -> Sequence[Run | Uncompiled | Result | None]:
    driver = backends.driver(trial.cell.framework, trial.cell.device, trial.case.matmul)
    if reason := driver.why_undefined(plan):
        return [Result(Outcome.UNDEFINED, reason) for _ in plan.ranks]
    # The function takes one replica's share. It may not even trace with the undivided arguments.
    single = _on_one_device(trial, replace(plan, collective=None), 0).function
    if variable := next(iter(single.trace_info.variables), None):
        raise CaseError(f"the function closes over {variable!r}, which is on one device; pass its value in args=")
    with single.kept():
        runs = driver.replicas(replace(single.call, arguments=trial.arguments), plan)
    uncompiled = single.run(driver.why_not_compiled) if any(isinstance(run, Returned) for run in runs) else None
    return [Uncompiled(uncompiled) if uncompiled and run else run for run in runs]


def _judged(trial: Trial, plan: Plan, rank: int, run: Run | Uncompiled | Result | None) -> Result:
    if run is None:
        raise NotApplicable("another replica failed before the collective")
    if isinstance(run, Result):
        return run
    result = checks.judge(_on_one_device(trial, plan, rank), run).result
    return _placed(result, run, plan.assignment.devices[rank]) if isinstance(run, Returned) else result


def _placed(result: Result, run: Returned, assigned: Sequence[str]) -> Result:
    """Return `result`, with one more fault if any array is not on exactly the replica's devices."""
    strays = [path for path, devices in run.devices.items() if set(devices) != set(assigned)]
    if not strays:
        return result
    message = f"{strays[0]} is on {', '.join(run.devices[strays[0]])}, and should be on {', '.join(assigned)}"
    return replace(
        result,
        outcome=Outcome.DIVERGES,
        message=message if result.ok else f"{result.message}; {message}",
        faults=(*result.faults, Fault(Kind.DEVICE, len(strays))),
    )


def _on_one_device(trial: Trial, plan: Plan, rank: int) -> Trial:
    """Return an ordinary single-device trial that computes what this replica should return."""
    case: Case = replace(trial.case, arguments=trial.arguments)
    if plan.collective is None:
        case = replace(case, arguments=plan.share(trial.arguments, rank))
    elif isinstance(case, PortableCase):
        case = replace(case, function=_InTurn(plan, trial.arguments, None).portable(case.function))
    elif isinstance(case, NativeCase):
        turns = _InTurn(plan, trial.arguments, backends.unpacker(case.functions))
        functions = {framework: turns.native(function, framework) for framework, function in case.functions.items()}
        case = replace(case, functions=functions, reference=case.reference and turns.reference(case.reference))
    return prepare(replace(trial.cell, case=case), trial.seed)


@dataclass(frozen=True)
class _InTurn:
    """Builds functions of the undivided arguments that compute each replica in turn, and then the collective."""

    plan: Plan
    arguments: Arguments
    unpack: Unpack | None

    def portable(self, function: Function) -> Function:
        return lambda xp, /, *args, **kwargs: self._play(
            partial(function, xp), partial(self._collective, xp), args, kwargs
        )

    def native(self, function: Function, framework: str) -> Function:
        def whole(*args: Any, **kwargs: Any) -> Any:
            driver = backends.driver(framework, self.plan.assignment.platform)
            collective = on_machine(Namespace(driver), self._collective, driver.is_array)
            return self._play(driver.inline(function), collective, args, kwargs)

        return whole

    def reference(self, function: Function) -> Function:
        return lambda *args, **kwargs: self._play(function, partial(self._collective, np), args, kwargs)

    @property
    def _collective(self) -> Function:
        assert self.plan.collective is not None
        return _AS_PORTABLE[self.plan.collective]

    def _play(self, function: Function, collective: Function, args: Any, kwargs: Any) -> Any:
        whole = self.arguments.holding(self.arguments.arrays_in(args, kwargs, self.unpack))
        shares = (self.plan.share(whole, rank) for rank in self.plan.ranks)
        results = [
            flatten(function(*a, **kw), self.unpack) for a, kw in (share.rebuild(share.arrays) for share in shares)
        ]
        columns = zip(*(leaves for leaves, _ in results), strict=True)
        return results[0][1].unflatten(collective(*(leaf.value for leaf in column)) for column in columns)
