"""Gathering a run's results and errors, deciding its exit status, and writing them however the run ends."""

import errno
import os
import signal
import sys
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pytest
from pytest import ExitCode

from jitconform.ledger.ledger import Entry
from jitconform.model.depth import Depth
from jitconform.model.errors import InputError
from jitconform.model.policy import has_evidence
from jitconform.model.result import FAILURES, Outcome, Result
from jitconform.model.timings import Timings
from jitconform.plugin import RESULT, options
from jitconform.plugin.items import labelled, runs_on
from jitconform.plugin.listening import RunLog
from jitconform.plugin.selection import Selection
from jitconform.plugin.settings import Settings
from jitconform.plugin.suites import is_built_in
from jitconform.reports import outputs, results_file
from jitconform.reports.environment import Environment
from jitconform.reports.results_file import CheckedModel, ErrorKind, RunError, RunRecord

NOT_RUN = Result(Outcome.NOT_RUN, "the run ended first")

_SOME_NOT_RUN = RunError(ErrorKind.STOPPED, "Some cells did not run.")
_ONLY_LISTING = ("collectonly", "setuponly", "showfixtures", "show_fixtures_per_test", "cacheshow")
"""pytest's options under which no test is called."""
_SIGNALS = (signal.SIGTERM, signal.SIGHUP)
_Name = tuple[str | None, str | None]


