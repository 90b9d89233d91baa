"""Reductions over sliding windows, and their derivatives.

JAX slides a window along every axis, so a batch axis and a channel axis of size 1 are added for `Windows`.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from jitconform.backends import compositions as c
from jitconform.model import dtypes
from jitconform.model.dtypes import DType
from jitconform.ops.windows import Windows
from jitconform.oracle.importing import Unmapped


def _identity(name: str, dtype: DType) -> Any:
    """Return the identity of a sum, maximum or minimum. It fills the padding and the holes of a dilation."""
    if name == "sum":
        return 0
    if dtype.kind == "b":
        return name == "min"
    low, high = (-np.inf, np.inf) if dtypes.is_inexact(dtype) else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return low if name == "max" else high


def _dilated(xp: Any, x: Any, fill: Any, padding: Any, base_dilation: Any) -> Any:
    """Return `x` dilated with `fill`, cropped where the padding is negative, and with a batch and a channel axis."""
    steps = np.broadcast_to(base_dilation, x.ndim).tolist()
    widths = [(min(before, 0), min(after, 0), step - 1) for (before, after), step in zip(padding, steps, strict=True)]
    return c.padded(xp, x, xp.asarray(fill, x.dtype), widths)[None, ..., None]


def _over(x: Any, sizes: Any, strides: Any, padding: Any, dilation: Any) -> Windows:
    if x.ndim == 2:
        raise Unmapped
    return Windows.over(x.shape, sizes, strides, np.maximum(padding, 0).tolist(), dilation)


def _reduce_window(
    name: str,
    xp: Any,
    x: Any,
    window_dimensions: Any,
    window_strides: Any,
    padding: Any,
    base_dilation: Any,
    window_dilation: Any,
) -> Any:
    x = _dilated(xp, x, fill := _identity(name, x.dtype), padding, base_dilation)
    windows = _over(x, window_dimensions, window_strides, padding, window_dilation)
    return getattr(xp, name)(xp.gathered(x, windows, fill), -2)[0, ..., 0]


def _keys(x: Any, select_prim: Any) -> Any:
    """Return the values whose first maximum in each window is the selected element."""
    if select_prim.name not in ("ge", "le") or not dtypes.is_float(x.dtype):
        raise Unmapped
    return x if select_prim.name == "ge" else -x


def _select_and_gather_add(
    xp: Any,
    tangents: Any,
    x: Any,
    select_prim: Any,
    window_dimensions: Any,
    window_strides: Any,
    padding: Any,
    base_dilation: Any,
    window_dilation: Any,
) -> Any:
    keys = _dilated(xp, _keys(x, select_prim), -np.inf, padding, base_dilation)
    windows = _over(keys, window_dimensions, window_strides, padding, window_dilation)
    return c.at_first_maximum(xp, _dilated(xp, tangents, 0, padding, base_dilation), keys, windows)[0, ..., 0]


def _select_and_scatter_add(
    xp: Any, source: Any, x: Any, select_prim: Any, window_dimensions: Any, window_strides: Any, padding: Any
) -> Any:
    keys = _dilated(xp, _keys(x, select_prim), -np.inf, padding, 1)
    windows = _over(keys, window_dimensions, window_strides, padding, 1)
    scattered = c.to_first_maximum(xp, source[None, ..., None], keys, windows)[0, ..., 0]
    return c.padded(xp, scattered, 0, [(max(-before, 0), max(-after, 0), 0) for before, after in padding])


PRIMITIVES: dict[str, Callable[..., Any]] = {
    **{f"reduce_window_{name}": partial(_reduce_window, name) for name in ("sum", "max", "min")},
    "select_and_gather_add": _select_and_gather_add,
    "select_and_scatter_add": _select_and_scatter_add,
}
