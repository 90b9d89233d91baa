"""`jitconform ledger`: entries drafted from a results file, or the table of unsupported ops."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from jitconform.commands import viewing
from jitconform.ledger import drafts, files, unsupported
from jitconform.ledger.files import built_in_folder
from jitconform.ledger.ledger import Ledger
from jitconform.model.errors import InputError


def main(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> int:
    parser.epilog = "The entries are printed. Each needs a reason before a run accepts it."
    parser.add_argument("results", nargs="+", type=Path, metavar="RESULTS", help="a file written by --jit-json")
    parser.add_argument(
        "--jit-ledger",
        action="append",
        type=Path,
        default=[],
        metavar="PATH",
        help="your own ledger; what it covers gets no draft",
    )
    parser.add_argument(
        "--unsupported", action="store_true", help="print the table of unsupported ops, from one or more runs"
    )
    options = parser.parse_args(arguments)
    if len(options.results) > 1 and not options.unsupported:
        parser.error("entries are drafted from one results file; `jitconform merge` joins shards")
    records = [viewing.read_and_warn(path) for path in options.results]
    if options.unsupported:
        for path, record in zip(options.results, records, strict=True):
            if any(error.cuts_short for error in record.errors):
                raise InputError(f"{path} is of a run that was cut short, so the table would lose rows")
        print(unsupported.generate([(record.environment.versions, record.results) for record in records]), end="")
        return 0
    versions = records[0].environment.versions
    try:
        entries = files.read([built_in_folder() / "ledger", *options.jit_ledger])
    except files.LedgerError as error:
        raise InputError(f"ledger {error}") from None
    drafted = drafts.draft(records[0].results, versions, Ledger(tuple(e.under(versions.get) for e in entries)))
    print("".join(f"\n{entry}" for entry in drafted), end="")
    advice = f"Drafts: {len(drafted)}. Merge those that share a cause, and give each a reason."
    if not drafted:
        failed = "The run failed, but not in a way that an entry could cover."
        advice = "There is no failure that the ledger lacks." if records[0].passed else failed
    print(advice, file=sys.stderr)
    return 0
