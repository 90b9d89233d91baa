"""Indexing, contractions, windows and decompositions, written in the catalogue's ops for both importers.

Throughout, `places` is a NumPy array of indices into a flattened array. A negative index means "out of range".
"""

from collections.abc import Callable, Sequence
from functools import reduce
from math import prod
from typing import Any

import numpy as np

from jitconform.model import dtypes
from jitconform.model.dtypes import Array
from jitconform.ops.matrices import xp_adjoint
from jitconform.ops.windows import Windows
from jitconform.oracle.importing import Importer, Unmapped


def reshaped(xp: Importer, x: Any, shape: Sequence[int]) -> Any:
    return x if x.shape == tuple(shape) else xp.reshape(x, tuple(shape))


def permuted(xp: Importer, x: Any, axes: Sequence[int]) -> Any:
    return x if list(axes) == list(range(x.ndim)) else xp.permute_dims(x, tuple(axes))


def cast(xp: Importer, x: Any, dtype: Any) -> Any:
    return x if x.dtype == dtype else xp.astype(x, dtype)


def filled(xp: Importer, shape: Sequence[int], value: Any, dtype: Any) -> Any:
    """Return a broadcast scalar, which unlike `xp.full` takes no memory."""
    return xp.broadcast_to(xp.asarray(value, dtype), tuple(shape))


def flat(xp: Importer, x: Any) -> Any:
    return reshaped(xp, x, [x.size])


def positions(shape: Sequence[int]) -> Array:
    """Return an array of this shape that holds each element's flat index."""
    return np.arange(prod(shape)).reshape(shape)


def picked(xp: Importer, x: Any, places: Array, fill: Any = 0) -> Any:
    """Return the elements of `x` at the flat indices `places`, and `fill` where an index is negative."""
    if not x.size:
        return filled(xp, places.shape, fill, x.dtype)
    taken = xp.take(flat(xp, x), xp.asarray(np.asarray(places)))
    return xp.where(np.asarray(places >= 0), taken, xp.asarray(fill, x.dtype)) if (places < 0).any() else taken


def rearranged(xp: Importer, move: Callable[..., Array], *arrays: Any, fill: Any = 0) -> Any:
    """Apply `move`, a NumPy function that only copies elements, to the arrays. Any zeros that it adds become `fill`."""
    starts = np.cumsum([1, *(x.size for x in arrays)])
    places = move(*(start + positions(x.shape) for start, x in zip(starts, arrays, strict=False)))
    joined = xp.concat([flat(xp, x) for x in arrays]) if len(arrays) > 1 else arrays[0]
    return picked(xp, joined, np.asarray(places) - 1, fill)


def scattered(xp: Importer, how: str, x: Any, places: Array, updates: Any) -> Any:
    """Return `x` with the updates combined into it at the flat indices `places`, by the op `index_{how}`.

    An update with a negative index is dropped.
    """
    updates = xp.broadcast_to(updates, places.shape) if updates.shape != places.shape else updates
    if how == "subtract":
        how, updates = "add", -updates
    combine = getattr(xp, f"index_{how}")
    return reshaped(xp, combine(flat(xp, x), xp.asarray(places.ravel()), flat(xp, updates)), x.shape)


def window(shape: Sequence[int], starts: Sequence[Any], sizes: Sequence[int]) -> tuple[slice, ...]:
    """Return the slices of a dynamic slice. As in XLA, each start is clamped so that the slice fits in the array."""
    firsts = (min(max(int(start), 0), n - size) for start, n, size in zip(starts, shape, sizes, strict=True))
    return tuple(slice(first, first + size) for first, size in zip(firsts, sizes, strict=True))


def with_slice(xp: Importer, x: Any, update: Any, starts: Sequence[Any]) -> Any:
    return scattered(xp, "update", x, positions(x.shape)[window(x.shape, starts, update.shape)], update)


def padded(xp: Importer, x: Any, value: Any, widths: Sequence[Sequence[int]]) -> Any:
    """Pad as StableHLO does. Each axis has a width before, after and between its elements. A negative width crops."""
    if not np.any(widths):
        return x
    inside = xp.interior_pad(filled(xp, x.shape, True, bool), widths)
    return xp.where(inside, xp.interior_pad(x, widths), value)


