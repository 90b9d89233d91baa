"""Gathering a run's results, and what they mean for the run as a whole."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

import pytest

from jitconform.ledger.entry import Entry
from jitconform.model.result import Outcome, Result
from jitconform.plugin import RESULT, WORKER_OUTPUT, options
from jitconform.plugin.items import labelled, target_of
from jitconform.plugin.settings import Settings
from jitconform.reports import results_file, terminal

_NOT_RUN = Result(Outcome.NOT_RUN, "the run ended first")


class Recording:
    def __init__(self, config: pytest.Config, settings: Settings) -> None:
        self._config, self._settings = config, settings
        self._results: dict[str | None, Result] = {}
        self._complaint: str | None = None

    def expect(self, placeholders: Iterable[Mapping[str, Any]]) -> None:
        """Count every collected item as not run, unless its result has come."""
        for placeholder in placeholders:
            if placeholder["id"] not in self._results:
                self._results[placeholder["id"]] = results_file.decode(placeholder)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if hasattr(report, RESULT):
            result = results_file.decode(getattr(report, RESULT))
            # Subtests and teardown can add to an item's story. Its first new failure stands.
            earlier = self._results.get(result.id, _NOT_RUN)
            if earlier.outcome is Outcome.NOT_RUN or _gravity(result) > _gravity(earlier):
                self._results[result.id] = result

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        config = self._config
        if config.getoption("collectonly") or config.getoption("setuponly", False):
            return
        waiting = (labelled(item, _NOT_RUN) for item in session.items if target_of(item))
        placeholders = [results_file.encode(result) for result in waiting if result.id not in self._results]
        if hasattr(config, "workeroutput"):
            config.workeroutput[WORKER_OUTPUT] = placeholders
            return
        self.expect(placeholders)
        results = list(self._results.values())
        if self._settings.json and results:
            results_file.write(self._settings.json, results, self._settings.seed)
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
        for line in terminal.summary(list(self._results.values()), self._stale) if self._results else ():
            terminalreporter.line(line)
        if self._complaint:
            terminalreporter.line(self._complaint, red=True)

    @cached_property
    def _stale(self) -> list[Entry]:
        return self._settings.ledger.stale(list(self._results.values()))


def _gravity(result: Result) -> int:
    return 0 if result.ok else 1 if result.known else 2
