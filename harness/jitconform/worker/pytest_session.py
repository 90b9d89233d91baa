"""The worker for pytest's items: a pytest run of its own, which collects the same files and runs what it is sent.

It is sent the names of items, never functions, which do not survive pickling and would lose their fixtures and
rewritten assertions. It is spawned, since a fork of a process that has run XLA hangs.
"""

import gc
import os
import pickle
import sys
import warnings
from collections.abc import Generator, Iterable, Mapping
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path
from subprocess import PIPE
from typing import Any, ClassVar, NoReturn, TypeAlias

import pytest

from jitconform import backends
from jitconform.backends import variables
from jitconform.model.errors import CaseError, SetupError
from jitconform.worker.cache import CompileCache
from jitconform.worker.output import Capture
from jitconform.worker.private import tear_down
from jitconform.worker.process import Started, spawn, xla_flags
from jitconform.worker.serving import become_worker, serve

PLUGIN_NAME = "jitconform-session"
Key: TypeAlias = tuple[str, ...]

_STAGING = "compiled"
"""The subfolder of a worker's scratch folder that the frameworks use as their compile cache."""
# The parent selects, distributes, stops early and writes the outputs. The worker must do none of it again.
_PARENTS_OPTIONS = {
    "numprocesses": 0,
    "keyword": "",
    "markexpr": "",
    "deselect": None,
    "pyargs": False,
    "maxfail": 0,
    "xmlpath": None,
    "log_file": os.devnull,
    "debug": None,
} | dict.fromkeys(("lf", "failedfirst", "newfirst", "cacheclear", "stepwise", "stepwise_skip", "stepwise_reset"), False)


def key_of(item: pytest.Item) -> Key:
    """Return a key that names the item in both processes. A node id depends on the command line and on xdist."""
    inside_file = [node.name for node in item.listchain() if not isinstance(node, pytest.Session | pytest.Directory)]
    return (str(item.path), *inside_file[1:])


@dataclass
class PytestLauncher:
    """The `Launcher` of pytest workers. Each worker reads a pickled copy of it as it starts."""

    args: tuple[str, ...]
    files: tuple[str, ...]
    directory: Path
    environment: Mapping[str, str]
    settings: Any
    """The plugin's `Settings`. The worker does not work them out again, since some may come from another machine."""
    cache: Path | None
    timeout: float
    memory: float
    teardown_seconds: float = 30
    sys_path: list[str] = field(default_factory=lambda: sys.path.copy())

    def start(self, connection: Connection, folder: Path, flags: str) -> Started:
        (folder / "launcher").write_bytes(pickle.dumps(self))
        (folder / _STAGING).mkdir()
        caching = variables.for_caching(folder / _STAGING) if self.cache else {}
        environment = {**os.environ, **self.environment, **caching, **xla_flags(flags)}
        with closing(Capture(folder)) as capture:
            streams = {"stdin": PIPE, "stdout": capture.files[0], "stderr": capture.files[1]}
            process = spawn(_main, connection, folder, cwd=self.directory, env=environment, **streams)

        def reap() -> int:
            process.communicate()
            return process.returncode

        return process.pid, reap


@dataclass(frozen=True)
class LoadFramework:
    """Loads a framework and its device when called in a worker. Its time, or a crash in it, is charged to no item."""

    framework: str
    device: str

    def __call__(self) -> None:
        from absl import flags

        # absltest classes read flags, which raises until someone has parsed them.
        flags.FLAGS.mark_as_parsed()
        # Importing a framework creates a million long-lived objects, which the garbage collector would keep scanning.
        gc.disable()
        try:
            backends.prepare(self.framework)
        finally:
            gc.freeze()
            gc.enable()
        with suppress(SetupError):  # A missing device is reported by each item that needs it.
            backends.driver(self.framework, self.device)


@dataclass(frozen=True)
class ItemRequest:
    item: Key
    next_item: Key | None
    """The item that the worker is to get next, which tells it which fixtures to keep."""
    needs: tuple[LoadFramework, ...]
    cached_as: str | None = None
    """The item's name in the compile cache. None for an item that must really compile."""


@dataclass(frozen=True)
class ItemReports:
    reports: list[dict[str, Any]] = field(default_factory=list)
    """The serialised pytest reports. There are none if the worker did not collect the item, or lacks its device."""
    warnings: list[tuple[str, str, int]] = field(default_factory=list)
    """Each warning's "Class: text", file and line."""
    absent_device: str | None = None


