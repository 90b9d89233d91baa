"""Running cells and behaviours: in the supervised worker, or in this process under a debugger."""

import builtins
import re
import sys
import warnings
from collections.abc import Generator
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from math import inf
from time import time
from typing import Any, Literal

import pytest

from jitconform import backends
from jitconform.backends import variables
from jitconform.model.errors import SetupError
from jitconform.model.result import Outcome, Result
from jitconform.plugin import RESULT
from jitconform.plugin.items import CellItem, RunsOn, id_of, runs_on
from jitconform.plugin.outcomes import publish, result_of
from jitconform.plugin.settings import Settings
from jitconform.plugin.suites import is_built_in
from jitconform.worker import cache
from jitconform.worker.output import Output
from jitconform.worker.private import tear_down
from jitconform.worker.pytest_session import (
    PLUGIN_NAME,
    ItemReports,
    ItemRequest,
    Key,
    LoadFramework,
    PytestLauncher,
    absent_device,
    key_of,
    run_item,
)
from jitconform.worker.supervisor import Worker

_TIMEOUT = pytest.StashKey[float]()
_CACHED_CHECKS = ("values", "gradients")
"""The checks that may use the compile cache. The other checks, and behaviours, test compilation itself."""
_NOT_COLLECTED = (
    "the worker did not collect this item; check that its module imports, and gives the same ids, a second time"
)


