"""Vector arithmetic on arrays that stand for a point, a direction, or the change in a function's results."""

from collections.abc import Sequence

import numpy as np

from jitconform.model import dtypes
from jitconform.model.dtypes import Array, DType, Mask
from jitconform.oracle.arithmetic import widened
from jitconform.oracle.band import typical

_BLOCK = 2**16
"""A large array is processed in blocks of this many elements."""


def direction_for(x: Array, rng: np.random.Generator) -> Array:
    """Draw a random direction for one array, in proportion to its elements. A non-finite element is not moved."""
    if x.size > _BLOCK and x.itemsize <= 4 and (direction := _in_float32(x, rng)) is not None:
        return direction
    wide = dtypes.widen(x)
    usual = typical(wide) or 1.0
    scale = np.nan_to_num(np.where(wide == 0, usual, np.abs(wide)), posinf=0)
    size = rng.random(x.shape, np.float32) * 2 - 1
    phase = np.exp(1j * np.pi * rng.random(x.shape)) if x.dtype.kind == "c" else 1
    return np.asarray(scale * (size + np.copysign(0.5, size)) * phase)


def _in_float32(x: Array, rng: np.random.Generator) -> Array | None:
    """Draw a large weight's direction in float32, to halve the memory. Return None near the ends of that range."""
    scale = np.abs(x.astype(np.float32, order="C"))
    if not 2.0**-40 < (usual := typical(scale.flat[:: x.size // _BLOCK | 1])) <= scale.max() < 2.0**60:
        return None
    for block in np.array_split(scale.reshape(-1), x.size // _BLOCK):
        size = rng.random(block.size, np.float32) * 2 - 1
        block[block == 0] = usual
        block *= size + np.copysign(np.float32(0.5), size)
    return np.asarray(scale)


def within(v: Array, mask: Mask) -> Array:
    """Return `v` with zeros outside the mask. A mask of one boolean costs no copy."""
    if np.ndim(mask):
        return np.asarray(v * mask)
    return v if mask else np.broadcast_to(np.zeros((), v.dtype), v.shape)


def moved_along(x: Array, v: Array, step: float, dtype: DType) -> Array:
    """Return `x + step * v`, widened for `dtype`."""
    moved = step * widened(v, dtype)
    moved += x if x.dtype == np.float32 else widened(x, dtype)
    return np.asarray(moved)


def dot(g: Array, v: Array) -> tuple[float, float]:
    """Return the sum of the terms of `g * v`, and their norm. Where `v` is zero, `g` need not be finite."""
    count = g.size // _BLOCK or 1
    blocks = zip(*(np.array_split(each.reshape(-1), count) for each in np.broadcast_arrays(g, v)), strict=True)
    total, sizes = 0.0, []
    for a, b in blocks:
        terms = a * b
        if terms.dtype == np.float64 and 1e-200 < (squares := terms @ terms) < np.inf:
            sizes.append(squares**0.5)
        else:
            sizes.append(norm([terms := np.where(b == 0, 0, terms)]))
        total += terms.sum().real
    return total, norm([np.array(sizes)])


def adjoint(x: Array) -> Array:
    return np.swapaxes(x, -1, -2).conj()


def is_hermitian(x: Array) -> bool:
    if x.ndim < 2 or x.shape[-1] != x.shape[-2] or x.shape[-1] < 2:
        return False
    wide = dtypes.widen(x)
    return bool(np.abs(wide - adjoint(wide)).max(initial=0) <= 2.0**-20 * np.abs(wide).max(initial=0))


def norm(arrays: Sequence[Array]) -> float:
    finite = [np.nan_to_num(np.abs(x), posinf=0) for x in arrays]
    top = max((float(x.max(initial=0)) for x in finite), default=0)
    return top * float(np.sqrt(sum(np.square(x / top).sum() for x in finite))) if top else 0.0


def real_numbers(arrays: Sequence[Array]) -> Array:
    parts = (np.stack([x.real, x.imag], -1) if x.dtype.kind == "c" else x for x in arrays)
    return np.concatenate([*map(np.ravel, parts), []])
