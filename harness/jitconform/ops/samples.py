"""The inputs that catalogue ops are tested on."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from jitconform.model import dtypes
from jitconform.model.depth import Depth
from jitconform.model.dtypes import Array, DType
from jitconform.model.generators import Generator, Shape, floats, integers, special_values

Draw = Callable[[np.random.Generator, DType], Array]

LENGTHS = (1, 17, 257, 4097, 32769)
"""Just past the powers of two at which compilers vectorise, tile and split among threads."""


@dataclass(frozen=True)
class Operand(Generator):
    """A generator in the cell's dtype, whatever that is."""

    for_gradients: Draw | None = None
    """Finite values of modest size, for gradients. None where the usual ones are."""
    small: Draw | None = None
    """For an elementwise op: a few hundred of the most telling values, for presentations."""
    replaceable: bool = False
    """Whether the op would take any other values in its place, so that a generated program may supply them."""
    restrict: Callable[[Array], Array] | None = None
    """For an elementwise op: what keeps its draws to the values that the op is specified for."""


@dataclass(frozen=True)
class Sample:
    """Operands and options for one cell. Each sample costs a compile, so it is made rich."""

    operands: tuple[Any, ...]
    options: Mapping[str, Any] = field(default_factory=dict)
    variant: str | None = None
    depth: Depth = Depth.DEFAULT
    elementwise: bool = False
    """The operands are vectors of one length, which can be cut and reshaped alike."""
    every_dtype: bool = False
    """Whether it runs in all of the op's dtypes, as the first sample does, and not just in a few."""
    gradients: bool = True


@dataclass(frozen=True)
class Invalid:
    """Operands or options that the op does not accept. A framework must raise, unless it is named here."""

    sample: Sample
    defined_in: tuple[str, ...] = ()
    """The frameworks that document the reference's answer for them."""
    tolerated_in: tuple[str, ...] = ()
    """Those that promise neither an error nor a particular value."""
    dtype: str | None = None
    """None for the op's usual one."""


def sample(*operands: Any, variant: str | None = None, **options: Any) -> list[Sample]:
    return [Sample(operands, options, variant)]


def with_fields(samples: Sequence[Sample], **fields: Any) -> list[Sample]:
    return [replace(each, **fields) for each in samples]


def full_depth(samples: Sequence[Sample]) -> list[Sample]:
    return with_fields(samples, depth=Depth.FULL)


def at_lengths(make: Callable[[int], list[Sample]], name: str = "length", most: int = max(LENGTHS)) -> list[Sample]:
    """A sample at each of the lengths up to `most`. The longest runs at the default depth."""
    lengths = [n for n in LENGTHS if n <= most]
    return [
        replace(each, variant=f"{name}_{n}", depth=Depth.DEFAULT if n == lengths[-1] else Depth.FULL, gradients=False)
        for n in lengths
        for each in make(n)
    ]


def invalid(
    variant: str,
    *operands: Any,
    defined_in: Sequence[str] = (),
    tolerated_in: Sequence[str] = (),
    in_dtype: str | None = None,
    **options: Any,
) -> list[Invalid]:
    return [Invalid(Sample(operands, options, variant), tuple(defined_in), tuple(tolerated_in), in_dtype)]


def operand(shape: Shape, draw: Draw, for_gradients: Draw | None = None, small: Draw | None = None) -> Operand:
    return Operand(shape, np.dtype(np.float32), ("float", "complex", "integer", "bool"), draw, for_gradients, small)


def fixed(values: Any) -> Operand:
    """These values, in the cell's dtype."""
    return operand(np.shape(values), lambda _, dtype: np.asarray(values).astype(dtype))


def indices(*shape: int, high: int, low: int = 0) -> Generator:
    return integers(*shape, low=low, high=high, dtype="int32")


def ordinary(*shape: int) -> Operand:
    """Values of modest size, with which no float sum overflows."""

    def draw(rng: np.random.Generator, dtype: DType) -> Array:
        if dtypes.is_inexact(dtype):
            return floats(*shape).sample(rng, dtype)
        low, high = {"b": (0, 2), "u": (0, 19)}.get(dtype.kind, (-9, 10))
        return np.asarray(rng.integers(low, high, shape)).astype(dtype)

    return replace(operand(shape, draw), replaceable=True)


def tied(*shape: int) -> Operand:
    """A handful of values, so that most are repeated."""
    usual = ordinary(*shape)
    return replace(usual, sample=lambda rng, dtype: rng.integers(0, 4, shape).astype(dtype), for_gradients=usual.sample)


def with_specials(*shape: int) -> Operand:
    """Ordinary values, where each of the first rows holds one special value, each time at another place.

    For floats those are NaN, the infinities and the zeros; for integers, the ends of the range.
    """

    def draw(rng: np.random.Generator, dtype: DType) -> Array:
        values = ordinary(*shape).sample(rng, dtype)
        if not values.size or dtypes.kind(dtype) not in ("float", "integer"):
            return values
        specials = special_values(dtype)[:5] if dtypes.is_float(dtype) else np.sort(special_values(dtype))[[0, -1]]
        rows = values.reshape(-1, shape[-1])
        for row in range(min(len(rows), len(specials) * shape[-1])):
            rows[row, row // len(specials)] = specials[row % len(specials)]
        return values

    return replace(ordinary(*shape), sample=draw, for_gradients=ordinary(*shape).sample)
