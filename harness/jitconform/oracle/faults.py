"""Grouping an array's wrong elements into faults, for the report and for matching with the ledger of known faults."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jitconform.model import dtypes
from jitconform.model.dtypes import Array, DType
from jitconform.model.faults import Blame, Element, Fault, Kind, Span
from jitconform.model.run import Arrays
from jitconform.oracle.comparison import Comparison

_KINDS = (Kind.INACCURATE, Kind.ZERO_SIGN, Kind.INFINITY, Kind.NAN_INVENTED, Kind.NAN_DROPPED)
_FEW_ARGUMENTS = 8
"""With more arguments than this, as with a model's weights, none is shown: shapes match the result's only by chance."""
_MOST_KEPT = 2**16
"""A ledger entry matches a group with more elements than this only as a whole."""


@dataclass(frozen=True)
class _Elements:
    """The elements of one fault, with only the fields that a ledger entry can match."""

    kind: Kind
    ulps: Array
    errors: Array
    inputs: Sequence[Array]
    nan_in_row: Array

    def __iter__(self) -> Iterator[Fault]:
        is_sized = self.kind is Kind.INACCURATE
        for ulp, error, in_row, *inputs in zip(self.ulps, self.errors, self.nan_in_row, *self.inputs, strict=True):
            spans = tuple(Span(value, value) for value in inputs)
            sizes = {"ulp": ulp, "error": error} if is_sized else {}
            yield Fault(self.kind, inputs=spans, nan_in_row=bool(in_row), **sizes)


def faults_of(comparison: Comparison, arguments: Arrays, eagerly_too: Blame) -> list[Fault]:
    """Return one fault for each kind of error and each class of input, so that a ledger entry can match only some.

    `eagerly_too` is the blame for an element whose eager result is wrong too.
    """
    band, wrong, shape = comparison.band, comparison.wrong, comparison.got.shape
    got, right, positions = comparison.got[wrong], band.right[wrong], np.flatnonzero(wrong)
    kinds, unit = np.zeros(got.shape, int), np.ones(got.shape)
    if dtypes.is_inexact(band.dtype):
        got, unit = got.astype(right.dtype), dtypes.ulp(right, band.dtype)
        infinite = np.isinf(got) | (np.abs(right) >= dtypes.overflow_threshold(band.dtype))
        kinds = np.select([np.isnan(right), np.isnan(got), infinite, got == right], [4, 3, 2, 1], 0)
    errors = unit if dtypes.kind(band.dtype) == "string" else band.error(comparison.got)[wrong]
    ulps = np.where(kinds == 0, np.minimum(errors / unit, np.finfo(float).max), 0).astype(float)
    sizes = np.maximum(np.abs(right), 1) if dtypes.is_inexact(band.dtype) else 1
    scaled = np.where(kinds == 0, np.minimum(errors / sizes, np.finfo(float).max), 0).astype(float)
    budgets = (np.broadcast_to(band.budget, shape)[wrong] / unit).astype(float)
    eager_is_wrong = np.ones(shape, bool) if comparison.eager is None else band.rejects(comparison.eager)

    beside, nan_in_row = aligned(arguments, shape).values(), np.zeros(got.shape, bool)
    for array in (array for array in beside if array.ndim and dtypes.is_inexact(array.dtype)):
        nan_in_row |= np.broadcast_to(np.isnan(array).any(-1, keepdims=True), shape)[wrong]
    inputs = [array[wrong] for array in beside]
    parts = [part for a in inputs for part in ((a.real, a.imag) if a.dtype.kind == "c" else (a,))]
    keys = kinds
    for part in parts:
        keys = keys * 32 + _class_of(part)

    def fault(group: Array) -> Fault:
        at = group[np.argmax(ulps[group] / np.maximum(budgets[group], 0.5))]
        kind, worst = _KINDS[kinds[at]], element(comparison, positions[at], arguments)
        if kind is Kind.INACCURATE and dtypes.is_inexact(band.dtype):
            worst = replace(worst, error_ulp=float(ulps[at]), budget_ulp=float(budgets[at]))
        values = [part[group].astype(float) for part in parts]
        spans = tuple(Span(float(each.min()), float(each.max())) for each in values)
        ulp = float(ulps[group].max()) if kind is Kind.INACCURATE else None
        blame = eagerly_too if eager_is_wrong[worst.index] else Blame.COMPILATION
        error = float(scaled[group].max()) if kind is Kind.INACCURATE else None
        whole = Fault(kind, group.size, ulp, spans, worst, blame, error, bool(nan_in_row[group].all()))
        elements = _Elements(kind, ulps[group], scaled[group], values, nan_in_row[group])
        return whole.made_of(elements if group.size <= _MOST_KEPT else ())

    return [fault(np.flatnonzero(keys == key)) for key in np.unique(keys)]


def _class_of(values: Array) -> Array:
    """Return a class below 32 for each value, from its sign and its magnitude.

    The magnitudes are zero, subnormal, barely normal, tiny, below one, modest, huge, infinite and NaN.
    """
    wide = values.astype(float)
    dtype = values.dtype if dtypes.is_float(values.dtype) else np.dtype(np.float32)
    tiny, largest = dtypes.tiny(dtype), dtypes.largest(dtype)
    edges = [5e-324, tiny, 4 * tiny, tiny**0.5, 1, largest**0.5, np.inf]
    return np.where(np.isnan(wide), 15, np.digitize(np.abs(wide), edges) + 16 * np.signbit(wide))


def aligned(arguments: Arrays, shape: tuple[int, ...]) -> dict[str, Array]:
    """Return up to three arguments that line up, element for element, with a result of this shape."""
    matching = [
        (path, np.broadcast_to(array, shape))
        for path, array in arguments.items()
        if _broadcasts_to(array.shape, shape) and dtypes.kind(array.dtype) != "string"
    ]
    return dict(matching[:3])


def _broadcasts_to(source: tuple[int, ...], shape: tuple[int, ...]) -> bool:
    return not source or (len(source) == len(shape) and all(a in (1, b) for a, b in zip(source, shape, strict=True)))


def element(comparison: Comparison, position: int, arguments: Arrays) -> Element:
    """Describe the element at `position` in the flattened array, for a report."""
    got, eager = comparison.got, comparison.eager
    index, band = tuple(map(int, np.unravel_index(position, got.shape))), comparison.band.at(np.array([position]))
    beside = aligned(arguments, got.shape) if len(arguments) <= _FEW_ARGUMENTS else {}
    return Element(
        comparison.path,
        index,
        tuple(f"{path} = {_text(array[index], array.dtype)}" for path, array in beside.items()),
        compiled=_text(got[index], got.dtype),
        right=_text(band.right[0], got.dtype),
        eager=None if eager is None else _text(eager[index], got.dtype),
        budget=float(f"{float(np.ravel(band.budget)[0]):.3g}"),
    )


def _text(value: Any, dtype: DType) -> str:
    """Format a number with enough digits to identify it in `dtype`."""
    if not dtypes.is_inexact(dtype):
        return str(value)
    if dtypes.bits(dtype) <= 16:
        return f"{float(value):.5g}"
    return str(np.asarray(value).astype(dtype)[()])
