"""Fingerprints of arrays, by which two runs can be compared without keeping their values."""

import hashlib
from collections.abc import Iterable

import numpy as np

from jitconform.model import dtypes
from jitconform.model.dtypes import Array


def digest(arrays: Iterable[Array]) -> str:
    """Of dtypes, shapes and bits. All NaNs count as one, since devices differ in the sign and payload they give."""
    state = hashlib.sha256()
    for array in arrays:
        state.update(f"{dtypes.name(array.dtype)}{array.shape}".encode())
        state.update(repr(array.tolist()).encode() if dtypes.kind(array.dtype) == "string" else _bits(array))
    return state.hexdigest()[:16]


def _bits(array: Array) -> bytes:
    if dtypes.is_inexact(array.dtype):
        array = array.flatten().view(dtypes.real(array.dtype))
        array[np.isnan(array)] = np.nan
    return array.tobytes()
