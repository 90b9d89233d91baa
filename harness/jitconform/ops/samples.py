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
    """An input generator that draws in the cell's dtype, whatever that is."""

    for_gradients: Draw | None = None
    """Draws the inputs of gradient cells, which are finite and of modest size. None where `sample` will do."""
    small: Draw | None = None
    """For an elementwise op: draws a few hundred values, for the cells that compile it in other shapes."""
    replaceable: bool = False
    """Whether the op would take any other values in its place, so that a generated program may supply them."""
    restrict: Callable[[Array], Array] | None = None
    """For an elementwise op: maps any values to ones that the op is specified for, such as nonzero divisors."""


@dataclass(frozen=True)
class Sample:
    """Operands and options for one cell. Each sample costs a compile, so each covers many inputs."""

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
    """Those that promise neither an error nor a particular value. `"tf-gpu"` is TensorFlow on that device alone."""
    dtype: str | None = None
    """The dtype to test it in. None for the op's usual one."""
    keeps: Any = None
    """What a framework that tolerates it still has to return: nested lists, with None for each element that is open."""


def sample(*operands: Any, variant: str | None = None, **options: Any) -> list[Sample]:
    """One sample, in a list so that samples can be joined with `+`. Keywords are the op's options."""
    return [Sample(operands, options, variant)]


def with_fields(samples: Sequence[Sample], **fields: Any) -> list[Sample]:
    """Copy the samples with these fields changed."""
    return [replace(each, **fields) for each in samples]


def full_depth(samples: Sequence[Sample]) -> list[Sample]:
    """Copy the samples so that they run only at `--jit-depth=full`."""
    return with_fields(samples, depth=Depth.FULL)


def at_lengths(make: Callable[[int], list[Sample]], name: str = "length", most: int = max(LENGTHS)) -> list[Sample]:
    """Call `make` with each of `LENGTHS` up to `most`. Only the longest runs at the default depth."""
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
    keeps: Any = None,
    in_dtype: str | None = None,
    **options: Any,
) -> list[Invalid]:
    """One invalid input, in a list as for `sample`. See `Invalid` for the arguments."""
    return [Invalid(Sample(operands, options, variant), tuple(defined_in), tuple(tolerated_in), in_dtype, keeps)]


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


def normal(*shape: int, mean: float = 0, scale: float = 1) -> Operand:
    return operand(shape, lambda rng, dtype: rng.normal(mean, scale, shape).astype(dtype))


def shuffled(values: Array, dtype: str | None = None) -> Generator:
    """These values in a random order, in the cell's dtype unless one is given."""

    def draw(rng: np.random.Generator, dtype: DType) -> Array:
        return np.asarray(rng.permutation(values).astype(dtype))

    return Generator(values.shape, np.dtype(dtype), (), draw) if dtype else operand(values.shape, draw)


def tied(*shape: int) -> Operand:
    """A handful of values, so that most are repeated."""
    usual = ordinary(*shape)
    return replace(usual, sample=lambda rng, dtype: rng.integers(0, 4, shape).astype(dtype), for_gradients=usual.sample)


def with_specials(*shape: int) -> Operand:
    """Ordinary values, with one special value in each of the first rows. Gradients get the ordinary values alone."""

    def draw(rng: np.random.Generator, dtype: DType) -> Array:
        values = ordinary(*shape).sample(rng, dtype)
        if values.size:
            insert_specials(values.reshape(-1, shape[-1]))
        return values

    return replace(ordinary(*shape), sample=draw, for_gradients=ordinary(*shape).sample)


def row_specials(dtype: DType) -> Array:
    """NaN, the infinities and the zeros for floats; the ends of the range for integers; nothing for other dtypes."""
    if dtypes.is_float(dtype):
        return special_values(dtype)[:5]
    return np.sort(special_values(dtype))[[0, -1]] if dtypes.kind(dtype) == "integer" else np.zeros(0, dtype)


def insert_specials(rows: Array) -> int:
    """Write each special value in each column, one to a row, as far as the rows go. Returns how many were used."""
    specials = row_specials(rows.dtype)
    used = min(len(rows), len(specials) * rows.shape[1])
    for row in range(used):
        rows[row, row // len(specials)] = specials[row % len(specials)]
    return used
