"""SIGTERM, which is how CI ends a job, stops a run as Ctrl-C does: with its results written."""

import os
import signal
import threading
from typing import Any

import pytest


class Termination:
    def __init__(self) -> None:
        self._is_finishing = False
        # A project's own handler stays, and only the main thread may set one.
        if signal.getsignal(signal.SIGTERM) is signal.SIG_DFL and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, self._interrupt)
            # A process that an ordinary test forks must still die of it.
            os.register_at_fork(after_in_child=self.pytest_unconfigure)

    def _interrupt(self, *_: Any) -> None:
        if not self._is_finishing:
            raise KeyboardInterrupt("SIGTERM")

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(self) -> Any:
        self._is_finishing = True
        return (yield)

    def pytest_unconfigure(self) -> None:
        if signal.getsignal(signal.SIGTERM) == self._interrupt:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
