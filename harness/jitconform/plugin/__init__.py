"""The pytest plugin. pytest loads it in every project, so it only wakes when one turns out to use it."""

import sys
from typing import Any

import pytest

from jitconform.plugin import options

RESULT = "jitconform_result"
"""The attribute that carries a result on a pytest report, from process to process."""
SCOPE = "__jitconform_scope__"
WORKER_OUTPUT = "jitconform_items"


def pytest_addoption(parser: pytest.Parser) -> None:
    options.add(parser)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "jit_depth(depth): run this case or behaviour only from that --jit-depth on")
    config.pluginmanager.register(_Doorbell(config))
    if options.any_given(config):
        _wake(config)


class _Doorbell:
    """Wakes the plugin at the first sign of a case or a behaviour."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config

    @pytest.hookimpl(tryfirst=True)
    def pytest_pycollect_makeitem(self, collector: pytest.Module | pytest.Class, name: str, obj: object) -> Any:
        if not any(f"jitconform.api.{module}" in sys.modules for module in ("declarations", "behaviours")):
            return None
        from jitconform.plugin import collection

        if not collection.is_ours(obj):
            return None
        _wake(self._config)
        return collection.make_items(collector, name, obj)

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Any:
        report = yield
        if report.failed and "jitconform.model.errors" in sys.modules:
            from jitconform.plugin.collection import shorten

            shorten(report, collector.session)
        return report

    # Under xdist the controller collects nothing, and hears of cells only from its workers.
    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if hasattr(report, RESULT):
            _wake(self._config).record(report)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        if WORKER_OUTPUT in getattr(node, "workeroutput", {}):
            _wake(self._config).expect(node.workeroutput[WORKER_OUTPUT])


def _wake(config: pytest.Config) -> Any:
    """Register the rest of the plugin, once. Returns the part that records results."""
    manager = config.pluginmanager
    if not manager.has_plugin("jitconform-recording"):
        from jitconform.plugin.collection import Collection
        from jitconform.plugin.execution import Execution
        from jitconform.plugin.recording import Recording
        from jitconform.plugin.settings import Settings

        settings = Settings.of(config)
        manager.register(Collection(settings), "jitconform-collection")
        manager.register(Execution(config, settings), "jitconform-execution")
        manager.register(Recording(config, settings), "jitconform-recording")
    return manager.get_plugin("jitconform-recording")
