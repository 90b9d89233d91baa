"""`jitconform faults`: the ledger's known faults, the most serious first."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from textwrap import fill

from packaging.version import InvalidVersion, Version

from jitconform import backends
from jitconform.commands import choices
from jitconform.ledger import files
from jitconform.ledger.ledger import Entry
from jitconform.model.errors import InputError
from jitconform.model.findings import Severity, rank
from jitconform.model.wording import chosen, counted, searched, visible
from jitconform.reports import screen
from jitconform.reports.environment import KnownFault

_IN_FULL = 10
"""If more faults than this match, each is shown on one line."""


def main(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> int:
    parser.add_argument(
        "words", nargs="*", metavar="WORDS", help="an op, a dtype, an issue's number, or words of the reason"
    )
    parser.add_argument("--severity", action="append", default=[], metavar="NAME", help=f"any of {', '.join(Severity)}")
    parser.add_argument("--all", action="store_true", help="also list faults that the installed versions do not have")
    parser.add_argument(
        "--version",
        action="append",
        default=[],
        metavar="PACKAGE=N",
        help="use this version in place of the installed one, as in jax=0.12.1",
    )
    parser.add_argument(
        "--jit-ledger", action="append", default=[], type=Path, metavar="PATH", help="a ledger of your own"
    )
    given = parser.parse_intermixed_args(arguments)
    severities, versions = (
        chosen("severity", given.severity, list(map(str, Severity))),
        dict(map(_version, given.version)),
    )
    try:
        entries = files.read([files.built_in_folder() / "ledger", *given.jit_ledger])
    except files.LedgerError as error:
        raise InputError(f"ledger {error}") from None

    def is_live(entry: Entry) -> bool:
        under = entry.under(lambda package: versions.get(package) or backends.version(package))
        ranged = {name for name, framework in backends.FRAMEWORKS.items() if framework.module in entry.versions}
        return bool((ranged or set(backends.FRAMEWORKS)) - under.out_of_range)

    hits = set(searched({entry.name: _text(entry) for entry in entries}, given.words))
    matching = (entry for entry in entries if entry.name in hits and (given.all or is_live(entry)))
    names = {entry.part_of or entry.name for entry in matching if not severities or entry.severity in severities}
    shown = sorted((entry for entry in entries if entry.name in names), key=lambda e: (rank(e.severity), e.name))
    # The table of unsupported ops has hundreds of rows, which would bury the rest.
    shown = [entry for entry in shown if given.words or given.all or "/" not in entry.name]
    for entry in shown:
        print(_in_full(entry) if len(shown) <= _IN_FULL else _in_a_line(entry))
    hint = (
        "; name one to see it in full" if len(shown) > _IN_FULL else "" if given.all else "; --all adds other versions"
    )
    print(f"{counted(len(shown), 'known fault')}{hint}")
    return 0


def _version(text: str) -> tuple[str, str]:
    name, _, number = text.partition("=")
    modules = {short: framework.module for short, framework in backends.FRAMEWORKS.items()}
    package = name if name in ("jaxlib", "keras") else modules[choices.one_of("framework", name, modules)]
    try:
        return package, str(Version(number.lstrip("=")))
    except InvalidVersion:
        raise InputError(f"--version takes a package and its version, as jax=0.12.1, not {text!r}") from None


def _text(entry: Entry) -> str:
    ops = (op for nested in entry.ops for op in nested)
    return " ".join(filter(None, (entry.name, entry.reason, entry.upstream, *entry.versions, *entry.cells, *ops)))


def _in_a_line(entry: Entry) -> str:
    start = f"{entry.severity or '':<9}{visible(entry.name)}  "
    room = screen.size()[0] - len(start)
    return start + fill(visible(entry.reason), room, max_lines=1, placeholder=" ...") if room > 20 else start.rstrip()


def _in_full(entry: Entry) -> str:
    fault = KnownFault.of(entry)
    facts = {
        "Workaround": fault.way_round,
        "Versions": fault.versions,
        "Cells": " ".join(entry.cells),
        "Report": fault.upstream,
    }
    lines = [entry.reason, *(f"{name}: {text}" for name, text in facts.items() if text)]
    wrapped = (
        fill(
            visible(line),
            screen.size()[0],
            initial_indent="  ",
            subsequent_indent="    ",
            break_on_hyphens=False,
            break_long_words=False,
        )
        for line in lines
    )
    return "\n".join([visible(entry.name) + f" ({entry.severity})" * bool(entry.severity), *wrapped, ""])
