"""The hooks that run even while the rest of the plugin is inactive. They record calls of `check` and a run's errors.

pytest loads this module in every project, so it imports the rest only when there is a result.
"""

from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from jitconform.model.calls import Inbox, inboxes

if TYPE_CHECKING:
    from jitconform.model.result import Result

_CALLS = "jitconform_calls"
"""The attribute of a teardown's report that carries the results of the test's calls, from process to process."""


class CallRecorder:
    """Names the results of a test's calls of `check`, and attaches them to its report, in the test's process."""

    def __init__(self, strict: bool, allow: tuple[str, ...]) -> None:
        self._inbox = Inbox(strict, allow)
        self._of_test: list[Result] = []
        self._of_fixtures: list[Result] = []
        inboxes.append(self._inbox)

    def pytest_unconfigure(self) -> None:
        inboxes[:] = [inbox for inbox in inboxes if inbox is not self._inbox]

    def pytest_runtest_logstart(self) -> None:
        self._inbox.take()  # A call made while a module was imported belongs to no test.

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, request: pytest.FixtureRequest) -> Generator[None, Any, Any]:
        """Name a shared fixture's calls after the fixture, since which test needs it first depends on the run."""
        __tracebackhide__ = True
        if request.scope == "function":
            return (yield)
        self._of_test += self._inbox.take()
        try:
            return (yield)
        finally:
            if results := self._inbox.take():
                node, index = request.node, getattr(request, "param_index", 0)
                name = f"{node.name}::{request.fixturename}" if request.scope == "class" else f"{request.fixturename}"
                file = node.path / "conftest.py" if node.path.is_dir() else node.path
                self._of_fixtures += _named(results, file, f"{name}[{index}]" if index else name, request.config)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[Any]) -> Generator[None, Any, Any]:
        report = yield
        if call.when == "teardown" and ((results := self._of_test + self._inbox.take()) or self._of_fixtures):
            from jitconform.plugin.items import id_of, name_in_file
            from jitconform.reports.results_file import encode

            named = [*self._of_fixtures, *_named(results, item.path, name_in_file(item), item.config)]
            setattr(report, _CALLS, encode([replace(result, caller=id_of(item)) for result in named]))
            self._of_test, self._of_fixtures = [], []
        return report


def _named(results: Sequence["Result"], file: Path, owner: str, config: pytest.Config) -> Iterator["Result"]:
    """Yield the results with ids that name their test or fixture. A repeated id gets `#2`, `#3` and so on."""
    from jitconform.plugin.suites import is_built_in, suite_of

    suite, built_in = suite_of(file, config.rootpath), is_built_in(file)
    seen: Counter[str | None] = Counter()
    for result in results:
        seen[result.id] += 1
        again = f"#{seen[result.id]}" * (seen[result.id] > 1)
        name, case = f"{suite}::{owner}::{result.id}{again}", f"{owner}::{result.case}{again}"
        yield replace(result, id=name, case=case, suite=suite, built_in=built_in)


class RunLog:
    """Keeps the results of calls of `check`, and whatever fails the run, in the process that the user started."""

    def __init__(self) -> None:
        self.uncollected: dict[str, str] = {}
        self.failed: dict[str, str] = {}
        """`uncollected` and `failed` map a node id to the line that says why it failed."""
        self.internal_error: str | None = None
        self.interruption: str | None = None
        self._calls: dict[str, dict[str, Any]] = {}

    def calls(self) -> list["Result"]:
        """Return the results of the calls. A failing call in a test that did not fail counts as an expected failure."""
        from jitconform.reports.results_file import decode

        results = map(decode, self._calls.values())
        return [r if r.ok or r.nodeid in self.failed else replace(r, xfail=True) for r in results]

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self.uncollected.setdefault(report.nodeid, _cause(report.longrepr))

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.failed:
            self.failed.setdefault(report.nodeid, _cause(report.longrepr))
        for result in getattr(report, _CALLS, ()):
            self._calls[result["id"]] = result | {"nodeid": report.nodeid}

    def pytest_internalerror(self, excrepr: object) -> None:
        self.internal_error = _cause(excrepr)

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self.interruption = str(excinfo.value) or excinfo.typename

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter, config: pytest.Config) -> None:
        """Print the summary of a run that has calls of `check` but no cells, and so has no other hooks active."""
        if self._calls and not config.pluginmanager.has_plugin("jitconform-recording"):
            from jitconform.reports import terminal
            from jitconform.reports.environment import Environment
            from jitconform.reports.results_file import RunRecord

            terminalreporter.section("jitconform")
            record = RunRecord(Environment(), tuple(self.calls()))
            for line in terminal.summary(record, (), verbose=config.get_verbosity() > 0):
                terminalreporter.line(line)


def _cause(failure: object) -> str:
    """The first line of the exception behind a report, or else the report's last line."""
    crash = getattr(getattr(failure, "reprcrash", None), "message", None)
    lines = str(crash or failure).strip().splitlines() or [""]
    return lines[0] if crash else lines[-1].removeprefix("E ").strip()
