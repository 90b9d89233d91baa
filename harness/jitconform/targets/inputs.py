"""From a signature and the user's wishes to arrays and generators that the function accepts."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from math import prod
from pathlib import Path
from typing import Any, TypeAlias, TypeVar
from zipfile import BadZipFile

import numpy as np

from jitconform.model import dtypes, generators
from jitconform.model.dtypes import Array, DType
from jitconform.model.errors import InputError
from jitconform.model.generators import Generator
from jitconform.model.run import Raised, Returned, Run
from jitconform.model.wording import suggestion
from jitconform.targets.target import Wishes

T = TypeVar("T")
Runner: TypeAlias = Callable[[Sequence[Array]], Run]
"""Calls the function eagerly."""

LABELS = "labels"
"""In a file of inputs, the array that a training step is to predict."""
_OPEN_SIZES = (generators.OPEN_SIZE, 32, 96, 224)
"""Tried in turn for the open axes but the first, since a network that pools needs room."""
_LARGE_EXAMPLE, _SMALL_BATCH = 10_000, 2
_BEYOND_ANY_TABLE = 2**24
_USUAL_INTEGERS = 100


class Unsuitable(Exception):
    """A function cannot be called in this framework, at least with these inputs."""


@dataclass(frozen=True)
class Input:
    name: str
    shape: tuple[int | None, ...] | None = None
    dtype: DType | None = None
    range: tuple[float, float] | None = None
    holds_ids: bool = False
    """Its values are whole numbers, whatever its dtype."""
    array: Array | None = None

    def drawn(self, size: int = generators.OPEN_SIZE) -> Array | Generator:
        if self.array is not None:
            return self.array
        assert self.shape is not None
        shape = [size if each is None else each for each in self.shape]
        if self.shape[:1] == (None,) and len(shape) > 1:
            shape[0] = generators.OPEN_SIZE
        dtype, (low, high) = self.dtype or np.dtype(np.float32), self.range or (None, None)
        if dtypes.kind(dtype) == "string":
            return np.full(shape, b"a few words", object)
        if dtypes.kind(dtype) == "bool":
            made = generators.booleans(*shape)
        elif dtypes.is_inexact(dtype) and not self.holds_ids:
            made = generators.floats(*shape, low=low, high=high, dtype=dtype)
        else:
            made = _whole_numbers(shape, dtype, int(low or 0), _USUAL_INTEGERS if high is None else int(high))
        return replace(made, open_axes=tuple(axis for axis, each in enumerate(self.shape) if each is None))

    def __str__(self) -> str:
        shape = ", ".join("?" if size is None else str(size) for size in self.shape or ())
        within = f" from {self.range[0]:g} to {self.range[1] - self.holds_ids:g}" if self.range else ""
        return f"{self.name} {self.dtype or 'float32'}[{shape}]{within}{' as given' * (self.array is not None)}"


def _whole_numbers(shape: Sequence[int], dtype: DType, low: int, high: int) -> Generator:
    ids = generators.integers(*shape, low=low, high=high, dtype=np.int64 if dtypes.is_inexact(dtype) else dtype)
    return replace(ids, default=dtype, sample=lambda rng, _: ids.sample(rng, ids.default).astype(dtype))


def settled(inputs: Sequence[Input], wishes: Wishes, run: Runner) -> tuple[list[Array | Generator], str]:
    """What to pass for each input, and that in words. Raises `Unsuitable` if the function takes none of it."""
    inputs = _as_wished(inputs, wishes)
    sizes = _OPEN_SIZES if any(None in (each.shape or ())[1:] for each in inputs) else _OPEN_SIZES[:1]
    for size, filling in ((size, filling) for size in sizes for filling in (1, 0)):
        arrays = [_probe(each, size, filling) for each in inputs]
        if not isinstance(ended := run(arrays), Raised):
            break
    else:
        raise Unsuitable(f"on {'; '.join(map(str, inputs)) or 'no arguments'} it raises {ended}")
    inputs = [_with_ids(each, arrays, at, run) for at, each in enumerate(inputs)]
    drawn = [each.drawn(size) for each in inputs]
    if any(prod(each.shape[1:]) > _LARGE_EXAMPLE for each in drawn):
        drawn = [_in_a_small_batch(given, each) for given, each in zip(drawn, inputs, strict=True)]
    return drawn, "; ".join(map(str, inputs))


def _in_a_small_batch(drawn: Array | Generator, spec: Input) -> Array | Generator:
    if spec.array is not None or not spec.shape or spec.shape[0] is not None:
        return drawn
    small = replace(spec, shape=(_SMALL_BATCH, *drawn.shape[1:])).drawn()
    return (
        replace(small, open_axes=drawn.open_axes)
        if isinstance(small, Generator) and isinstance(drawn, Generator)
        else small
    )


def _probe(spec: Input, size: int, filling: int) -> Array:
    """An array of the input's shape. Integers with no range are all `filling`, which any table is likely to have."""
    drawn = spec.drawn(size)
    if not isinstance(drawn, Generator):
        return drawn
    if spec.range is None and (dtypes.kind(drawn.default) == "integer" or not filling):
        return np.full(drawn.shape, filling, drawn.default)
    return drawn.sample(np.random.default_rng(0), drawn.default)


