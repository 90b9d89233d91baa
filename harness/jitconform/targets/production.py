"""The data that production sends to a model, made from one batch of its inputs."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from jitconform.model import dtypes
from jitconform.model.case import Function
from jitconform.model.dtypes import Array
from jitconform.model.usage import Usage, Variation
from jitconform.targets import ids
from jitconform.targets.inputs import Input

_BOTH = ("values", "gradients")
_LARGE = 100
"""Normal values times this are as large as pixels that nobody has scaled."""
Change = Callable[[Input], Input | None]
"""Returns None for an input that it leaves alone."""


def for_inference(inputs: Sequence[Input], opened: Function | None = None) -> Usage:
    """Return the further calls of inference. `opened` is the model as a `tf.function` with unknown sizes."""
    edges = {
        "one id repeated": _last_id_throughout,
        "a row that is all padding": _padded,
        "rows that are partly padding": _partly_padded,
        "zeros": _zeros,
        "large values": _large,
    }
    data = (_varied(words, inputs, change) for words, change in edges.items())
    valid = (*for_training(inputs).valid, *data, *_other_sizes(inputs, opened))
    return Usage(list(filter(None, valid)), list(_invalid(inputs)))


def for_training(inputs: Sequence[Input]) -> Usage:
    """Return a call that adds repeats and the table's first and last id to a user's ids. Drawn ids have those."""

    def change(x: Input) -> Input | None:
        if not (x.is_given and x.table and x.range):
            return None
        return replace(x, array=ids.with_repeats_and_ends(x.values, *map(int, x.range)))

    repeats = _varied("repeated ids, including the table's first and last", inputs, change)
    return Usage([replace(repeats, checks=_BOTH)] if repeats else [])


def _varied(words: str, inputs: Sequence[Input], change: Change) -> Variation | None:
    """Return the call with `change` applied to each input, or None if that changes nothing."""
    before, after = _arrays(inputs), _arrays([change(each) or each for each in inputs])
    return None if all(map(dtypes.same_bits, before, after)) else Variation(words, after)


def _arrays(inputs: Sequence[Input]) -> list[Array]:
    return [array for each in inputs for array in each.arrays]


def _last_id_throughout(x: Input) -> Input | None:
    return replace(x, array=np.full_like(x.values, x.range[1] - 1)) if x.table and x.range else None


def _padded(x: Input) -> Input | None:
    """The first row of each input of ids and of each mask is 0. A ragged one is empty."""
    if x.row_splits is not None:
        end = x.row_splits[:2][-1]
        return replace(x, array=x.values[end:], row_splits=np.maximum(x.row_splits - end, 0))
    if not _can_be_padded(x):
        return None
    array = x.values.copy()
    array[:1] = 0
    return replace(x, array=array)


def _partly_padded(x: Input) -> Input | None:
    """The last row is padded on the left, as `pad_sequences` does, and the first of several on the right."""
    if x.is_ragged or x.values.ndim < 2 or not x.values.size or not _can_be_padded(x):
        return None
    array, half = x.values.copy(), x.values.shape[1] // 2
    if _is_a_mask(x):
        array[[0, -1]] = 1
    array[-1, :half], array[:-1][:1, array.shape[1] - half :] = 0, 0
    return replace(x, array=array)


def _can_be_padded(x: Input) -> bool:
    return bool((x.table or _is_a_mask(x)) and x.values.ndim and _takes(x, 0))


def _is_a_mask(x: Input) -> bool:
    return x.values.dtype == bool or "mask" in x.name.lower() or (x.holds_ids and x.range == (0, 2))


def _zeros(x: Input) -> Input | None:
    return replace(x, array=np.zeros_like(x.values)) if _is_a_quantity(x) and _takes(x, 0) else None


def _large(x: Input) -> Input | None:
    """Scale the values up. If the input has a range, move each value to its nearer end instead."""
    if not _is_a_quantity(x):
        return None
    if x.range:
        low, high = x.range
        top = high - 1 if x.holds_ids else np.nextafter(np.asarray(high, x.values.dtype), x.values.dtype.type(low))
        return replace(x, array=np.where(x.values < (low + high) / 2, low, top).astype(x.values.dtype))
    if not dtypes.is_float(x.values.dtype):
        return None
    most = dtypes.largest(x.values.dtype)
    return replace(x, array=np.clip(dtypes.widen(x.values) * _LARGE, -most, most).astype(x.values.dtype))


def _is_a_quantity(x: Input) -> bool:
    """Whether it holds features, as opposed to ids, a mask, text, or one integer that may be a size or an axis."""
    kind = dtypes.kind(x.values.dtype)
    return (kind == "float" or (kind == "integer" and x.values.ndim > 0)) and not (x.table or _is_a_mask(x))


def _takes(x: Input, value: int) -> bool:
    return x.range is None or x.range[0] <= value < x.range[1]


def _other_sizes(inputs: Sequence[Input], opened: Function | None) -> Iterator[Variation | None]:
    def resized(words: str, size: Callable[[int], int], *, only_the_batch: bool) -> Variation | None:
        found = _varied(words, inputs, lambda x: _resized(x, size, only_the_batch=only_the_batch))
        return found and replace(found, checks=_BOTH, is_optional=True)

    def half(size: int) -> int:
        return size // 2 | 1 if size > 3 else size + 1

    if one := resized("a batch of one", lambda _: 1, only_the_batch=True):
        yield replace(one, is_optional=False)
    if any(any(each.open_axes) for each in inputs) and (
        ones := resized("all sizes 1", lambda _: 1, only_the_batch=False)
    ):
        yield replace(ones, checks=("values",))
    sizes = [resized("other sizes", half, only_the_batch=only) for only in (False, True)]
    if opened:
        # A gradient is taken as `fit` takes it, and `fit` exports nothing.
        yield _first_that_runs([each and replace(each, checks=("gradients",)) for each in sizes])
        sizes = [*sizes, Variation("", _arrays(inputs))]
        sizes = [each and Variation("a trace with unknown dimensions", each.arrays, function=opened) for each in sizes]
    yield _first_that_runs(sizes)


def _first_that_runs(variations: Sequence[Variation | None]) -> Variation | None:
    chained = None
    for each in filter(None, reversed(variations)):
        chained = replace(each, otherwise=chained)
    return chained


def _resized(x: Input, size: Callable[[int], int], *, only_the_batch: bool) -> Input | None:
    """Each open axis is cut or repeated, so sizes that were equal stay equal."""
    if x.row_splits is not None:
        if not (0 in x.open_axes and (count := len(x.row_splits) - 1)):
            return None
        rows = np.split(x.values, x.row_splits[1:-1])
        rows = [rows[at % count] for at in range(size(count))]
        return replace(x, array=np.concatenate(rows), row_splits=np.cumsum([0, *map(len, rows)]))
    array = x.values
    for axis in (axis for axis in x.open_axes if array.shape[axis] and not (axis and only_the_batch)):
        array = np.take(array, np.arange(size(array.shape[axis])) % array.shape[axis], axis)
    return replace(x, array=array)


def _invalid(inputs: Sequence[Input]) -> Iterator[Variation]:
    """Yield calls in each of which one element of one input is invalid."""
    for at, x in enumerate(inputs):
        spoilers: dict[str, float] = {}
        if x.table:
            spoilers = {"has an unseen id": x.table} | ({} if x.values.dtype.kind == "u" else {"has the id -1": -1})
        elif dtypes.is_float(x.values.dtype) and _is_a_quantity(x):
            is_one_number = not x.values.ndim or x.values[:1].size == 1
            both = ("is NaN", "is infinite") if is_one_number else ("has a NaN", "has an infinity")
            spoilers = dict(zip(both, (np.nan, np.inf), strict=True))
        for words, value in spoilers.items() if x.values.size else ():
            array = x.values.copy()
            array.flat[0] = np.asarray(value).astype(array.dtype)
            yield Variation(f"`{x.name}` {words}", _arrays([*inputs[:at], replace(x, array=array), *inputs[at + 1 :]]))
