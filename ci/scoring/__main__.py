"""Prints the score. Exits 1 on a missed fault in float32, a false alarm, or a check that changes a user's state."""

import argparse
import multiprocessing
import os
import textwrap
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from unittest import mock

from jitconform.model.dtypes import FLOATS
from jitconform.model.result import FAILURES, Result
from jitconform.model.wording import describe

from . import calls, deep, formulas, hiding, library, lines, runs, sabotage, solver_checks
from .honest import FORMULAS, LIBRARY_CALLS
from .pairs import PAIRS
from .planted import PLANTED

ROUTES = ("portable", "native", "port")
PARTS = (
    "planted",
    "honest",
    "library",
    "formulas",
    "solvers",
    "lines",
    "calls",
    "deep",
    "ledger",
    "sabotage",
    "pretrained",
)
ALARMS = (*FAILURES, "error")
FULL = ("conforms", "differs")
SPAWN = multiprocessing.get_context("spawn")


def main() -> int:
    parser = argparse.ArgumentParser(prog="ci/score", description=__doc__)
    parser.add_argument("--seed", type=int, default=3000, help="the first seed; the oracle is tuned on lower ones")
    parser.add_argument("--seeds", type=int, default=1, help="seeds for each honest function; twice that in float32")
    parser.add_argument("--dtype", action="append", choices=FLOATS, help="default: all")
    parser.add_argument("--only", choices=PARTS, help="default: all but the last, which downloads a model")
    parser.add_argument("--workers", type=int)
    options = parser.parse_args()
    dtypes = options.dtype or FLOATS

    failed = False
    with ProcessPoolExecutor(options.workers, SPAWN) as pool:

        def gather(function, names, dtype, count):
            seeds = range(options.seed, options.seed + count)
            jobs = [pool.submit(function, name, dtype, seed) for name in names for seed in seeds]
            return [scored for job in jobs for scored in job.result()]

        for dtype in (d for d in dtypes if d in ("float32", "bfloat16") and options.only in (None, "planted")):
            missed = report_planted(dtype, gather(runs.planted, [*PLANTED, runs.UNCOMPILED], dtype, 1))
            failed |= missed and dtype == "float32"
        if options.only in (None, "honest"):
            counts = {dtype: options.seeds * (2 if dtype == "float32" else 1) for dtype in dtypes}
            by_dtype = {d: gather(runs.honest, [*FORMULAS, *LIBRARY_CALLS], d, count) for d, count in counts.items()}
            failed |= report_honest(by_dtype)
        if options.only in (None, "library"):
            failed |= report_library(
                dict(zip(library.FUNCTIONS, pool.map(runs.of_library, library.FUNCTIONS), strict=True))
            )
        if options.only in (None, "formulas"):
            names = list(filter(formulas.applies, formulas.FAULTS))
            failed |= report_formulas(dict(zip(names, pool.map(formulas.score, names), strict=True)))
        if options.only in (None, "solvers"):
            names = list(solver_checks.PAIRS)
            failed |= report_solvers(dict(zip(names, pool.map(solver_checks.score, names), strict=True)))
        if options.only in (None, "lines", "pretrained"):
            bugs = [bug for bug in lines.BUGS if (bug.model == "bert") == (options.only == "pretrained")]
            every = [*lines.twins(bugs), *bugs]
            failed |= report_lines(dict(zip(every, pool.map(lines.score, every), strict=True)))
        if options.only in (None, "deep"):
            for dtype in (d for d in dtypes if d in ("float32", "bfloat16")):
                every = [deep.Fault("tf", dtype), deep.Fault("jax", dtype), *deep.faults(dtype)]
                failed |= report_deep(dtype, dict(zip(every, pool.map(deep.planted, every), strict=True)))
            report_ledger_deep(dict(filter(None, pool.map(deep.from_the_ledger, deep.ledger_cells()))))
        if options.only in (None, "ledger"):
            names = hiding.candidates()
            failed |= report_hiding(dict(zip(names, pool.map(hiding.hidden, names, chunksize=8), strict=True)))
    if options.only in (None, "calls"):
        failed |= report_calls(score_calls(options.workers, options.seed))
    if options.only in (None, "sabotage"):
        with ThreadPoolExecutor(options.workers or os.cpu_count()) as threads:
            trials = [*sabotage.TRIALS, *sabotage.twins(sabotage.TRIALS)]
            failed |= report_sabotage(dict(zip(trials, threads.map(sabotage.run, trials), strict=True)))
    return int(failed)


