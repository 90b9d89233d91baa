"""Compiling many exact programs as one function, and comparing their results for equality. It runs in a worker."""

import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from jitconform import backends, checks
from jitconform.backends.protocol import Call
from jitconform.diagnosis.hunt.steered import exact, recipes, rewrites
from jitconform.diagnosis.hunt.steered.exact import Exact
from jitconform.diagnosis.hunt.steered.recipes import Recipe
from jitconform.diagnosis.hunt.steered.rewrites import Rewrite
from jitconform.model.arguments import Arguments
from jitconform.model.errors import MissingOp
from jitconform.model.run import Returned
from jitconform.program.namespace import Namespace, on_machine


@dataclass(frozen=True)
class Screened:
    recipe: Recipe
    is_right: bool
    rewrites: frozenset[Rewrite] = frozenset()


def screen(batch: Sequence[Recipe], framework: str, dumps: Path) -> list[Screened] | None:
    """Run those of the programs that are exact and that the framework has the ops for. None if the call raises.

    `dumps` is the folder that this worker's XLA dumps its passes to.
    """
    backends.prepare(framework)
    with checks.checking():
        built = zip(batch, map(recipes.built, batch), strict=True)
        programs = {recipe: made for recipe, each in built if each.runs_in(framework) and (made := exact.of(each))}
        if not programs:
            return []
        shutil.rmtree(dumps, ignore_errors=True)
        run = _compiled(list(programs.values()), framework)
    if not isinstance(run, Returned):
        return None
    rewritten, screened = rewrites.in_dumps(dumps), []
    for number, (recipe, each) in enumerate(programs.items()):
        # It has no results if the framework lacks one of its ops with these options.
        if got := [array for path, array in run.arrays.items() if path.startswith(f"result[{number}]")]:
            is_right = all(a.dtype == b.dtype and np.array_equal(a, b) for a, b in zip(got, each.right, strict=True))
            screened.append(Screened(recipe, is_right, frozenset(rewritten[number])))
    return screened


def _compiled(programs: Sequence[Exact], framework: str) -> object:
    driver = backends.driver(framework, "cpu")

    def together(*inputs: Sequence[Any]) -> list[list[Any]]:
        results: list[list[Any]] = [[] for _ in programs]
        for number, (each, arrays) in enumerate(zip(programs, inputs, strict=True)):
            function = each.function(driver, on_machine(Namespace(driver), each.generated.program, driver.is_array))
            if (axis := each.generated.sharded) is not None:
                function = driver.sharded(function, axis)
            with driver.name_scope(rewrites.SCOPE.format(number)), suppress(MissingOp):
                results[number] = function(*arrays)
        return results

    arguments = Arguments.of([list(each.arguments.arrays) for each in programs], {})
    is_sharded = any(each.generated.sharded is not None for each in programs)
    return driver.compiled(Call(together, arguments, is_sharded=is_sharded))
