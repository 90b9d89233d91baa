"""`jitconform compare`: TensorFlow beside JAX."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from jitconform.backends import FRAMEWORKS
from jitconform.commands import viewing
from jitconform.model.errors import InputError
from jitconform.reports import results_file
from jitconform.reports.comparison import NO_VERDICT, SIDES, comparison


def main(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> int:
    parser.add_argument("results", type=Path, metavar="RESULTS", help="a file that --jit-json wrote")
    viewing.add_options(parser)
    options = parser.parse_args(arguments)
    record = results_file.read(options.results)
    judged = {result.framework for result in record.results if result.outcome not in NO_VERDICT}
    # A run with GPU cells can compare the two devices, so it does not need both frameworks.
    for side in () if any(result.device == "gpu" for result in record.results) else SIDES:
        if side not in judged:
            why = next(iter(record.complaints()), "run under both frameworks")
            raise InputError(f"{options.results} has no verdict on {FRAMEWORKS[side].title}: {why}")
    (record,) = viewing.narrowed([record], options)
    viewing.output(comparison(record, each_cell=bool(options.op)), options)
    return 0
