"""Gathering a run's results, and what they mean for the run as a whole."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import pytest

from jitconform.ledger.entry import Entry
from jitconform.model.result import Outcome, Result
from jitconform.plugin import RESULT, WORKER_OUTPUT, options
from jitconform.plugin.items import labelled, target_of
from jitconform.plugin.settings import Settings
from jitconform.plugin.suites import is_built_in
from jitconform.reports import results_file, terminal
from jitconform.reports.environment import Environment
from jitconform.reports.results_file import RunRecord

_NOT_RUN = Result(Outcome.NOT_RUN, "the run ended first")
_Name = tuple[str | None, str | None]


class Recording:
    def __init__(self, config: pytest.Config, settings: Settings) -> None:
        self._config, self._settings = config, settings
        self._results: dict[_Name, Result] = {}
        self._marked_xfail: set[_Name] = set()
        self._complaint: str | None = None

    def expect(self, placeholders: Iterable[Mapping[str, Any]]) -> None:
        """Count every collected item as not run, unless its result has come."""
        for result in map(results_file.decode, placeholders):
            self._results.setdefault(_name(result), result)

    def record(self, report: pytest.TestReport) -> None:
        result = results_file.decode(getattr(report, RESULT))
        if report.skipped and not result.ok and not result.known:
            self._marked_xfail.add(_name(result))
        self._results[_name(result)] = _graver(self._results.get(_name(result), _NOT_RUN), result)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        config = self._config
        if config.getoption("collectonly") or config.getoption("setuponly", False):
            return
        waiting = (labelled(item, _NOT_RUN) for item in session.items if target_of(item))
        placeholders = [results_file.encode(result) for result in waiting if _name(result) not in self._results]
        if hasattr(config, "workeroutput"):
            config.workeroutput[WORKER_OUTPUT] = placeholders
            return
        self.expect(placeholders)
        results = list(self._results.values())
        if self._settings.json:
            results_file.write(self._settings.json, RunRecord(self._environment, tuple(results)))
        if session.exitstatus not in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED):
            return
        if not results and any(options.on_command_line(config, name) for name in (*options.LISTS, "json", "strict")):
            self._complaint, session.exitstatus = "No cell was selected.", pytest.ExitCode.NO_TESTS_COLLECTED
        elif any(result.outcome is Outcome.NOT_RUN for result in results):
            self._complaint, session.exitstatus = "Some cells did not run.", pytest.ExitCode.TESTS_FAILED
        elif self._settings.strict and self._stale:
            self._complaint, session.exitstatus = "--jit-strict: the ledger is stale.", pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._results or self._complaint:
            terminalreporter.section("jitconform")
        shown = [self._as_shown(result) for result in self._results.values()]
        for line in terminal.summary(shown, self._stale) if shown else ():
            terminalreporter.line(line)
        if self._complaint:
            terminalreporter.line(self._complaint, red=True)

    def _as_shown(self, result: Result) -> Result:
        """A failure that an xfail mark excuses does not fail the run, so the summary counts it as known."""
        return replace(result, known=("xfail",)) if _name(result) in self._marked_xfail else result

    @cached_property
    def _environment(self) -> Environment:
        settings = self._settings
        return Environment.here(settings.devices, settings.seed, settings.depth, None, settings.ledger)

    @cached_property
    def _stale(self) -> list[Entry]:
        results = list(self._results.values())
        files = {(result.nodeid or "").partition("::")[0] for result in results}
        # A user's own case may bear the name of a built-in one, and says nothing about that one's entry.
        ran_built_in = any(is_built_in(self._config.rootpath / file) for file in files)
        return [e for e in self._settings.ledger.stale(results) if ran_built_in or not is_built_in(e.file)]


def _name(result: Result) -> _Name:
    """An id alone could be shared by a user's file and a built-in suite of the same name."""
    return result.id, result.nodeid


def _graver(earlier: Result, later: Result) -> Result:
    """Subtests and teardown can add to an item's story. Its first new failure stands, and known ones add up."""
    if earlier.ok or earlier.outcome is Outcome.NOT_RUN:
        return later
    if later.ok or not earlier.known:
        return earlier
    return replace(earlier, known=tuple(dict.fromkeys(earlier.known + later.known))) if later.known else later
