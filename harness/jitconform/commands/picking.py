"""Finding the one cell that an id names. That imports the user's modules, and may run one of their tests."""

import io
import re
from collections.abc import Sequence
from contextlib import ExitStack, redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, Self

import pytest

from jitconform import backends
from jitconform.commands.collected import collect
from jitconform.commands.run import isolated
from jitconform.model.case import Cell
from jitconform.model.errors import InputError, NotApplicable
from jitconform.model.result import INTERCEPTED, Outcome, Result
from jitconform.model.wording import suggestion
from jitconform.plugin import INTERCEPTOR
from jitconform.plugin.intercepting import under
from jitconform.plugin.items import CellItem, labelled
from jitconform.plugin.settings import Settings
from jitconform.plugin.suites import is_built_in
from jitconform.worker.pytest_session import key_of

_REPLAYS = ExitStack()
"""Keeps the state of an intercepted call alive until the worker ends."""


@dataclass(frozen=True)
class Picked:
    cell: Cell
    """The cell, with its seed set."""
    labels: Result
    settings: Settings


@dataclass(frozen=True)
class Query:
    name: str
    arguments: tuple[str, ...]
    """The arguments to pass to pytest."""
    classes: str = ""
    """The test classes that hold the cell, as in its id: `TestA::TestB`."""

    @classmethod
    def of(cls, cell: str, options: Sequence[str]) -> Self:
        """Parse a cell's id or node id.

        The query collects the cell's whole file and no other, so that a mistyped name can be answered with suggestions.
        """
        if call := re.fullmatch(rf"(.*?)::(.*)::(.*-{INTERCEPTED}(-plain)?(-\d+)?\])", cell):
            if not (file := _own_file(call[1])):
                raise InputError(f"there is no file for {call[1]}; run this in the folder that pytest ran in")
            return cls(call[3], (f"{file}::{call[2]}", "--jit-intercept" + "-all" * bool(call[4]), *options))
        head, bracket, tail = cell.partition("[")
        suite, _, case = head.rpartition("::")
        (suite, _, classes), name = suite.partition("::"), f"{case}{bracket}{tail}"
        device = [f"--jit-device={each}" for each in backends.DEVICES if re.search(rf"-{each}[-\]]", name)]
        if file := _own_file(suite):
            return cls(name, (str(file), *device, *options), classes)
        arguments = isolated([suite] if suite else [])
        if suite and arguments[-2] == suite:
            raise InputError(f"{suite} is neither a file nor a built-in suite")
        return cls(name, (*arguments, *device, *options), classes)

    def picked(self) -> Picked:
        """Collect the cell and load its frameworks. Called in a worker."""
        picked = _intercepted(self) if f"-{INTERCEPTED}" in self.name else _collected(self)
        # The frameworks are prepared in every call, since a worker that has grown is replaced between two calls.
        for framework in picked.cell.frameworks:
            if not backends.why_missing(framework):
                backends.prepare(framework)
        case = picked.cell.case
        seeded = replace(case, seed=picked.settings.seed if case.seed is None else case.seed)
        return replace(picked, cell=replace(picked.cell, case=seeded))


def _own_file(place: str) -> Path | None:
    """Return the user's test file that an id's suite names, if any. An id drops the file's `test_` and `.py`."""
    path = Path(place or "_")
    candidates = [path] if place.endswith(".py") else [path.with_name(f"test_{path.name}.py"), Path(f"{place}.py")]
    return next((file for file in candidates if place and file.is_file() and not is_built_in(file)), None)


def _collected(query: Query) -> Picked:
    collected = collect(*query.arguments)
    named = [item for item in collected.items if item.name == query.name]
    named = [item for item in named if "::".join(key_of(item)[1:-1]) == query.classes] or named
    if not named:
        names = [item.name for item in collected.items]
        of_case = [name for name in names if name.startswith(f"{query.name}[")]
        raise InputError(f"there is no cell {query.name}; {suggestion(query.name, of_case or names)}")
    if len(named) > 1:
        raise InputError(f"several cells have that name; give one of these: {', '.join(item.nodeid for item in named)}")
    if not isinstance(item := named[0], CellItem):
        raise InputError(f"{query.name} is a behaviour, which has no inputs to shrink; its source is its reproduction")
    return Picked(item.cell, labelled(item, Result(Outcome.NOT_RUN)), collected.settings)


@cache
def _intercepted(query: Query) -> Picked:
    """Run the test again, and take the intercepted call before it is judged."""

    class Listener:
        def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[Any]) -> None:
            interceptor: Any = item.config.pluginmanager.get_plugin(INTERCEPTOR)
            for variant, recorded in interceptor.take() if call.when == "teardown" else ():
                if query.name.startswith(f"{recorded.name}[") and query.name.endswith(f"-{variant}]"):
                    with suppress(NotApplicable):
                        cell = interceptor.cell(variant, recorded, _REPLAYS)
                        labels = under(item, cell.labelled(Result(Outcome.NOT_RUN)))
                        picked.append(Picked(cell, labels, interceptor.settings))

    picked: list[Picked] = []
    with redirect_stdout(output := io.StringIO()), redirect_stderr(output):
        pytest.main(["-qq", "-n0", *query.arguments], plugins=[Listener()])
    if not picked:
        raise InputError(f"{query.arguments[0]} makes no call {query.name} that can be judged")
    return picked[0]
