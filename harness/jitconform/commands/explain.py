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
from jitconform.commands.choices import seconds
from jitconform.commands.collected import collect
from jitconform.commands.run import isolated
from jitconform.diagnosis.explanation import ExplainOptions, explain, require_failure, require_writable
from jitconform.diagnosis.locating import examine
from jitconform.diagnosis.reproducer import Reproducer
from jitconform.diagnosis.whole import Whole
from jitconform.ledger.ledger import Ledger
from jitconform.model.case import Cell, NativeCase
from jitconform.model.errors import InputError, NotApplicable
from jitconform.model.result import Outcome, Result
from jitconform.model.wording import suggestion
from jitconform.plugin.items import CellItem, labelled
from jitconform.plugin.suites import is_built_in
from jitconform.worker.pool import Worker, WorkerPool
from jitconform.worker.pytest_session import key_of

T = TypeVar("T")

_LABELS = ("id", "suite", "case", "check", "variant", "framework", "device", "dtype", "built_in")


@dataclass(frozen=True)
class _Query:
    name: str
    arguments: tuple[str, ...]
    """For pytest."""
    classes: str
    """Those that hold the cell, as in its id: `TestA::TestB`."""


@dataclass(frozen=True)
class _Found:
    labels: Result
    ledger: Ledger
    timeout: float
    memory: float
    is_native: bool


def main(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> int:
    parser.epilog = "Further options go to pytest: give those that the failure's rerun line has, such as --jit-seed."
    parser.allow_abbrev = False
    parser.add_argument("cell", help="a result's id or a node id, such as 'ops::maximum[values-tf-cpu-float32]'")
    parser.add_argument("--output", type=Path, default=Path("explained"), metavar="DIR", help="(default: explained)")
    parser.add_argument("--absltest", action="store_true", help="write the script as an absltest case")
    parser.add_argument("--seconds", type=seconds, default=300.0, help="the time allowed for shrinking (default: 300)")
    given, options = parser.parse_known_args(arguments)
    require_writable(given.output)
    query = _query(given.cell, options)

    def progress(step: str) -> None:
        print(f"{step} ...", file=sys.stderr, flush=True)

    named = [name for name in backends.FRAMEWORKS if f"-{name}-" in query.name and not backends.why_missing(name)]
    with WorkerPool(named) as pool:
        with Worker(pool) as worker:
            found = _survived(worker.call(_find, query))
            pool.timeout, pool.memory, labels = found.timeout, found.memory, found.labels
            # Before the cell runs, which may end the process. So may a callback, as its function is imported.
            kept = [_survived(worker.call(_kept, given.cell, options))] if found.is_native else []
            programs = worker.call(_programs, given.cell, options)
            reproducers = kept if kept and isinstance(programs, Result) else [*_survived(programs), *kept]
            progress(f"running {labels.id}")
            result = replace(worker.call(_judge, query), **{key: getattr(labels, key) for key in _LABELS})
            require_failure(result)
        request = ExplainOptions(given.output, given.absltest, given.seconds, found.ledger, progress)
        explanation = explain(pool, reproducers, result, request, is_native=found.is_native)
    print(explanation)
    for entry in found.ledger.cover(result):
        print(f"The ledger knows this failure as {entry.name}" + (f": {entry.upstream}" if entry.upstream else "."))
    return 0 if explanation.confirmed else 1


def _query(cell: str, options: Sequence[str]) -> _Query:
    """Only the cell's file is collected, so that a mistyped name can be answered with those that there are."""
    head, bracket, tail = cell.partition("[")
    place, _, case = head.rpartition("::")
    (place, _, classes), name = place.partition("::"), f"{case}{bracket}{tail}"
    device = [f"--jit-device={each}" for each in backends.DEVICES if re.search(rf"-{each}[-\]]", name)]
    # In an id, a user's file lacks its `test_` and `.py` too.
    path = Path(place or "_")
    own = [path] if place.endswith(".py") else [path.with_name(f"test_{path.name}.py"), Path(f"{place}.py")]
    if file := next((file for file in own if place and file.is_file() and not is_built_in(file)), None):
        return _Query(name, (str(file), *device, *options), classes)
    arguments = isolated([place] if place else [])
    if place and arguments[-2] == place:
        raise InputError(f"{place} is neither a file nor a built-in suite")
    return _Query(name, (*arguments, *device, *options), classes)


def _survived(answer: T | Result) -> T:
    if isinstance(answer, Result):
        raise InputError(f"collecting the cell {answer.outcome}: {answer.message}")
    return answer


def _item(query: _Query) -> CellItem:
    items = collect(*query.arguments).items
    named = [item for item in items if item.name == query.name]
    named = [item for item in named if "::".join(key_of(item)[1:-1]) == query.classes] or named
    if not named:
        names = [item.name for item in items]
        of_case = [name for name in names if name.startswith(f"{query.name}[")]
        raise InputError(f"there is no cell {query.name}; {suggestion(query.name, of_case or names)}")
    if len(named) > 1:
        raise InputError(f"several cells are called so: {', '.join(item.nodeid for item in named)}")
    if not isinstance(named[0], CellItem):
        raise InputError(f"{query.name} is a behaviour, which has no inputs to shrink; its source is its reproduction")
    # In each call, since a worker that has grown is replaced between two.
    for framework in named[0].cell.frameworks:
        if not backends.why_missing(framework):
            backends.prepare(framework)
    return named[0]


def _find(query: _Query) -> _Found:
    item, settings = _item(query), collect(*query.arguments).settings
    labels, is_native = labelled(item, Result(Outcome.NOT_RUN)), isinstance(item.cell.case, NativeCase)
    return _Found(labels, settings.ledger, settings.timeout, settings.memory, is_native)


def _judge(query: _Query) -> Result:
    item = _item(query)
    try:
        return checks.run(item.cell, item.seed, examine=None if is_built_in(item.path) else examine)
    except NotApplicable as reason:
        return Result(Outcome.SKIPPED, str(reason))


def _programs(cell: str, options: Sequence[str]) -> list[Reproducer]:
    return list(Reproducer.each(collected(cell, *options), 0))


def _kept(cell: str, options: Sequence[str]) -> Reproducer:
    setup = f"import os\n\nfrom jitconform.commands.explain import collected\n\nos.chdir({str(Path.cwd())!r})"
    whole = Whole(partial(collected, cell, *options), f"collected({', '.join(map(repr, (cell, *options)))})", setup)
    return Reproducer.kept(collected(cell, *options), whole)


def collected(cell: str, *options: str) -> Cell:
    """The cell that the command's arguments name, with its seed."""
    item = _item(_query(cell, options))
    case = item.cell.case
    return replace(item.cell, case=replace(case, seed=item.seed if case.seed is None else case.seed))
