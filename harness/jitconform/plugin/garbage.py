"""Sparing the garbage collector the thousands of items, which live as long as the run."""

import gc

import pytest

from jitconform.plugin.items import target_of


class Garbage:
    def __init__(self) -> None:
        self._is_paused = False

    def pytest_collectstart(self) -> None:
        self._is_paused |= gc.isenabled()
        gc.disable()

    @pytest.hookimpl(trylast=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        # An ordinary test runs in this process, and may expect anything to be collected.
        if session.items and all(map(target_of, session.items)):
            gc.freeze()
        self.pytest_unconfigure()

    def pytest_unconfigure(self) -> None:
        if self._is_paused:
            self._is_paused = False
            gc.enable()
