"""`jitconform coverage`: which of each framework's ops the suites reach."""

import argparse
import io
import logging
import os
import textwrap
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from importlib import import_module

import pytest

from jitconform import backends
from jitconform.checks.reach import reached
from jitconform.commands.run import isolated
from jitconform.model.case import Cell
from jitconform.model.errors import InputError
from jitconform.plugin.items import CellItem


def main(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> int:
    parser.usage = "%(prog)s [--reached] [suites, ids and pytest options]"
    parser.epilog = "The selected cases are traced, not compiled. Behaviours are not counted."
    parser.add_argument("--reached", action="store_true", help="also list what is reached")
    options, selection = parser.parse_known_args(arguments)
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    cells = _collected(selection)
    for name, framework in backends.FRAMEWORKS.items():
        if backends.why_missing(name) or not (own := [cell for cell in cells if cell.framework == name]):
            continue
        inventory = import_module(f"jitconform.backends.{name}.inventory")
        every = inventory.names()
        with _quietly():
            found = every & reached(own)
        print(f"{framework.title} {backends.version(framework.module)}: {len(found)} of {len(every)} {inventory.TITLE}")
        for label, names in (*([("Reached", found)] if options.reached else ()), ("Not reached", every - found)):
            print(_paragraph(label, names))
    return 0


@contextmanager
def _quietly() -> Iterator[None]:
    """The frameworks warn of what some cases do on purpose, such as casting a complex number to a real one."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)


class _Collector:
    cells: Sequence[Cell] = ()

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self.cells = [item.cell for item in session.items if isinstance(item, CellItem)]


def _collected(selection: Sequence[str]) -> Sequence[Cell]:
    collector = _Collector()
    with redirect_stdout(io.StringIO()) as output:
        status = pytest.main([*isolated(selection), "--collect-only", "-qqq"], plugins=[collector])
    if status not in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED):
        raise InputError(f"the suites could not be collected\n{output.getvalue()}".strip())
    if not collector.cells:
        raise InputError("no case was selected")
    return collector.cells


def _paragraph(label: str, names: Iterable[str]) -> str:
    return textwrap.fill(f"{label}: {' '.join(sorted(names))}", 110, initial_indent="  ", subsequent_indent="    ")
