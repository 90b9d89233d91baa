"""The pytest run of `jitconform check`: a target's cells in place of files, and its verdict in place of the summary."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pytest

from jitconform.model.errors import CaseError, InputError, SetupError
from jitconform.model.result import Result
from jitconform.model.wording import visible
from jitconform.plugin import activate
from jitconform.plugin.items import CellItem
from jitconform.plugin.settings import Settings
from jitconform.reports import model_verdict
from jitconform.targets.checker import Checker
from jitconform.targets.target import Target


class ModelRun:
    def __init__(self, target: Target, options: Sequence[str]) -> None:
        self._target, self._options, self._scopes = target, options, ExitStack()

    @pytest.hookimpl(trylast=True)
    def pytest_configure(self, config: pytest.Config) -> None:
        if stray := config.getoption("file_or_dir"):
            raise pytest.UsageError(f"jitconform check takes one target, and {stray[0]!r} is another")
        activate(config)
        recording: Any = config.pluginmanager.get_plugin("jitconform-recording")
        self._settings: Settings = recording.settings
        self._recording = recording

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        """Load the target after the last run's outputs are marked as out of date, and before pytest prints anything."""
        config = session.config
        target = replace(self._target, options={**self._target.options, "compile_for": self._settings.cards or None})
        config.add_cleanup(self._scopes.close)
        self._checker = self._scopes.enter_context(
            Checker(target, self._settings.devices, self._settings.timeout, self._settings.memory)
        )
        try:
            self._checker.load(self._settings.frameworks, _progress)
        except (InputError, CaseError, SetupError) as error:
            raise pytest.UsageError(visible(str(error))) from None
        self._recording.summary = partial(model_verdict.screen, self._target.name, self._checker.notes)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> bool:
        name = self._target.name.rstrip("/")
        file = _Model.from_parent(session, path=Path(name).absolute(), nodeid=name)
        items: list[pytest.Item] = []
        for cell in self._checker.cells():
            item = _Item.from_parent(
                file,
                name=cell.name,
                nodeid=f"{name}::{cell.name}",
                cell=cell,
                seed=self._settings.seed,
                policy=self._settings.policy,
            )
            item.checker, item.own_options = self._checker, self._options
            items.append(item)
        hook = session.config.hook
        hook.pytest_collectreport(report=pytest.CollectReport(name, "passed", None, [*items]))
        hook.pytest_collection_modifyitems(session=session, config=session.config, items=items)
        session.items, session.testscollected = items, len(items)
        hook.pytest_collection_finish(session=session)
        return True


class _Model(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        yield from ()


class _Item(CellItem):
    checker: Checker
    needs_worker = False

    def judged(self) -> Result:
        return self.checker.judged(self.cell, self.seed, self.policy)


def _progress(step: str) -> None:
    """Only on a terminal. In a log, an error is the one line."""
    if sys.__stderr__ and sys.__stderr__.isatty():
        print(f"{visible(step)} ...", file=sys.__stderr__, flush=True)
