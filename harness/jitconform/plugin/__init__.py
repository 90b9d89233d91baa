"""The pytest plugin. pytest loads it in every project, so it only wakes when one turns out to use it."""

import sys
from typing import Any

import pytest

from jitconform.plugin import options

RESULT = "jitconform_result"
"""The attribute that carries a result on a pytest report, from process to process."""
SCOPE = "__jitconform_scope__"
CHANNEL, LEDGER = "jitconform_channel", "jitconform_ledger"
"""What xdist's controller puts in a worker's input."""


def pytest_addoption(parser: pytest.Parser) -> None:
    options.add(parser)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "jit_depth(depth, dtypes=()): the least --jit-depth at which it, or its cells of those dtypes, run"
    )
    config.pluginmanager.register(_Doorbell(config))
    if options.any_given(config):
        _wake(config)


@pytest.hookimpl(optionalhook=True, wrapper=True)
def pytest_xdist_auto_num_workers(config: pytest.Config) -> Any:
    from jitconform.plugin.sizing import within_memory

    return within_memory((yield), config)


class _Doorbell:
    """Wakes the plugin at the first sign of a case or a behaviour."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._rolls: dict[str, list[str]] = {}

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

    # Under xdist the controller collects nothing, and hears of cells only from its workers. Each gets a channel
    # to say at once what it has collected: xdist's own `workeroutput` never comes after a signal.
    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput[CHANNEL] = channel = node.gateway.newchannel()
        channel.setcallback(self._rolls.setdefault(node.gateway.id, []).append)

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, node: Any) -> None:
        for roll in self._rolls.pop(node.gateway.id):
            _wake(self._config)
            self._config.pluginmanager.get_plugin("jitconform-controller").hear(node.gateway.id, roll)  # type: ignore[union-attr]


def _wake(config: pytest.Config) -> None:
    """Register the rest of the plugin, once: the parts that this process's role needs."""
    if not config.pluginmanager.has_plugin("jitconform-collection"):
        from jitconform.plugin.roles import parts

        for name, part in parts(config).items():
            config.pluginmanager.register(part, f"jitconform-{name}")
