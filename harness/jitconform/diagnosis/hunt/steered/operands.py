"""The operands of an exact program's moves: small whole numbers, earlier values made to fit, and indices."""

from math import prod
from typing import Any

import numpy as np

from jitconform.diagnosis.hunt.builder import LARGEST, Builder
from jitconform.diagnosis.hunt.steered.variants import Variant
from jitconform.diagnosis.hunt.values import Dice
from jitconform.model import dtypes
from jitconform.model.dtypes import Array, DType
from jitconform.model.errors import CaseError
from jitconform.model.generators import Shape
from jitconform.program.namespace import Value

_DTYPES = {"float32": 10, "int32": 5, "bfloat16": 1, "float16": 0.5, "int8": 1, "uint8": 0.7, "uint32": 0.7}
_INDEX_DTYPES = {"int32": 10, "int8": 1, "uint8": 1.5, "int16": 0.5, "uint32": 0.5}
_ON_A_LONG_AXIS = {"int32": 3, "int8": 2, "uint8": 3, "int16": 1, "uint16": 1}
"""The index dtypes for an axis that is too long for some of them, where a compiler's bounds can wrap around."""
_CONSTANTS = (0, 0, 1, 1, -1, 2, -2, 3, 4)
_LARGE_SIZES = (1, 2, 3, 5, 8, 16, 17, 32, 33, 64, 100, 129, 257, 1024, 4097, 32769)


