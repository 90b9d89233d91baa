"""Cells as pytest items, and the ids and labels of cells and behaviours."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pytest

from jitconform.api.behaviours import Backend
from jitconform.model.case import Cell
from jitconform.model.policy import Policy
from jitconform.model.result import Outcome, Result
from jitconform.plugin import SCOPE
from jitconform.plugin.suites import is_built_in, suite_of
from jitconform.worker.pytest_session import key_of


class CellItem(pytest.Item):
    needs_worker = True
    """False for an item that starts a supervised worker of its own."""
    own_options: Sequence[str] = ()
    """The options that a rerun of this item needs besides the run's options."""

    def __init__(self, *, cell: Cell, seed: int, policy: Policy, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.cell, self.seed, self.policy = cell, seed, policy
        self.result: Result | None = None

    def judged(self) -> Result:
        from jitconform import checks
        from jitconform.diagnosis.locating import examine

        # A built-in case is a few ops, and its faults are in the ledger under its own name.
        return checks.run(self.cell, self.seed, self.policy, examine=None if is_built_in(self.path) else examine)

    def runtest(self) -> None:
        self.result = self.judged()
        if not self.result.ok:
            pytest.fail(f"{self.result.outcome}: {self.result.message}", pytrace=False)
        if self.result.outcome is Outcome.SKIPPED:
            pytest.skip(str(self.result.message))

    def reportinfo(self) -> tuple[Path, int, str]:
        # pytest needs a line to report a skip mark.
        return self.path, 0, self.name


@dataclass(frozen=True)
class RunsOn:
    """What an item runs on."""

    framework: str
    device: str


def backend_of(item: pytest.Item) -> Backend | None:
    backend = getattr(getattr(item, "callspec", None), "params", {}).get("backend")
    return backend if isinstance(backend, Backend) else None


def scope_of(test: Any) -> Any:
    """Return the `Scope` of a behaviour's item or `Metafunc`: its function's, or else its class's."""
    return getattr(getattr(test, "function", None), SCOPE, None) or getattr(getattr(test, "cls", None), SCOPE, None)


def runs_on(item: pytest.Item) -> RunsOn | None:
    """Return the framework and device of a cell or a behaviour, and None for an ordinary test."""
    if isinstance(item, CellItem):
        return RunsOn(item.cell.framework, item.cell.runs_on)
    if not (scope := scope_of(item)):
        return None
    backend = backend_of(item)
    return RunsOn(backend.name, backend.device) if backend else RunsOn(scope.frameworks[0], "cpu")


def id_of(item: pytest.Item) -> str:
    """Return the item's id, which is the same in a checkout and in an installed run, and on any machine."""
    return f"{suite_of(item.path, item.config.rootpath)}::{name_in_file(item)}"


def labelled(item: pytest.Item, result: Result) -> Result:
    """Return `result` with the fields that say which item it is about."""
    suite, name = suite_of(item.path, item.config.rootpath), name_in_file(item)
    if isinstance(item, CellItem):
        result = item.cell.labelled(result)
    else:
        target = runs_on(item)
        assert target is not None and isinstance(item, pytest.Function)
        case = "::".join([*key_of(item)[1:-1], item.originalname])
        parameters = item.callspec.id if hasattr(item, "callspec") else ""
        # The backend is one of the parameters, and has fields of its own.
        variant = parameters.replace(f"{target.framework}-{target.device}", "", 1).strip("-")
        result = replace(result, case=case, check="behaviour", variant=variant or None, dtype=None)
        result = replace(result, framework=target.framework, device=target.device)
    return replace(result, id=f"{suite}::{name}", nodeid=item.nodeid, suite=suite, built_in=is_built_in(item.path))


def name_in_file(item: pytest.Item) -> str:
    return "::".join(key_of(item)[1:])
