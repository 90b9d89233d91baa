"""Edits of the arrays: shorter axes, fewer axes, and simpler values."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from jitconform.diagnosis.reproducer import Proposal, Reproducer
from jitconform.diagnosis.scripts.literals import number
from jitconform.model import dtypes
from jitconform.model.dtypes import Array
from jitconform.model.result import Result
from jitconform.program.program import Form, Step

_ONE_BY_ONE = 12
"""The most elements that are simplified singly. More are simplified in blocks."""
_SIMPLEST = (0, 1, -1, 2, -2, 3)


def smaller(reproducer: Reproducer, result: Result) -> Iterator[Proposal]:
    arrays = reproducer.arrays
    lengths = sorted({length for array in arrays.values() for length in array.shape if length > 1}, reverse=True)
    # Axes of one length are usually tied to each other, and often to a constant or an option.
    for length in lengths:
        for kept in _selections(length, result.worst.index if result.worst else ()):
            yield partial(_all_axes, reproducer, length, kept, options_too=False)
            yield partial(_all_axes, reproducer, length, kept, options_too=True)
    for name, array in arrays.items():
        for axis, length in enumerate(array.shape):
            for kept in _selections(length, (), finest=length // 2):
                yield partial(_one, reproducer, name, array[(slice(None),) * axis + (kept,)])
    if any(1 in array.shape for array in arrays.values()):
        yield partial(reproducer.edited, reproducer.program, {name: np.squeeze(a) for name, a in arrays.items()})
    for name, array in arrays.items():
        for axis in (axis for axis, length in enumerate(array.shape) if length == 1):
            yield partial(_one, reproducer, name, np.squeeze(array, axis))


def plainer(reproducer: Reproducer, _: Result) -> Iterator[Proposal]:
    for name, array in reproducer.arrays.items():
        for values in plainer_arrays(array):
            yield partial(replace, reproducer, arrays={**reproducer.arrays, name: values})


def plainer_arrays(array: Array) -> Iterator[Array]:
    """Yield variants of the array. Each is strictly simpler, so shrinking terminates."""
    if dtypes.kind(array.dtype) == "string" or not array.size:
        return
    flat, size = array.reshape(-1), array.size
    if size > 1:
        yield from _filled(array, slice(None))
    if size > _ONE_BY_ONE:
        yield from _in_blocks(array)
        return
    for position, value in enumerate(flat):
        for simpler in _simpler(value):
            changed = flat.copy()
            changed[position] = simpler
            yield changed.reshape(array.shape)


def _filled(array: Array, part: slice) -> Iterator[Array]:
    """Yield the array with `part` set to zeros, and then to ones, where that is simpler. Zeros are the simplest."""
    flat = array.reshape(-1)
    zeros, ones = (flat[part].tobytes() == np.full_like(flat[part], fill).tobytes() for fill in (0, 1))
    for fill in () if zeros else (0,) if ones else (0, 1):
        changed = flat.copy()
        changed[part] = fill
        yield changed.reshape(array.shape)


def _in_blocks(array: Array) -> Iterator[Array]:
    """Yield the array with a half or a quarter of its remaining elements set to 0 or 1, and then rounded.

    Repeating this closes in on the few elements that matter.
    """
    flat = array.reshape(-1)
    with np.errstate(all="ignore"):
        rest = min((np.flatnonzero(flat != fill) for fill in (0, 1)), key=len)
        rounded = np.round(array.astype(np.float64)).astype(array.dtype) if dtypes.is_float(array.dtype) else array
    if rest.size:
        fill = 0 if (flat != 0).sum() == rest.size else 1
        for part in np.array_split(rest, min(rest.size, 2)) + np.array_split(rest, min(rest.size, 4)):
            for value in (fill,) if rest.size < flat.size else (0, 1):
                changed = flat.copy()
                changed[part] = value
                yield changed.reshape(array.shape)
    if rounded.tobytes() != array.tobytes():
        yield np.asarray(rounded)


def _simpler(value: Any) -> list[Any]:
    dtype = value.dtype
    wanted: list[Any] = list(_SIMPLEST)
    with np.errstate(all="ignore"):
        if dtypes.kind(dtype) == "complex":
            wanted += [complex(part, value.imag) for part in _simpler(value.real)]
            wanted += [complex(value.real, part) for part in _simpler(value.imag)]
        elif dtypes.kind(dtype) != "bool":
            rounded = [float(f"{float(value):.{digits}g}") for digits in (1, 2, 3, 5)]
            wanted += [*([np.rint(float(value))] if abs(float(value)) < 1e6 else []), *rounded, float(value)]
        candidates = [np.asarray(each).astype(dtype)[()] for each in wanted]
    simpler = {each.tobytes(): each for each in candidates if _complexity(each) < _complexity(value)}
    return sorted(simpler.values(), key=_complexity)


def _complexity(value: Any) -> tuple[Any, ...]:
    """Return a sort key. Fewer digits are simpler; then whole numbers, small numbers and positive numbers."""
    if dtypes.kind(value.dtype) == "complex":
        return tuple(a + b for a, b in zip(_complexity(value.real), _complexity(value.imag), strict=True))
    text = number(value)
    # A NaN with a payload cannot be written as a number.
    odd = value != value and value.tobytes() != np.asarray(np.nan).astype(value.dtype).tobytes()
    size = abs(float(value)) if "n" not in text else 0
    return odd, len(text.lstrip("-")) if text[0] not in "FT" else 0, size % 1 != 0, size, text.startswith("-")


def _selections(length: int, hints: tuple[int, ...], finest: int = 1) -> Iterator[slice]:
    """Yield slices to keep of an axis: the wrong element alone, then ever smaller cuts from either end.

    The shrinking cuts find the threshold of a fault that needs a minimum length.
    """
    if length > 1:
        yield from (slice(at, at + 1) for at in dict.fromkeys([*hints, 0]) if at < length)
    cut = length // 2
    while cut >= max(finest, 1):
        yield from (slice(length - cut), slice(cut, None))
        cut //= 2


def _one(reproducer: Reproducer, name: str, array: Array) -> Reproducer:
    return reproducer.edited(reproducer.program, {**reproducer.arrays, name: np.array(array)})


def _all_axes(reproducer: Reproducer, length: int, kept: slice, *, options_too: bool) -> Reproducer:
    def cut(array: Array) -> Array:
        return np.array(array[tuple(kept if size == length else slice(None) for size in array.shape)])

    def change(step: Step) -> Step:
        if step.op is Form.CONSTANT:
            return replace(step, options={"value": cut(step.options["value"])})
        resized = _mapped(step.options, lambda n: len(range(length)[kept]) if n == length else n)
        return replace(step, options=resized) if options_too else step

    program = reproducer.program and reproducer.program.rewritten(change)
    return reproducer.edited(program, {name: cut(array) for name, array in reproducer.arrays.items()})


def _mapped(option: Any, change: Callable[[int], int]) -> Any:
    if isinstance(option, dict):
        return {key: item if "ax" in key else _mapped(item, change) for key, item in option.items()}
    if type(option) in (tuple, list):
        return type(option)(_mapped(item, change) for item in option)
    return change(option) if type(option) is int else option
