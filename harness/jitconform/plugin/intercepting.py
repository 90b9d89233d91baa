"""`--jit-intercept`: recording the compiled calls that a test makes, and judging them once the test has ended."""

import sys
import threading
import warnings
from collections import Counter
from collections.abc import Callable, Generator, Hashable
from contextlib import ExitStack
from dataclasses import replace
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any

import pytest

from jitconform.backends.intercepting import RecordedCall
from jitconform.model.case import Cell
from jitconform.model.errors import NotApplicable
from jitconform.model.installed import FRAMEWORKS, why_missing
from jitconform.model.result import INTERCEPTED, Result
from jitconform.plugin import CALLS_INTERCEPTED, INTERCEPTED_CALLS
from jitconform.plugin.items import id_of, name_in_file, runs_on
from jitconform.plugin.settings import Settings
from jitconform.plugin.suites import suite_of
from jitconform.reports import results_file


class Interceptor:
    """Records and judges compiled calls, in the process that runs the tests.

    It is created before any `conftest.py` is read, and is given `settings` later.
    """

    settings: Settings

    def __init__(self) -> None:
        self._heard: dict[Hashable, tuple[object, str, RecordedCall | None]] | None = None
        """This test's calls, each with its function, its variant and, unless an earlier test made it, its record."""
        self._names: Counter[tuple[str, bool]] = Counter()
        self._calls = 0
        """How many calls this test has made, including those that repeat a signature."""
        self._judged: set[str] = set()
        self._positions: dict[pytest.Item, int] = {}
        self._lock, self._installed = threading.RLock(), ExitStack()
        for name, framework in FRAMEWORKS.items():
            if why_missing(name):
                continue
            self._installed.enter_context(_AfterImport(framework.module, lambda name=name: self._install(name)))

    @property
    def plain_too(self) -> bool:
        return self._heard is not None and self.settings.intercept.plain_too

    def wants(
        self, recorded: RecordedCall, function: object, signature: Hashable, values: int, seen: set[Hashable]
    ) -> bool:
        with self._lock:
            if self._heard is None:
                return False
            self._calls += 1
            if (key := (id(function), signature)) in self._heard:
                return False
            # Every call is numbered, so that an id does not depend on what other tests this process has run.
            self._names[name := (recorded.name, recorded.is_compiled)] += 1
            variant = INTERCEPTED + "-plain" * (not recorded.is_compiled) + f"-{self._names[name]}".removesuffix("-1")
            self._heard[key] = function, variant, None if signature in seen else recorded
            if len(self._heard) > self.settings.intercept.calls:
                recorded.left_out = "it is past --jit-intercept-calls"
            elif values > self.settings.intercept.size:
                recorded.left_out = "it is past --jit-intercept-size"
            elif signature not in seen:
                seen.add(signature)
                return True
            return False

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._positions = {item: position for position, item in enumerate(session.items)}

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        self._heard, self._names = None if runs_on(item) else {}, Counter()
        self._calls = 0

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[Any]) -> Generator[None, Any, Any]:
        report = yield
        if call.when == "teardown" and self._calls:
            setattr(report, INTERCEPTED_CALLS, self._calls)
        if call.when == "teardown" and (calls := self.take()):
            # pytest-timeout's limit covers the test, not the judging of its calls.
            if cancel := getattr(item.config.hook, "pytest_timeout_cancel_timer", None):
                cancel(item=item)
            with warnings.catch_warnings(action="ignore"):
                judged = [verdict for taken in calls if (verdict := self._judged_once(*taken))]
            sent = [[key, self._positions.get(item, 0), results_file.encode(under(item, r))] for key, r in judged]
            setattr(report, CALLS_INTERCEPTED, sent)
        return report

    def pytest_unconfigure(self) -> None:
        self._installed.close()

    def take(self) -> list[tuple[str, RecordedCall]]:
        """Stop recording, and return the calls of the test that has just ended, each with its variant."""
        with self._lock:
            calls, self._heard = self._heard or {}, None
        return [(variant, recorded) for _, variant, recorded in calls.values() if recorded]

    def cell(self, variant: str, recorded: RecordedCall, scopes: ExitStack) -> Cell:
        """Return the call as a cell, valid until `scopes` closes. Raises `NotApplicable` if it was left out."""
        if not recorded.replay:
            raise NotApplicable(recorded.left_out)
        case = replace(scopes.enter_context(recorded.replay()), variant=variant, most_work=self.settings.intercept.size)
        (cell,) = case.cells(case.devices or ())
        return cell

    def _install(self, framework: str) -> None:
        self._installed.callback(import_module(f"jitconform.backends.{framework}.intercepting").install(self))

    def _judged_once(self, variant: str, recorded: RecordedCall) -> tuple[str | None, Result] | None:
        """Return the identity of the call's trace, and its result. Return None if that trace was judged before."""
        from jitconform import checks
        from jitconform.checks import caveats
        from jitconform.diagnosis.locating import examine

        identity = None
        try:
            with ExitStack() as scopes:
                cell = self.cell(variant, recorded, scopes)
                if (identity := getattr(cell.case, "identity", "")) in self._judged:
                    return None
                self._judged.add(identity)
                return identity, checks.run(
                    cell, self.settings.seed, self.settings.policy, resize=False, examine=examine
                )
        except NotApplicable as reason:
            result = caveats.skipped(str(reason))
        except Exception as error:  # The test keeps its outcome, and the run fails.
            result = checks.internal_error(error)
        labels: dict[str, Any] = {"case": recorded.name, "check": "values", "framework": recorded.framework}
        name = f"{recorded.name}[values-{recorded.framework}-{variant}]"
        return identity, replace(result, id=name, variant=variant, **labels)


def under(item: pytest.Item, result: Result) -> Result:
    """Return an intercepted call's result with the id, suite and case name of the test that made the call."""
    suite, test = suite_of(item.path, item.config.rootpath), id_of(item)
    case = f"{name_in_file(item)}::{result.case}"
    return replace(result, id=f"{test}::{result.id}", nodeid=item.nodeid, suite=suite, case=case, caller=test)


class _AfterImport:
    """A scope in which `then` is called as soon as `module` has been imported.

    It does not import the module itself, since a `conftest.py` may have to set environment variables first.
    """

    def __init__(self, module: str, then: Callable[..., None]) -> None:
        self._module, self._then = module, then

    def __enter__(self) -> None:
        sys.meta_path.insert(0, self)
        if self._module in sys.modules:
            self._then()

    def __exit__(self, *_: object) -> None:
        sys.meta_path[:] = [finder for finder in sys.meta_path if finder is not self]

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != self._module or not (spec := PathFinder.find_spec(name, path)) or not spec.loader:
            return None
        original_exec = spec.loader.exec_module

        def exec_module(module: Any) -> None:
            original_exec(module)
            self._then()

        spec.loader.exec_module = exec_module  # type: ignore[method-assign]
        return spec
