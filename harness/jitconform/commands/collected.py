"""The cells that pytest would run for some arguments. Collecting imports the user's modules."""

import io
from collections.abc import Sequence
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from functools import cache

import pytest

from jitconform.model.errors import InputError
from jitconform.plugin.items import CellItem, runs_on
from jitconform.plugin.settings import Settings


@dataclass(frozen=True)
class Collected:
    items: Sequence[pytest.Item]
    """The collected cells and behaviours."""
    settings: Settings

    @property
    def cells(self) -> list[CellItem]:
        return [item for item in self.items if isinstance(item, CellItem)]


@cache
def collect(*arguments: str) -> Collected:
    class Listener:
        def pytest_collection_finish(self, session: pytest.Session) -> None:
            collections.append(
                Collected([item for item in session.items if runs_on(item)], Settings.of(session.config))
            )

    collections: list[Collected] = []
    # Assertions are not rewritten, so that a function needs nothing but what its source says.
    fixed = ["--collect-only", "-qq", "--assert=plain", "--jit-depth=full", "-n0"]
    with redirect_stdout(output := io.StringIO()), redirect_stderr(output):
        status = pytest.main([*fixed, *arguments], plugins=[Listener()])
    if not collections or status not in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED):
        lines = [line for line in output.getvalue().splitlines() if line.strip(" =!_")]
        raise InputError("pytest could not collect it:\n  " + "\n  ".join(lines[-12:]))
    return collections[0]