def _with_ids(spec: Input, arrays: Sequence[Array], at: int, run: Runner) -> Input:
    """An input that indexes a table gets the table's range, which is found by bisection.

    Past the end of a table all ids end alike: in an error, in NaN, or in one and the same row. A mask does so past 0.
    """
    dtype = arrays[at].dtype
    is_integer = dtypes.kind(dtype) == "integer"
    if spec.array is not None or not (is_integer or dtypes.is_float(dtype)):
        return spec
    if spec.range or not arrays[at].ndim:
        return replace(
            spec, holds_ids=is_integer, range=spec.range or ((1, generators.OPEN_SIZE) if is_integer else None)
        )

    @cache
    def ending(value: float) -> bytes | None:
        """None for an error, or a result that is not finite."""
        ended = run([*arrays[:at], np.full_like(arrays[at], value), *arrays[at + 1 :]])
        results = ended.arrays.values() if isinstance(ended, Returned) else None
        if results is None or any(dtypes.is_inexact(each.dtype) and not np.isfinite(each).all() for each in results):
            return None
        return b"".join(each.tobytes() for each in results)

    low, high = 0, int(min(_BEYOND_ANY_TABLE, np.iinfo(dtype).max if is_integer else 2 / dtypes.eps(dtype)))
    if not is_integer and (ending(1) != ending(1.25) or ending(0) == ending(1) or ending(0) is None):
        return spec
    if (beyond := ending(high)) != ending(high - 1) or beyond == ending(0):
        most = 2 if "mask" in spec.name.lower() else min(high + 1, 256) if dtype.itemsize == 1 else _USUAL_INTEGERS
        return replace(spec, holds_ids=True, range=(0, most)) if is_integer else spec
    while high - low > 1:
        low, high = (low, middle) if ending(middle := (low + high) // 2) == beyond else (middle, high)
    # A float that merely saturates, as in a clip, has come this far too.
    if not is_integer and beyond is not None:
        return spec
    return replace(spec, holds_ids=True, range=(0, high + (beyond is not None)))


def _as_wished(inputs: Sequence[Input], wishes: Wishes) -> list[Input]:
    names = [each.name for each in inputs]
    shapes, ranges = _by_input("--shape", wishes.shapes, names), _by_input("--range", wishes.ranges, names)
    kinds, arrays = _by_input("--dtype", wishes.dtypes, names), _arrays(wishes.file, names)
    found = []
    for each in inputs:
        array, dtype = arrays.get(each.name), dtypes.resolve(kinds[each.name]) if each.name in kinds else each.dtype
        shape = shapes.get(each.name, each.shape) if array is None else array.shape
        if shape is None:
            raise InputError(
                f"the shape of {each.name} is not known; give --shape {each.name}=8,16 or --inputs FILE.npz"
            )
        if not _fits(shape, each.shape):
            raise InputError(f"{replace(each, shape=shape)} does not fit the signature's {each}")
        array = None if array is None else _converted(each.name, array, dtype)
        found.append(
            Input(each.name, shape, dtype if array is None else array.dtype, ranges.get(each.name), array=array)
        )
    return found


def _converted(name: str, array: Array, dtype: DType | None) -> Array:
    """Give a user's array its input's dtype. Raises `InputError` where that would make it another input."""
    is_text = dtypes.kind(array.dtype) == "string"
    if dtype is None:
        dtype = np.dtype(np.float32) if is_text else array.dtype
    if is_text != (dtypes.kind(dtype) == "string"):
        raise InputError(f"--inputs: {name} takes {dtypes.name(dtype)}, and not {dtypes.name(array.dtype)}")
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        converted = array.astype(dtype)
    may_round = is_text or dtype.kind == "c" or (dtypes.is_float(dtype) and array.dtype.kind != "c")
    if not may_round and (changed := converted != array).any():
        raise InputError(f"--inputs: {name} takes {dtype}, which cannot hold its value {array[changed].flat[0]}")
    return converted


def _fits(shape: Sequence[int | None], wanted: Sequence[int | None] | None) -> bool:
    pairs = zip(shape, wanted or (), strict=False)
    return wanted is None or (len(shape) == len(wanted) and all(size in (None, own) for own, size in pairs))


def _by_input(option: str, given: Sequence[tuple[str | None, T]], names: Sequence[str]) -> dict[str, T]:
    """Values without a name go to the inputs in order."""
    unnamed = [value for name, value in given if name is None]
    if len(unnamed) > len(names):
        raise InputError(f"{option} is given {len(unnamed)} times, but the inputs are: {', '.join(names) or 'none'}")
    for name in (name for name, _ in given if name is not None and name not in names):
        raise InputError(f"{option}: there is no input {name!r}; {suggestion(name, names)}")
    return dict(zip(names, unnamed, strict=False)) | {name: value for name, value in given if name}


def arrays_in(file: Path | None) -> dict[str, Array]:
    if file is None:
        return {}
    try:
        with file.open("rb") as stream, np.lib.npyio.NpzFile(stream) as arrays:
            return dict(arrays)
    except (OSError, ValueError, EOFError, BadZipFile) as error:
        raise InputError(f"{file} cannot be read as an .npz of arrays: {error}") from None


def _arrays(file: Path | None, names: Sequence[str]) -> Mapping[str, Any]:
    """By name, or in order if none of the file's names is an input's."""
    arrays = {key: array for key, array in arrays_in(file).items() if key != LABELS or key in names}
    if len(arrays) == len(names) and not arrays.keys() & set(names):
        return dict(zip(names, arrays.values(), strict=True))
    return _by_input(str(file), list(arrays.items()), names)
