"""Turning the cases and behaviours of a module into pytest items."""

import gc
import inspect
import unittest
from collections.abc import Iterator
from dataclasses import replace
from types import FunctionType
from typing import Any

import pytest

from jitconform import backends
from jitconform.api.behaviours import Backend
from jitconform.model.errors import CaseError
from jitconform.plugin import SCOPE
from jitconform.plugin.discovery import ModuleCases, Placed, message_at
from jitconform.plugin.items import CellItem, runs_on, scope_of
from jitconform.plugin.parameters import variants
from jitconform.plugin.settings import Settings
from jitconform.plugin.suites import is_built_in

_CASES = pytest.StashKey[ModuleCases]()


def cases_under(collector: pytest.Module | pytest.Class, name: str, obj: object) -> list[Placed]:
    """Return the cases that one name of a module or class holds.

    Raises a collection error if any case of the module would never run.
    """
    module = collector.getparent(pytest.Module)
    assert module is not None
    if _CASES not in module.stash:
        cases = ModuleCases(module)
        if mistakes := cases.never_run():
            raise module.CollectError("\n".join(mistakes))
        module.stash[_CASES] = cases
    return module.stash[_CASES].under(name, obj)


def is_behaviour(name: str, obj: Any) -> bool:
    """Return whether `obj` is a behaviour. pytest collects it unaided, so a malformed one raises `CaseError` here."""
    # Asking an arbitrary object for its class or an attribute can run code: a lazy module would import.
    is_class = issubclass(type(obj), type)
    if not (is_class or type(obj) is FunctionType) or not (scope := inspect.getattr_static(obj, SCOPE, None)):
        return False
    if is_class and issubclass(obj, unittest.TestCase) and len(scope.frameworks) != 1:
        raise CaseError(f'{name}: a TestCase class takes no backend, so name its one framework: frameworks=["tf"]')
    if not is_class and "backend" not in inspect.signature(obj).parameters:
        raise CaseError(f"{name}: a behaviour takes a parameter named backend")
    return True


def shorten(report: pytest.CollectReport, session: pytest.Session) -> None:
    """Replace the traceback of a malformed case or ledger with its source location and its cause."""
    failure = getattr(getattr(report, "call", None), "excinfo", None)
    if failure and isinstance(failure.value, pytest.UsageError):
        # Stop the run, since every other file would report the same error.
        report.longrepr, session.shouldfail = str(failure.value), "jitconform cannot run"
    elif failure and isinstance(failure.value, CaseError):
        file = session.config.rootpath / report.fspath
        lines = [entry.lineno + 1 for entry in failure.traceback if entry.path == file]
        report.longrepr = f"{report.fspath}{f':{lines[-1]}' if lines else ''}: {failure.value}"


class Collection:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._paused_gc = False

    def cells(self, parent: pytest.Collector, placed: Placed) -> list[CellItem]:
        """Return a declaration's items. A malformed declaration is a collection error, reported at its own line."""
        try:
            return list(self._cells(parent, placed))
        except CaseError as error:
            message = message_at(placed.declaration, f"{placed.name}: {error}", parent.config)
            raise parent.CollectError(message) from None

    def _cells(self, parent: pytest.Collector, placed: Placed) -> Iterator[CellItem]:
        declaration, seed, above = placed.declaration, self._settings.seed, parent.nodeid
        case_marks = [*getattr(declaration, "pytestmark", ()), *placed.marks]
        if any(mark.name == "usefixtures" for mark in case_marks):
            raise CaseError("a case takes no fixtures; write a behaviour that calls assert_conforms")
        for variant in variants(parent, case_marks, declaration.missing):
            marks = [getattr(pytest.mark, m.name).with_args(*m.args, **m.kwargs) for m in (*case_marks, *variant.marks)]
            for case in declaration.cases(placed.name, self._settings.depth, variant.parameters):
                case = replace(case, variant=variant.id) if variant.id else case
                case = replace(case, cards=self._settings.cards) if self._settings.cards else case
                if is_built_in(parent.path):
                    case = replace(case, matmul=case.matmul or "highest")
                for cell in case.cells(self._devices(case.devices or backends.DEVICES)):
                    # If pytest derives the node id itself, it does not split off the brackets and --lf misses the cell.
                    name = cell.name
                    item = CellItem.from_parent(
                        parent, name=name, nodeid=f"{above}::{name}", cell=cell, seed=seed, policy=self._settings.policy
                    )
                    for mark in marks:
                        item.add_marker(mark)
                    yield item

    @pytest.hookimpl(tryfirst=True)
    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        if scope := scope_of(metafunc):
            parameters = [Backend(name, device) for name in scope.frameworks for device in self._devices(scope.devices)]
            metafunc.parametrize(
                "backend", parameters, ids=[f"{backend.name}-{backend.device}" for backend in parameters]
            )

    def _devices(self, possible: tuple[str, ...]) -> tuple[str, ...]:
        """Return the run's devices that are `possible`. If none is, return one anyway, to be deselected later."""
        return tuple(device for device in self._settings.devices if device in possible) or possible[:1]

    # Thousands of items live as long as the run, so Python's garbage collector is paused while they are created.
    def pytest_collectstart(self) -> None:
        self._paused_gc |= gc.isenabled()
        gc.disable()

    @pytest.hookimpl(trylast=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        # An ordinary test runs in this process, and may rely on any object being garbage-collected.
        if session.items and all(map(runs_on, session.items)):
            gc.freeze()
        self.pytest_unconfigure()

    def pytest_unconfigure(self) -> None:
        if self._paused_gc:
            self._paused_gc = False
            gc.enable()
