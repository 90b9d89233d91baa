"""`jitconform merge`: one results file from those of a run's shards."""

import argparse
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from jitconform.commands import viewing
from jitconform.model.result import FAILURES, Outcome, Result
from jitconform.reports import outputs, results_file
from jitconform.reports.merging import merged
from jitconform.reports.scores import standing


def main(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> int:
    parser.add_argument("shards", nargs="+", type=Path, metavar="SHARD", help="what --jit-json wrote for each shard")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="PATH", help="the results file to write")
    parser.epilog = "Exits with 1 if the run as a whole failed, and with 2 if the files are refused."
    given = parser.parse_args(arguments)
    whole = merged([(str(path), viewing.read_and_warn(path)) for path in given.shards])
    outputs.require_usable(given.output, outputs.RESULTS, dict.fromkeys(given.shards, "one of the shards"))
    results_file.write(given.output, whole)
    counts = Counter(map(_label, whole.results))
    totals = "".join(f", {count:,} {name}" for name, count in counts.most_common())
    verdict = "" if whole.passed else f". {whole.verdict}."
    outputs.announce(given.output, f"{given.output}: {len(whole.results):,} results{totals}{verdict}")
    return int(not whole.passed)


def _label(result: Result) -> str:
    if result.known or result.xfail:
        return standing(result)
    return (
        "failed for being strict"
        if result.disallowed and result.outcome not in (*FAILURES, Outcome.INCONCLUSIVE)
        else result.outcome
    )