def report_sabotage(endings: dict[sabotage.Trial, sabotage.Ending]) -> bool:
    print(f"\n{'Sabotage':<18}  runs  green  honest twins  not green")
    for way in sabotage.WAYS:
        spoiled, honest = (
            [ending for trial, ending in endings.items() if trial.way == way and bool(trial.sabotage) == is_spoiled]
            for is_spoiled in (True, False)
        )
        green, red = sum(each.is_green for each in spoiled), sum(not each.is_green for each in honest)
        print(f"{way:<18}{len(spoiled):>6}{green:>7}{len(honest):>14}{red:>11}")
    wrong = {trial: ending for trial, ending in endings.items() if not ending.is_as_due(trial)}
    for trial, ending in wrong.items():
        print(f"\n{trial}, exit status {ending.status}:\n{textwrap.indent(ending.output[-2000:], '  ')}")
    return bool(wrong)


def score_calls(workers: int | None, seed: int) -> dict[str, calls.Verdict]:
    """Keras chooses its backend, and JAX its number of devices, once in a process."""
    verdicts = {}
    for backend in ("tensorflow", "jax"):
        names = [name for name, pair in PAIRS.items() if pair.keras_backend == backend]
        environment = mock.patch.dict(os.environ, KERAS_BACKEND=backend, JAX_NUM_CPU_DEVICES="4")
        with environment, ProcessPoolExecutor(workers, SPAWN) as pool:
            verdicts.update(zip(names, pool.map(calls.score, names, [seed] * len(names)), strict=True))
    return verdicts


def report_calls(verdicts: dict[str, calls.Verdict]) -> bool:
    each = verdicts.values()
    print(f"\nFaults in calls of library code, of {len(each)} ({sum(v.cpu_seconds for v in each):.0f} s of CPU)")
    print(f"  {'caught':<18}{sum(not v.missed for v in each)}")
    print(f"  {'twins flagged':<18}{sum(bool(v.flagged) for v in each)}")
    print(f"  {'state changed':<18}{sum(bool(v.damaged) for v in each)}")
    for name, verdict in verdicts.items():
        for label, text in (("missed", verdict.missed), ("twin flagged", verdict.flagged), ("state", verdict.damaged)):
            if text:
                print(f"\n{name}, {label}:\n{textwrap.indent(text, '  ')}")
    return any(v.missed or v.flagged or v.damaged for v in each)


def report_library(verdicts: dict[str, tuple[Result, ...]]) -> bool:
    """A function lacks a full verdict if any of its cells has a caveat, is inconclusive, or was not judged."""
    alarms = {name for name, results in verdicts.items() if any(r.outcome in ALARMS for r in results)}
    weak = {name for name, results in verdicts.items() if any(r.caveats or r.outcome not in FULL for r in results)}
    weak -= alarms
    borrowing = {name for name, results in verdicts.items() if any(r.borrowed for r in results)}
    print(f"\n{'Library functions':<18}  count  alarms  no full verdict  borrow an op")
    for label, names in (("tuned on", verdicts.keys() - set(library.HELD_OUT)), ("held out", set(library.HELD_OUT))):
        print(f"{label:<18}{len(names):>7}{len(names & alarms):>8}{len(names & weak):>17}{len(names & borrowing):>14}")
    print(
        f"  borrowed: {', '.join(sorted({op for results in verdicts.values() for r in results for op in r.borrowed}))}"
    )
    for name in sorted(alarms | weak):
        for result in (r for r in verdicts[name] if r.caveats or r.outcome not in FULL):
            print(f"\n{name}: {describe(result)}")
    return any(not (r.ok or r.explained_by) for results in verdicts.values() for r in results)


def report_formulas(verdicts: dict[str, tuple[Result, bool, bool]]) -> bool:
    print(f"\nThe ledger's wrong gradient formulas in native functions, of {len(verdicts)}")
    print(f"  {'caught':<18}{sum(result.outcome == 'diverges' for result, _, _ in verdicts.values())}")
    print(f"  {'on their line':<18}{sum(has_line for _, has_line, _ in verdicts.values())}")
    print(f"  {'with their entry':<18}{sum(has_entry for _, _, has_entry in verdicts.values())}")
    missed = {name: result for name, (result, *named) in verdicts.items() if result.ok or not all(named)}
    for name, result in missed.items():
        print(f"\n{name}: {describe(result)}")
    return bool(missed)


def report_solvers(verdicts: dict[str, solver_checks.Verdict]) -> bool:
    each = verdicts.values()
    print(f"\nFaults in solvers, samplers and kernels, of {len(each)}")
    print(f"  {'caught':<18}{sum(v.is_caught for v in each)}")
    print(f"  {'on their line':<18}{sum(v.lines_off == 0 for v in each)}")
    print(f"  {'on the next line':<18}{sum(v.lines_off == 1 for v in each)}")
    print(f"  {'twins not passed':<18}{sum(not v.twin_passes for v in each)}")
    for name, verdict in verdicts.items():
        if verdict.lines_off != 0 or not verdict.twin_passes:
            print(f"\n{name}:\n{textwrap.indent(verdict.text, '  ')}")
    return not all(v.is_caught and v.twin_passes for v in each)


