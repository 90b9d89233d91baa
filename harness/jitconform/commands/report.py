"""`jitconform report`: a results file as one HTML page, or its score as Markdown."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from jitconform.model.errors import InputError
from jitconform.reports import html, results_file, scoreboard


def main(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> int:
    parser.add_argument("results", type=Path, metavar="RESULTS", help="a file that --jit-json wrote")
    form = parser.add_mutually_exclusive_group()
    form.add_argument("-o", "--output", type=Path, metavar="PATH", help="the page to write (default: RESULTS as .html)")
    form.add_argument("--markdown", action="store_true", help="print the score and the new failures instead")
    options = parser.parse_args(arguments)
    record = results_file.read(options.results)
    if options.markdown:
        print(scoreboard.as_markdown(record), end="")
        return 0
    page: Path = options.output or options.results.with_suffix(".html")
    if page.is_dir():
        raise InputError(f"{page} is a folder")
    if page.exists() and page.samefile(options.results):
        raise InputError(f"the page would replace {options.results} itself; name another with -o")
    try:
        page.parent.mkdir(parents=True, exist_ok=True)
        html.write(page, record)
    except OSError as error:
        raise InputError(f"cannot write {page}: {error.strerror}") from None
    print(f"Wrote {page}")
    return 0
