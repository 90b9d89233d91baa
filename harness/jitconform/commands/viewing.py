"""The options that `compare` and `diff` share: which cells, and in what form."""

import argparse
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from difflib import get_close_matches

from jitconform.model.errors import InputError
from jitconform.model.result import Result
from jitconform.model.wording import shortened
from jitconform.reports import markdown, screen
from jitconform.reports.document import Document
from jitconform.reports.results_file import RunRecord

_LONGEST_HINT = 300


def _groups(result: Result) -> Iterable[str | None]:
    """Its family, its suite, and the folders that the suite is in."""
    parts = (result.suite or "").split("/")
    return result.family, *("/".join(parts[: end + 1]) for end in range(len(parts)))


_NAMES: dict[str, Callable[[Result], Iterable[str | None]]] = {
    "framework": lambda result: [result.framework],
    "family": _groups,
    "op": lambda result: [result.case],
}


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--family", action="append", metavar="NAME", help="only this family of ops, or this suite")
    parser.add_argument("--op", action="append", metavar="NAME", help="only this op, or this case")
    parser.add_argument("--all", action="store_true", help="show everything, not only what fits a screen")
    parser.add_argument("--markdown", action="store_true", help="print Markdown")


def narrowed(records: Sequence[RunRecord], options: argparse.Namespace) -> Sequence[RunRecord]:
    """A name that selects nothing is an error, since a gate that looks at nothing would pass."""
    for option, names_of in _NAMES.items():
        if not (wanted := {name for each in getattr(options, option, None) or () for name in each.split(",")}):
            continue
        present = sorted({name for record in records for r in record.results for name in names_of(r) if name})
        for name in sorted(wanted.difference(present)):
            hint = shortened(", ".join(get_close_matches(name, present) or present), _LONGEST_HINT)
            raise InputError(f"--{option}: no cell is of {name!r}; try {hint}")
        records = [
            replace(r, results=tuple(x for x in r.results if not wanted.isdisjoint(names_of(x)))) for r in records
        ]
    return [record.readable() for record in records]


def output(document: Document, options: argparse.Namespace) -> None:
    if options.markdown:
        print(markdown.render(document, everything=options.all), end="")
    else:
        screen.show(document, everything=options.all)