def report_deep(dtype: str, verdicts: dict[deep.Fault, tuple[Result, bool]]) -> bool:
    planted = {fault: verdict for fault, verdict in verdicts.items() if fault.site}
    caught = {fault for fault, (result, _) in planted.items() if result.outcome == "diverges"}
    print(f"\nCompiler faults deep inside a model in {dtype}, of {len(planted)}")
    print(f"  {'caught':<18}{len(caught)}")
    print(f"  {'on their line':<18}{sum(is_named for _, is_named in planted.values())}")
    alarms = {fault for fault, (result, _) in verdicts.items() if not fault.site and (result.caveats or not result.ok)}
    for fault, (result, is_named) in verdicts.items():
        if fault in alarms or (fault.site and not is_named):
            print(f"\n{fault}: {describe(result)}")
    return bool(alarms) or (dtype == "float32" and len(caught) < len(planted))


def report_ledger_deep(verdicts: dict[str, Result]) -> None:
    missed = {name: result for name, result in verdicts.items() if result.outcome != "diverges"}
    print(f"\nMiscompiles of the ledger caught deep inside a model: {len(verdicts) - len(missed)} of {len(verdicts)}")
    for name, result in missed.items():
        print(f"\n{name}: {describe(result)}")


def report_hiding(verdicts: dict[str, tuple[float, list[str]] | None]) -> bool:
    known = {name: verdict for name, verdict in verdicts.items() if verdict}
    green = {name: (share, plants) for name, (share, plants) in known.items() if plants}
    print(f"\nKnown cells in which a planted fault stays green: {len(green)} of {len(known)}")
    for name, (share, plants) in green.items():
        print(f"  {name}, {share:.0%} wrong already: {', '.join(plants)}")
    return any(share <= hiding.GARBAGE for share, _ in green.values())


def report_lines(verdicts: dict[lines.Bug, tuple[bool, str]]) -> bool:
    """Only an honest port that fails is a failure of the score."""
    named = [is_right for bug, (is_right, _) in verdicts.items() if bug.right != bug.wrong]
    print(f"\nPorting bugs put on the right line: {sum(named)} of {len(named)}")
    for bug, (is_right, report) in verdicts.items():
        if not is_right:
            print(f"\n{bug.model}, {bug.wrong or 'the honest port'}, {report}")
    return not all(is_right for bug, (is_right, _) in verdicts.items() if bug.right == bug.wrong)


def report_planted(dtype: str, cells: list[runs.Scored]) -> bool:
    """A fault counts as caught only if it is caught by every route."""
    faults = defaultdict(list)
    for cell in cells:
        faults[cell.name].append(cell)
    missed = {name: [c.route for c in each if c.result.outcome != "diverges"] for name, each in faults.items()}
    print(f"\nPlanted faults caught in {dtype}, of {len(faults)}")
    print(f"  {'jitconform':<18}{sum(not routes for routes in missed.values())}")
    ports = [cell.result.outcome == "diverges" for cell in cells if cell.route == "port"]
    print(f"  {'as porting bugs':<18}{sum(ports)} of {len(ports)}")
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
    headings += ["unjudged elements", "no verdict", "weaker", "with a caveat"]
    print(f"\n{'Honest runs':<12}" + "  ".join(h.rjust(5) for h in headings))
    for label, group in groups.items():
        results = [cell.result for cell in group if cell.result.outcome not in ("skipped", "undefined")]
        figures = [
            len(results),
            sum(result.outcome in ALARMS for result in results),
            *(sum(not c.allclose[i] for c in group if c.allclose) for i in range(len(runs.TOLERANCES))),
            f"{sum(r.unjudged or 0 for r in results) / sum(r.elements or 0 for r in results):.2%}",
            f"{sum(r.outcome == 'inconclusive' for r in results) / len(results):.1%}",
            f"{sum(bool(r.weaker) for r in results) / len(results):.1%}",
            f"{sum(bool(r.caveats) for r in results) / len(results):.1%}",
        ]
        print(f"{label:<12}" + "  ".join(str(f).rjust(max(len(h), 5)) for f, h in zip(figures, headings, strict=True)))
    caveats = defaultdict(set)
    for cell in by_dtype.get("float32", ()):
        for caveat in cell.result.caveats:
            caveats[caveat, cell.name].add(f"{cell.route} {cell.result.check}")
    for (caveat, name), where in sorted(caveats.items()):
        print(f"  {caveat} in float32: {name} ({', '.join(sorted(where))})")
    for cell in cells:
        if cell.result.outcome in ALARMS:
            print(f"\n{cell.name}, {cell.route}: {describe(cell.result)}")
    return any(cell.result.outcome in ALARMS for cell in cells)


if __name__ == "__main__":
    raise SystemExit(main())