class Recording:
    def __init__(self, config: pytest.Config, settings: Settings, selection: Selection) -> None:
        self._config, self.settings, self._selection = config, settings, selection
        self.left_out: list[str] = []
        """The ids of the items that were not selected. Under xdist, a worker reports them."""
        self.intercepted_calls = 0
        """How many compiled calls the tests made under `--jit-intercept`."""
        self.model: CheckedModel | None = None
        """`jitconform check` sets this to its target."""
        self._results: dict[_Name, Result] = {}
        self._first_calls: dict[str, tuple[int, Result]] = {}
        self._record: RunRecord | None = None
        self._set_aside: list[Path] = []
        self._unwritten: dict[Path, str] = {}
        self._outputs: dict[Path, Callable[[RunRecord], str]] = {}
        self._runs_tests = not any(config.getoption(name, False) for name in _ONLY_LISTING)
        if settings.json:
            self._outputs[settings.json] = results_file.text_of
        if settings.html:
            from jitconform.reports import html

            self._outputs[settings.html] = html.text_of

    @cached_property
    def environment(self) -> Environment:
        """This process's environment, unless it has been replaced by that of xdist's workers."""
        return self.settings.environment()

    def expect(self, placeholders: Iterable[Mapping[str, Any]]) -> None:
        """Count every collected item as not run, unless its result has come."""
        for result in map(results_file.decode, placeholders):
            self._results.setdefault(_name(result), result)

    def record(self, report: pytest.TestReport) -> None:
        result = results_file.decode(getattr(report, RESULT))
        xfail = report.skipped and not result.ok and not result.known
        result = replace(result, xfail=xfail, timings=result.timings or Timings(round(report.duration, 4)))
        self._results[_name(result)] = _graver(self._results.get(_name(result), NOT_RUN), result)

    def record_intercepted(self, identity: str | None, position: int, result: Result) -> None:
        """Each of xdist's workers judges a trace once. The earliest test keeps it, as it does in a run without them."""
        result = replace(result, known=tuple(entry.name for entry in self.settings.ledger.cover(result)))
        self._results[_name(result)] = result
        if identity:
            calls = [self._first_calls.get(identity), (position, result)]
            self._first_calls[identity], *later = sorted(filter(None, calls), key=lambda call: call[0])
            for _, again in later:
                if again.ok and _name(again) != _name(self._first_calls[identity][1]):
                    del self._results[_name(again)]

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        """Mark the last run's outputs as out of date now, since a run that is killed gets no other chance."""
        for path, text_of in self._outputs.items() if self._runs_tests else ():
            try:
                if outputs.set_aside(path, text_of(results_file.UNFINISHED)):
                    self._set_aside.append(path)
            except InputError as error:
                raise pytest.UsageError(str(error)) from None

    def save_so_far(self, session: pytest.Session) -> None:
        """Write the results that have come, as those of a run that was stopped. A run that is killed leaves these."""
        waiting = (labelled(item, NOT_RUN) for item in session.items)
        results = {_name(result): result for result in waiting} | self._results
        errors = (RunError(ErrorKind.STOPPED, "it is still running, or was killed"),)
        shared = tuple(map(_without_values, results.values()))
        record = RunRecord(self.environment, shared, ExitCode.INTERRUPTED, errors, model=self.model)
        for path, text_of in self._outputs.items():
            outputs.update(path, text_of(record))

    def pytest_keyboard_interrupt(self) -> None:
        """A run that is stopped as it starts does not finish its session. Its outputs stay marked as unfinished."""
        self._set_aside = []

    pytest_internalerror = pytest_keyboard_interrupt

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if not self._runs_tests or session.exitstatus == ExitCode.USAGE_ERROR:
            return
        for waiting in (labelled(item, NOT_RUN) for item in session.items if runs_on(item)):
            self._results.setdefault(_name(waiting), waiting)
        self.left_out += self._selection.left_out(session)
        self._record, self._set_aside = self._concluded(session), []
        termination: Any = self._config.pluginmanager.get_plugin("jitconform-termination")
        # Files come first. A pipe may never get a reader, so a signal ends the wait for one.
        for path in sorted(self._outputs, key=Path.is_fifo):
            try:
                text = self._outputs[path](self._record)
                with termination.heeding_signals() if path.is_fifo() else nullcontext():
                    outputs.write(path, text)
            except InputError as error:
                self._unwritten[path] = f"jitconform: {error}"
        session.exitstatus = ExitCode.INTERNAL_ERROR if self._unwritten else self._record.status or ExitCode.OK

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> Generator[None, None, None]:
        """Print the summary after pytest's own list of failures, so that the summary is what stays on the screen."""
        from jitconform.reports import terminal

        yield
        if not (record := self._record):
            return
        # pytest itself says why it stopped. It has listed the rest too, which matter here only beside a score.
        said = (ErrorKind.STOPPED, *(() if record.results else (ErrorKind.COLLECTION, ErrorKind.TEST)))
        if not record.model:  # A model's screen says exactly what its page says.
            record = replace(record, errors=tuple(e for e in record.errors if e.kind not in said or e == _SOME_NOT_RUN))
        lines = list(terminal.summary(record, self._stale, verbose=self._config.get_verbosity() > 0))
        if lines:
            terminalreporter.section("jitconform")
            terminalreporter.line("\n".join(lines).lstrip("\n"))
        if self.settings.html and self.settings.html not in self._unwritten:
            terminalreporter.line(f"\nReport: {self.settings.html.as_uri()}")

    def pytest_unconfigure(self) -> None:
        # Files are still set aside only if the run was refused.
        for path in self._set_aside:
            outputs.restore(path)
        # This is not part of the summary, since an option or an internal error can suppress that.
        for complaint in self._unwritten.values():
            print(complaint, file=sys.stderr)

    def _concluded(self, session: pytest.Session) -> RunRecord:
        """Return the run's record, with the status that it should exit with."""
        log = self._config.pluginmanager.get_plugin("jitconform-log")
        assert isinstance(log, RunLog)
        results, status = (*self._results.values(), *log.calls()), int(session.exitstatus)
        errors = [] if status == ExitCode.OK else list(self._errors(log, session))
        if self.settings.strict:
            errors += [RunError(ErrorKind.STALE, "which --jit-strict forbids", entry.name) for entry in self._stale]
        if status in (ExitCode.OK, ExitCode.NO_TESTS_COLLECTED):
            if status or self._lacks_cells(results):
                status, errors = ExitCode.NO_TESTS_COLLECTED, [RunError(ErrorKind.NO_CELLS, "No cell was selected.")]
            elif any(result.outcome is Outcome.NOT_RUN for result in results):
                status, errors = ExitCode.TESTS_FAILED, [_SOME_NOT_RUN]
            elif errors or any(result.is_intercepted and result.fails_the_run for result in results):
                status = ExitCode.TESTS_FAILED
            elif why := self._why_no_verdict(session):
                status, errors = ExitCode.NO_TESTS_COLLECTED, [RunError(ErrorKind.NO_CELLS, why)]
        elif not errors and not any(result.fails_the_run for result in results):
            errors = [RunError(ErrorKind.STATUS, f"pytest exited with status {status}")]
        repeated = self.intercepted_calls - sum(result.is_intercepted for result in results)
        model = self.model and replace(self.model, stale=tuple(entry.name for entry in self._stale))
        shared = tuple(map(_without_values, results))
        return RunRecord(self.environment, shared, int(status), tuple(errors), repeated, model)

    def _why_no_verdict(self, session: pytest.Session) -> str | None:
        """Say why a run in which nothing failed has not passed either."""
        calls = [result for result in self._results.values() if result.is_intercepted]
        cells = [result for result in self._results.values() if not result.is_intercepted]
        if options.intercepts(self._config) and not has_evidence(calls):
            if not calls:
                return "No test called a compiled function, so nothing was intercepted."
            return "No intercepted call was judged, so there is no verdict."
        # In the catalogue, that a framework lacks an op is an answer. A skip without a gap is the user's own.
        is_answered = any(
            result.outcome is Outcome.UNDEFINED and (result.built_in or result.family) for result in cells
        )
        is_meant = session.testscollected > len(cells) and all(
            r.outcome is Outcome.SKIPPED and not r.gaps for r in cells
        )
        if cells and not (has_evidence(cells) or is_answered or is_meant or any(result.xfail for result in cells)):
            return "No cell judged anything, so there is no verdict."
        return None

    def _lacks_cells(self, results: tuple[Result, ...]) -> bool:
        """Whether an option was typed that has nothing to apply to. An output needs only calls of `check`."""
        if options.intercepts(self._config):
            return False
        names = (
            ()
            if self._results
            else (
                *(name for name in options.LISTS if name != "allow"),
                "strict",
                *(() if results else ("json", "html")),
            )
        )
        return any(options.on_command_line(self._config, name) for name in names)

    def _errors(self, log: RunLog, session: pytest.Session) -> Iterator[RunError]:
        """Yield what pytest has seen go wrong, other than in a cell."""
        yield from (RunError(ErrorKind.COLLECTION, why, nodeid or ".") for nodeid, why in log.uncollected.items())
        if log.internal_error:
            yield RunError(ErrorKind.INTERNAL, log.internal_error)
        if not log.uncollected and (why := log.interruption or session.shouldfail or session.shouldstop):
            yield RunError(ErrorKind.STOPPED, str(why))
        explained = {r.nodeid for r in self._results.values() if r.fails_the_run and not r.is_intercepted}
        yield from (
            RunError(ErrorKind.TEST, why, nodeid) for nodeid, why in log.failed.items() if nodeid not in explained
        )

    @cached_property
    def _stale(self) -> list[Entry]:
        if self.environment.shard:
            return []  # The cell that needs an entry may be in another shard.
        results = list(self._results.values())
        # At smoke depth the suites and the catalogue never make most of their cells, so those are not in `left_out`.
        partial = [r.id or "" for r in results if self.settings.depth is Depth.SMOKE and (r.built_in or r.family)]
        # A user's own case may bear the name of a built-in one, and says nothing about that one's entry.
        # Another seed may miss the inputs that set a fault off.
        judges_built_in = any(result.built_in for result in results) and not self.settings.seed
        stale = self.settings.ledger.stale(results, [*self.left_out, *partial])
        return [e for e in stale if judges_built_in or not is_built_in(e.file)]


