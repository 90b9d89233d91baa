"""The child: a pytest run that collects, and then runs the items that it is sent."""

import fcntl
import gc
import os
import select
import signal
import sys
import threading
import warnings
from collections.abc import Generator
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NoReturn

import pytest

from jitconform import backends
from jitconform.model.errors import CaseError, SetupError
from jitconform.model.run import phase_listeners
from jitconform.worker.cache import CompileCache
from jitconform.worker.messages import Absent, CannotStart, Finished, Launch, Load, Ready, Request, key_of
from jitconform.worker.private import tear_down
from jitconform.worker.process import STAGING
from jitconform.worker.whereabouts import Trail

PLUGIN_NAME = "jitconform-runner"

# The parent selects, distributes, stops early and writes the outputs. The child must do none of it again.
_PARENTS_BUSINESS = {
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


class Server:
    __name__ = PLUGIN_NAME

    def __init__(self, connection: Connection, launch: Launch, scratch: Path) -> None:
        self._connection, self._launch, self.settings = connection, launch, launch.settings
        self._trail = Trail(scratch)
        self._cache = launch.cache and CompileCache(launch.cache, scratch / STAGING)
        self._finished = Finished([], [])
        self._unfinished: pytest.Item | None = None

    @pytest.hookimpl(wrapper=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, Any, Any]:
        vars(config.option).update(_PARENTS_BUSINESS)
        config.args = list(self._launch.files)
        self._config = config
        return (yield)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        sys.stdout = sys.__stdout__

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> NoReturn:
        # Not returning keeps other plugins from writing their reports over the parent's.
        try:
            self._serve(session)
        except BaseException as error:
            print(f"{type(error).__name__}: {error}", file=sys.__stderr__)
            os._exit(1)
        os._exit(0)

    def _serve(self, session: pytest.Session) -> None:
        self._items = {key_of(item): item for item in session.items}
        phase_listeners.append(self._trail.enter)
        with suppress(EOFError):
            while True:
                message = self._connection.recv()
                self._connection.send(load(message) if isinstance(message, Load) else self._run(message))
        if self._unfinished:
            tear_down(self._unfinished, None)

    def _run(self, request: Request) -> Finished:
        self._finished = Finished([], [])
        if item := self._items.get(request.item):
            if self._unfinished:
                self._catch_up(self._unfinished, item)
            next_item = self._items.get(request.next_item or ())
            with ExitStack() as scopes:
                if self._cache:
                    scopes.enter_context(self._cache.serving(request.cached_as))
                    for need in request.needs if request.cached_as else ():
                        scopes.enter_context(backends.caching(need.framework, request.cached_as or ""))
                item.ihook.pytest_runtest_protocol(item=item, nextitem=next_item)
            self._unfinished = next_item and item
            self._trail.enter(None)
        return self._finished

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        serialised = self._config.hook.pytest_report_to_serializable(config=self._config, report=report)
        self._finished.reports.append(serialised)

    def pytest_warning_recorded(self, warning_message: warnings.WarningMessage) -> None:
        text = f"{warning_message.category.__name__}: {warning_message.message}"
        self._finished.warnings.append((text, warning_message.filename, warning_message.lineno))

    def _catch_up(self, previous: pytest.Item, item: pytest.Item) -> None:
        """Under xdist the item that was announced as the next may have gone to another worker."""
        if failure := pytest.CallInfo.from_call(lambda: tear_down(previous, item), "teardown").excinfo:
            self._finished.warnings.append(
                (f"RuntimeWarning: a fixture failed in teardown: {failure.exconly()}", str(previous.path), 0)
            )


def load(need: Load) -> Ready | Absent | CannotStart:
    """Make this process ready to run cells."""
    from absl import flags

    # absltest classes read flags, which raises until someone has parsed them.
    flags.FLAGS.mark_as_parsed()
    # A framework is a million objects that live for ever. The collector would go through them again and again.
    gc.disable()
    try:
        backends.prepare(need.framework)
    except SetupError as error:
        return CannotStart(str(error))
    finally:
        gc.freeze()
        gc.enable()
    try:
        backends.driver(need.framework, need.device)
    except SetupError as error:
        return Absent(str(error))
    return Ready()


def _die_with_parent(lifeline: int) -> None:
    """The parent never writes to the lifeline, so it stirs only when the parent is gone."""

    def watch() -> None:
        os.read(lifeline, 1)
        os.killpg(0, signal.SIGKILL)

    if sys.platform == "linux":
        # The kernel sends the signal itself. A thread has to wait for the GIL, which a hang may hold.
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpgrp())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
        if select.select([lifeline], [], [], 0)[0]:
            watch()
    else:
        threading.Thread(target=watch, daemon=True).start()


def _volunteer_for_the_oom_killer() -> None:
    """If memory runs out, the death of this process costs one cell, and that of pytest the run."""
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")


def _refuse_to_debug(*_: Any, **__: Any) -> NoReturn:
    __tracebackhide__ = True
    raise CaseError("breakpoint() needs --pdb, since the runner has no terminal")


def main() -> None:
    connection = Connection(int(sys.argv[1]))
    _die_with_parent(os.dup(0))
    _volunteer_for_the_oom_killer()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    launch: Launch = connection.recv()
    sys.path[:] = launch.sys_path
    sys.breakpointhook = _refuse_to_debug
    # pytest's terminal keeps the stream that it finds. The items get the real one back when the session starts.
    sys.stdout = open(os.devnull, "w")  # noqa: SIM115
    sys.exit(pytest.main(list(launch.args), plugins=[Server(connection, launch, Path(sys.argv[2]))]))
