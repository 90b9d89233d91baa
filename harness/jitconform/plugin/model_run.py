"""The pytest run of `jitconform check`: a target's cells in place of files, and its verdict in place of the summary."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from time import monotonic
from typing import Any

import pytest

from jitconform.api.immediate import showing
from jitconform.model.errors import CaseError, InputError, SetupError
from jitconform.model.result import Result
from jitconform.model.wording import visible
from jitconform.plugin import RESULT, activate, options
from jitconform.plugin.items import CellItem
from jitconform.plugin.recording import Recording
from jitconform.reports import model_verdict, results_file
from jitconform.reports.models import screen
from jitconform.reports.models.building import summarised
from jitconform.reports.results_file import CheckedModel, RunRecord
from jitconform.targets.checker import Checker
from jitconform.targets.progress import Progress
from jitconform.targets.target import Target
from jitconform.targets.workers import Limits


class ModelRun:
    def __init__(self, target: Target, own_options: Sequence[str], at_once: int) -> None:
        self._target, self._options, self._at_once, self._scopes = target, own_options, at_once, ExitStack()
        self._started: dict[pytest.Item, Future[Result]] = {}
        self._results: list[Result] = []

    @pytest.hookimpl(trylast=True)
    def pytest_configure(self, config: pytest.Config) -> None:
        if stray := config.getoption("file_or_dir"):
            raise pytest.UsageError(f"jitconform check takes one target, and {stray[0]!r} is another")
        activate(config)
        recording = config.pluginmanager.get_plugin("jitconform-recording")
        assert isinstance(recording, Recording)
        self._recording, self._settings = recording, recording.settings

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        """Load the target after the last run's outputs are marked as out of date, and before pytest prints anything."""
        self._session, settings = session, self._settings
        target = replace(self._target, options={**self._target.options, "compile_for": settings.cards or None})
        limits = Limits(settings.devices, settings.timeout, settings.memory, settings.cache, self._at_once)
        session.config.add_cleanup(self._scopes.close)
        self._checker = self._scopes.enter_context(Checker(target, limits, settings.seed))
        try:
            self._checker.load(settings.frameworks, lambda step: showing(f"{step} ..."))
        except (InputError, CaseError, SetupError) as error:
            raise pytest.UsageError(visible(str(error))) from None

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> bool:
        name, settings = self._target.name.rstrip("/"), self._settings
        file = _Model.from_parent(session, path=Path(name).absolute(), nodeid=name)
        planned = []
        for cell in self._checker.cells():
            nodeid = f"{name}::{cell.name}"
            planned.append(
                item := _Item.from_parent(
                    file, name=cell.name, nodeid=nodeid, cell=cell, seed=settings.seed, policy=settings.policy
                )
            )
            item.run, item.own_options = self, self._options
        hook, items = session.config.hook, list[Any](planned)
        hook.pytest_collectreport(report=pytest.CollectReport(name, "passed", None, [*items]))
        hook.pytest_collection_modifyitems(session=session, config=session.config, items=items)
        session.items, session.testscollected, self._items = items, len(items), items
        hook.pytest_collection_finish(session=session)

        self._checker.expect([item.cell for item in items])
        self._progress = Progress([item.cell for item in items])
        # With one backend left out, the other is not compared with it, so a rerun must leave it out too.
        chosen = [f"--jit-framework={each}" for each in options.on_command_line(session.config, "framework") or ()]
        file_of_inputs = self._target.overrides.file
        self._recording.model = CheckedModel(
            self._target.name,
            self._checker.inputs,
            input_file=str(file_of_inputs) if file_of_inputs else None,
            options=(*self._options, *chosen, *options.to_repeat(session.config)),
            other_backends=tuple(self._checker.left_out),
            unselected=tuple(item.name for item in planned if item not in items),
        )
        return True

    def judged(self, item: CellItem) -> Result:
        """Wait for the item's result. Under `-n` the items after it are under way meanwhile."""
        for each in self._items if self._at_once > 1 else [item]:
            if each not in self._started:
                self._started[each] = self._checker.started(each.cell, each.policy)
        start, future = monotonic(), self._started[item]
        while not future.done():
            with showing(self._progress.during(monotonic() - start)):
                wait([future], timeout=1)
        self._progress.ended(item.cell, future.result(), monotonic() - start)
        return future.result()

    @pytest.hookimpl(wrapper=True)
    def pytest_report_teststatus(self, report: pytest.TestReport) -> Any:
        category, letter, word = status = yield
        if report.when != "call" or not hasattr(report, RESULT) or not isinstance(word, str):
            return status
        return category, letter, f"{word} {self._progress.latest}"

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "call" and hasattr(report, RESULT):
            self._results.append(results_file.decode(getattr(report, RESULT)))

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logfinish(self) -> None:
        """Save what there is. Once the values are judged, say what they show, since the rest takes longer."""
        done, waiting = self._items[: len(self._results)], self._items[len(self._results) :]
        if not (done and waiting):
            return
        self._recording.save_so_far(self._session)
        reporter = self._session.config.pluginmanager.get_plugin("terminalreporter")
        is_early = [
            item.cell.check != "gradients" and item.cell.case.name != "training" for item in (*done, waiting[0])
        ]
        if reporter and all(is_early[:-1]) and not is_early[-1]:
            record = RunRecord(self._recording.environment, tuple(self._results), model=self._recording.model)
            for line in screen.so_far(summarised(record), model_verdict.unqualified(self._results)):
                reporter.write_line(line)


class _Model(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        yield from ()


class _Item(CellItem):
    run: ModelRun
    needs_worker = False

    def judged(self) -> Result:
        return self.run.judged(self)