def contracted(xp: Importer, a: Any, b: Any, summed: Sequence[Sequence[int]], batch: Sequence[Sequence[int]]) -> Any:
    """Compute StableHLO's `dot_general` as one matrix product.

    The result has the batch axes, then the remaining axes of `a`, then the remaining axes of `b`.
    """
    free = [[n for n in range(x.ndim) if n not in (*s, *t)] for x, s, t in zip((a, b), summed, batch, strict=True)]

    def grouped(x: Any, *groups: Sequence[int]) -> Any:
        sizes = [prod(x.shape[axis] for axis in group) for group in groups]
        return reshaped(xp, permuted(xp, x, [axis for group in groups for axis in group]), sizes[not groups[0] :])

    product = xp.matmul(grouped(a, batch[0], free[0], summed[0]), grouped(b, batch[1], summed[1], free[1]))
    return reshaped(xp, product, [*(a.shape[n] for n in (*batch[0], *free[0])), *(b.shape[n] for n in free[1])])


def summed_up(values: Sequence[Any]) -> Any:
    return reduce(lambda total, value: total + value, values)


def first_maximum(xp: Importer, x: Any, windows: Windows) -> Any:
    """Return a mask that is true, in each window, at the first element that has the window's largest value."""
    taps = np.arange(windows.taps, dtype=np.int32)[:, None]
    return xp.argmax(xp.gathered(x, windows, -np.inf), -2)[..., None, :] == taps


def to_first_maximum(xp: Importer, g: Any, x: Any, windows: Windows) -> Any:
    """Return the gradient of a max pool of `x`, for the cotangent `g`."""
    return xp.overlaid(xp.where(first_maximum(xp, x, windows), g[..., None, :], 0), windows)


def at_first_maximum(xp: Importer, t: Any, x: Any, windows: Windows) -> Any:
    """Return the JVP of a max pool of `x`, for the tangent `t`."""
    return xp.sum(xp.where(first_maximum(xp, x, windows), xp.gathered(t, windows, 0), 0), -2)


def hermitian(xp: Importer, a: Any, *, lower: bool = True) -> Any:
    """Return the Hermitian matrix that one triangle of `a` defines, perturbed by a decomposition's backward error."""
    is_read = np.tri(a.shape[-1], dtype=bool) if lower else np.tri(a.shape[-1], dtype=bool).T
    perturbed = xp.perturbed(xp.where(is_read, a, xp_adjoint(xp, a)))
    if not dtypes.is_float(a.dtype):
        # The imaginary part of the diagonal is never read.
        perturbed = xp.where(np.eye(a.shape[-1], dtype=bool), xp.astype(xp.real(perturbed), a.dtype), perturbed)
    return xp.where(is_read, perturbed, xp_adjoint(xp, perturbed))


def solved_triangular(xp: Importer, a: Any, b: Any, *, lower: bool, unit_diagonal: bool = False) -> Any:
    triangle = (xp.tril if lower else xp.triu)(a)
    if unit_diagonal:
        triangle = xp.where(np.eye(a.shape[-1], dtype=bool), 1, triangle)
    return xp.solve_triangular(xp.perturbed(triangle), b, lower)


def transformed(xp: Importer, kind: str, x: Any, lengths: Sequence[int]) -> Any:
    """Compute the Fourier transform `kind`, such as "irfft", over the last axes. `x` is already cut to `lengths`."""
    if len(lengths) == 1:
        return xp.irfft(x, lengths[0]) if kind == "irfft" else getattr(xp, kind)(x)
    if kind == "irfft" and lengths[-1] % 2:
        raise Unmapped
    return getattr(xp, f"{kind}n")(x, len(lengths))


def polygamma(xp: Importer, orders: Any, x: Any) -> Any:
    """Compute polygamma in one step for each distinct order, since the catalogue's op takes the order as an option."""
    wanted, x = xp.known(orders).astype(float), xp.broadcast_to(x, np.broadcast_shapes(orders.shape, x.shape))
    distinct = np.unique(wanted)
    if not distinct.size or (distinct < 0).any() or (distinct % 1 != 0).any():
        raise Unmapped
    values = [xp.polygamma(x, int(n)) if n else xp.digamma(x) for n in distinct]
    for n, value in zip(distinct[1:], values[1:], strict=True):
        values[0] = xp.where(np.asarray(wanted == n), value, values[0])
    return values[0]
