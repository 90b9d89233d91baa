"""`jitconform diff`: what changed between two runs. It exits with 1 for a regression, a missing cell or an error."""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from jitconform.backends import DEVICES
from jitconform.commands import choices, viewing
from jitconform.model.errors import InputError
from jitconform.model.result import Outcome
from jitconform.reports import results_file
from jitconform.reports.changes import GATING, changes, gating_errors
from jitconform.reports.difference import difference
from jitconform.reports.results_file import RunRecord


def main(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> int:
    parser.epilog = "Exits with 1 if a cell regressed or is missing or NEW has an error, and with 2 for a bad file."
    parser.add_argument("old", type=Path, metavar="OLD", help="a file that --jit-json wrote")
    parser.add_argument(
        "new", type=Path, metavar="NEW", help="a second results file; with --devices it may be the first again"
    )
    parser.add_argument(
        "--devices", nargs=2, metavar=("A", "B"), help="compare OLD's cells on device A with NEW's on device B"
    )
    parser.add_argument("--framework", action="append", metavar="tf|jax", help="only this framework")
    viewing.add_options(parser)
    options = parser.parse_args(arguments)
    records = map(_on_device, (options.old, options.new), options.devices or (None, None))
    old, new = viewing.narrowed(list(records), options)
    if all(result.outcome is Outcome.NOT_RUN for result in old.results):
        raise InputError(f"{options.old} has no result to compare with" + "".join(f": {e}" for e in old.errors[:1]))
    changed = changes(old, new)
    viewing.output(difference(changed, old, new), options)
    return int(any(change.fate in GATING for change in changed) or bool(gating_errors(old, new)))


def _on_device(path: Path, device: str | None) -> RunRecord:
    record = results_file.read(path)
    if device is None:
        return record
    device = choices.one_of("device", device, DEVICES)
    if not (results := tuple(result for result in record.results if result.device == device)):
        raise InputError(f"{path} has no cell on {device!r}")
    return replace(record, environment=replace(record.environment, devices=(device,)), results=results)
