"""`jitconform report`: a results file as one HTML page, or its summary as Markdown."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from jitconform.commands import viewing
from jitconform.reports import html, markdown, outputs


def main(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> int:
    parser.add_argument("results", type=Path, metavar="RESULTS", help="a file that --jit-json wrote")
    form = parser.add_mutually_exclusive_group()
    form.add_argument("-o", "--output", type=Path, metavar="PATH", help="the page to write (default: RESULTS as .html)")
    form.add_argument("--markdown", action="store_true", help="print the summary as Markdown instead")
    options = parser.parse_args(arguments)
    record = viewing.read_and_warn(options.results)
    if options.markdown:
        print(markdown.summary(record), end="")
        return 0
    page: Path = options.output or options.results.with_suffix(".html")
    outputs.require_usable(page, outputs.PAGE, {options.results: "the results file itself"})
    html.write(page, record)
    outputs.announce(page, f"Wrote {page}" + ("" if record.passed else f". {record.verdict}."))
    return 0
