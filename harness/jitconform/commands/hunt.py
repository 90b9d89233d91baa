"""`jitconform hunt`: generated programs, in search of faults that no suite has."""

import argparse
import shlex
import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import count, cycle, takewhile
from math import inf
from pathlib import Path
from time import monotonic

from rich.console import Console
from rich.progress import Progress

from jitconform.commands import choices
from jitconform.commands.collected import collect
from jitconform.commands.run import isolated
from jitconform.diagnosis.explanation import require_writable
from jitconform.diagnosis.hunt import case_file
from jitconform.diagnosis.hunt.findings import ANY_DTYPE, Group, Knowledge, Topic
from jitconform.diagnosis.hunt.hunter import Hunter
from jitconform.diagnosis.hunt.seeds import Seed, written
from jitconform.diagnosis.hunt.steered import chains
from jitconform.diagnosis.hunt.steered.corpus import Corpus
from jitconform.ledger.ledger import Ledger
from jitconform.model import dtypes
from jitconform.model.case import PortableCase
from jitconform.model.errors import CaseError, InputError
from jitconform.model.result import FAILURES, PASSES, Outcome, Result
from jitconform.model.wording import counted, describe
from jitconform.plugin.items import labelled
from jitconform.program.recorder import record
from jitconform.worker.pool import Worker, WorkerPool, cores

_PROGRAMS = 10**6
"""A hunt with the seed S runs the programs whose own seeds start at S times this."""
_TURNS, _TURN_SECONDS = (None, "jax", "tf", "jax"), 45
"""What the cores do in turn: programs of any ops, or else batches of exact programs under one framework."""


