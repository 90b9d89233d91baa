"""One element of a result, in words."""

from typing import Any

import numpy as np

from jitconform.model import dtypes
from jitconform.model.dtypes import Array, DType
from jitconform.model.result import Element
from jitconform.model.run import Arrays
from jitconform.oracle.comparison import Comparison


def aligned(arguments: Arrays, shape: tuple[int, ...]) -> dict[str, Array]:
    """Up to three arguments that line up with a result of this shape, element for element."""
    found = [
        (path, np.broadcast_to(array, shape))
        for path, array in arguments.items()
        if _spreads_to(array.shape, shape) and dtypes.kind(array.dtype) != "string"
    ]
    return dict(found[:3])


def _spreads_to(own: tuple[int, ...], shape: tuple[int, ...]) -> bool:
    return not own or (len(own) == len(shape) and all(a in (1, b) for a, b in zip(own, shape, strict=True)))


def element(comparison: Comparison, position: int, arguments: Arrays) -> Element:
    """`position` counts through the flattened array."""
    got, eager = comparison.got, comparison.eager
    index = tuple(map(int, np.unravel_index(position, got.shape)))
    return Element(
        comparison.path,
        index,
        tuple(f"{path} = {_text(array[index], array.dtype)}" for path, array in aligned(arguments, got.shape).items()),
        compiled=_text(got[index], got.dtype),
        right=_text(comparison.band.right[index], got.dtype),
        eager=None if eager is None else _text(eager[index], got.dtype),
        budget=float(f"{float(np.broadcast_to(comparison.band.budget, got.shape)[index]):.3g}"),
    )


def _text(value: Any, dtype: DType) -> str:
    """Enough digits to identify a number of that dtype."""
    if not dtypes.is_inexact(dtype):
        return str(value)
    if dtypes.bits(dtype) <= 16:
        return f"{float(value):.5g}"
    return str(np.asarray(value).astype(dtype)[()])
