"""Measures the harness against its speed targets, side by side in one run. Exits 1 if one is missed."""

import argparse
import os
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from math import inf
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from jitconform.ledger.ledger import Ledger
from jitconform.model.depth import Depth
from jitconform.model.result import Result
from jitconform.reports import results_file
from jitconform.reports.environment import Environment

from . import bare, cells, sweeping
from .measuring import Measurement, measure

JITCONFORM = (sys.executable, "-m", "jitconform")
LISTS_FRAMEWORKS = """
import sys

def pytest_unconfigure():
    print("frameworks loaded:", *sorted({"jax", "tensorflow"} & set(sys.modules)) or ["none"])
"""


@dataclass(frozen=True)
class Row:
    measure: str
    figure: str
    target: str
    is_met: bool

    def __str__(self) -> str:
        return f"| {self.measure} | {self.figure} | {self.target} | {'yes' if self.is_met else 'NO'} |"


class Benchmark:
    def __init__(self, folder: Path, every: int, scaled_every: int, rounds: int) -> None:
        self._folder, self._every, self._scaled_every, self._rounds = folder, every, scaled_every, rounds

    def overhead(self) -> Iterator[Row]:
        inputs = self._folder / "inputs.pickle"
        bare.prepare(cells.names(self._every), inputs)
        loop = [sys.executable, "-m", bare.__name__, inputs]
        # One run can be a fifth slower than the next, so the three take turns and the quickest of each counts.
        rounds = [
            [run.cpu for run in (self._harness(), *(measure(c, self._folder) for c in (loop, [*loop, "--references"])))]
            for _ in range(self._rounds)
        ]
        cold, plain, judging = map(min, zip(*rounds, strict=True))
        yield Row("Cold run against the bare loop, CPU", _ratio(cold, plain), "under 1.44", cold < 1.44 * plain)
        yield Row("The same, with references in the loop", _ratio(cold, judging), "at most 1.2", cold <= 1.2 * judging)

    def workers(self) -> Iterator[Row]:
        one, two = self._cold, self._same_results("-n2")
        yield Row("One process against `-n 2`", _speedup(one, two), "at least 1.6", one.wall >= 1.6 * two.wall)

    def cache(self) -> Iterator[Row]:
        cold, _, warm = self._cold, *(self._same_results("--jit-cache=cache") for _ in range(2))
        title = "Cold against a rerun with `--jit-cache`"
        yield Row(title, _speedup(cold, warm), "at least 2", cold.wall >= 2 * warm.wall)

    def collection(self) -> Iterator[Row]:
        (self._folder / "lists_frameworks.py").write_text(LISTS_FRAMEWORKS)
        options = ("--collect-only", "-q", "-p", "lists_frameworks")
        first = measure([*JITCONFORM, "run", *options], self._folder).output
        (count,), (loaded,) = re.findall(r"(\d+)(?:/\d+)? tests collected", first), re.findall("loaded: (.*)", first)
        source = f"import pytest\n@pytest.mark.parametrize('n', range({count}))\ndef test_empty(n): pass"
        (self._folder / "test_empty.py").write_text(source)
        commands = [*JITCONFORM, "run"], [sys.executable, "-m", "pytest", "-p", "no:jitconform", "test_empty.py"]
        pairs = [[measure([*command, *options], self._folder).cpu for command in commands] for _ in range(5)]
        ours, empty = map(median, zip(*pairs, strict=True))
        title = f"Collecting all {int(count):,} items against as many empty tests, CPU"
        yield Row(title, _ratio(ours, empty), "at most 2", ours <= 2 * empty)
        yield Row("Frameworks that collecting loads", loaded, "none", loaded == "none")

    def scale(self) -> Iterator[Row]:
        every = self._scaled_every
        once, run = self._harness(every=every).cpu, self._harness(every=every, repeats=10)
        title = f"{10 * len(cells.names(every)):,} cells against a tenth of them, CPU"
        yield Row(title, _ratio(run.cpu, once), "at most 11", run.cpu <= 11 * once)
        peaks = [peak.runner_bytes / 1e9 for peak in run.peaks(3)]
        figure = f"{', '.join(f'{peak:.2f}' for peak in peaks)} GB"
        yield Row("The worker's peak memory in each third of that", figure, "level, under 2 GB", max(peaks) < 2)

    def sweep(self) -> Iterator[Row]:
        for op in sweeping.OPS:
            ours, plain = map(sum, zip(*(sweeping.times(op, name) for name in ("tf", "jax")), strict=True))
            title = f"`sweep {op}` against the compiled function and the reference alone, CPU"
            yield Row(title, _ratio(ours, plain), "at most 1.5", ours <= 1.5 * plain)

    def models(self) -> Iterator[Row]:
        from . import models  # It loads both frameworks and Keras.

        for name, floor, cost, result in models.measured():
            aim, memory = models.WORKLOADS[name], cost.gibibytes / floor.gibibytes
            verdict = ", ".join([f"{result.outcome} to {result.resolution or inf:.1e}", *result.caveats])
            figure = f"{verdict}; {_ratio(cost.seconds, floor.seconds)}; {cost.gibibytes:.1f} GiB, {memory:.1f} times"
            target = f"{aim.resolution:.0e}; {aim.times_the_floor} times" + f" or {aim.or_seconds} s" * bool(
                aim.or_seconds
            )
            is_quick = cost.seconds <= max(aim.times_the_floor * floor.seconds, aim.or_seconds)
            is_met = result.ok and (result.resolution or inf) <= aim.resolution and is_quick and memory <= 3
            yield Row(f"Checking {name}", figure, f"{target}; 3 times", is_met)

    def runtime_checks(self) -> Iterator[Row]:
        from . import runtime_checks

        for count in (1, 200):
            plain, checkified, ours = runtime_checks.microseconds(count)
            figure = f"{ours:.0f} µs; {checkified:.0f} with `checkify`; {plain:.0f} with neither"
            yield Row(
                f"A call of {count} arrays with `set_error_if`", figure, "twice `checkify`", ours <= 2 * checkified
            )

    @cached_property
    def _cold(self) -> Measurement:
        return self._harness("--jit-json=cold.json")

    def _harness(self, *options: str, every: int | None = None, repeats: int = 1) -> Measurement:
        command = [*JITCONFORM, "run", "ops", "-q", "--jit-device=cpu", "-p", cells.__name__, *options]
        variables = {cells.EVERY: str(every or self._every), cells.REPEATS: str(repeats)}
        return measure(command, self._folder, watch=repeats > 1, **variables)

    def _same_results(self, option: str) -> Measurement:
        """A faster run counts only if every result is the cold run's, down to the digest of its output."""
        run = self._harness(option, "--jit-json=other.json")
        cold, other = (results_file.read(self._folder / name).results for name in ("cold.json", "other.json"))
        if changed := [a.id for a, b in zip(cold, other, strict=True) if _as_written(a) != _as_written(b)]:
            raise SystemExit(f"with {option}, {len(changed)} results changed, the first being {changed[0]}")
        return run


