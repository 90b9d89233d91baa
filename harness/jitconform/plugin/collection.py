"""From the cases and behaviours in a module to pytest items."""

import gc
import inspect
import sys
import unittest
from collections.abc import Iterator
from types import FunctionType
from typing import TYPE_CHECKING, Any

import pytest

from jitconform import backends
from jitconform.api.behaviours import Backend
from jitconform.model.errors import CaseError
from jitconform.plugin import SCOPE
from jitconform.plugin.items import CellItem, scope_of, target_of
from jitconform.plugin.settings import Settings

if TYPE_CHECKING:
    from jitconform.api.declarations import Declaration


def _is_declaration(obj: object) -> bool:
    # Their module brings the whole catalogue. Until something else has imported it, there are none.
    module = sys.modules.get("jitconform.api.declarations")
    return issubclass(type(obj), getattr(module, "Declaration", ()))


def is_ours(obj: object) -> bool:
    # Asking an arbitrary object for its class or an attribute can run code: a lazy module would import.
    if _is_declaration(obj):
        return True
    return (type(obj) is FunctionType or issubclass(type(obj), type)) and bool(inspect.getattr_static(obj, SCOPE, None))


def make_items(collector: pytest.Module | pytest.Class, name: str, obj: Any) -> list[CellItem] | None:
    """A declaration's cells. pytest collects a behaviour by itself, once it is known to be well-formed."""
    try:
        if _is_declaration(obj):
            plugin = collector.config.pluginmanager.get_plugin("jitconform-collection")
            assert isinstance(plugin, Collection)
            return list(plugin.cells(collector, name, obj))
        if isinstance(obj, type):
            if issubclass(obj, unittest.TestCase) and len(getattr(obj, SCOPE).frameworks) != 1:
                raise CaseError('a TestCase class takes no backend, so name its one framework: frameworks=["tf"]')
        elif "backend" not in inspect.signature(obj).parameters:
            raise CaseError("a behaviour takes a parameter named backend")
    except CaseError as error:
        raise CaseError(f"{name}: {error}") from None
    return None


def shorten(report: pytest.CollectReport, session: pytest.Session) -> None:
    """Replace the traceback of a malformed case or ledger with its place and its cause."""
    failure = getattr(getattr(report, "call", None), "excinfo", None)
    if failure and isinstance(failure.value, pytest.UsageError):
        # Every other file would say the same.
        report.longrepr, session.shouldfail = str(failure.value), "jitconform cannot run"
    elif failure and isinstance(failure.value, CaseError):
        file = session.config.rootpath / report.fspath
        lines = [entry.lineno + 1 for entry in failure.traceback if entry.path == file]
        report.longrepr = f"{report.fspath}{f':{lines[-1]}' if lines else ''}: {failure.value}"


class Collection:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._paused_gc = False

    def cells(self, parent: pytest.Collector, name: str, declaration: "Declaration") -> Iterator[CellItem]:
        marks = [getattr(pytest.mark, m.name)(*m.args, **m.kwargs) for m in getattr(declaration, "pytestmark", ())]
        if any(mark.name in ("parametrize", "usefixtures") for mark in marks):
            raise CaseError("a case takes no fixtures or parameters; write a behaviour that calls assert_conforms")
        above, settings = parent.nodeid, self._settings
        for case in declaration.cases(name, settings.depth):
            for cell in case.cells(self._devices(case.devices or backends.DEVICES)):
                # Left to derive the id, pytest does not split the brackets off, and --lf never finds the cell.
                own = cell.name
                item = CellItem.from_parent(parent, name=own, nodeid=f"{above}::{own}", cell=cell, seed=settings.seed)
                for mark in marks:
                    item.add_marker(mark)
                yield item

    @pytest.hookimpl(tryfirst=True)
    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        if scope := scope_of(metafunc):
            found = [Backend(name, device) for name in scope.frameworks for device in self._devices(scope.devices)]
            metafunc.parametrize("backend", found, ids=[f"{each.name}-{each.device}" for each in found])

    def _devices(self, possible: tuple[str, ...]) -> tuple[str, ...]:
        """The run's devices among those possible. With none, an item is still made, to be deselected."""
        return tuple(device for device in self._settings.devices if device in possible) or possible[:1]

    # The items are thousands and live as long as the run, so Python's garbage collector is spared them.
    def pytest_collectstart(self) -> None:
        self._paused_gc |= gc.isenabled()
        gc.disable()

    @pytest.hookimpl(trylast=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        # An ordinary test runs in this process, and may expect anything to be collected.
        if session.items and all(map(target_of, session.items)):
            gc.freeze()
        self.pytest_unconfigure()

    def pytest_unconfigure(self) -> None:
        if self._paused_gc:
            self._paused_gc = False
            gc.enable()
