"""The inputs that catalogue ops are tested on."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from jitconform.model import dtypes
from jitconform.model.dtypes import Array, DType
from jitconform.model.generators import Generator, floats, special_values

_KINDS = ("float", "integer")
_FLOAT32 = np.dtype(np.float32)


@dataclass(frozen=True)
class Sample:
    """Operands and options for one cell. Each sample costs a compile, so it is made rich."""

    operands: tuple[Any, ...]
    options: Mapping[str, Any] = field(default_factory=dict)
    variant: str | None = None


def sample(*operands: Any, variant: str | None = None, **options: Any) -> list[Sample]:
    return [Sample(operands, options, variant)]


def ordinary(*shape: int) -> Generator:
    """Values of modest size, with which no sum overflows."""

    def draw(rng: np.random.Generator, dtype: DType) -> Array:
        if dtypes.is_float(dtype):
            return floats(*shape).sample(rng, dtype)
        return rng.integers(-9, 10, shape).astype(dtype)

    return Generator(shape, _FLOAT32, _KINDS, draw)


def seasoned(*shape: int) -> Generator:
    """Ordinary values, where each of the first rows holds NaN, an infinity or a zero at another place."""

    def draw(rng: np.random.Generator, dtype: DType) -> Array:
        values = ordinary(*shape).sample(rng, dtype)
        if dtypes.is_float(dtype):
            rows = values.reshape(-1, shape[-1])
            for row, special in enumerate(np.repeat(special_values(dtype)[:5], shape[-1])[: len(rows)]):
                rows[row, row % shape[-1]] = special
        return values

    return Generator(shape, _FLOAT32, _KINDS, draw)


def elementwise(arity: int, size: int = 4096) -> list[Sample]:
    """Every pairing of special values, then ordinary values, then values from all over the range."""
    return sample(*(_operand(position, arity, size) for position in range(arity)))


def divisions() -> list[Sample]:
    """A zero divisor may raise, which would hide every other quotient: so once without, and once with."""
    dividend, divisor = elementwise(2)[0].operands

    def nonzero(rng: np.random.Generator, dtype: DType) -> Array:
        values: Array = divisor.sample(rng, dtype)
        return np.where(values == 0, 3, values)

    return sample(dividend, replace(divisor, sample=nonzero)) + sample(dividend, divisor, variant="by_zero")


def _operand(position: int, arity: int, size: int) -> Generator:
    def draw(rng: np.random.Generator, dtype: DType) -> Array:
        if arity == 1 and dtype.itemsize == 2:
            return np.arange(2**16, dtype=np.uint16).view(dtype)
        specials = np.meshgrid(*[special_values(dtype)] * arity)[position].ravel()
        anywhere = np.frombuffer(rng.bytes(size // 2 * dtype.itemsize), dtype)
        modest = rng.normal(0, 1, size // 2) * rng.choice([0.01, 1, 4, 30], size // 2)
        return np.concatenate([specials, modest.astype(dtype), anywhere])

    return Generator((size,), _FLOAT32, _KINDS, draw)
