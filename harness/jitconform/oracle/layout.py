"""Comparing the layout of results: pytree structure, shapes and dtypes, which must match exactly."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Protocol

from jitconform.model import dtypes
from jitconform.model.dtypes import DType
from jitconform.model.faults import Blame, Kind, Layout
from jitconform.model.result import Result, divergence
from jitconform.model.run import Arrays


class Shaped(Protocol):
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> DType: ...


def verdict(got: Arrays, eager: Arrays, right: Mapping[str, Shaped], eagerly_too: Blame) -> Result | None:
    """Return a failure if `got` has the wrong layout, else None. The blame is `eagerly_too` if `eager` has one too."""
    failure = mismatch(got, right)
    return failure and replace(failure, blame=eagerly_too if mismatch(eager, right) else Blame.COMPILATION)


def mismatch(got: Mapping[str, Shaped], right: Mapping[str, Shaped]) -> Result | None:
    """Return a failure for the first difference in layout between `got` and `right`, or None."""
    if missing := [path for path in right if path not in got]:
        return divergence(Kind.STRUCTURE, f"{missing[0]} is missing; there is {', '.join(list(got)[:4]) or 'nothing'}")
    if extra := [path for path in got if path not in right]:
        return divergence(Kind.STRUCTURE, f"{extra[0]} should not be there")
    for path, array in got.items():
        wanted = Layout(path, right[path].shape, dtypes.name(right[path].dtype))
        if array.shape != wanted.shape:
            message = f"{path} has shape {array.shape}, and should have {wanted.shape}"
            return replace(divergence(Kind.SHAPE, message), layout=wanted)
        if (dtype := dtypes.name(array.dtype)) != wanted.dtype:
            return replace(divergence(Kind.DTYPE, f"{path} is {dtype}, and should be {wanted.dtype}"), layout=wanted)
    return None


def in_common(one: Arrays, other: Arrays) -> tuple[Arrays, Arrays]:
    """Drop from each result the all-zero arrays that the other lacks. TensorFlow's None gradient is JAX's zeros."""
    return (
        {path: array for path, array in one.items() if path in other or array.any()},
        {path: array for path, array in other.items() if path in one or array.any()},
    )
