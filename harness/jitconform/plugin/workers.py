"""What xdist's controller and its workers tell each other. They need not share a disk."""

import json
import pickle
from dataclasses import replace
from typing import Any

import msgspec
import pytest

from jitconform.model.result import Outcome
from jitconform.plugin import CALLS_INTERCEPTED, CHANNEL, INTERCEPTED_CALLS, LEDGER, RESULT
from jitconform.plugin.items import labelled, runs_on
from jitconform.plugin.recording import NOT_RUN, Recording
from jitconform.plugin.selection import Selection
from jitconform.plugin.settings import Settings
from jitconform.reports import results_file
from jitconform.reports.environment import Environment
from jitconform.reports.merging import difference


class XdistWorker:
    """Runs in an xdist worker, and tells the controller what was collected."""

    def __init__(self, settings: Settings, selection: Selection) -> None:
        self._settings, self._selection = settings, selection

    # This hook runs first, so that the manifest arrives before xdist's own message that collection has finished.
    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        """Send the manifest: this machine's environment, a placeholder for each item's result, and what it left out."""
        config = session.config
        items = () if config.getoption("setuponly", False) else filter(runs_on, session.items)
        waiting = [{key: value for key, value in vars(labelled(item, NOT_RUN)).items() if value} for item in items]
        environment = results_file.encode(self._settings.environment())
        manifest = json.dumps([environment, waiting, self._selection.left_out(session)])
        config.workerinput[CHANNEL].send(manifest)  # type: ignore[attr-defined]


class XdistController:
    """Sends workers the ledger, and receives their manifests. In a run without xdist, it only passes results on."""

    def __init__(self, recording: Recording, settings: Settings) -> None:
        self._recording, self._settings = recording, settings
        self._first: str | None = None
        self._waiting: dict[str, dict[str, Any]] = {}

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._recording.intercepted_calls += getattr(report, INTERCEPTED_CALLS, 0)
        for identity, position, result in getattr(report, CALLS_INTERCEPTED, ()):
            self._recording.record_intercepted(identity, position, results_file.decode(result))
        # pytest-rerunfailures reports the attempts that do not count too.
        if hasattr(report, RESULT) and str(report.outcome) != "rerun":
            self._recording.record(report)
            self._waiting.pop(report.nodeid, None)

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput[LEDGER] = pickle.dumps(self._settings.ledger.entries)

    def receive_manifest(self, worker: str, manifest: str) -> None:
        described, waiting, left_out = json.loads(manifest)
        environment = msgspec.convert(described, Environment)
        if self._first is None:
            self._first, self._recording.environment = worker, environment
            self._waiting = {result["nodeid"]: result for result in waiting}
            self._recording.expect(waiting)
            self._recording.left_out = left_out
        elif mismatch := difference(self._recording.environment, environment):
            raise pytest.UsageError(f"the workers {self._first} and {worker} differ in {mismatch}")

    @pytest.hookimpl(optionalhook=True)
    def pytest_handlecrashitem(self, crashitem: str, report: pytest.TestReport) -> None:
        if waiting := self._waiting.get(crashitem):
            lost = replace(results_file.decode(waiting), outcome=Outcome.CRASHED, error="worker lost")
            setattr(report, RESULT, results_file.encode(replace(lost, message="its xdist worker died or went away")))