def _as_written(result: Result) -> dict[str, object]:
    """For comparing: a result may hold NaN, which equals nothing."""
    return results_file.encode(result) | {"timings": None}


def _ratio(seconds: float, others: float) -> str:
    return f"{seconds / others:.2f} ({seconds:.1f} s and {others:.1f} s)"


def _speedup(slow: Measurement, fast: Measurement) -> str:
    return f"{_ratio(slow.wall, fast.wall)} by the clock; {_ratio(slow.cpu, fast.cpu)} in CPU"


def main() -> int:
    parts = ("overhead", "workers", "cache", "collection", "scale", "sweep", "models", "runtime_checks")
    parser = argparse.ArgumentParser(prog="ci/benchmark", description=__doc__)
    parser.add_argument("--only", action="append", choices=parts, help="default: all, which takes about an hour")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="use every Nth op, to try the script out")
    parser.add_argument("--whole", action="store_true", help="run the whole list ten times, not a sixth of it")
    parser.add_argument("--rounds", type=int, default=3, metavar="N", help="of the runs for overhead (default: 3)")
    options = parser.parse_args()
    if min(options.every, options.rounds) < 1:
        parser.error("--every and --rounds take a number from 1 up")
    # Without bytecode each start would compile an editable harness anew, but not the installed baselines.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

    facts = Environment.here(("cpu",), 0, Depth.DEFAULT, None, Ledger()).facts()
    print(f"{len(cells.names(options.every))} cells; {', '.join(f'{name} {words}' for name, words in facts.items())}\n")
    print("| Measure | Figure | Target | Met |\n|---|---|---|---|")
    missed = False
    with TemporaryDirectory() as folder:
        benchmark = Benchmark(Path(folder), options.every, options.every * (1 if options.whole else 6), options.rounds)
        for row in (row for part in options.only or parts for row in getattr(benchmark, part)()):
            print(row)
            missed |= not row.is_met
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
