"""Reading the file of `--inputs`."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from jitconform.model.dtypes import Array
from jitconform.model.errors import InputError

_LABELS = "labels"
_RAGGED = "a ragged input is two arrays, such as ids.values and ids.row_splits"


@dataclass(frozen=True)
class Given:
    """A user's array, or the two parts of a ragged one."""

    values: Array
    row_splits: Array | None = None

    @property
    def shape(self) -> tuple[int | None, ...]:
        splits = self.row_splits
        return self.values.shape if splits is None else (len(splits) - 1, None, *self.values.shape[1:])


@dataclass(frozen=True)
class InputFile:
    arrays: Mapping[str, Given] = field(default_factory=dict)

    def inputs(self, names: Sequence[str]) -> dict[str, Given]:
        """Return the arrays by name, or in order if none of the file's names is an input's."""
        labels = {self._key_of_labels(names), *self._by_output}
        arrays = {key: array for key, array in self.arrays.items() if key not in labels}
        is_in_order = len(arrays) == len(names) and not arrays.keys() & set(names)
        return dict(zip(names, arrays.values(), strict=True)) if is_in_order else arrays

    def labels(self, names: Sequence[str]) -> Array | dict[str, Array] | None:
        """Return what a training step is to predict, for a model whose inputs have these names."""
        if self._by_output:
            return {output: self.arrays[key].values for key, output in self._by_output.items()}
        key = self._key_of_labels(names)
        return self.arrays[key].values if key else None

    @property
    def _by_output(self) -> dict[str, str]:
        """For each array such as `labels.price`, the name of its output."""
        return {key: key.partition(".")[2] for key in self.arrays if key.startswith(f"{_LABELS}.")}

    def _key_of_labels(self, names: Sequence[str]) -> str | None:
        """Find the array `labels`, or else one that follows all the inputs, as in `np.savez(file, x, y)`."""
        if _LABELS in self.arrays and _LABELS not in names:
            return _LABELS
        *others, last = [key for key in self.arrays if key not in self._by_output] or [""]
        are_inputs = len(others) == len(names) and (set(others) == set(names) or not self.arrays.keys() & set(names))
        return last if last and are_inputs else None


def read(file: Path | None) -> InputFile:
    if file is None:
        return InputFile()
    try:
        with file.open("rb") as stream:
            loaded = np.load(stream)
            arrays = {"arr_0": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except (OSError, ValueError, EOFError, BadZipFile) as error:
        # NumPy takes any other file for a pickle.
        why = "it is not a NumPy file" if "contains pickled" in str(error) else error
        why = f"it has an array of objects; {_RAGGED}" if "Object arrays" in str(error) else why
        raise InputError(f"{file} cannot be read as an .npz or .npy of arrays: {why}") from None
    names = dict.fromkeys(re.sub(r"\.(values|row_splits|row_lengths)$", "", key) for key in arrays)
    return InputFile({name: Given(arrays[name]) if name in arrays else _ragged(file, name, arrays) for name in names})


def _ragged(file: Path, name: str, arrays: Mapping[str, Array]) -> Given:
    values, splits, lengths = (arrays.get(f"{name}.{part}") for part in ("values", "row_splits", "row_lengths"))
    splits = splits if lengths is None else np.cumsum(np.insert(lengths, 0, 0))
    if values is None or splits is None:
        raise InputError(f"{file} has only a part of {name}; {_RAGGED}")
    is_rising = splits.ndim == 1 and splits.dtype.kind in "iu" and splits.size and (splits[:-1] <= splits[1:]).all()
    if not (is_rising and values.ndim and (splits[0], splits[-1]) == (0, len(values))):
        raise InputError(f"{file}: the row splits of {name} must be integers that rise from 0 to the number of values")
    return Given(values, splits.astype(np.int64))
