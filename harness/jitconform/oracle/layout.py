"""Structure, shapes and dtypes, which are exact."""

from collections.abc import Mapping
from typing import Protocol

from jitconform.model import dtypes
from jitconform.model.dtypes import DType
from jitconform.model.result import Kind
from jitconform.model.run import Arrays


class Shaped(Protocol):
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> DType: ...


def mismatch(got: Mapping[str, Shaped], right: Mapping[str, Shaped]) -> tuple[Kind, str] | None:
    """The first way in which `got` is not laid out as `right` is."""
    if missing := [path for path in right if path not in got]:
        return Kind.STRUCTURE, f"{missing[0]} is missing; there is {', '.join(list(got)[:4]) or 'nothing'}"
    if extra := [path for path in got if path not in right]:
        return Kind.STRUCTURE, f"{extra[0]} should not be there"
    for path, wanted in right.items():
        if got[path].shape != wanted.shape:
            return Kind.SHAPE, f"{path} has shape {got[path].shape}, and should have {wanted.shape}"
        if (found := dtypes.name(got[path].dtype)) != dtypes.name(wanted.dtype):
            return Kind.DTYPE, f"{path} is {found}, and should be {dtypes.name(wanted.dtype)}"
    return None


def without_lone_zeros(arrays: Arrays, other: Arrays) -> Arrays:
    """`arrays`, less those of all zeros that `other` lacks. TensorFlow's None gradient is JAX's zeros."""
    return {path: array for path, array in arrays.items() if path in other or array.any()}
