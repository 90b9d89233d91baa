"""Gathering a run's results, and what they mean for the run as a whole."""

from collections.abc import Generator, Iterable, Mapping
from dataclasses import replace
from functools import cache, cached_property
from typing import Any

import pytest

from jitconform.ledger.entry import Entry
from jitconform.model.result import Outcome, Result, Timings
from jitconform.plugin import RESULT, options
from jitconform.plugin.items import labelled, target_of
from jitconform.plugin.settings import Settings
from jitconform.plugin.suites import is_built_in
from jitconform.reports import results_file
from jitconform.reports.environment import Environment
from jitconform.reports.results_file import RunRecord

_NOT_RUN = Result(Outcome.NOT_RUN, "the run ended first")
_NEED_CELLS = (*options.LISTS, "json", "html", "strict")
"""The options that make no sense in a run without cells."""
_Name = tuple[str | None, str | None]


class Recording:
    def __init__(self, config: pytest.Config, settings: Settings) -> None:
        self._config, self._settings = config, settings
        self._results: dict[_Name, Result] = {}
        self._complaint: str | None = None
        self._has_written = False

    @cached_property
    def environment(self) -> Environment:
        """This process's, unless it has been replaced by that of the workers."""
        settings = self._settings
        return Environment.here(settings.devices, settings.seed, settings.depth, settings.shard, settings.ledger)

    def expect(self, placeholders: Iterable[Mapping[str, Any]]) -> None:
        """Count every collected item as not run, unless its result has come."""
        for result in map(results_file.decode, placeholders):
            self._results.setdefault(_name(result), result)

    def record(self, report: pytest.TestReport) -> None:
        result = results_file.decode(getattr(report, RESULT))
        xfail = report.skipped and not result.ok and not result.known
        result = replace(result, xfail=xfail, timings=result.timings or Timings(round(report.duration, 4)))
        self._results[_name(result)] = _graver(self._results.get(_name(result), _NOT_RUN), result)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        config = self._config
        if config.getoption("collectonly") or config.getoption("setuponly", False):
            return
        waiting = (labelled(item, _NOT_RUN) for item in session.items if target_of(item))
        placeholders = [results_file.encode(result) for result in waiting if _name(result) not in self._results]
        self.expect(placeholders)
        results = self._record.results
        self._write()
        if session.exitstatus not in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED):
            return
        if not results and any(options.on_command_line(config, name) for name in _NEED_CELLS):
            self._complaint, session.exitstatus = "No cell was selected.", pytest.ExitCode.NO_TESTS_COLLECTED
        elif any(result.outcome is Outcome.NOT_RUN for result in results):
            self._complaint, session.exitstatus = "Some cells did not run.", pytest.ExitCode.TESTS_FAILED
        elif self._settings.strict and self._stale:
            self._complaint, session.exitstatus = "--jit-strict: the ledger is stale.", pytest.ExitCode.TESTS_FAILED

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> Generator[None, None, None]:
        """After pytest's own list of failures, however long, so that this is what stays on the screen."""
        from jitconform.reports import terminal

        yield
        if self._results or self._complaint:
            terminalreporter.section("jitconform")
        verbose = self._config.get_verbosity() > 0
        for line in terminal.summary(self._record, self._stale, verbose=verbose) if self._results else ():
            terminalreporter.line(line)
        if self._settings.html and self._has_written:
            terminalreporter.line(f"\nReport: {self._settings.html.as_uri()}")
        if self._complaint:
            terminalreporter.line(self._complaint, red=True)

    def _write(self) -> None:
        if self._settings.json:
            results_file.write(self._settings.json, self._record)
        if self._settings.html:
            from jitconform.reports import html

            html.write(self._settings.html, self._record)
        self._has_written = True

    @cached_property
    def _record(self) -> RunRecord:
        built_in = cache(lambda file: is_built_in(self._config.rootpath / file))
        results = (replace(r, built_in=built_in((r.nodeid or "").partition("::")[0])) for r in self._results.values())
        return RunRecord(self.environment, tuple(results))

    @cached_property
    def _stale(self) -> list[Entry]:
        if self.environment.shard:
            return []  # The cell that needs an entry may be in another shard.
        results = self._record.results
        # A user's own case may bear the name of a built-in one, and says nothing about that one's entry.
        ran_built_in = any(result.built_in for result in results)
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
