"""`ci/models`: check each model of the zoo and its twin, and print a row of a Markdown table for each."""

import argparse
import hashlib
import sys
from fnmatch import fnmatch
from importlib.metadata import version
from pathlib import Path

from . import building, judging
from .entries import ENTRIES, ZOO, Entry
from .measuring import Cost, run_python

TIMES_THE_CPU, TIMES_THE_MEMORY, RESOLUTION, STEP_GIGABYTES = 4, 3, 1e-4, 12
"""The targets. The resolution is for float32, and the gigabytes for a fine-tuning step."""

_COLUMNS = ("Model", "Verdict", "Resolution", "CPU s", "GB", "CPU / floor", "GB / floor", "Its twin's fault", "Twin")


def main() -> int:
    parser = argparse.ArgumentParser("ci/models", description=__doc__)
    parser.add_argument("--only", nargs="+", metavar="NAME", help=f"names or patterns among: {', '.join(ENTRIES)}")
    parser.add_argument("--cache", type=Path, default=Path(".zoo"), help="for models, results and logs (default: .zoo)")
    parser.add_argument("--build", action="store_true", help="build the models, and check none")
    options = parser.parse_args()
    if unknown := [each for each in options.only or () if not any(fnmatch(name, each) for name in ENTRIES)]:
        parser.error(f"no model is called {unknown[0]}")
    chosen = [e for name, e in ENTRIES.items() if any(fnmatch(name, each) for each in options.only or ())] or ZOO
    (folder := options.cache.absolute()).mkdir(parents=True, exist_ok=True)
    if options.build:
        return not all([_built(entry, folder) for entry in chosen])  # noqa: C419, since one failure must not stop it.
    _print(*_COLUMNS)
    _print(*["---"] * len(_COLUMNS))
    wrong = [entry.name for entry in chosen if not _row(entry, folder)]
    print("\nA figure in bold misses its target. Capitals mark what fails this run.")
    if wrong:
        print(f"Failed: {', '.join(wrong)}. Their logs and results files are in {options.cache}.")
    return bool(wrong)


def _digest(entry: Entry) -> str:
    modules = ["building", "layers", entry.builder.partition(":")[0], *["faults"] * entry.is_saved_model]
    sources = [Path(__file__).with_name(f"{name}.py").read_text() for name in modules]
    recipe = entry.builder, entry.form, entry.is_tuned, entry.is_saved_model and entry.fault
    return hashlib.sha256(repr((sources, recipe, version("keras"), version("tensorflow"))).encode()).hexdigest()


def _built(entry: Entry, folder: Path) -> bool:
    """Build the model, unless the cache has one that the same code and the same versions made."""
    stamp, log = folder / f"{entry.name}.built", folder / f"{entry.name}-build.log"
    if building.honest(entry, folder).exists() and stamp.exists() and stamp.read_text() == _digest(entry):
        return True
    print(f"Building {entry.name}", file=sys.stderr)
    if run_python(["-m", "zoo.building", entry.name], log)[0]:
        print(f"It could not be built; see {log}", file=sys.stderr)
        return False
    stamp.write_text(_digest(entry))
    return True


def _floor(entry: Entry, folder: Path) -> Cost | None:
    """Return None if its script fails."""
    total = Cost(0, 0)
    for backend in ("tensorflow",) if entry.is_saved_model else ("tensorflow", "jax"):
        log = folder / f"{entry.name}-floor-{backend}.log"
        status, cost = run_python(["-m", "zoo.floor", building.honest(entry, folder)], log, KERAS_BACKEND=backend)
        if status:
            print(f"The floor of {entry.name} could not be measured; see {log}", file=sys.stderr)
            return None
        total = total.followed_by(cost)
    return total


def _row(entry: Entry, folder: Path) -> bool:
    """Print the entry's row, and return whether its verdict and its twin's are right."""
    name = entry.name + f" ({entry.remark})" * bool(entry.remark)
    if not _built(entry, folder):
        _print(name, "NOT BUILT", *[""] * (len(_COLUMNS) - 2))
        return False
    checked = judging.check_honest(entry, folder)
    honest, twin = judging.of_honest(entry, checked), judging.of_twin(entry, judging.check_twin(entry, folder))
    cost, floor = checked.cost, _floor(entry, folder) if entry.has_floor else None
    _print(
        name,
        "WRONG: " * (not honest.is_right) + honest.words,
        _figure(checked.resolution, ".0e", RESOLUTION if entry.form == "float32" else None),
        _figure(cost.seconds, ".0f"),
        _figure(cost.gigabytes, ".1f", STEP_GIGABYTES if entry.is_tuned else None),
        _figure(floor and cost.seconds / floor.seconds, ".1f", TIMES_THE_CPU),
        _figure(floor and cost.gigabytes / floor.gigabytes, ".1f", TIMES_THE_MEMORY),
        str(entry.fault),
        "MISSED: " * (not twin.is_right) + twin.words,
    )
    return honest.is_right and twin.is_right


def _figure(value: float | None, form: str, target: float | None = None) -> str:
    if value is None:
        return ""
    return f"**{value:{form}}**" if target and value > target else f"{value:{form}}"


def _print(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    sys.exit(main())
