"""`jitconform explain` on a cell of `jitconform check`."""

import argparse
import re
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from jitconform import backends
from jitconform.commands import check
from jitconform.commands.choices import seconds
from jitconform.diagnosis.explanation import ExplainOptions, Explanation, explain, require_failure
from jitconform.model.errors import InputError
from jitconform.model.policy import Policy
from jitconform.model.wording import chosen, suggestion
from jitconform.targets import explaining
from jitconform.targets.checker import Checker
from jitconform.targets.target import model_in
from jitconform.targets.workers import TIMEOUT, Limits, most_memory


def names_a_model(cell: str) -> bool:
    """Whether the id starts with a `.keras` file, a model's folder or `module:name`."""
    place = cell.partition("[")[0].partition("::")[0]
    return "::" in cell and (":" in place or place.lower().endswith(".keras") or model_in(Path(place)) == Path(place))


def explained(cell: str, options: Sequence[str], request: ExplainOptions) -> Explanation:
    place, _, name = cell.partition("::")
    target, _, others = check.parsed(argparse.ArgumentParser("jitconform explain", add_help=False), [place, *options])
    given = _run_options(others)
    frameworks = chosen("framework", given.jit_framework, backends.FRAMEWORKS) or tuple(backends.FRAMEWORKS)
    device = "gpu" if re.search(r"-gpu[-\]]", name) else "cpu"
    limits = Limits((device,), given.jit_timeout, given.jit_memory or most_memory())
    policy = Policy(allow=tuple(",".join(given.jit_allow).split(",")), seconds=0.9 * given.jit_timeout)
    with Checker(target, limits, given.jit_seed) as checker:
        # TensorFlow's cells are not compared with JAX's.
        checker.load(["tf"] if "-tf-" in name else frameworks, lambda step: nullcontext(request.progress(step)))
        cells = {each.name: each for each in checker.cells()}
        if name not in cells:
            of_case = [each for each in cells if each.startswith(f"{name}[")]
            raise InputError(f"{place} has no cell {name}; {suggestion(name, of_case or cells)}")
        job, worker, pool = checker.handed_over(cells[name])
        request.progress(f"running {cell}")
        (folder := pool.path()).mkdir()
        failure = explaining.failure(worker, job, cells[name], policy, folder, request.absltest)
        result = replace(failure.result, id=cell, suite=place)
        require_failure(result)
        return explain(pool, failure.reproducers, result, request, is_native=True, whole=failure.script)


def _run_options(options: Sequence[str]) -> argparse.Namespace:
    """Parse the options that a rerun of `jitconform check` can have. The cell's name gives its device."""
    parser = argparse.ArgumentParser("jitconform explain", add_help=False, allow_abbrev=False)
    parser.add_argument("--jit-seed", type=int, default=0)
    parser.add_argument("--jit-timeout", type=seconds, default=TIMEOUT)
    parser.add_argument("--jit-memory", type=float)
    for option in ("--jit-framework", "--jit-allow", "--jit-device", "--jit-ledger", "--jit-depth"):
        parser.add_argument(option, action="append", default=[])
    parser.add_argument("--jit-no-caveats", action="store_true")
    given, unknown = parser.parse_known_args(options)
    if unknown:
        raise InputError(f"{unknown[0]} does not apply to a model's cell")
    return given
