"""From a signature and the user's overrides to arrays that the function accepts."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Self, TypeAlias, TypeVar

import numpy as np

from jitconform.model import dtypes, generators
from jitconform.model.dtypes import Array, DType
from jitconform.model.errors import InputError
from jitconform.model.findings import ModelInputs
from jitconform.model.run import Raised, Run
from jitconform.model.wording import suggestion
from jitconform.targets import ids, input_files
from jitconform.targets.input_files import Given
from jitconform.targets.target import InputOverrides

T = TypeVar("T")
Shape: TypeAlias = tuple[int | None, ...]

_OPEN_SIZES = (generators.OPEN_SIZE, 32, 96, 224)
"""These are tried in turn for each unknown size after the batch, since a network that pools needs a large input."""
_LARGE_EXAMPLE, _SMALL_BATCH = 10_000, 2
_USUAL_INTEGERS = 100


class Unsuitable(Exception):
    """A function cannot be called in this framework, at least with these inputs."""


@dataclass(frozen=True)
class Input:
    name: str
    shape: Shape | None = None
    """None stands for a size that is varied."""
    dtype: DType | None = None
    is_ragged: bool = False
    signature: Shape | None = None
    """The shape that the model declares, which `--shape` may have narrowed."""
    range: tuple[float, float] | None = None
    holds_ids: bool = False
    """Its values are whole numbers, whatever its dtype."""
    table: int | None = None
    """How many ids there are, if it indexes a table."""
    array: Array | None = None
    """For a ragged input this holds the values of all rows."""
    row_splits: Array | None = None
    is_given: bool = False

    @property
    def arrays(self) -> list[Array]:
        """Its arrays, in the order in which TensorFlow takes a ragged tensor apart."""
        return [each for each in (self.array, self.row_splits) if each is not None]

    @property
    def values(self) -> Array:
        assert self.array is not None
        return self.array

    @property
    def open_axes(self) -> list[int]:
        return [axis for axis, size in enumerate(self.shape or ()) if size is None]

    def drawn(self, rng: np.random.Generator, batch: int, size: int) -> Self:
        """Return the input with an array. `batch` is for its first axis if that is open, and `size` for the others."""
        if self.is_given:
            return self
        assert self.shape is not None
        shape = [(size if axis else batch) if each is None else each for axis, each in enumerate(self.shape)]
        splits = None
        if self.is_ragged:
            splits = np.cumsum([0, *rng.integers(1, shape[1] + 1, shape[0])])
            shape[:2] = [splits[-1]]
        return replace(self, array=self._sample(rng, shape), row_splits=splits)

    def _sample(self, rng: np.random.Generator, shape: Sequence[int]) -> Array:
        dtype, (low, high) = self.dtype or np.dtype(np.float32), self.range or (None, None)
        if dtypes.kind(dtype) == "string":
            return np.full(shape, b"a few words", object)
        if dtypes.kind(dtype) == "bool":
            return generators.booleans(*shape).sample(rng, dtype)
        if dtypes.is_inexact(dtype) and not self.holds_ids:
            return generators.floats(*shape, low=low, high=high).sample(rng, dtype)
        low, high = int(low or 0), _USUAL_INTEGERS if high is None else int(high)
        whole = np.dtype(np.int64) if dtypes.is_inexact(dtype) else dtype
        array = generators.integers(*shape, low=low, high=high).sample(rng, whole).astype(dtype)
        return ids.with_repeats_and_ends(array, low, high) if self.table else array

    def __str__(self) -> str:
        sizes = self.values.shape if self.is_given and not self.is_ragged else self.shape or ()
        shape = ", ".join("?" if size is None else str(size) for size in sizes)
        within = f" from {self.range[0]:g} to {self.range[1] - self.holds_ids:g}" if self.range else ""
        kind = "ragged " * self.is_ragged + ("float32" if self.dtype is None else dtypes.name(self.dtype))
        return f"{self.name} {kind}[{shape}]{' as given' if self.is_given else within}"


Runner: TypeAlias = Callable[[Sequence[Input]], Run]
"""Calls the function eagerly."""


def settled(inputs: Sequence[Input], overrides: InputOverrides, run: Runner, seed: int = 0) -> list[Input]:
    """Return the inputs, each with an array. Raises `Unsuitable` if the function takes none that were tried."""
    inputs = _overridden(inputs, overrides)
    sizes = _OPEN_SIZES if any(any(each.open_axes) and not each.is_given for each in inputs) else _OPEN_SIZES[:1]
    failures = []
    for size, filling in ((size, filling) for size in sizes for filling in (1, 0)):
        batch = _batch(inputs, size)
        probes = [_probe(each, batch, size, filling) for each in inputs]
        if not isinstance(ended := run(probes), Raised):
            break
        failures.append(ended)
    else:
        # At a larger size it may raise for another reason, such as a position past its table.
        size_of = f", with {sizes[0]} for ?," * (len(sizes) > 1)
        raise Unsuitable(f"on {described(inputs) or 'no arguments'}{size_of} it raises {failures[0]}")
    inputs = [_with_ids(each, probes, at, run) for at, each in enumerate(inputs)]
    return [each.drawn(np.random.default_rng([seed, at]), batch, size) for at, each in enumerate(inputs)]


def described(inputs: Sequence[Input]) -> str:
    return "; ".join(map(str, inputs))


def summarised(inputs: Sequence[Input], function: str = "") -> ModelInputs:
    return ModelInputs(described(inputs) or "none", tuple(each.name for each in inputs if not each.is_given), function)


def _batch(inputs: Sequence[Input], size: int) -> int:
    """Inputs that are drawn get the batch of one that is given."""
    for each in (each for each in inputs if each.is_given and 0 in each.open_axes):
        return len(each.values) if each.row_splits is None else len(each.row_splits) - 1
    largest = max((prod(n or size for n in (each.shape or ())[1:]) for each in inputs), default=0)
    return _SMALL_BATCH if largest > _LARGE_EXAMPLE else generators.OPEN_SIZE


def _probe(spec: Input, batch: int, size: int, filling: int) -> Input:
    """Draw an input for a first call. Integers with no range are all `filling`, an id that any table should have."""
    drawn = spec.drawn(np.random.default_rng(0), batch, size)
    kind = dtypes.kind(drawn.values.dtype)
    if spec.is_given or spec.range or kind == "string" or (filling and kind != "integer"):
        return drawn
    return replace(drawn, array=np.full_like(drawn.values, filling))


def _with_ids(spec: Input, probes: Sequence[Input], at: int, run: Runner) -> Input:
    """An input that indexes a table gets the table's range. Other integers get a range that most uses take."""
    array = probes[at].values
    is_integer = dtypes.kind(array.dtype) == "integer"
    if not (is_integer or dtypes.is_float(array.dtype)) or not array.size:
        return spec
    if not array.ndim:
        return replace(spec, holds_ids=True, range=spec.range or (1, generators.OPEN_SIZE)) if is_integer else spec
    if spec.range and not is_integer:
        return spec

    def filled_with(value: float) -> Run:
        return run([*probes[:at], replace(probes[at], array=np.full_like(array, value)), *probes[at + 1 :]])

    is_mask = "mask" in spec.name.lower()
    if size := ids.table_size(array.dtype, filled_with):
        return replace(spec, holds_ids=True, range=spec.range or (0, size), table=None if is_mask else size)
    if not (is_integer or (is_mask and not spec.is_given)):
        return spec
    most = 2 if is_mask else int(np.iinfo(array.dtype).max) + 1 if array.dtype.itemsize == 1 else _USUAL_INTEGERS
    return replace(spec, holds_ids=True, range=spec.range or (None if spec.is_given else (0, most)))


