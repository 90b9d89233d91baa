"""Wrong elements, described: grouped for the ledger, and the worst one for the reader."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from jitconform.model import dtypes
from jitconform.model.dtypes import Array
from jitconform.model.result import Element, Fault, Kind, Span
from jitconform.model.run import Arrays
from jitconform.oracle.comparison import Comparison
from jitconform.oracle.elements import aligned, element

_WORDS = {
    Kind.INACCURATE: "",
    Kind.ZERO_SIGN: "a zero has the wrong sign",
    Kind.INFINITY: "infinite on one side only",
    Kind.NAN_INVENTED: "NaN where there is a number",
    Kind.NAN_DROPPED: "a number where there is NaN",
}
_KINDS = list(_WORDS)


@dataclass(frozen=True)
class WrongElements:
    """The wrong elements of one array, as flat arrays of equal length."""

    comparison: Comparison
    arguments: Arrays
    inputs: Arrays
    """The arguments that line up with the array, element for element."""
    kinds: Array
    ulps: Array
    budgets: Array
    """In ULP."""

    @classmethod
    def of(cls, comparison: Comparison, arguments: Arrays) -> Self:
        band, wrong, shape = comparison.band, comparison.wrong, comparison.got.shape
        inputs = {path: array[wrong] for path, array in aligned(arguments, shape).items()}
        got, right = comparison.got[wrong], band.right[wrong]
        kinds, unit = np.zeros(got.shape, int), np.ones(got.shape)
        if dtypes.is_inexact(band.dtype):
            got, unit = got.astype(right.dtype), dtypes.ulp(right, band.dtype)
            infinite = np.isinf(got) | (np.abs(right) >= dtypes.overflow_threshold(band.dtype))
            kinds = np.select([np.isnan(right), np.isnan(got), infinite, got == right], [4, 3, 2, 1], 0)
        errors = unit if dtypes.kind(band.dtype) == "string" else band.error(comparison.got)[wrong]
        ulps = np.where(kinds == 0, np.minimum(errors / unit, np.finfo(float).max), 0).astype(float)
        budgets = (np.broadcast_to(band.budget, shape)[wrong] / unit).astype(float)
        return cls(comparison, arguments, inputs, kinds, ulps, budgets)

    def faults(self) -> list[Fault]:
        """One for each kind and each sort of input, so that a ledger entry can be confined to some."""
        parts = [p for a in self.inputs.values() for p in ((a.real, a.imag) if a.dtype.kind == "c" else (a,))]
        keys = self.kinds
        for part in parts:
            keys = keys * 32 + _sort_of(part)
        found = []
        for key in np.unique(keys):
            group = keys == key
            kind = _KINDS[self.kinds[group][0]]
            values = [part[group].astype(float) for part in parts]
            spans = tuple(Span(float(v.min()), float(v.max())) for v in values)
            ulp = float(self.ulps[group].max()) if kind is Kind.INACCURATE else None
            found.append(Fault(kind, int(group.sum()), ulp, spans))
        return found

    @property
    def severity(self) -> tuple[int, float]:
        """Of the worst element: a wrong class outranks any inaccuracy, which outranks a zero's sign."""
        return int(self._ranks[self._worst]), float(self._excess[self._worst])

    @property
    def _ranks(self) -> Array:
        return np.where(self.kinds == 1, -1, self.kinds)

    @property
    def _excess(self) -> Array:
        return np.asarray(self.ulps / np.maximum(self.budgets, 0.5))

    @property
    def _worst(self) -> int:
        return int(np.lexsort((-self._excess, -self._ranks))[0])

    def headline(self) -> str:
        at = self._worst
        if _KINDS[self.kinds[at]] is not Kind.INACCURATE:
            return _WORDS[_KINDS[self.kinds[at]]]
        if not dtypes.is_inexact(self.comparison.band.dtype):
            return "a wrong value"
        return f"{_figure(self.ulps[at])} ULP, budget {_figure(self.budgets[at])}"

    def worst(self) -> Element:
        return element(self.comparison, np.flatnonzero(self.comparison.wrong)[self._worst], self.arguments)


def _sort_of(values: Array) -> Array:
    """Below 32: the sign, and zero, subnormal, barely normal, tiny, below one, modest, huge, infinite or NaN."""
    wide = values.astype(float)
    dtype = values.dtype if dtypes.is_float(values.dtype) else np.dtype(np.float32)
    tiny, largest = dtypes.tiny(dtype), dtypes.largest(dtype)
    edges = [5e-324, tiny, 4 * tiny, tiny**0.5, 1, largest**0.5, np.inf]
    return np.where(np.isnan(wide), 15, np.digitize(np.abs(wide), edges) + 16 * np.signbit(wide))


def _figure(ulps: float) -> str:
    return f"{ulps:,.0f}" if 100 <= ulps < 1e7 else f"{ulps:.3g}"
