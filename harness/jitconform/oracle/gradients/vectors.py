"""A list of arrays as one vector: a point, a direction, or the change in a function's results."""

from collections.abc import Sequence

import numpy as np

from jitconform.model import dtypes
from jitconform.model.dtypes import Array
from jitconform.oracle.band import typical


def direction_for(x: Array, rng: np.random.Generator) -> Array:
    """A direction for one array. An element that is not finite is not moved."""
    wide = dtypes.widen(x)
    usual = typical(wide) or 1.0
    scale = np.nan_to_num(np.where(wide == 0, usual, np.abs(wide)), posinf=0)
    size = rng.random(x.shape, np.float32) * 2 - 1
    phase = np.exp(1j * np.pi * rng.random(x.shape)) if x.dtype.kind == "c" else 1
    return np.asarray(scale * (size + np.copysign(0.5, size)) * phase)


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
