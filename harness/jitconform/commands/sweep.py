"""`jitconform sweep`: a unary op on every value of a dtype."""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from rich.console import Console
from rich.progress import Progress

from jitconform.commands import choices
from jitconform.diagnosis.reproducer import Reproducer
from jitconform.diagnosis.sweep import presenting
from jitconform.diagnosis.sweep.judging import Sweep, tally_chunks
from jitconform.diagnosis.sweep.tally import Tally
from jitconform.model import dtypes
from jitconform.model.errors import InputError
from jitconform.model.result import Outcome, Result
from jitconform.model.wording import suggestion
from jitconform.ops import CATALOGUE
from jitconform.program.program import op_named
from jitconform.reports import outputs
from jitconform.worker.pool import Worker, WorkerPool, cores

_DTYPES = [name for name in (*dtypes.FLOATS, *dtypes.INTEGERS) if not dtypes.is_64_bit(dtypes.resolve(name))]
_JOB = 2**24
"""How many inputs a worker is given at a time. That is a whole number of bins, and usually under a second of work."""
_TIMEOUT = 3600
"""The time limit of one job, in seconds. A job in which every input is over budget takes minutes."""


def main(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> int:
    parser.add_argument("op", help="an elementwise op of one operand: the catalogue's, such as exp, or file.py:name")
    parser.add_argument("--dtype", default="float32", metavar="DTYPE", help="(default: float32)")
    parser.add_argument("--plot", type=Path, metavar="PATH", help="the SVG file (default: sweep-OP-DTYPE.svg)")
    choices.add_frameworks(parser)
    given = parser.parse_args(arguments)
    given.dtype = choices.one_of("dtype", given.dtype, _DTYPES)
    sweep = _checked(given)
    plot = given.plot or Path(f"sweep-{sweep.entry.name}-{given.dtype}.svg")
    outputs.require_usable(plot, outputs.PLOT)

    with WorkerPool(sweep.frameworks, _TIMEOUT) as pool:
        endings = {name: obstacle for name in sweep.frameworks if (obstacle := _ending(pool, sweep, name))}
        sweep = replace(sweep, frameworks=tuple(name for name in sweep.frameworks if name not in endings))
        tallies, deaths = _run(pool, sweep)
    for name, result in endings.items():
        print(f"{sweep.op} in {sweep.dtype}, {presenting.name_of(name)}: {result.outcome}: {result.message}")
    for name, tally in tallies.items():
        print(
            f"{sweep.op} in {sweep.dtype}, {presenting.name_of(name)}: " + "\n  ".join(presenting.lines(sweep, tally))
        )
    for start, result in sorted(deaths.items()):
        print(f"the inputs with the bits {start:#x} to {start + _JOB - 1:#x} {result.outcome}: {result.message}")
    if tallies:
        outputs.write(plot, presenting.plot(sweep, tallies))
        outputs.announce(plot, f"Wrote {plot}.")
    is_wrong = any(inputs_bin.wrong for tally in tallies.values() for inputs_bin in tally.bins.values())
    return int(is_wrong or bool(deaths) or not all(result.ok for result in endings.values()))


def _checked(given: argparse.Namespace) -> Sweep:
    unary = [name for name, op in CATALOGUE.items() if op.elementwise and op.arity == 1]
    if given.op not in unary and ":" not in given.op:
        hint = f"those are {', '.join(sorted(unary))}" if given.op in CATALOGUE else suggestion(given.op, unary)
        raise InputError(f"{given.op!r} is not an elementwise op of one operand; {hint}")
    op, dtype = op_named(given.op), dtypes.resolve(given.dtype)
    if op.arity != 1:
        raise InputError(f"{op.name} has {op.arity} operands, and a sweep takes one")
    if not op.takes(dtype):
        raise InputError(f"{op.name} takes {' or '.join(op.kinds)} arrays, not {dtype}")
    frameworks = tuple(name for name in choices.frameworks(given) if getattr(op, name) or not op.home)
    if not frameworks:
        raise InputError(f"{op.name} has no function for that framework")
    return Sweep(given.op, dtype, frameworks)


def _ending(pool: WorkerPool, sweep: Sweep, framework: str) -> Result | None:
    """Return the result that rules out a sweep, if any: the op is missing or refused, or its result is malformed."""
    reproducer = sweep.reproducer(sweep.inputs(sweep.size // 4, 1), framework)
    result = pool.once(Reproducer.judge, reproducer)
    returns = result.worst or result.outcome in (Outcome.CONFORMS, Outcome.DIFFERS, Outcome.INCONCLUSIVE)
    return None if returns else result


def _run(pool: WorkerPool, sweep: Sweep) -> tuple[dict[str, Tally], dict[int, Result]]:
    tallies, answers = {name: Tally() for name in sweep.frameworks}, {}
    jobs = range(0, sweep.size if tallies else 0, _JOB)
    with Progress(console=Console(stderr=True), transient=True, refresh_per_second=2) as progress:
        bar = progress.add_task(f"{sweep.op} in {sweep.dtype}", total=len(jobs))

        def work(worker: Worker, start: int) -> None:
            answers[start] = worker.call(tally_chunks, sweep, range(start, min(start + _JOB, sweep.size), sweep.chunk))
            progress.advance(bar)

        pool.share(jobs, work, cores())
    for _, answer in sorted(answers.items()):
        for name, tally in () if isinstance(answer, Result) else answer.items():
            tallies[name].add(tally)
    return tallies, {start: answer for start, answer in answers.items() if isinstance(answer, Result)}
