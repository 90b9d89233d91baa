"""Loading a user's SavedModels and signatures, and exporting a Keras model's graphs for the JAX worker to load."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from jitconform.backends.tf import private
from jitconform.model.case import Function
from jitconform.model.dtypes import Array, DType
from jitconform.model.errors import InputError
from jitconform.model.nests import mapped

_owners: list[Any] = []
"""The loaded objects, kept for the worker's life because a loaded function refers only weakly to its variables."""


@dataclass(frozen=True)
class Declared:
    """The name, shape and dtype that a signature declares for one tensor."""

    name: str
    shape: tuple[int | None, ...] | None
    dtype: DType
    is_ragged: bool = False


def seed() -> None:
    tf.random.set_seed(0)


def load(folder: Path) -> Any:
    return tf.saved_model.load(str(folder))


def entry_points(value: Any) -> dict[str, Function] | None:
    """Return, by name, the traced functions of a SavedModel or a module. Return None for a non-TensorFlow object."""
    if _is_traced(value):
        return {"": value}
    _owners.append(value)
    if signatures := dict(getattr(value, "signatures", {})):
        # Keras exports each model under both names.
        return {
            name: function
            for name, function in signatures.items()
            if name != "serve" or "serving_default" not in signatures
        }
    if not (isinstance(value, tf.Module) or hasattr(value, "signatures")):
        return None
    names = [name for name in {*vars(value), *vars(type(value))} if name == "__call__" or not name.startswith("_")]
    traced = {name: getattr(value, name) for name in sorted(names) if _is_traced(inspect.getattr_static(value, name))}
    return traced or ({"": value} if callable(value) else {})


def signature(function: Any) -> tuple[Sequence[Any], dict[str, Any]] | None:
    """Return the function's `args` and `kwargs` with a `Declared` for each tensor, or None if it has no signature."""
    if specs := getattr(function, "input_signature", None):
        names = list(inspect.signature(function).parameters)
        return [_declared(spec, names[min(at, len(names) - 1)]) for at, spec in enumerate(specs)], {}
    if hasattr(concrete := next(iter(getattr(function, "concrete_functions", ())), function), "function_def"):
        args, kwargs = concrete.structured_input_signature
        return [_declared(spec, f"x{at}") for at, spec in enumerate(args)], _declared(dict(kwargs), "")
    return None


def ragged(values: Array, row_splits: Array) -> Any:
    return tf.RaggedTensor.from_row_splits(values, row_splits)


def with_signature(function: Function, args: Sequence[Any], *, jit_compile: bool | None = None) -> Any:
    """Return a `tf.function` for arguments with these `Declared` shapes and dtypes."""

    def spec(x: Declared) -> Any:
        return tf.RaggedTensorSpec(x.shape, x.dtype, ragged_rank=1) if x.is_ragged else tf.TensorSpec(x.shape, x.dtype)

    return tf.function(function, mapped(spec, list(args)), jit_compile=jit_compile)


def export(folder: Path, function: Any) -> None:
    """Save a function that has a signature. `load(folder).function` is then that function."""
    module = tf.Module()
    module.function = function
    module.state = list(function.get_concrete_function().variables)
    tf.saved_model.save(module, str(folder), signatures={})


def ops_of(call: Callable[[], object]) -> list[str]:
    """Run `call`, and return the names of the TensorFlow ops that it ran."""
    names: list[str] = []
    with private.watching_ops(lambda op, *_, **__: names.append(op)):
        call()
    return names


def _is_traced(value: Any) -> bool:
    return isinstance(value, tf.types.experimental.PolymorphicFunction | tf.types.experimental.ConcreteFunction)


def _declared(nest: Any, name: str) -> Any:
    """Replace each spec with a `Declared`, named as a user would know it: by its own name, its key or its argument."""
    if isinstance(nest, dict):
        return {key: _declared(each, str(key)) for key, each in nest.items()}
    if isinstance(nest, list | tuple):
        keys = getattr(nest, "_fields", None)
        items = [_declared(each, keys[at] if keys else f"{name}{at}") for at, each in enumerate(nest)]
        return type(nest)(*items) if keys else type(nest)(items)
    if not isinstance(nest, tf.TypeSpec):
        return nest
    is_ragged = isinstance(nest, tf.RaggedTensorSpec) and nest.ragged_rank == 1
    if not (is_ragged or isinstance(nest, tf.TensorSpec)):
        raise InputError(
            f"{name} is a {type(nest).__name__} for which no input can be generated; call jitconform.check with args="
        )
    shape = None if nest.shape.rank is None else tuple(nest.shape)
    return Declared(getattr(nest, "name", None) or name, shape, np.dtype(nest.dtype.as_numpy_dtype), is_ragged)
