"""`jitconform coverage`: which of each framework's ops the suites reach."""

import argparse
import logging
import os
import textwrap
import tomllib
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress

from jitconform import backends, checks
from jitconform.commands.behaviour_ops import compiled_by_behaviours
from jitconform.commands.collected import collect
from jitconform.commands.run import isolated
from jitconform.ledger.files import built_in_folder
from jitconform.model import dtypes
from jitconform.model.case import Cell, PortableCase
from jitconform.model.errors import CaseError, InputError, NotApplicable


def main(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> int:
    parser.usage = "%(prog)s [--reached] [--strict] [suites, ids and pytest options]"
    parser.epilog = "The selected cases are traced, not compiled. The selected behaviours are run."
    parser.add_argument("--reached", action="store_true", help="also list what is reached")
    parser.add_argument("--strict", action="store_true", help="exit with 1 if an op is not reached and has no reason")
    options, selection = parser.parse_known_args(arguments)
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    chosen = ["--jit-depth=default", *isolated(selection)]
    collected = collect(*chosen)
    if not collected.items:
        raise InputError("no case was selected")
    by_behaviours = compiled_by_behaviours(chosen) if len(collected.items) > len(collected.cells) else {}
    reasons, status = tomllib.loads((built_in_folder() / "unreached.toml").read_text()), 0
    for name, framework in backends.FRAMEWORKS.items():
        cells = [item.cell for item in collected.cells if item.cell.framework == name]
        if backends.why_missing(name) or not (cells or by_behaviours.get(name)):
            continue
        driver = backends.driver_class(name)
        inventory, title = driver.inventory(), driver.inventory_title
        with _quietly():
            reached = inventory & (_reached(cells) | by_behaviours.get(name, set()))
        print(f"{framework.title} {backends.version(framework.module)}: {len(reached)} of {len(inventory)} {title}")
        groups = {"Reached": reached} if options.reached else {}
        groups |= {
            f"Left out, since {why}": inventory.intersection(ops) - reached for why, ops in reasons[name].items()
        }
        groups["Not reached"] = unexplained = inventory.difference(reached, *reasons[name].values())
        print("\n".join(_paragraph(label, names) for label, names in groups.items() if names))
        status |= options.strict and bool(unexplained)
    return status


def _reached(cells: Iterable[Cell]) -> set[str]:
    """Return the ops in the traces of the cells that should compile.

    Among cells that differ only in their dtype's width, such as float32 and float64, just one is traced.
    """
    reached: set[str] = set()
    traced = set()
    for cell in cells:
        key, case = (id(cell.case), cell.framework, cell.mode, dtypes.kind(cell.dtype)), cell.case
        is_portable = isinstance(case, PortableCase)
        if key in traced or cell.check not in ("values", "gradients") or getattr(case, "presentation", None):
            continue
        with suppress(CaseError, NotApplicable), checks.checking():
            trial = checks.prepare(cell, seed=0)
            # Differentiating a native function takes an eager run, which would compile.
            subject = trial.subject if is_portable else trial.function
            if ops := subject.driver.tracer.trace_info(subject.call).ops:
                reached |= ops
                traced.add(key)
    return reached


@contextmanager
def _quietly() -> Iterator[None]:
    """The frameworks warn of what some cases do on purpose, such as casting a complex number to a real one."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)


def _paragraph(label: str, names: Iterable[str]) -> str:
    return textwrap.fill(f"{label}: {' '.join(sorted(names))}", 110, initial_indent="  ", subsequent_indent="    ")
