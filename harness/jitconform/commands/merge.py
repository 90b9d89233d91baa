"""`jitconform merge`: one results file from those of a run's shards."""

import argparse
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from jitconform.model.errors import InputError
from jitconform.reports import results_file
from jitconform.reports.merging import merged


def main(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> int:
    parser.add_argument("shards", nargs="+", type=Path, metavar="SHARD", help="what --jit-json wrote for each shard")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="PATH", help="the results file to write")
    parser.epilog = "Exits with 1 if a cell failed in a new way or did not run, and with 2 if the files are refused."
    given = parser.parse_args(arguments)
    if given.output.resolve() in [path.resolve() for path in given.shards]:
        raise InputError(f"{given.output} is one of the shards; write the whole to another file")
    whole = merged([(str(path), results_file.read(path)) for path in given.shards])
    try:
        given.output.parent.mkdir(parents=True, exist_ok=True)
        results_file.write(given.output, whole)
    except OSError as error:
        raise InputError(f"cannot write {given.output}: {error.strerror}") from None
    counts = Counter("known" if r.known or r.xfail else str(r.outcome) for r in whole.results)
    totals = "".join(f", {count:,} {name}" for name, count in counts.most_common())
    print(f"{given.output}: {len(whole.results):,} results{totals}")
    return int(not all(result.ok or result.known or result.xfail for result in whole.results))
