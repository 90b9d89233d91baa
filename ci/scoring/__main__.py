"""Prints the oracle's score. Exits 1 if it misses a fault in float32, or raises a false alarm."""

import argparse
import multiprocessing
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor

from jitconform.model.dtypes import FLOATS
from jitconform.model.wording import describe

from . import cost, runs
from .honest import FORMULAS, LIBRARY_CALLS
from .planted import PLANTED

ROUTES = ("portable", "native", "port")


def main() -> int:
    parser = argparse.ArgumentParser(prog="ci/score", description=__doc__)
    parser.add_argument("--seed", type=int, default=3000, help="the first seed; the oracle is tuned on lower ones")
    parser.add_argument("--seeds", type=int, default=1, help="seeds for each honest function; twice that in float32")
    parser.add_argument("--dtype", action="append", choices=FLOATS, help="default: all")
    parser.add_argument("--only", choices=("planted", "honest", "cost"), help="default: all but cost")
    parser.add_argument("--workers", type=int)
    options = parser.parse_args()
    if options.only == "cost":
        cost.report()
        return 0
    dtypes = options.dtype or FLOATS

    failed = False
    with ProcessPoolExecutor(options.workers, multiprocessing.get_context("spawn")) as pool:

        def gather(function, names, dtype, count):
            seeds = range(options.seed, options.seed + count)
            jobs = [pool.submit(function, name, dtype, seed) for name in names for seed in seeds]
            return [scored for job in jobs for scored in job.result()]

        for dtype in (d for d in dtypes if d in ("float32", "bfloat16") and options.only != "honest"):
            missed = report_planted(dtype, gather(runs.planted, [*PLANTED, runs.UNCOMPILED], dtype, 1))
            failed |= missed and dtype == "float32"
        if options.only != "planted":
            counts = {dtype: options.seeds * (2 if dtype == "float32" else 1) for dtype in dtypes}
            by_dtype = {d: gather(runs.honest, [*FORMULAS, *LIBRARY_CALLS], d, count) for d, count in counts.items()}
            failed |= report_honest(by_dtype)
    return int(failed)


def report_planted(dtype: str, cells: list[runs.Scored]) -> bool:
    """A fault counts as caught only if it is caught by every route."""
    faults = defaultdict(list)
    for cell in cells:
        faults[cell.name].append(cell)
    missed = {name: [c.route for c in each if c.result.outcome != "diverges"] for name, each in faults.items()}
    print(f"\nPlanted faults caught in {dtype}, of {len(faults)}")
    print(f"  {'jitconform':<18}{sum(not routes for routes in missed.values())}")
    for index, tolerance in enumerate(runs.TOLERANCES):
        caught = sum(all(c.allclose and not c.allclose[index] for c in each) for each in faults.values())
        print(f"  {f'allclose {tolerance:g}':<18}{caught}")
    for name, routes in missed.items():
        if routes:
            print(f"  missed: {name} ({', '.join(routes)})")
    return any(missed.values())


def report_honest(by_dtype: dict[str, list[runs.Scored]]) -> bool:
    cells = [cell for each in by_dtype.values() for cell in each]
    groups = {**by_dtype, **{route: [c for c in cells if c.route == route] for route in ROUTES}, "all": cells}
    headings = ["runs", "false alarms", *(f"allclose {t:g}" for t in runs.TOLERANCES)]
    headings += ["unjudged elements", "inconclusive", "weaker"]
    print(f"\n{'Honest runs':<12}" + "  ".join(h.rjust(5) for h in headings))
    for label, group in groups.items():
        results = [cell.result for cell in group if cell.result.outcome not in ("skipped", "undefined")]
        figures = [
            len(results),
            sum(not result.ok for result in results),
            *(sum(not c.allclose[i] for c in group if c.allclose) for i in range(len(runs.TOLERANCES))),
            f"{sum(r.unjudged or 0 for r in results) / sum(r.elements or 0 for r in results):.2%}",
            f"{sum(r.outcome == 'inconclusive' for r in results) / len(results):.1%}",
            f"{sum(bool(r.weaker) for r in results) / len(results):.1%}",
        ]
        print(f"{label:<12}" + "  ".join(str(f).rjust(max(len(h), 5)) for f, h in zip(figures, headings, strict=True)))
    for cell in cells:
        if not cell.result.ok:
            print(f"\n{cell.name}, {cell.route}: {describe(cell.result)}")
    return any(not cell.result.ok for cell in cells)


if __name__ == "__main__":
    raise SystemExit(main())
