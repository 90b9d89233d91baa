"""Writing NumPy arrays as Python source that reproduces every bit."""

import base64
import textwrap
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from math import copysign, isfinite, isnan
from typing import Any

import numpy as np

from jitconform.model import dtypes
from jitconform.model.dtypes import Array, DType

LISTED = 64
"""The most elements that are written out as numbers."""
_CARRIED = 64_000
"""The size in bytes above which an array is saved in a file beside the script, where that is allowed."""


@dataclass(frozen=True)
class Literals:
    extended: Callable[[str], str]
    """Returns the source text for a dtype that NumPy lacks, such as bfloat16, given its name."""
    may_save: bool = False
    files: dict[str, Array] = field(default_factory=dict)
    """The large arrays that are to be saved beside the script, keyed by file name."""

    def dtype(self, dtype: DType) -> str:
        if dtypes.kind(dtype) == "string":
            return "object" if dtype.kind == "O" else repr(dtype.str)
        return f"np.{dtype.name}" if hasattr(np, dtype.name) else self.extended(dtype.name)

    def array(self, array: Array) -> str:
        dtype = self.dtype(array.dtype)
        if not array.size:
            return f"np.zeros({array.shape}, {dtype})"
        if dtypes.kind(array.dtype) == "string":
            return f"np.array({array.tolist()!r}, {dtype})"
        if array.size > 3 and not _unlike(array, array.flat[0]).any() and _survives(array.flat[:1]):
            return f"np.full({array.shape}, {number(array.flat[0])}, {dtype})"
        if self.may_save and array.nbytes > _CARRIED:
            self.files[name := f"array_{len(self.files) + 1}.npy"] = array
            # NumPy saves a dtype that it lacks as plain bytes.
            return f"np.load(Path(__file__).with_name({name!r}))" + f".view({dtype})" * (not dtype.startswith("np."))
        if array.size > LISTED:
            return f"np.frombuffer({packed(array.tobytes())}, {dtype}).reshape({array.shape})"
        if _survives(array):
            return f"np.array({_nested(array, number)}, {dtype})"
        # The array has a NaN with a payload, which no literal can express, so its bits are written in hex.
        words = array.reshape(-1).view(f"u{dtypes.real(array.dtype).itemsize}")
        return f"np.array({_nested(words, hex)}, np.{words.dtype}).view({dtype}).reshape({array.shape})"

    def assignment(self, name: str, array: Array) -> str:
        """Return statements that assign the array to `name`.

        A large array that has been shrunk has one value almost everywhere, so it is written as that value plus the
        exceptions.
        """
        if array.size > LISTED and dtypes.kind(array.dtype) != "string":
            for usual in array.flat[[0, array.size // 2, -1]]:
                if 0 < len(indices := np.flatnonzero(_unlike(array, usual))) <= 8:
                    filled, rest = self.array(np.full_like(array, usual)), self.array(array.flat[indices])
                    if filled.startswith("np.full"):
                        return f"{name} = {filled}\n{name}.flat[{indices.tolist()}] = {rest}"
        return f"{name} = {self.array(array)}"


def number(value: Any) -> str:
    """Return the shortest text that reads back as this NumPy or Python number, in the number's own dtype."""
    match dtypes.kind(np.asarray(value).dtype):
        case "complex":
            return f"complex({number(value.real)}, {number(value.imag)})"
        case "bool":
            return repr(bool(value))
        case "integer":
            return repr(int(value))
    if isfinite(short := _shortest(value)):
        return repr(short)
    return ("-" if copysign(1, short) < 0 else "") + ("np.nan" if isnan(short) else "np.inf")


def packed(data: bytes) -> str:
    """Return an expression that evaluates to `data`. The script must import `base64` and `zlib`."""
    lines = textwrap.wrap(base64.b64encode(zlib.compress(data)).decode(), 100)
    return "zlib.decompress(base64.b64decode(\n" + "".join(f'    "{line}"\n' for line in lines) + "))"


def _shortest(value: Any) -> float:
    with np.errstate(all="ignore"):
        exact = float(value)
        shorter = (float(f"{exact:.{digits}g}") for digits in range(1, 17))
        return next((x for x in shorter if np.asarray(x).astype(np.asarray(value).dtype) == value), exact)


def _survives(array: Array) -> bool:
    """Return whether literals keep every bit of the array: each NaN is what `np.nan` or `-np.nan` converts to."""
    if not dtypes.is_inexact(array.dtype):
        return True
    parts = np.ascontiguousarray(array).reshape(-1).view(dtypes.real(array.dtype))
    with np.errstate(all="ignore"):
        wide = parts.astype(np.float64)
        return (
            np.where(np.isnan(wide), np.copysign(np.nan, wide), wide).astype(parts.dtype).tobytes() == parts.tobytes()
        )


def _unlike(array: Array, value: Any) -> Array:
    octets = np.ascontiguousarray(array).reshape(-1).view(np.uint8).reshape(array.size, -1)
    return np.asarray((octets != np.array([value], array.dtype).view(np.uint8)).any(axis=1))


def _nested(array: Any, write: Callable[[Any], str]) -> str:
    return f"[{', '.join(_nested(row, write) for row in array)}]" if array.ndim else write(array[()])