class Operands(Builder):
    def __init__(self, dice: Dice, variant: Variant) -> None:
        super().__init__(dice)
        self.variant = variant

    def first(self, _: None) -> Value:
        shape, variant = self._first_shape(), self.variant
        if variant.is_differentiated and prod(shape) < 1000:
            # The values are distinct, since a tie leaves the gradient of a maximum open.
            return self.given(self.dice.rng.permutation(prod(shape)).reshape(shape).astype(np.float32) - 20.5)
        if variant.is_differentiated or (variant.is_large and self.dice.chance(0.5)):
            return self.given(self.array(shape, dtypes.resolve("float32")))
        if not variant.is_selected:
            return self.given(self.array(shape, self.dtype()))
        mask = self.dice.rng.permutation(shape[0] + self.dice.between(1, 4)) < shape[0]
        rows = self.array((len(mask), *shape[1:]), self.dtype())
        selected: Value = self.xp.compress(self.given(rows), self.given(mask), shape[0])
        return selected

    def _first_shape(self) -> Shape:
        """Most shapes are small. Some have an axis at a length where compilers change their method."""
        dice = self.dice
        while self.variant.is_large:
            shape = tuple(dice.pick(_LARGE_SIZES) for _ in range(dice.between(2, 4)))
            if LARGEST // 20 < prod(shape) <= LARGEST:
                return shape
        small = tuple(dice.between(1, 8) for _ in range(dice.weighted({1: 2, 2: 5, 3: 3, 4: 1})))
        if self.variant.is_folded or self.variant.is_selected or dice.chance(0.6):
            return small
        return dice.shape() if dice.chance(0.7) else (dice.between(129, 300), *small[1:2])

    def given(self, array: Array) -> Value:
        return self.constant(array) if self.variant.is_folded else super().given(array)

    def returned(self, x: Value) -> Value:
        """Return `x` as a result. One that is folded is added to an argument, since a program needs one."""
        return x + super().given(np.zeros((), x.dtype)) if self.variant.is_folded else x

    def dtype(self) -> DType:
        return dtypes.resolve(self.dice.weighted(_DTYPES))

    def axis(self, x: Value) -> int:
        return self.dice.between(0, x.ndim - 1)

    def array(self, shape: Shape, dtype: DType) -> Array:
        if prod(shape) > LARGEST:
            raise CaseError("too large")
        most = 3 if dtype.itemsize < 4 else 9
        return np.asarray(self.dice.rng.integers(-most * (dtype.kind != "u"), most + 1, shape)).astype(dtype)

    def passed(self, array: Array) -> Value:
        """Return the array as an argument or as a constant. The compiler can reason only about a constant."""
        return self.given(array) if self.dice.chance(0.5) else self.constant(array)

    def partner(self, x: Value) -> Value:
        """Return an operand that broadcasts to `x`."""
        if self.dice.chance(0.3):
            return self.constant(np.asarray(self.dice.pick(_CONSTANTS)).astype(x.dtype))
        narrowed = tuple(size if self.dice.chance(0.5) else 1 for size in x.shape)
        return self.like(x, narrowed if self.dice.chance(0.25) else x.shape)

    def like(self, x: Value, shape: Shape) -> Value:
        match self.dice.weighted({"itself": 3, "earlier": 3, "new": 3, "constant": 1, "filled": 1}):
            case "itself":
                return self.fitted(x, shape)
            case "earlier":
                earlier = self.dice.pick([*self.pool[-5:], x])
                return self.fitted(earlier if earlier.dtype == x.dtype else earlier.astype(x.dtype.name), shape)
            case "new":
                return self.given(self.array(shape, x.dtype))
            case "constant":
                return self.constant(self.array(shape, x.dtype))
        one = np.asarray(self.dice.pick(_CONSTANTS)).astype(x.dtype)
        filled: Value = self.xp.broadcast_to(self.passed(one), shape)
        return filled

    def fitted(self, x: Value, shape: Shape) -> Value:
        """Bring `x` to a shape, by as few slices, broadcasts and pads as will do."""
        if x.shape == shape:
            return x
        if prod(shape) > LARGEST:
            raise CaseError("too large")
        made: Any = x
        if x.size == prod(shape):
            made = x.T if x.ndim == 2 and x.shape[::-1] == shape else x.reshape(shape)
        if (extra := made.ndim - len(shape)) > 0:
            made = made[tuple(self.dice.between(0, size - 1) for size in made.shape[:extra])]
        elif extra:
            made = made[(None,) * -extra]
        if any(own > size for own, size in zip(made.shape, shape, strict=True)):
            starts = (self.dice.between(0, max(own - size, 0)) for own, size in zip(made.shape, shape, strict=True))
            made = made[tuple(slice(start, start + size) for start, size in zip(starts, shape, strict=True))]
        lacking = [(size - own) * (own > 1) for own, size in zip(made.shape, shape, strict=True)]
        if any(lacking):
            made = self.xp.pad(made, tuple((before := self.dice.between(0, n), n - before) for n in lacking))
        fitting: Value = made if made.shape == shape else self.xp.broadcast_to(made, shape)
        return fitting

    def start(self, last: int) -> Value:
        """Return where a window starts, which is up to `last` unless it sticks out."""
        dtype = self._index_dtype(last + 1)
        furthest = min(last, int(np.iinfo(dtype).max))
        start = furthest if self.dice.chance(0.2) else self.dice.between(0, furthest)
        if self.dice.chance(0.3) and not (self.variant.is_differentiated or self.variant.is_selected):
            start, self.is_in_range = self.dice.pick((-2, -1, last + 1, last + 3, last + 200)), False
        if self.dice.chance(0.75):
            return self._as_index(np.asarray(start), dtype)
        shift = self.dice.between(-3, 3)
        shifted: Value = self.given(np.asarray(start - shift, np.int32)) + shift
        return shifted

    def indices(self, count: int, size: int, *, are_distinct: bool = False) -> Value:
        """Return `count` indices below `size`. Compilers have rewrites for those that are evenly spaced."""
        dice, dtype = self.dice, self._index_dtype(size)
        # On a long axis a narrow dtype reaches only the first positions.
        size = min(size, int(np.iinfo(dtype).max) + 1)
        stride = dice.pick((1, 1, -1, 2) if are_distinct else (1, 1, -1, 2, 0))
        positions = dice.between(0, size - 1) + stride * np.arange(count)
        if dice.chance(0.15):
            self.is_in_range &= bool(positions.min() >= 0 and positions.max() < size)
        elif dice.chance(0.5) and abs(stride) * (count - 1) < size:
            positions = positions - positions.min() + dice.between(0, size - 1 - abs(stride) * (count - 1))
        else:
            positions = dice.rng.choice(size, count, replace=not are_distinct)
        return self._as_index(positions, dtype)

    def _index_dtype(self, positions: int) -> str:
        return self.dice.weighted(_ON_A_LONG_AXIS if positions > 128 else _INDEX_DTYPES)

    def _as_index(self, positions: Array, dtype: str) -> Value:
        """Pass the positions in this dtype, or as int32 if it does not hold them."""
        narrowed = positions.astype(dtype)
        return self.passed(narrowed if (narrowed == positions).all() else positions.astype(np.int32))