def main(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> int:
    parser.add_argument("--seconds", type=choices.seconds, default=600.0, help="when to stop (default: 600)")
    parser.add_argument("--seed", type=choices.seed, default=0, help="(default: 0)")
    parser.add_argument("--replay", type=_seed, nargs="+", metavar="N", help="run only these programs")
    parser.add_argument("--output", type=Path, default=Path("found"), metavar="DIR", help="(default: found)")
    parser.add_argument("--ledger", action="append", default=[], metavar="PATH|none", help="as --jit-ledger")
    choices.add_frameworks(parser)
    given = parser.parse_args(arguments)
    frameworks = choices.frameworks(given)
    require_writable(given.output)

    with WorkerPool(frameworks) as pool:
        knowledge = Knowledge() if "none" in given.ledger else pool.once(_knowledge, given.ledger, given.output)
        if isinstance(knowledge, Result):
            raise InputError(f"collecting the suites {knowledge.outcome}: {knowledge.message}")
        corpus = Corpus(given.seed, chains.for_ledger(entry.name for entry in knowledge.ledger.entries))
        hunter, start = Hunter(pool, frameworks, knowledge, corpus, searches_passes=bool(given.replay)), monotonic()
        numbers = count(given.seed * _PROGRAMS)
        # Ctrl-C ends the hunt as its time limit does.
        with (
            Progress(console=Console(stderr=True), transient=True, refresh_per_second=2) as progress,
            suppress(KeyboardInterrupt),
        ):
            bar = progress.add_task("hunting", total=given.seconds)

            def goes_on(until: float) -> bool:
                words = f"{hunter.programs + hunter.exact:,} programs, {len(hunter.groups)} causes"
                progress.update(bar, completed=monotonic() - start, description=words)
                return monotonic() < min(until, start + given.seconds)

            def take_a_turn(worker: Worker, turn: str | None) -> None:
                is_due = partial(goes_on, monotonic() + min(_TURN_SECONDS, given.seconds / len(_TURNS)))
                if turn:
                    hunter.steer(worker, turn if turn in frameworks else frameworks[0], is_due)
                    return
                hunter.pursue(worker, (next(numbers),))
                while is_due():
                    hunter.pursue(worker, (next(numbers),))

            if given.replay:
                pool.share(given.replay, hunter.pursue, cores())
            else:
                pool.share(takewhile(lambda _: goes_on(inf), cycle(_TURNS)), take_a_turn, cores())
        groups = hunter.groups
    print("\n".join(_summary(hunter, groups, given.output, monotonic() - start)))
    if hunter.unfinished or any(not group.known for group in groups):
        return 1
    if hunter.has_slipped:
        return 3
    return 0 if hunter.exact or any(hunter.outcomes[each] for each in (*PASSES, *FAILURES)) else 5


def _seed(text: str) -> Seed:
    return tuple(map(choices.seed, text.split(".")))


def _summary(hunter: Hunter, groups: Sequence[Group], output: Path, seconds: float) -> Iterator[str]:
    if passes := Counter(rewrite.by for rewrite in hunter.corpus.rewrites):
        kinds = passes.total() - len(passes)
        reached = f"XLA made {kinds:,} kinds of change in {len(passes)} passes: {', '.join(sorted(passes))}"
        yield textwrap.fill(reached, 120, subsequent_indent="  ", break_on_hyphens=False) + "\n"
    for group in (group for group in groups if not group.known):
        example = group.example
        file, cell = _written(group, output), case_file.cell(example)
        met = ", ".join(sorted({f"{each.reproducer.cell.framework} {each.result.dtype}" for each in group.findings}))
        yield case_file.title(example)
        yield "  " + describe(replace(example.result, id=cell.name)).replace("\n  ", "\n    ")
        yield f"  cause: {example.cause}"
        yield f"  programs that hit it: {len(group.seeds):,} ({met})"
        yield f"  replay: jitconform hunt --replay {written(example.seed)}"
        yield f"  next: jitconform explain {shlex.quote(f'{file}::{cell.name}')}\n"
    for group in (group for group in groups if group.known):
        yield f"known as {', '.join(group.known[:3])}: {case_file.name(group.example)} ({len(group.seeds):,})"
    for seed, why in list(hunter.mishaps.items())[:5]:
        yield f"program {written(seed)} could not be judged: {why}"
    for seed in sorted(hunter.unfinished):
        yield f"a program failed, and its cause was not found: jitconform hunt --replay {written(seed)}"
    outcomes = ", ".join(f"{hunter.outcomes[each]:,} {each}" for each in Outcome if hunter.outcomes[each])
    new = sum(not group.known for group in groups)
    ran = f"{counted(hunter.programs + hunter.exact, 'program')} in {counted(round(seconds), 'second')}."
    screened = f"{hunter.exact:,} were exactly right in a batch." * bool(hunter.exact)
    yield " ".join(filter(None, (ran, screened, outcomes and f"Runs of single programs: {outcomes}.")))
    yield f"Causes: {new} new, {len(groups) - new} known. Programs that could not be judged: {len(hunter.mishaps)}."


def _written(group: Group, output: Path) -> Path:
    """Write the group's case file and return its path. A file of an earlier hunt is never overwritten."""
    text, stem = case_file.text(group.example), f"test_{case_file.name(group.example)}"
    files = (output / f"{stem}{f'_{n}' * (n > 1)}.py" for n in count(1))
    file = next(file for file in files if not file.exists() or file.read_bytes() == text.encode())
    output.mkdir(parents=True, exist_ok=True)
    file.write_text(text, "utf-8")
    return file


def _knowledge(ledgers: Sequence[str], output: Path) -> Knowledge:
    """Collect the ledger, and the portable cells of the built-in suites and of earlier hunts. Called in a worker."""
    options = ["--jit-depth=full", *(f"--jit-ledger={path}" for path in ledgers)]
    built_in = collect(*isolated(options))
    earlier = collect(str(output), *options).cells if any(output.glob("test_*.py")) else []
    cells: dict[Topic, list[dict[str, str]]] = {}
    seen = set()
    for item in (*built_in.cells, *earlier):
        cell, case = item.cell, item.cell.case
        key = (item.path, case.name, cell.check, cell.framework, cell.variant)
        if not isinstance(case, PortableCase) or (case.single_op and key in seen):
            continue
        seen.add(key)
        with suppress(CaseError):
            ops = [case.name] if case.single_op else record(case.function, case.arguments.draw(cell.dtype, 0)).ops
            suite = labelled(item, Result(Outcome.NOT_RUN)).suite
            ids = {name: f"{suite}::{replace(cell, dtype=dtypes.resolve(name)).name}" for name in dtypes.NAMES}
            ids |= {} if case.family else {ANY_DTYPE: f"{suite}::{cell.name}"}
            cells.setdefault(Topic(cell.framework, frozenset(ops), bool(cell.mode)), []).append(ids)
    # A finding has other inputs than the cell, so the cell's own wrong answer says nothing of it.
    return Knowledge(Ledger(tuple(replace(entry, gives=()) for entry in built_in.settings.ledger.entries)), cells)
