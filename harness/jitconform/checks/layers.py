"""The error and the budget of each layer of a model, from the comparisons of its pieces."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from jitconform.checks.trial import Trial
from jitconform.model import dtypes
from jitconform.model.dtypes import Array
from jitconform.model.findings import LayerError
from jitconform.model.place import Place
from jitconform.oracle.comparison import Comparison
from jitconform.oracle.noting import Site
from jitconform.oracle.pieces.cuts import Kind, Outline
from jitconform.oracle.pieces.forcing import Where
from jitconform.oracle.pieces.judging import PieceJudge, WrongPiece
from jitconform.program.namespace import Value

_SAMPLE = 1024
"""The norms are taken over about this many values of an array."""


@dataclass(frozen=True)
class PieceErrors:
    """The errors of one compiled run that was judged in pieces, up to its first wrong piece."""

    trial: Trial
    measured: Sequence[tuple[Site, LayerError]]
    """Ops in the order of the run, with the errors of those that were measured. Looking up their layers is left until
    it is known that this run is shown, since that takes time."""

    @property
    def is_wrong(self) -> bool:
        return any(each.wrong for _, each in self.measured)


_runs: ContextVar[list[PieceErrors] | None] = ContextVar("runs", default=None)


@contextmanager
def collecting() -> Iterator[list[PieceErrors]]:
    """Collect every run that is judged in pieces in this scope, whether for a verdict or to locate a fault."""
    token = _runs.set(runs := list[PieceErrors]())
    try:
        yield runs
    finally:
        _runs.reset(token)


def are_shown_for_a_pass(trial: Trial) -> bool:
    """Whether this is a model's first call of inference. Looking up its layers reads the whole graph, so no other
    passing call has them."""
    is_inference = trial.cell.check == "values" and trial.case.name != "training"
    return _runs.get() is not None and is_inference and not trial.resized


class MeasuringJudge(PieceJudge):
    """A `PieceJudge` that remembers which op computed each cut. A matmul's operand belongs to the layer before it."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._computed_by: dict[Where, Site] = {}

    def _reached(self, pairs: Mapping[Where, tuple[Value, Array]]) -> None:
        super()._reached(pairs)
        for where, (x, _) in pairs.items() if _runs.get() is not None else ():
            if dtypes.is_inexact(x.dtype):
                self._computed_by.setdefault(replace(where, turn=0, device=()), self._last_rounding(x) or where.site)

    def publish(self, trial: Trial, results: Mapping[str, Value], ending: Sequence[Comparison] | WrongPiece) -> None:
        """Hand the errors so far to `collecting`. The run ended in the comparisons of its results, or a wrong piece."""
        if (runs := _runs.get()) is None:
            return
        measured: list[tuple[Site, LayerError]] = []
        for source, (site, c) in zip(self._computed_by.values(), self.evidence(), strict=True):
            # A sample has only the first, rough budget. Values outside it have passed a finer test since.
            measured += [(source, _measured(c.leaving_out(c.wrong))), (site, LayerError())]
        if isinstance(ending, WrongPiece):
            sites = [ending.sites[step] for step in ending.program.steps if step in ending.sites]
            *before, last = sites or [ending.where.site if ending.where else ()]
            measured += [*((site, LayerError()) for site in before), (last, _measured(ending.comparison))]
            measured += [(site, LayerError()) for site, _ in self._cuts]
        else:
            measured += [(self._last_rounding(results[c.path]), _measured(c)) for c in ending if c.path in results]
        runs.append(PieceErrors(trial, [(site, error) for site, error in measured if site]))

    def _last_rounding(self, x: Value) -> Site:
        """Return the last op before `x` that rounds. A reshape after it may belong to the next layer."""
        site: Site = ()
        step = self.calculator.makers.get(x.held.var)
        while step and step in self._machine.sites:
            site = self._machine.sites[step]
            if getattr(step.op, "budget", None) or not step.operands:
                break
            step = self.calculator.makers.get(step.operands[0])
        return site


def in_order(
    trial: Trial, run: PieceErrors | None, whole: Sequence[Comparison], named: Callable[[Place], Place]
) -> tuple[LayerError, ...]:
    """Return one row for each layer, in the order of the trace.

    Args:
        run: The trial's run in pieces. Without one, the layers have no figures, and a last row has those of `whole`.
        named: Replaces a place's scope with the path of its layer.
    """
    layer_of = cache(lambda site: named(trial.subject.trace.describe(site)[1]))

    def rows(pairs: Iterable[tuple[Site, LayerError]]) -> Iterator[LayerError]:
        for site, row in pairs:
            place = layer_of(site)
            if name := place.scope or (f"{place.file}:{place.line}" if place.file and not place.in_library else ""):
                yield replace(row, name=name, backward=place.backward)
            elif row.error is not None or row.wrong:
                yield replace(row, name="(ops outside any layer)", backward=place.backward)

    every_op = [(site, LayerError()) for site in _sites(trial.subject.trace.outline)]
    by_layer: dict[tuple[str, bool], LayerError] = {}
    for row in rows([*every_op, *(run.measured if run else ())]):
        by_layer[row.name, row.backward] = max(by_layer.get((row.name, row.backward), row), row, key=_closeness)
    outputs = [] if run else sorted(map(_measured, whole), key=_closeness)[-1:]
    return (*by_layer.values(), *outputs)


def _sites(outline: Outline, around: Site = ()) -> Iterator[Site]:
    for node in outline.nodes:
        if node.operands and node.kind is not Kind.CONSTANT and not node.bodies:
            yield from [(*around, node.handle)] * any(x.is_inexact for x in node.results)
        for body in node.bodies:
            yield from _sites(body, (*around, node.handle))


def _closeness(row: LayerError) -> tuple[bool, float]:
    """Order rows by how much of its budget each has used."""
    return bool(row.wrong), -1 if row.error is None else row.error / (row.budget or 1)


def _measured(c: Comparison) -> LayerError:
    """Return the norms of the error and of the budget over that of the exact values. Wrong values are taken alone."""
    wrong, c = int(np.count_nonzero(c.wrong)), c.sample
    if not dtypes.is_inexact(c.band.dtype):
        return LayerError(wrong=wrong)
    at = np.flatnonzero(c.wrong if wrong else ~np.broadcast_to(c.unjudged | c.cancelled, c.got.shape))
    at = at[:: at.size // _SAMPLE + 1]
    band = c.band.at(at)
    error, size = band.error(c.got.flat[at]), np.abs(band.right)
    budget = np.broadcast_to(band.budget, at.shape)
    finite = np.isfinite(error) & np.isfinite(budget)
    with np.errstate(all="ignore"):
        shares = np.array([np.linalg.norm(each[finite]) for each in (error, budget)]) / np.linalg.norm(size[finite])
    if not np.isfinite(shares).all():
        return LayerError(wrong=wrong)
    observed, allowed = (float(f"{share:.2g}") for share in shares)
    return LayerError(error=observed, budget=allowed, wrong=wrong)