def absent_device(needs: Iterable[LoadFramework]) -> str | None:
    """Return why one of these loaded frameworks cannot use its device, or None if all of them can."""
    try:
        for need in needs:
            backends.driver(need.framework, need.device)
    except SetupError as error:
        return str(error)
    return None


def run_item(request: ItemRequest) -> ItemReports:
    """Run an item with its fixtures. Called in the worker."""
    reason = absent_device(request.needs)
    return ItemReports(absent_device=reason) if reason else WorkerSession.current.run(request)


class WorkerSession:
    """The plugin that makes a pytest run a worker."""

    __name__ = PLUGIN_NAME
    current: ClassVar["WorkerSession"]

    def __init__(self, connection: Connection, launcher: PytestLauncher, folder: Path) -> None:
        self._connection, self._folder = connection, folder
        self._files, self.settings = launcher.files, launcher.settings
        self._cache = launcher.cache and CompileCache(launcher.cache, folder / _STAGING)
        self._answer = ItemReports()
        self._unfinished: pytest.Item | None = None

    @pytest.hookimpl(wrapper=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, Any, Any]:
        vars(config.option).update(_PARENTS_OPTIONS)
        config.args = list(self._files)
        self._config = config
        return (yield)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        sys.stdout = sys.__stdout__
        # A fork of this process would hang, and the item is isolated already.
        if forked := self._config.pluginmanager.get_plugin("pytest_forked"):
            self._config.pluginmanager.unregister(forked)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> NoReturn:
        # Not returning keeps other plugins from writing their reports over the parent's.
        try:
            self._items = {key_of(item): item for item in session.items}
            # pytest catches what an item raises, so after any other exception the pytest session cannot be trusted.
            serve(self._connection, self._folder, survives=SetupError)
            if self._unfinished:
                tear_down(self._unfinished, None)
        except BaseException as error:
            print(f"{type(error).__name__}: {error}", file=sys.__stderr__)
            os._exit(1)
        os._exit(0)

    def run(self, request: ItemRequest) -> ItemReports:
        self._answer = ItemReports()
        if item := self._items.get(request.item):
            if self._unfinished:
                self._tear_down_between(self._unfinished, item)
            next_item = self._items.get(request.next_item or ())
            with ExitStack() as scopes:
                if self._cache:
                    scopes.enter_context(self._cache.serving(request.cached_as))
                    for need in request.needs if request.cached_as else ():
                        scopes.enter_context(backends.caching(need.framework, request.cached_as or ""))
                item.ihook.pytest_runtest_protocol(item=item, nextitem=next_item)
            self._unfinished = next_item and item
        # pytest-cov saves its data as the session ends, which this one never does.
        if (coverage := sys.modules.get("coverage")) and (measuring := coverage.Coverage.current()):
            measuring.save()
        return self._answer

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        serialised = self._config.hook.pytest_report_to_serializable(config=self._config, report=report)
        self._answer.reports.append(serialised)

    def pytest_warning_recorded(self, warning_message: warnings.WarningMessage) -> None:
        text = f"{warning_message.category.__name__}: {warning_message.message}"
        self._answer.warnings.append((text, warning_message.filename, warning_message.lineno))

    def _tear_down_between(self, previous: pytest.Item, item: pytest.Item) -> None:
        """Tear down the fixtures that `item` does not share. The item announced as next may have run elsewhere."""
        if failure := pytest.CallInfo.from_call(lambda: tear_down(previous, item), "teardown").excinfo:
            self._answer.warnings.append(
                (f"RuntimeWarning: a fixture failed in teardown: {failure.exconly()}", str(previous.path), 0)
            )


def _refuse_to_debug(*_: Any, **__: Any) -> NoReturn:
    __tracebackhide__ = True
    raise CaseError("breakpoint() needs --pdb, since the worker has no terminal")


def _main() -> NoReturn:
    connection, folder = Connection(int(sys.argv[1])), Path(sys.argv[2])
    become_worker(lifeline=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    launcher: PytestLauncher = pickle.loads((folder / "launcher").read_bytes())
    sys.path[:] = launcher.sys_path
    sys.breakpointhook = _refuse_to_debug
    # pytest's terminal reporter keeps the stream that it finds. Items get the real stdout back at session start.
    sys.stdout = open(os.devnull, "w")  # noqa: SIM115
    args = list(launcher.args)
    end = args.index("--") if "--" in args else len(args)
    args[end:end] = "--capture=no", f"--basetemp={folder / 'tmp'}"
    WorkerSession.current = WorkerSession(connection, launcher, folder)
    sys.exit(pytest.main(args, plugins=[WorkerSession.current]))
