"""Input generators: a shape and a distribution, drawn afresh for each dtype and seed."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import ml_dtypes
import numpy as np

from jitconform.model import dtypes
from jitconform.model.dtypes import Array, DType
from jitconform.model.errors import CaseError

Shape = tuple[int, ...]

OPEN_SIZE = 8
"""The length that is drawn for an axis of size None. The function is then also called with that axis shortened."""


@dataclass(frozen=True)
class Generator:
    """A placeholder among a case's arguments, which is sampled to an array for each dtype and seed."""

    shape: Shape
    default: DType
    follows: tuple[str, ...]
    """The kinds of dtype, such as "float", for which the generator draws the cell's dtype in place of `default`."""
    sample: Callable[[np.random.Generator, DType], Array]
    open_axes: tuple[int, ...] = field(default=(), kw_only=True)
    """The axes whose size was given as None."""

    def dtype(self, tested: DType) -> DType:
        return tested if dtypes.kind(tested) in self.follows else self.default


def floats(
    *shape: int | None,
    scale: float = 1.0,
    low: float | None = None,
    high: float | None = None,
    special: bool = False,
    dtype: Any = None,
) -> Generator:
    """Draw floats in the cell's dtype, or always in `dtype`.

    They are normal with deviation `scale`; uniform between `low` and `high` if both are given;
    and half-normal beyond a single bound. A bound itself is never drawn, so `low=0` means
    positive. With `special`, a quarter are NaN, infinities, zeros and the ends of the range.
    For a size of None, the function is called with several sizes, including 1.
    """
    size, open_axes = _shape("floats", shape)
    if low is not None and high is not None and not low < high:
        raise CaseError(f"floats: low ({low}) must be below high ({high})")
    if special and (low is not None or high is not None):
        raise CaseError("floats: special values do not respect low and high; give one or the other")

    def sample(rng: np.random.Generator, dtype: DType) -> Array:
        if dtypes.kind(dtype) == "complex":
            values = np.empty(size, dtype)
            values.real, values.imag = (sample(rng, dtypes.real(dtype)) for _ in range(2))
            return values
        values = _ordinary(rng, size, scale, low, high).astype(dtype)
        if special:
            count = -(-values.size // 4)
            positions = rng.choice(values.size, count, replace=False)
            values.flat[positions] = np.resize(special_values(dtype), count)
            return values
        return _strictly_between(values, low, high)

    return _fixed(
        "floats", Generator(size, np.dtype("float32"), ("float", "complex"), sample, open_axes=open_axes), dtype
    )


def integers(*shape: int | None, low: int = 0, high: int = 100, dtype: Any = None) -> Generator:
    """Draw integers from `low` up to but excluding `high`; int32 unless the cell tests an integer dtype."""
    size, open_axes = _shape("integers", shape)
    if not low < high:
        raise CaseError(f"integers: low ({low}) must be below high ({high})")

    def sample(rng: np.random.Generator, dtype: DType) -> Array:
        limits = ml_dtypes.iinfo(dtype)
        if low < limits.min or high - 1 > limits.max:
            raise CaseError(f"integers: {low} to {high - 1} does not fit in {dtype}")
        return rng.integers(low, high, size, np.uint64 if dtype == np.uint64 else np.int64).astype(dtype)

    return _fixed("integers", Generator(size, np.dtype("int32"), ("integer",), sample, open_axes=open_axes), dtype)


def booleans(*shape: int | None, p: float = 0.5) -> Generator:
    """Draw booleans that are true with probability `p`."""
    size, open_axes = _shape("booleans", shape)
    if not 0 <= p <= 1:
        raise CaseError(f"booleans: p is a probability, not {p}")
    return Generator(size, np.dtype(bool), (), lambda rng, _: np.asarray(rng.random(size) < p), open_axes=open_axes)


def special_values(dtype: DType) -> Array:
    """Return the values on which implementations most often disagree, starting with the most revealing."""
    if not dtypes.is_float(dtype):
        limits = ml_dtypes.iinfo(dtype)
        wanted = (0, 1, -1, 2, -2, 7, -7, limits.max, limits.max - 1, limits.min, limits.min + 1)
        return np.array(list(dict.fromkeys(v for v in wanted if v >= limits.min)), dtype)
    tiny = dtypes.tiny(dtype)
    magnitudes = [np.inf, 0.0, 1.0, tiny * 1.5, dtypes.largest(dtype), tiny / 4, 0.5, 2.0, 2.5, 3.0]
    return np.array([np.nan, *(signed for m in magnitudes for signed in (-m, m))]).astype(dtype)


def _ordinary(rng: np.random.Generator, shape: Shape, scale: float, low: float | None, high: float | None) -> Array:
    if low is not None and high is not None:
        return rng.uniform(low, high, shape)
    values = rng.normal(0, scale, shape)
    if low is not None:
        return np.asarray(low + np.abs(values))
    return values if high is None else np.asarray(high - np.abs(values))


def _strictly_between(values: Array, low: float | None, high: float | None) -> Array:
    """Move back inside the bounds any value that rounding to a narrow dtype has put on a bound or past it."""
    wide = values.astype(np.float64)
    for bound, inward in ((low, 1), (high, -1)):
        if bound is not None:
            step = np.maximum(dtypes.ulp(wide, values.dtype), dtypes.tiny(values.dtype))
            wide = np.where((wide - bound) * inward <= 0, wide + inward * step, wide)
    return wide.astype(values.dtype)


def _shape(caller: str, sizes: tuple[Any, ...]) -> tuple[Shape, tuple[int, ...]]:
    """Return the shape to draw, and the axes whose size was given as None."""
    if len(sizes) == 1 and isinstance(sizes[0], tuple | list):
        sizes = tuple(sizes[0])
    if not all(size is None or (isinstance(size, int | np.integer) and size >= 0) for size in sizes):
        raise CaseError(f"{caller}: a shape is made of non-negative integers and None, not {sizes}")
    shape = tuple(OPEN_SIZE if size is None else operator.index(size) for size in sizes)
    return shape, tuple(axis for axis, size in enumerate(sizes) if size is None)


def _fixed(caller: str, generator: Generator, dtype: Any) -> Generator:
    """Return a generator that draws `dtype` in every cell, or `generator` itself if `dtype` is None."""
    if dtype is None:
        return generator
    fixed = dtypes.resolve(dtype)
    if dtypes.kind(fixed) not in generator.follows:
        raise CaseError(f"{caller} cannot draw {fixed}")
    return replace(generator, default=fixed, follows=())
