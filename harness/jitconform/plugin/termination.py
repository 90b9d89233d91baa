"""SIGTERM, which is how CI ends a job, stops a run as Ctrl-C does: with its results written."""

import signal
import threading
from typing import Any

import pytest


class Termination:
    def __init__(self) -> None:
        self._is_finishing = False
        # A project's own handler stays, and only the main thread may set one.
        is_free = signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
        self._is_ours = is_free and threading.current_thread() is threading.main_thread()
        if self._is_ours:
            signal.signal(signal.SIGTERM, self._interrupt)

    def _interrupt(self, *_: Any) -> None:
        if not self._is_finishing:
            self._is_finishing = True
            raise KeyboardInterrupt("SIGTERM")

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(self) -> Any:
        self._is_finishing = True
        return (yield)

    def pytest_unconfigure(self) -> None:
        if self._is_ours:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
