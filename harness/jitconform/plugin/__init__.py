"""The pytest plugin. pytest loads it in every project, so most of it is registered only if jitconform is used."""

import os
import sys
from typing import Any

import pytest

import jitconform
from jitconform.plugin import options
from jitconform.plugin.listening import CallRecorder, RunLog

RESULT = "jitconform_result"
"""The attribute that carries a result on a pytest report, from process to process."""
CALLS_INTERCEPTED = "jitconform_intercepted"
"""The report attribute that carries each intercepted call's trace identity, its test's position and its result."""
INTERCEPTED_CALLS = "jitconform_heard"
"""The report attribute that says how many compiled calls the test made in all."""
INTERCEPTOR = "jitconform-interceptor"
SCOPE = "__jitconform_scope__"
DECLARATIONS = "jitconform.api.declarations"
"""The module that defines `case`. Code that also runs in projects without cases looks it up, and never imports it."""
CHANNEL, LEDGER = "jitconform_channel", "jitconform_ledger"
"""The keys that xdist's controller adds to an xdist worker's `workerinput`."""


def pytest_addoption(parser: pytest.Parser) -> None:
    options.add(parser)


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """Start intercepting before any of the project's modules can create a compiled function."""
    if options.intercepts(early_config):
        from jitconform.plugin.intercepting import Interceptor
        from jitconform.worker.pytest_session import PLUGIN_NAME

        if not early_config.pluginmanager.has_plugin(PLUGIN_NAME):
            early_config.pluginmanager.register(Interceptor(), INTERCEPTOR)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "jit_depth(depth, dtypes=()): the lowest --jit-depth at which it, or its cells of those dtypes, run"
    )
    config.pluginmanager.register(_LazyActivation(config))
    config.pluginmanager.register(CallRecorder(bool(options.value(config, "no-caveats")), options.allowed(config)))
    config.pluginmanager.register(RunLog(), "jitconform-log")
    if options.any_given(config):
        activate(config)


@pytest.hookimpl(optionalhook=True, wrapper=True)
def pytest_xdist_auto_num_workers(config: pytest.Config) -> Any:
    from jitconform.plugin.sizing import within_memory

    return within_memory((yield), config)


class _LazyActivation:
    """Activates the plugin at the first sign of a case or a behaviour."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._manifests: dict[str, list[str]] = {}

    @pytest.hookimpl(tryfirst=True)
    def pytest_pycollect_makeitem(self, collector: pytest.Module | pytest.Class, name: str, obj: object) -> Any:
        # A generator of cases has not called the API yet, so a module that imports `jitconform` is searched too.
        if not (obj is jitconform or DECLARATIONS in sys.modules or "jitconform.api.behaviours" in sys.modules):
            return None
        from jitconform.plugin.collection import cases_under, is_behaviour

        cases = cases_under(collector, name, obj)
        if cases or is_behaviour(name, obj):
            activate(self._config)
        collection: Any = self._config.pluginmanager.get_plugin("jitconform-collection")
        return [item for placed in cases for item in collection.cells(collector, placed)] if cases else None

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self) -> None:
        if declarations := sys.modules.get(DECLARATIONS):
            declarations.made.pop(None, None)  # Cases that were declared earlier do not belong to this test.

    # This hook runs last, so that it follows the test's own call and is skipped if that call fails.
    @pytest.hookimpl(trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> None:
        if DECLARATIONS in sys.modules and isinstance(item, pytest.Function):
            from jitconform.plugin.discovery import refuse_cases_made_in

            refuse_cases_made_in(item)

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Any:
        report = yield
        # The plugin may have been activated during this very collection, too late for a hook of its own.
        selection: Any = self._config.pluginmanager.get_plugin("jitconform-selection")
        if selection:
            selection.note(report)
        if report.failed and "jitconform.model.errors" in sys.modules:
            from jitconform.plugin.collection import shorten

            shorten(report, collector.session)
        return report

    # Under xdist the controller collects nothing, and learns of cells only from the xdist workers. Each worker gets a
    # channel on which it reports its items at once, because xdist's own `workeroutput` never arrives after a signal.
    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput[CHANNEL] = channel = node.gateway.newchannel()
        channel.setcallback(self._manifests.setdefault(node.gateway.id, []).append)

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, node: Any) -> None:
        for manifest in self._manifests.pop(node.gateway.id):
            activate(self._config)
            controller: Any = self._config.pluginmanager.get_plugin("jitconform-controller")
            controller.receive_manifest(node.gateway.id, manifest)


def activate(config: pytest.Config) -> None:
    """Register the rest of the plugin, once."""
    if not config.pluginmanager.has_plugin("jitconform-collection"):
        if not hasattr(os, "fork"):
            raise pytest.UsageError("jitconform's cases and options need a POSIX system; on Windows, use WSL")
        for name, part in _parts(config).items():
            config.pluginmanager.register(part, f"jitconform-{name}")


def _parts(config: pytest.Config) -> dict[str, object]:
    """Return the plugin's parts for this process: a supervised worker, an xdist worker or the user's own pytest."""
    from jitconform.plugin.collection import Collection
    from jitconform.plugin.execution import Execution
    from jitconform.plugin.selection import Selection, Sharding
    from jitconform.plugin.settings import Settings
    from jitconform.worker.pytest_session import PLUGIN_NAME, WorkerSession

    session = config.pluginmanager.get_plugin(PLUGIN_NAME)
    settings: Settings = session.settings if isinstance(session, WorkerSession) else Settings.of(config)
    selection = Selection(settings)
    parts = {"collection": Collection(settings), "selection": selection}
    parts["execution"] = Execution(config, settings)
    if session:
        return parts

    from jitconform.plugin.recording import Recording, Termination
    from jitconform.plugin.workers import XdistController, XdistWorker

    if interceptor := config.pluginmanager.get_plugin(INTERCEPTOR):
        vars(interceptor)["settings"] = settings
    if settings.shard:
        parts["sharding"] = Sharding(settings.shard)
    if hasattr(config, "workerinput"):
        return parts | {"worker": XdistWorker(settings, selection)}
    recording = Recording(config, settings, selection)
    controller = XdistController(recording, settings)
    return parts | {"recording": recording, "controller": controller, "termination": Termination()}