def _overridden(inputs: Sequence[Input], overrides: InputOverrides) -> list[Input]:
    names = [each.name for each in inputs]
    shapes, ranges = _by_input("--shape", overrides.shapes, names), _by_input("--range", overrides.ranges, names)
    kinds = _by_input("--dtype", overrides.dtypes, names)
    given = list(input_files.read(overrides.file).inputs(names).items())
    arrays = _by_input(str(overrides.file), given, names, ". Call a training step's targets labels, or labels.OUTPUT")
    found = []
    for each in inputs:
        dtype = dtypes.resolve(kinds[each.name]) if each.name in kinds else each.dtype
        changed = replace(each, dtype=dtype, signature=each.signature or each.shape, range=ranges.get(each.name))
        if each.name in arrays:
            changed = holding(changed, arrays[each.name])
        elif each.name in shapes:
            _require_fit(changed := replace(changed, shape=shapes[each.name]), shapes[each.name], each)
        if changed.shape is None:
            advice = f"give --shape {each.name}=8,16 or --inputs FILE.npz, or inputs= in check_backends"
            raise InputError(f"the shape of {each.name} is not known; {advice}")
        found.append(changed)
    return found


def holding(spec: Input, given: Given) -> Input:
    """Return the input with a user's array. Raises `InputError` if that does not fit it."""
    array, is_ragged = _converted(spec.name, given.values, spec.dtype), given.row_splits is not None
    if spec.is_ragged and not is_ragged:
        raise InputError(f"{spec.name} is ragged, so give the arrays {spec.name}.values and {spec.name}.row_splits")
    shape = (None, None, *array.shape[1:]) if is_ragged else array.shape
    held = replace(spec, dtype=array.dtype, array=array, row_splits=given.row_splits, is_ragged=is_ragged)
    _require_fit(replace(held, shape=shape), given.shape, spec)
    return replace(held, shape=shape if spec.shape is None else spec.shape, is_given=True)


def _require_fit(changed: Input, shape: Shape, declared: Input) -> None:
    wanted = declared.shape
    pairs = zip(shape, wanted or (), strict=False)
    if wanted is not None and not (len(shape) == len(wanted) and all(size in (None, own) for own, size in pairs)):
        raise InputError(f"{changed} does not fit the signature's {declared}")


def _converted(name: str, array: Array, dtype: DType | None) -> Array:
    """Give a user's array its input's dtype. Raises `InputError` where that would make it another input."""
    is_text = dtypes.kind(array.dtype) == "string"
    if dtype is None:
        dtype = np.dtype(np.float32) if is_text else array.dtype
    if is_text != (dtypes.kind(dtype) == "string"):
        raise InputError(f"the input {name} takes {dtypes.name(dtype)}, and not {dtypes.name(array.dtype)}")
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        converted = array.astype(dtype)
    may_round = is_text or dtype.kind == "c" or (dtypes.is_float(dtype) and array.dtype.kind != "c")
    if not may_round and (changed := converted != array).any():
        raise InputError(f"the input {name} takes {dtype}, which cannot hold its value {array[changed].flat[0]}")
    return converted


def _by_input(option: str, given: Sequence[tuple[str | None, T]], names: Sequence[str], hint: str = "") -> dict[str, T]:
    """Return an option's values by input. Those without a name go to the inputs in order."""
    unnamed = [value for name, value in given if name is None]
    if len(unnamed) > len(names):
        raise InputError(f"{option} is given {len(unnamed)} times, but the inputs are: {', '.join(names) or 'none'}")
    for name in (name for name, _ in given if name is not None and name not in names):
        raise InputError(f"{option}: there is no input {name!r}; {suggestion(name, names)}{hint}".replace("?.", "?"))
    return dict(zip(names, unnamed, strict=False)) | {name: value for name, value in given if name}
