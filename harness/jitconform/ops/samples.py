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
"""Lengths just past the powers of two at which compilers vectorise, tile and split among threads."""


@dataclass(frozen=True)
class Operand(Generator):
    """An input generator that draws in the cell's dtype, whatever that is."""

    for_gradients: Draw | None = None
    """The draw for gradient cells, whose values are finite and of modest size. If None, `sample` is used."""
    small: Draw | None = None
    """The draw of a few hundred values, for the cells that compile an elementwise op in other shapes."""
    replaceable: bool = False
    """True if the op accepts any values for this operand, so that a generated program may supply its own."""
    restrict: Callable[[Array], Array] | None = None
    """A function that maps any values to values that an elementwise op is specified for, such as nonzero divisors."""


@dataclass(frozen=True)
class Sample:
    """Operands and options for one cell. Each sample costs a compile, so each covers many inputs."""

    operands: tuple[Any, ...]
    options: Mapping[str, Any] = field(default_factory=dict)
    variant: str | None = None
    depth: Depth = Depth.DEFAULT
    elementwise: bool = False
    """True if the operands are vectors of one length, which can all be sliced and reshaped in the same way."""
    every_dtype: bool = False
    """If true, the sample runs in all of the op's dtypes, as the first sample does, and not just in a few."""
    in_16_bits: bool = True
    """False if the op's budget for these operands would exceed their result in 16 bits, so that nothing is judged."""
    gradients: bool = True


@dataclass(frozen=True)
class Invalid:
    """Operands or options that the op does not accept. A framework must raise, unless it is named here."""

    sample: Sample
    defined_in: tuple[str, ...] = ()
    """The frameworks whose documented result for this input is what the reference returns."""
    tolerated_in: tuple[str, ...] = ()
    """The frameworks that promise neither an error nor a particular value. `"tf-gpu"` is TensorFlow on a GPU only."""
    dtype: str | None = None
    """The dtype to test the input in. None means the op's usual dtype."""
    keeps: Any = None
    """The result that a framework in `tolerated_in` must still return, as nested lists. None marks an element that may
    have any value."""


def sample(*operands: Any, variant: str | None = None, **options: Any) -> list[Sample]:
    """Return one sample in a list, so that samples can be joined with `+`. Keywords are the op's options."""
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
    """Return one invalid input in a list, as `sample` does. See `Invalid` for the arguments."""
    return [Invalid(Sample(operands, options, variant), tuple(defined_in), tuple(tolerated_in), in_dtype, keeps)]


def operand(shape: Shape, draw: Draw, for_gradients: Draw | None = None, small: Draw | None = None) -> Operand:
    return Operand(shape, np.dtype(np.float32), ("float", "complex", "integer", "bool"), draw, for_gradients, small)


def fixed(values: Any) -> Operand:
    """Draw exactly these values, in the cell's dtype."""
    return operand(np.shape(values), lambda _, dtype: np.asarray(values).astype(dtype))


def indices(*shape: int, high: int, low: int = 0) -> Generator:
    return integers(*shape, low=low, high=high, dtype="int32")


def ordinary(*shape: int) -> Operand:
    """Draw values of modest size, with which no float sum overflows."""

    def draw(rng: np.random.Generator, dtype: DType) -> Array:
        if dtypes.is_inexact(dtype):
            return floats(*shape).sample(rng, dtype)
        low, high = {"b": (0, 2), "u": (0, 19)}.get(dtype.kind, (-9, 10))
        return np.asarray(rng.integers(low, high, shape)).astype(dtype)

    return replace(operand(shape, draw), replaceable=True)


def normal(*shape: int, mean: float = 0, scale: float = 1) -> Operand:
    return operand(shape, lambda rng, dtype: rng.normal(mean, scale, shape).astype(dtype))


def shuffled(values: Array, dtype: str | None = None) -> Generator:
    """Draw these values in a random order, in the cell's dtype unless `dtype` is given."""

    def draw(rng: np.random.Generator, dtype: DType) -> Array:
        return np.asarray(rng.permutation(values).astype(dtype))

    return Generator(values.shape, np.dtype(dtype), (), draw) if dtype else operand(values.shape, draw)


def tied(*shape: int) -> Operand:
    """Draw from 0, 1, 2 and 3, so that most values are repeated. Gradient cells get ordinary values."""
    usual = ordinary(*shape)
    return replace(usual, sample=lambda rng, dtype: rng.integers(0, 4, shape).astype(dtype), for_gradients=usual.sample)


def with_specials(*shape: int) -> Operand:
    """Draw ordinary values, with one special value in each of the first rows. Gradient cells get no special values."""

    def draw(rng: np.random.Generator, dtype: DType) -> Array:
        values = ordinary(*shape).sample(rng, dtype)
        if values.size:
            insert_specials(values.reshape(-1, shape[-1]))
        return values

    return replace(ordinary(*shape), sample=draw, for_gradients=ordinary(*shape).sample)


def row_specials(dtype: DType) -> Array:
    """Return NaN, the infinities and the zeros for floats, the ends of the range for integers, and else nothing."""
    if dtypes.is_float(dtype):
        return special_values(dtype)[:5]
    return np.sort(special_values(dtype))[[0, -1]] if dtypes.kind(dtype) == "integer" else np.zeros(0, dtype)


def insert_specials(rows: Array) -> int:
    """Write each special value into each column, one to a row, as far as the rows go. Return the number written."""
    specials = row_specials(rows.dtype)
    used = min(len(rows), len(specials) * rows.shape[1])
    for row in range(used):
        rows[row, row // len(specials)] = specials[row % len(specials)]
    return used
