"""Can a ledger entry hide a new fault? Each known cell gets five planted ones, and must turn red for each."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from jitconform import backends, checks
from jitconform.commands.collected import collect
from jitconform.commands.run import isolated
from jitconform.model import dtypes
from jitconform.model.result import Outcome, Result
from jitconform.model.run import Returned
from jitconform.plugin.items import id_of, labelled

FEW = 5
GARBAGE = 0.25
"""A cell with a larger share of its values wrong is of no use as it is, and cannot be expected to show more."""


def slightly_off(array, ordinary, rng):
    """By 1%, or in bfloat16 by 8 roundings, since 1% is within every budget there."""
    return array * (1 + max(0.01, 8 * dtypes.eps(array.dtype))) if dtypes.is_inexact(array.dtype) else None


def a_few_doubled(array, ordinary, rng):
    places, doubled = np.flatnonzero(ordinary), array.copy()
    doubled.flat[rng.choice(places, min(FEW, places.size), replace=False)] *= 2
    return doubled


def all_nan(array, ordinary, rng):
    return np.full_like(array, np.nan) if dtypes.is_inexact(array.dtype) else None


def all_zero(array, ordinary, rng):
    return np.zeros_like(array)


def negated(array, ordinary, rng):
    return -array


PLANTS: dict[str, Callable] = {
    each.__name__: each for each in (slightly_off, a_few_doubled, all_nan, all_zero, negated)
}


def candidates() -> list[str]:
    """The ids of the cells that an entry for wrong values names. Those that turn out to pass have nothing to hide."""
    found = collected()
    entries = [entry for entry in found.settings.ledger.entries if entry.outcome is Outcome.DIVERGES]
    deadly = [entry for entry in found.settings.ledger.entries if entry.outcome in ("crashed", "timed-out")]
    results = (labelled(item, Result(Outcome.NOT_RUN)) for item in found.cells)
    valued = (result for result in results if result.check in ("values", "gradients"))
    return [r.id for r in valued if any(e.names(r) for e in entries) and not any(e.names(r) for e in deadly)]


def hidden(name: str) -> tuple[float, list[str]] | None:
    """The share of its values that is wrong already, and the planted faults that stay green. None for a pass."""
    found = collected()
    item, ledger = next(item for item in found.cells if id_of(item) == name), found.settings.ledger
    backends.prepare(item.cell.framework)
    with checks.checking():
        trial = checks.prepare(item.cell, item.seed)
        run = checks.execute(trial)
        judgement = checks.judge(trial, run)
        result = labelled(item, judgement.result)
        if not (isinstance(run, Returned) and result.worst and ledger.cover(result)):
            return None
        planted = dict(_planted(run, {c.path: c for c in judgement.comparisons}))
        results = {plant: labelled(item, checks.judge(trial, wrong).result) for plant, wrong in planted.items()}
    return _wrong(result) / result.elements, [plant for plant, each in results.items() if ledger.cover(each)]


def _planted(run: Returned, comparisons) -> Iterator[tuple[str, Returned]]:
    """A fault counts as planted if it takes some ordinary value, which was right, out of its budget."""
    for name, plant in PLANTS.items():
        arrays, shows = dict(run.arrays), False
        for path, array in run.arrays.items():
            if array.dtype == bool or array.dtype.name in dtypes.NARROW:
                continue
            c, size = comparisons.get(path), np.abs(array.astype(complex))
            ordinary = (size > 0.01) & (size < 100) & (c is None or ~(c.wrong | c.unjudged))
            if (changed := plant(array, ordinary, np.random.default_rng(0))) is not None:
                arrays[path] = changed = np.asarray(changed).astype(array.dtype)
                shows |= bool((ordinary & (c is None or c.band.rejects(changed))).any())
        if shows:
            yield name, replace(run, arrays=arrays)


def _wrong(result: Result) -> int:
    return sum(fault.count for fault in result.faults)


def collected():
    return collect(*isolated([]), "--jit-depth=default", "--jit-device=cpu")
