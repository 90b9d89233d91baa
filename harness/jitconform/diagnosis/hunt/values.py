"""The shapes, dtypes and values that generated programs are given."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import inf, nan
from typing import TypeVar

import numpy as np

from jitconform.model import dtypes
from jitconform.model.dtypes import Array, DType
from jitconform.model.generators import Shape, special_values

T = TypeVar("T")

DTYPES = {"float32": 12, "int32": 3, "bfloat16": 2, "float16": 2, "float64": 2, "complex64": 1.5, "bool": 0.5}
DTYPES |= dict.fromkeys(("int8", "int16", "int64", "uint8", "uint32", "uint64"), 0.5)
_THRESHOLDS = (8, 16, 32, 64, 128, 256, 1024, 4096, 16384, 32768)
"""Lengths at which compilers start to vectorise, tile, call a library or split among threads."""
_IDENTITIES = (0, 0, 1, 1, -1, 2, 2, -2, 3, 4, 8)
_FRACTIONS = (-0.0, 0.5, -0.5, 0.1, 1e-3, 1e4, inf, -inf, nan)


@dataclass(frozen=True)
class Dice:
    rng: np.random.Generator
    ordinary: bool
    """Whether all values are finite and modest."""

    def chance(self, probability: float) -> bool:
        return bool(self.rng.random() < probability)

    def between(self, low: int, high: int) -> int:
        """Both ends included."""
        return int(self.rng.integers(low, high + 1))

    def pick(self, choices: Sequence[T]) -> T:
        return choices[self.between(0, len(choices) - 1)]

    def weighted(self, weights: Mapping[T, float]) -> T:
        shares = np.array(list(weights.values()), float)
        return list(weights)[int(self.rng.choice(len(shares), p=shares / shares.sum()))]

    def dtype(self) -> DType:
        return dtypes.resolve(self.weighted(DTYPES))

    def shape(self) -> Shape:
        sizes = [self.between(2, 9) if self.chance(0.9) else 1 for _ in range(self.weighted({1: 3, 2: 5, 3: 2}))]
        long = self.pick(_THRESHOLDS) + self.between(-1, 1) if self.chance(0.2) else self.between(9, 40)
        if long > 1000:
            sizes = [min(size, 3 if long < 5000 else 2) for size in sizes[:2]]
        sizes[self.between(0, len(sizes) - 1)] = long
        return tuple(sizes)

    def array(self, shape: Shape, dtype: DType) -> Array:
        """Ordinary values, with whole numbers among them, and unless they are ordinary special ones too."""
        rng = self.rng
        if dtypes.kind(dtype) == "bool":
            return np.asarray(rng.random(shape) < 0.5)
        if dtypes.kind(dtype) == "complex":
            values = np.empty(shape, dtype)
            values.real, values.imag = (Dice(rng, ordinary=True).array(shape, dtypes.real(dtype)) for _ in range(2))
            return values
        whole = rng.integers(-4, 5, shape)
        drawn: Array
        if dtypes.is_float(dtype):
            drawn = rng.normal(0, 1, shape) * rng.choice([0.1, 1, 1, 4] if self.ordinary else [1e-3, 1, 4, 40], shape)
        else:
            drawn = rng.integers(-100, 101, shape)
        values = np.where(rng.random(shape) < 0.25, whole, drawn).astype(dtype)
        if self.ordinary:
            return values
        # Subnormals are left to the catalogue: in a program, which of them are flushed is anyone's guess.
        specials = special_values(dtype)
        specials = specials[(dtypes.flush(specials, dtype) != 0) | (specials == 0)]
        return np.where(rng.random(shape) < 0.2, rng.choice(specials, shape), values).astype(dtype)

    def constant(self, shape: Shape, dtype: DType) -> Array:
        """Mostly one of the numbers that a simplifier has a rule for."""
        if self.chance(0.12):
            return self.array(shape, dtype)
        value: float = self.pick(_IDENTITIES)
        if dtypes.is_float(dtype) and self.chance(0.35):
            value = self.pick(_FRACTIONS[:-3] if self.ordinary else _FRACTIONS)
        elif dtypes.kind(dtype) == "integer" and self.chance(0.25):
            return np.asarray(self.rng.choice(special_values(dtype)))
        return np.full(shape if self.chance(0.15) else (), value).astype(dtype)
