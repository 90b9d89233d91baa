"""`jitconform explain`: from a failing cell to a bug report."""

import argparse
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from jitconform import backends, checks
from jitconform.backends import variables
from jitconform.commands import explaining_models
from jitconform.commands.choices import seconds
from jitconform.commands.picking import Query
from jitconform.diagnosis.explanation import ExplainOptions, explain, require_failure, require_writable
from jitconform.diagnosis.locating import examine
from jitconform.diagnosis.reproducer import Reproducer
from jitconform.diagnosis.whole import OpaqueCase
from jitconform.ledger.ledger import Ledger
from jitconform.model.case import Cell, NativeCase
from jitconform.model.errors import InputError
from jitconform.model.result import COMPILE_ONLY, Result
from jitconform.worker.pool import Worker, WorkerPool

T = TypeVar("T")

_LABELS = ("id", "suite", "case", "check", "variant", "framework", "device", "dtype", "built_in", "caller")


@dataclass(frozen=True)
class _CellInfo:
    labels: Result
    ledger: Ledger
    timeout: float
    memory: float
    is_native: bool


def main(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> int:
    parser.epilog = "Give the further options that the failure's rerun line has, such as --jit-seed or --inputs."
    parser.allow_abbrev = False
    parser.add_argument(
        "cell",
        help="a result's id or a node id, such as 'ops::maximum[values-tf-cpu-float32]' or "
        "'model.keras::inference[values-tf-cpu-float32]'",
    )
    parser.add_argument("--output", type=Path, default=Path("explained"), metavar="DIR", help="(default: explained)")
    parser.add_argument("--absltest", action="store_true", help="write the script as an absltest case")
    parser.add_argument("--seconds", type=seconds, default=300.0, help="the time allowed for shrinking (default: 300)")
    given, options = parser.parse_known_args(arguments)
    require_writable(given.output)
    if f"[{COMPILE_ONLY}-" in given.cell:
        raise InputError(
            "a cell that is only compiled has nothing to shrink; its message names the ops that were refused"
        )
    request = ExplainOptions(given.output, given.absltest, given.seconds, progress=_progress)
    if explaining_models.names_a_model(given.cell):
        print(explanation := explaining_models.explained(given.cell, options, request))
        return 0 if explanation.confirmed else 1
    query = Query.of(given.cell, options)
    named = [name for name in backends.FRAMEWORKS if f"-{name}-" in query.name and not backends.why_missing(name)]
    device = "gpu" if re.search(r"-gpu[-\]]", given.cell) else "cpu"
    with WorkerPool(named, environment=variables.for_worker([device])) as pool:
        with Worker(pool) as worker:
            info = _survived(worker.call(_find, query))
            pool.timeout, pool.memory, labels = info.timeout, info.memory, info.labels
            # Build the reproducers before the cell runs, since running it may kill the worker. A callback in the
            # function may do so too, while the trace is imported.
            opaque = [_survived(worker.call(_kept, given.cell, options))] if info.is_native else []
            programs = worker.call(_programs, query)
            reproducers = opaque if opaque and isinstance(programs, Result) else [*_survived(programs), *opaque]
            _progress(f"running {labels.id}")
            result = replace(worker.call(_run_cell, query), **{key: getattr(labels, key) for key in _LABELS})
            require_failure(result)
        explanation = explain(pool, reproducers, result, replace(request, ledger=info.ledger), is_native=info.is_native)
    print(explanation)
    for entry in info.ledger.cover(result):
        print(f"The ledger knows this failure as {entry.name}" + (f": {entry.upstream}" if entry.upstream else "."))
    return 0 if explanation.confirmed else 1


def _progress(step: str) -> None:
    print(f"{step} ...", file=sys.stderr, flush=True)


def _survived(answer: T | Result) -> T:
    if isinstance(answer, Result):
        raise InputError(f"collecting the cell {answer.outcome}: {answer.message}")
    return answer


def _find(query: Query) -> _CellInfo:
    picked = query.picked()
    settings, is_native = picked.settings, isinstance(picked.cell.case, NativeCase)
    return _CellInfo(picked.labels, settings.ledger, settings.timeout, settings.memory, is_native)


def _run_cell(query: Query) -> Result:
    picked = query.picked()
    return checks.run(picked.cell, 0, examine=None if picked.labels.built_in else examine)


def _programs(query: Query) -> list[Reproducer]:
    return list(Reproducer.each(query.picked().cell, 0))


def _kept(cell: str, options: Sequence[str]) -> Reproducer:
    setup = f"import os\n\nfrom jitconform.commands.explain import collected\n\nos.chdir({str(Path.cwd())!r})"
    whole = OpaqueCase(
        partial(collected, cell, *options), f"collected({', '.join(map(repr, (cell, *options)))})", setup
    )
    return Reproducer.kept(collected(cell, *options), whole)


def collected(cell: str, *options: str) -> Cell:
    """The cell that the command's arguments name, with its seed."""
    return Query.of(cell, options).picked().cell
