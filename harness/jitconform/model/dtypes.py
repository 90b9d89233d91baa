"""What the harness knows about each dtype. NumPy's own predicates do not count bfloat16 as a float."""

from functools import cache
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from jitconform.model.errors import CaseError

Array: TypeAlias = NDArray[Any]
Mask: TypeAlias = NDArray[np.bool_]
DType: TypeAlias = np.dtype[Any]

FLOATS = ("float16", "bfloat16", "float32", "float64")
COMPLEX = ("complex64", "complex128")
INTEGERS = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
NAMES = (*FLOATS, *COMPLEX, *INTEGERS, "bool")
NARROW = ("float8_e4m3fn", "float8_e5m2", "int4", "uint4")
"""Dtypes that only casts are tested on."""
_CHUNK = 2**16
"""`same_bits` compares this many words at a time, since most arrays that differ do so in their first words."""
HAS_EXTENDED = bool(np.finfo(np.longdouble).eps < np.finfo(np.float64).eps)
"""True if NumPy has a float that is wider than float64. On Apple silicon it has none."""


def resolve(dtype: Any) -> DType:
    """Return the NumPy dtype for a name, or for a NumPy, TensorFlow or JAX dtype."""
    try:
        resolved: DType = np.dtype(getattr(dtype, "as_numpy_dtype", dtype))
    except TypeError:
        raise CaseError(f"{dtype!r} is not a dtype; choose from {', '.join(NAMES)}") from None
    return resolved


@cache
def name(dtype: DType) -> str:
    return "string" if kind(dtype) == "string" else dtype.name


@cache
def kind(dtype: DType) -> str:
    """Return "float", "complex", "integer", "bool" or "string"."""
    if dtype.kind in "SUOT":
        return "string"
    return next((k for k in ("float", "complex", "bool") if k in dtype.name), "integer")


def is_float(dtype: DType) -> bool:
    return kind(dtype) == "float"


def is_inexact(dtype: DType) -> bool:
    return kind(dtype) in ("float", "complex")


@cache
def is_64_bit(dtype: DType) -> bool:
    return dtype.name in ("float64", "complex128", "int64", "uint64")


@cache
def real(dtype: DType) -> DType:
    """Return the dtype of a complex number's real part. A float dtype is returned unchanged."""
    return resolve(ml_dtypes.finfo(dtype).dtype)


@cache
def bits(dtype: DType) -> int:
    return int(ml_dtypes.finfo(dtype).bits)


@cache
def eps(dtype: DType) -> float:
    return float(ml_dtypes.finfo(dtype).eps)


@cache
def tiny(dtype: DType) -> float:
    """Return the smallest normal number."""
    return float(ml_dtypes.finfo(dtype).tiny)


@cache
def largest(dtype: DType) -> float:
    return float(ml_dtypes.finfo(dtype).max)


@cache
def overflow_threshold(dtype: DType) -> np.floating[Any]:
    """Return the magnitude from which a result rounds to infinity.

    It is a `longdouble` only for 64-bit floats, because comparing with a `longdouble` is slow.
    """
    top = np.longdouble(largest(dtype)) if bits(dtype) == 64 else np.float64(largest(dtype))
    return type(top)(top + ulp(np.asarray(top), dtype) / 2)


@cache
def _top_binade(dtype: DType) -> float:
    return float(np.ldexp(0.5, np.frexp(largest(dtype))[1]))


def ulp(values: Array, dtype: DType) -> Array:
    """Return the spacing of `dtype` at each of `values`, which are held in a wider type."""
    magnitude = values if values.dtype.kind == "f" else np.abs(values) * 1.0
    if magnitude.dtype == np.float64:
        # Masking all but the exponent's bits gives the power of two several times faster than `frexp` does.
        power = np.asarray(np.asarray(magnitude).view(np.int64) & 0x7FF << 52).view(np.float64)
        np.maximum(power, tiny(dtype), out=power)
        np.minimum(power, _top_binade(dtype), out=power)
        return np.asarray(np.multiply(power, eps(dtype), out=power))
    magnitude = np.fmin(np.fmax(np.abs(magnitude), tiny(dtype)), largest(dtype))
    return np.asarray(np.ldexp(magnitude.dtype.type(eps(dtype)), np.frexp(magnitude)[1] - 1))


def same_bits(one: Array, other: Array) -> bool:
    if one.shape != other.shape:
        return False
    if kind(one.dtype) == "string":
        return bool((one == other).all())
    if one.itemsize != other.itemsize:
        return not one.size
    word = f"u{min(one.itemsize, 8)}"
    one, other = np.ravel(one).view(word), np.ravel(other).view(word)
    if one.size > _CHUNK and one.ctypes.data == other.ctypes.data:
        return True
    return all(np.array_equal(one[at : at + _CHUNK], other[at : at + _CHUNK]) for at in range(0, one.size, _CHUNK))


def can_widen(dtype: DType) -> bool:
    """Return whether the frameworks have a more precise dtype than `dtype`."""
    return is_inexact(dtype) and bits(dtype) < 64


@cache
def doubled(dtype: DType) -> DType:
    """Return float64 for a float dtype, complex128 for a complex dtype, and any other dtype unchanged."""
    return np.dtype({"float": np.float64, "complex": np.complex128}.get(kind(dtype), dtype))


def widen(values: Array, *, extended: bool = False) -> Array:
    """Cast real and complex floats to double precision, or to `longdouble` if `extended`. Leave others unchanged."""
    match kind(values.dtype):
        case "float":
            return values.astype(np.longdouble if extended else np.float64)
        case "complex":
            return values.astype(np.clongdouble if extended else np.complex128)
    return values


def flush(values: Array, dtype: DType, margin: Array | float = 0.0) -> Array:
    """Return `values` with the subnormals of `dtype` set to zero.

    The subnormals of float16 are kept: they are normal in float32, so no device flushes them.
    """
    if not is_inexact(dtype) or tiny(dtype) > tiny(np.dtype(np.float32)):
        return values
    if kind(values.dtype) == "complex":
        flushed = values.copy()
        flushed.real, flushed.imag = flush(values.real, dtype, margin), flush(values.imag, dtype, margin)
        return flushed
    return np.where(np.abs(values) < tiny(dtype) + margin, values * 0, values).astype(values.dtype)