def _without_values(result: Result) -> Result:
    """People share results, so a user's passing cell names none of its elements, which would show its inputs."""
    if result.built_in or result.outcome in FAILURES:
        return result
    accuracy = result.accuracy and replace(
        result.accuracy, at=None, profile=result.accuracy.profile * bool(result.family)
    )
    return replace(result, accuracy=accuracy, latitude=result.latitude and replace(result.latitude, examples=()))


def _name(result: Result) -> _Name:
    """Return a result's key. The id is not enough, since a user's file may have the name of a built-in suite."""
    return result.id, result.nodeid


def _graver(earlier: Result, later: Result) -> Result:
    """Join two reports of one item, as subtests give. A new failure stands, and known ones add up."""
    if earlier.ok or earlier.outcome is Outcome.NOT_RUN:
        return later
    if later.ok or not earlier.known:
        return earlier
    return replace(earlier, known=tuple(dict.fromkeys(earlier.known + later.known))) if later.known else later


class Termination:
    """Makes SIGTERM, with which CI ends a job, and SIGHUP, from a closed terminal, stop a run as Ctrl-C does."""

    def __init__(self) -> None:
        self._ignored: set[int] = set()
        self._is_writing = False
        # A project's own handler stays, as does nohup's, and only the main thread may set one.
        for number in _SIGNALS if threading.current_thread() is threading.main_thread() else ():
            if signal.getsignal(number) is signal.SIG_DFL:
                signal.signal(number, self._interrupt)
        # A process that an ordinary test forks must still die of them.
        os.register_at_fork(after_in_child=self.pytest_unconfigure)

    def _interrupt(self, number: int, _: object) -> None:
        if self._is_writing:
            raise OSError(errno.ECANCELED, f"stopped by {signal.Signals(number).name}")
        if number not in self._ignored:
            # When a terminal closes, both it and the shell send SIGHUP.
            self._ignored.add(signal.SIGHUP)
            raise KeyboardInterrupt(signal.Signals(number).name)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(self) -> Any:
        self._ignored.update(_SIGNALS)
        return (yield)

    @contextmanager
    def heeding_signals(self) -> Iterator[None]:
        """A scope in which a signal raises `OSError`, while the outputs are being written."""
        self._is_writing = True
        try:
            yield
        finally:
            self._is_writing = False

    def pytest_unconfigure(self) -> None:
        for number in _SIGNALS:
            if signal.getsignal(number) == self._interrupt:
                signal.signal(number, signal.SIG_DFL)
