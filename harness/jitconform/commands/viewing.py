"""What the commands that read results share: the file's errors, which cells to show, and in what form."""

import argparse
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from jitconform.model.errors import InputError
from jitconform.model.result import Result
from jitconform.model.wording import chosen
from jitconform.reports import markdown, results_file, screen
from jitconform.reports.groups import Document
from jitconform.reports.results_file import RunRecord


def _groups(result: Result) -> Iterable[str | None]:
    """A result's family, its suite, and the folders that the suite is in."""
    parts = (result.suite or "").split("/")
    return result.family, *("/".join(parts[: end + 1]) for end in range(len(parts)))


_NAMES: dict[str, Callable[[Result], Iterable[str | None]]] = {
    "framework": lambda result: [result.framework],
    "family": _groups,
    "op": lambda result: [result.case],
}


def read_and_warn(path: Path) -> RunRecord:
    """Read a results file, and print its run's errors to stderr."""
    record = results_file.read(path)
    for line in record.complaints():
        print(f"{path}: {line}", file=sys.stderr)
    return record


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--family", action="append", metavar="NAME", help="only this family of ops, or this suite")
    parser.add_argument("--op", action="append", metavar="NAME", help="only this op, or this case")
    parser.add_argument("--all", action="store_true", help="show everything, not only what fits a screen")
    parser.add_argument("--markdown", action="store_true", help="print Markdown")


def narrowed(records: Sequence[RunRecord], options: argparse.Namespace) -> Sequence[RunRecord]:
    """The records with only the cells that the options name.

    A name that selects nothing is an error, since a gate that looks at nothing would pass.
    """
    for option, names_of in _NAMES.items():
        if not (typed := getattr(options, option, None)):
            continue
        present = {name for record in records for r in record.results for name in names_of(r) if name}
        try:
            wanted = set(chosen(option, typed, sorted(present)))
        except InputError as error:
            raise InputError(f"--{option} selects no cell: {error}") from None
        records = [
            replace(r, results=tuple(x for x in r.results if not wanted.isdisjoint(names_of(x)))) for r in records
        ]
    return [record.readable(beside=[r for each in records for r in each.results]) for record in records]


def output(document: Document, options: argparse.Namespace) -> None:
    if options.markdown:
        print(markdown.render(document, everything=options.all), end="")
    else:
        screen.show(document, everything=options.all)
