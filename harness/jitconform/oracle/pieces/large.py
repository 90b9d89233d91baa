"""Judging every element of large results a block at a time. A pass keeps only what the verdict needs.

This module passes only arrays of finite numbers. Any other array, and any failure, is left to be judged whole.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from jitconform.model import dtypes
from jitconform.model.dtypes import Array, Mask
from jitconform.model.run import Arrays
from jitconform.oracle import cancellation, empirical
from jitconform.oracle.band import Band, Index, median, part, typical
from jitconform.oracle.blocks import BandInBlocks, Source, Ulps, blocks, is_large, sample_of
from jitconform.oracle.comparison import Comparison
from jitconform.oracle.deferring import Chain, groups
from jitconform.oracle.noting import Held
from jitconform.oracle.pieces import variance

_MOST_SUSPECTS = 0.01

Signs = Mapping[str, Mask | bool]
Recheck = Callable[[Held, Array, Array, Mask | bool], Comparison | None]
"""Judges some elements of a value by runs with noise, given their positions, compiled values and zero-sign mask."""


def among(results: Mapping[str, Held]) -> dict[str, Held]:
    return {path: x for path, x in results.items() if is_large(x.var.size) and dtypes.is_float(x.var.dtype)}


@dataclass
class _Tally:
    """The running totals over the blocks of one array."""

    got: Array
    signed: Mask | bool
    is_ordinary: bool = True
    suspects: list[Array] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.flat, self.ulps = self.got.reshape(-1), Ulps(self.got)
        self.marked = np.zeros(self.got.size, bool)

    def add(self, block: slice, right: Array, budget: Array | float) -> None:
        got = self.flat[block].astype(right.dtype)
        error = np.abs(got - right)
        inside = error <= budget
        if self.signed is not False and (signed := np.asarray(part(self.signed, block))).any():
            inside &= ~(signed & (got == 0) & (right == 0) & (np.signbit(got) != np.signbit(right)))
        if not inside.all():
            self.suspects.append(block.start + np.flatnonzero(~inside))
        self.is_ordinary &= bool(np.max(budget) < np.inf and error.max() < np.inf)
        self.ulps.add(block.start, error, right, inside)

    @property
    def mask(self) -> Mask | bool:
        return self.marked.reshape(self.got.shape) if self.marked.any() else False

    def passed(self, path: str, source: Source, narrower: Source | None = None) -> Comparison:
        band, nowhere = (
            BandInBlocks.of(source, narrower, self.signed, self.ulps),
            np.broadcast_to(False, self.got.shape),
        )
        return Comparison(path, band, self.got, None, nowhere, nowhere)


def against_their_pieces(
    results: Mapping[str, Held], got: Arrays, signs: Signs, recheck: Recheck
) -> Iterator[Comparison]:
    """Yield a comparison for each large result that passes against the last piece before it."""
    for group in groups(among(results)):
        chain, tallies = Chain(list(group.values())), [_Tally(got[p], signs.get(p, False)) for p in group]
        for block in blocks(tallies[0].got.size):
            for tally, x in zip(tallies, chain.at(block), strict=True):
                tally.add(block, x.value, budget := variance.budget(x.variance))
                tally.marked[block] = np.abs(x.value) < cancellation.NEAR * budget
                tally.is_ordinary &= not x.is_blurred
        for (path, x), tally in zip(group.items(), tallies, strict=True):
            suspects = np.concatenate([np.zeros(0, int), *tally.suspects])
            if not tally.is_ordinary or suspects.size > _MOST_SUSPECTS * x.var.size:
                continue
            budgets, unjudged = np.zeros(0), np.broadcast_to(False, x.var.shape)
            if suspects.size:
                if not (c := recheck(x, suspects, tally.flat[suspects], part(tally.signed, suspects))):
                    continue
                budgets = np.broadcast_to(c.band.budget, c.got.shape)
                _count(tally.ulps, suspects, c)
                if c.unjudged.any():
                    unjudged = np.zeros(x.var.shape, bool)
                    unjudged.flat[suspects], tally.marked[suspects] = c.unjudged, c.cancelled
            source = partial(_of_a_piece, x, tally.signed, suspects, budgets)
            yield replace(tally.passed(path, source), cancelled=tally.mask, unjudged=unjudged)


def _count(ulps: Ulps, positions: Array, c: Comparison) -> None:
    """Add the errors of the elements at `positions`, which were left out when their blocks were counted."""
    error, before = c.band.error(c.got), ulps.largest
    ulps.add(0, error, c.band.right, np.asarray(error <= c.band.budget))
    ulps.position = int(positions[ulps.position]) if ulps.largest > before else ulps.position


def _of_a_piece(x: Held, signed: Mask | bool, suspects: Array, budgets: Array) -> Callable[[Index], Band]:
    chain = Chain([x])

    def at(index: Index) -> Band:
        (held,) = chain.at(index)
        budget = np.broadcast_to(variance.budget(held.variance), held.value.shape).copy()
        if suspects.size:
            positions = np.arange(*index.indices(x.var.size)) if isinstance(index, slice) else index
            places = np.searchsorted(suspects, positions).clip(max=suspects.size - 1)
            budget = np.where(suspects[places] == positions, budgets[places], budget)
        return Band(held.value, x.var.dtype, budget, signed=part(signed, index))

    return at


def against_the_exact(
    exact: Mapping[str, Held], got: Arrays, honest: Sequence[Arrays], last: Mapping[str, Band], signs: Signs
) -> Iterator[tuple[int, Comparison]]:
    """Yield a comparison for each large result that is about as near the exact one as a run in `honest` is.

    Each comes with that run's index. The band is that of `empirical.as_near_as`. The budget of the `last` piece is
    computed only where it is needed.
    """
    for group in groups(among(exact)):
        chain = Chain(list(group.values()))
        pairs = [(n, path) for n, run in enumerate(honest) for path in group if path in run]
        tallies = {(n, path): _Tally(got[path], signs.get(path, False)) for n, path in pairs}
        near = {
            (n, path): _NearBand(group[path], honest[n][path], last.get(path), tallies[n, path].signed)
            for n, path in pairs
        }
        for block in blocks(chain.ends[0].var.size):
            rights = dict(zip(group, (x.value for x in chain.at(block)), strict=True))
            for (n, path), tally in tallies.items():
                right, band = rights[path], near[n, path]
                if honest[n][path] is got[path] and tally.signed is False:
                    # A run passes against itself, if both it and the exact result are finite.
                    tally.is_ordinary &= bool(np.isfinite(right - tally.flat[block]).all())
                    continue
                tally.add(block, right, budget := band.budget(block, right))
                if np.max(budget) > band.median:
                    tally.marked[block] = budget > np.maximum(np.abs(right), band.median)
        for (n, path), tally in tallies.items():
            suspects = np.concatenate([np.zeros(0, int), *tally.suspects])
            if not tally.is_ordinary or suspects.size > _MOST_SUSPECTS * tally.got.size:
                continue
            if suspects.size:
                c = Comparison.of(path, near[n, path].source()(suspects), tally.flat[suspects], None)
                if c.wrong.any():
                    continue
                tally.marked[suspects] = c.band.budget > np.maximum(np.abs(c.band.right), near[n, path].median)
                _count(tally.ulps, suspects, c)
            c = tally.passed(path, near[n, path].source, partial(near[n, path].source, is_narrower=True))
            yield n, replace(c, unjudged=np.broadcast_to(tally.mask, c.got.shape))


class _NearBand:
    """The band of the runs that are about as near a large exact result as the correct run `honest` is."""

    def __init__(self, exact: Held, honest: Array, last: Band | None, signed: Mask | bool) -> None:
        self._exact, self._honest, self._last, self._signed = exact, honest.reshape(-1), last, signed
        positions, share = sample_of(honest)
        right = Chain([exact]).at(positions)[0].value
        self._usual = typical(self._honest[positions].astype(right.dtype) - right) * share**0.5
        self.median = max(median(np.abs(right)), dtypes.tiny(honest.dtype))

    def budget(self, index: Index, right: Array) -> Array:
        return empirical.near_budget(np.abs(self._honest[index].astype(right.dtype) - right), self._usual)

    def source(self, *, is_narrower: bool = False) -> Callable[[Index], Band]:
        chain, last = Chain([self._exact]), None if is_narrower else self._last
        of_last = last.source() if isinstance(last, BandInBlocks) and last.source else last and last.at

        def at(index: Index) -> Band:
            right, least = chain.at(index)[0].value, of_last(index).budget if of_last else 0.0
            return Band(right, self._honest.dtype, least + self.budget(index, right), signed=part(self._signed, index))

        return at