class Execution:
    def __init__(self, config: pytest.Config, settings: Settings) -> None:
        self._config, self._settings = config, settings
        self._worker: Worker | None = None
        self._items: list[pytest.Item] = []
        self._is_worker = config.pluginmanager.has_plugin(PLUGIN_NAME)
        self._debugging = config.getoption("usepdb", False) or config.getoption("trace", False)
        # Workers inherit this setting. In this process it keeps a test module that loads a framework from taking all
        # the GPU's memory.
        variables.share_gpus()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> bool | None:
        target = runs_on(item)
        if not target or self._is_worker or not self._runs(item):
            return None
        try:
            if self._debugging:
                for load in (needs := _needs(item, target)):
                    load()
                if reason := absent_device(needs):
                    raise SetupError(reason)
                return None
            self._delegate(item, nextitem, target)
        except SetupError as error:
            item.session.shouldfail = f"jitconform cannot run: {error}"
        return True

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_timeout_set_timer(self, item: pytest.Item, settings: Any) -> bool | None:
        """Have the supervisor enforce pytest-timeout's limit, since its own timer would fire in the wrong process."""
        if not runs_on(item) or self._debugging or (self._is_worker and settings.func_only):
            return None
        item.stash[_TIMEOUT] = settings.timeout
        return True

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        """Make a behaviour's device the default device, both in the test and while its fixtures are set up."""
        with ExitStack() as scopes:
            target = runs_on(item)
            if target and not isinstance(item, CellItem) and self._runs(item):
                matmul = "highest" if is_built_in(item.path) else None
                scopes.enter_context(backends.driver(target.framework, target.device, matmul).on_device())
            return (yield)

    pytest_runtest_setup = pytest_runtest_call

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[Any]) -> Any:
        report = yield
        if runs_on(item) and (result := result_of(item, call, report)):
            publish(item, report, result, self._settings)
        return report

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report: pytest.TestReport) -> tuple[str, str, str] | None:
        is_error = report.failed and getattr(report, RESULT, {}).get("outcome") == Outcome.ERROR
        return ("error", "E", "ERROR") if is_error else None

    def pytest_sessionfinish(self) -> None:
        if self._worker:
            self._worker.close()

    def _runs(self, item: pytest.Item) -> bool:
        """Return whether the item needs the worker. An item that pytest will not call does not."""
        is_called = not (item.get_closest_marker("skip") or self._config.getoption("setuponly", False))
        return is_called and getattr(item, "needs_worker", True)

    def _launcher(self) -> PytestLauncher:
        settings, invocation = self._settings, self._config.invocation_params
        xdist_worker = re.sub(r"\D", "", getattr(self._config, "workerinput", {}).get("workerid", ""))
        return PytestLauncher(
            # Without --cov-append, each worker would start by erasing the coverage that the others have measured.
            args=("--cov-append",) * self._config.pluginmanager.has_plugin("_cov") + tuple(map(str, invocation.args)),
            files=tuple(dict.fromkeys(str(each.path) for each in self._items if runs_on(each))),
            directory=invocation.dir,
            environment=variables.for_worker(settings.devices, int(xdist_worker or 0)),
            settings=replace(settings, shard=None),
            cache=settings.cache and cache.folder_for_this_machine(settings.cache),
            timeout=settings.timeout,
            memory=settings.memory,
        )

    def _delegate(self, item: pytest.Item, next_item: pytest.Item | None, target: RunsOn) -> None:
        """Have the worker run the item, and report it here as if it had run in this process."""
        if self._worker is None:
            self._items = item.session.items
            self._worker = Worker(self._launcher())
        is_cached = self._settings.cache and isinstance(item, CellItem) and item.cell.check in _CACHED_CHECKS
        follows = self._first_delegated_from.get(next_item)
        request = ItemRequest(key_of(item), follows, _needs(item, target), id_of(item) if is_cached else None)

        item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        start = time()
        answer = self._worker.call(run_item, request, needs=request.needs, timeout=item.stash.get(_TIMEOUT, inf))
        if isinstance(answer, ItemReports) and answer.reports:
            reports = self._received(item, answer)
        else:
            result = answer if isinstance(answer, Result) else self._result_without_reports(answer)
            reports = [_report(item, when, start) for when in ("setup", "call", "teardown")]
            reports[1].outcome = "skipped" if result.ok else "failed"
            reports[1].longrepr = (str(item.path), 1, f"Skipped: {result.message}") if result.ok else None
            publish(item, reports[1], result, self._settings)

        # Earlier ordinary tests may have left fixtures in this process that the next item does not share.
        leftovers = pytest.CallInfo.from_call(lambda: tear_down(item, next_item), "teardown")
        if leftovers.excinfo:
            reports[-1] = pytest.TestReport.from_item_and_call(item, leftovers)
        self._show(self._worker.output, reports)
        for report in reports:
            item.ihook.pytest_runtest_logreport(report=report)
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)

    def _result_without_reports(self, answer: ItemReports) -> Result:
        if not answer.absent_device:
            return Result(Outcome.ERROR, _NOT_COLLECTED)
        if self._settings.chose_devices:
            raise SetupError(answer.absent_device)
        # The machine has a card, but nobody asked for it, and this build of the framework cannot use it.
        return Result(Outcome.SKIPPED, answer.absent_device)

    def _received(self, item: pytest.Item, answer: ItemReports) -> list[pytest.TestReport]:
        """Deserialise the worker's reports, and issue the worker's warnings again in this process."""
        config = self._config
        reports = [config.hook.pytest_report_from_serializable(config=config, data=data) for data in answer.reports]
        for report in reports:
            report.nodeid = item.nodeid
            if hasattr(report, RESULT):
                getattr(report, RESULT)["nodeid"] = item.nodeid
        for warning, file, line in answer.warnings:
            # A class that is not built in may live in a framework, which this process does not load.
            name, _, text = warning.partition(": ")
            again = getattr(builtins, name)(text) if hasattr(builtins, name) else UserWarning(warning)
            message = warnings.WarningMessage(again, type(again), file, line)
            item.ihook.pytest_warning_recorded.call_historic(
                kwargs={"warning_message": message, "when": "runtest", "nodeid": item.nodeid, "location": None}
            )
        return reports

    def _show(self, output: Output, reports: list[pytest.TestReport]) -> None:
        """Treat the worker's output as pytest would treat the item's own."""
        capture, sections = self._config.getoption("capture", "no"), []
        for stream, text in vars(output).items():
            if text and capture in ("no", "tee-sys"):
                getattr(sys, stream).write(text)
            if text and capture != "no":
                sections.append((f"Captured {stream} call", text))
        for report in reports:
            report.sections[:0] = sections

    @cached_property
    def _first_delegated_from(self) -> dict[pytest.Item | None, Key | None]:
        """Map each item to the first item, itself or a later one, that runs in the worker.

        The worker is told which item it gets next, so that it keeps the fixtures which that item shares.
        """
        first_from: dict[pytest.Item | None, Key | None] = {}
        key = None
        for item in reversed(self._items):
            first_from[item] = key = key_of(item) if runs_on(item) and self._runs(item) else key
        return first_from


def _needs(item: pytest.Item, target: RunsOn) -> tuple[LoadFramework, ...]:
    """The frameworks that the item will use: its own, and a port's original."""
    names = item.cell.frameworks if isinstance(item, CellItem) else (target.framework,)
    return tuple(LoadFramework(name, target.device) for name in names if not backends.why_missing(name))


def _report(item: pytest.Item, when: Literal["setup", "call", "teardown"], start: float) -> pytest.TestReport:
    duration = time() - start if when == "call" else 0
    keywords: dict[str, Literal[1]] = dict.fromkeys(item.keywords, 1)
    return pytest.TestReport(item.nodeid, item.location, keywords, "passed", None, when, duration=duration)
