"""The first layer of a Keras model that computes something else once TensorFlow has traced it."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import keras
import numpy as np

from jitconform.model import dtypes
from jitconform.model.case import Function
from jitconform.model.findings import PieceOp
from jitconform.model.place import among
from jitconform.oracle.spreads import Spread

_JUMP = 16
"""A graph fuses some kernels, so its values drift. A layer is at fault if it multiplies that drift by this."""
_COMPILED_ROUNDINGS = 16
"""XLA sums in another order than the eager kernels, so even a first layer may drift by this many roundings."""
Key = tuple[int, int, int]
"""A layer's position, the number of its call, and the position of one of its outputs."""


def first_changed(
    layers: Sequence[Any], infer: Function, x: Any, traced: Callable[[Function], Function], *, is_compiled: bool
) -> PieceOp | None:
    """Compare each layer's outputs in an eager call with those in the graph that `traced` makes of a function."""
    keys: list[Key] = []
    scopes: dict[Key, str] = {}

    def outputs(inputs: Any) -> list[Any]:
        with _recording(layers) as found:
            infer(inputs)
        # What a layer gives inside a loop or a branch cannot leave it.
        graph = getattr(keras.tree.flatten(inputs)[0], "graph", None)
        keys[:] = [key for key in found if getattr(found[key], "graph", None) is graph]
        if graph is not None:
            scopes.update((key, found[key].name) for key in keys)
        return [found[key] for key in keys]

    x = keras.tree.map_structure(keras.ops.convert_to_tensor, x)
    eager = list(map(np.asarray, outputs(x)))
    by_key, drift = dict(zip(keys, eager, strict=True)), 0.0
    for got, key in zip(map(np.asarray, traced(outputs)(x)), keys, strict=True):
        if key in by_key:
            apart = Spread.of(got, by_key[key]).largest
            roundings = _COMPILED_ROUNDINGS if is_compiled else 1
            if apart > _JUMP * max(drift, roundings * dtypes.eps(got.dtype) if dtypes.is_inexact(got.dtype) else 0):
                return _described(layers[key[0]], scopes[key])
            drift = max(drift, apart)
    return None


@contextmanager
def _recording(layers: Sequence[Any]) -> Iterator[dict[Key, Any]]:
    """A scope that notes the layers' dense outputs in the order in which they end, so an inner layer comes first."""
    found: dict[Key, Any] = {}
    calls = Counter[int]()

    def recorded(position: int, call: Function, *args: Any, **kwargs: Any) -> Any:
        result = call(*args, **kwargs)
        calls[position] += 1
        arrays = (each for each in keras.tree.flatten(result) if hasattr(each, "__array__") and hasattr(each, "device"))
        found.update(((position, calls[position], at), each) for at, each in enumerate(arrays))
        return result

    before = [vars(layer).get("call") for layer in layers]
    for position, layer in enumerate(layers):
        vars(layer)["call"] = partial(recorded, position, layer.call)
    try:
        yield found
    finally:
        for layer, own in zip(layers, before, strict=True):
            del vars(layer)["call"]
            vars(layer).update({"call": own} if own else {})


def _described(layer: Any, scope: str) -> PieceOp:
    code = getattr(type(layer).call, "__code__", None)
    place = among([(code.co_filename, code.co_firstlineno)] if code else [], framework="tensorflow")
    return PieceOp(type(layer).__name__, replace(place, scope=scope).with_source())
