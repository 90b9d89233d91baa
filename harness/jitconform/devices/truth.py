"""What a replica should end up with, as an ordinary case on one device, for the oracle to work on."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import optree

from jitconform import backends
from jitconform.devices.plan import Collective, Plan
from jitconform.model.arguments import Arguments
from jitconform.model.case import Case, Function
from jitconform.program.namespace import Namespace, on_machine

_AS_PORTABLE: dict[Collective, Function] = {
    # One sum, not a chain of additions: its budget holds for whichever order the framework chooses.
    Collective.SUM: lambda xp, *parts: xp.sum(xp.stack(parts), axis=0),
    Collective.GATHER: lambda xp, *parts: xp.stack(parts),
}


def on_one_device(case: Case, arguments: Arguments, plan: Plan, rank: int) -> Case:
    """`arguments` are the case's, drawn and undivided."""
    if plan.collective is None:
        return replace(case, arguments=plan.share(arguments, rank))
    turns = _InTurn(plan, arguments, _AS_PORTABLE[plan.collective])
    functions = {
        framework: turns.portable(function) if case.portable else turns.native(function, framework)
        for framework, function in case.functions.items()
    }
    reference = case.reference and turns.reference(case.reference)
    return replace(case, arguments=arguments, functions=functions, reference=reference)


@dataclass(frozen=True)
class _InTurn:
    """Makes functions of the undivided arguments that play each replica in turn, and then the collective."""

    plan: Plan
    arguments: Arguments
    collective: Function

    def portable(self, function: Function) -> Function:
        return lambda xp, /, *args, **kwargs: self._play(
            partial(function, xp), partial(self.collective, xp), (args, kwargs)
        )

    def native(self, function: Function, framework: str) -> Function:
        def whole(*args: Any, **kwargs: Any) -> Any:
            driver = backends.driver(framework, self.plan.assignment.platform)
            collective = on_machine(Namespace(driver), self.collective, driver.is_array)
            return self._play(driver.inline(function), collective, (args, kwargs))

        return whole

    def reference(self, function: Function) -> Function:
        return lambda *args, **kwargs: self._play(function, partial(self.collective, np), (args, kwargs))

    def _play(self, function: Function, collective: Function, given: Any) -> Any:
        whole = replace(self.arguments, leaves=tuple(self.arguments.structure.flatten_up_to(given)))
        shares = (self.plan.share(whole, rank) for rank in self.plan.ranks)
        calls = (share.rebuild(share.arrays) for share in shares)
        return optree.tree_map(collective, *(function(*args, **kwargs) for args, kwargs in calls))
