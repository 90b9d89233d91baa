"""SavedModels and signatures: those of a user's, and those through which a Keras model's graphs reach JAX's process."""

import inspect
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from jitconform.backends.tf import private
from jitconform.model.case import Function
from jitconform.model.errors import InputError
from jitconform.model.generators import Generator

_owners: list[Any] = []
"""A loaded function refers only weakly to its variables, so the object that owns them stays for the worker's life."""


def load(folder: Path) -> Any:
    return tf.saved_model.load(str(folder))


def entry_points(value: Any) -> dict[str, Function] | None:
    """By name, the traced functions that a SavedModel or a module offers. None for what is not TensorFlow's."""
    if _is_traced(value):
        return {"": value}
    _owners.append(value)
    if signatures := dict(getattr(value, "signatures", {})):
        # Keras exports each model under both names.
        return {
            name: each for name, each in signatures.items() if name != "serve" or "serving_default" not in signatures
        }
    if not (isinstance(value, tf.Module) or hasattr(value, "signatures")):
        return None
    names = [name for name in {*vars(value), *vars(type(value))} if name == "__call__" or not name.startswith("_")]
    found = {name: getattr(value, name) for name in sorted(names) if _is_traced(inspect.getattr_static(value, name))}
    return found or ({"": value} if callable(value) else {})


def signature(function: Any) -> tuple[Sequence[Any], dict[str, Any]] | None:
    """Its arguments, with a `TensorSpec` for each tensor. None if it does not say."""
    if specs := getattr(function, "input_signature", None):
        names = list(inspect.signature(function).parameters)
        found = [_named(spec, names[min(at, len(names) - 1)]) for at, spec in enumerate(specs)], dict[str, Any]()
    elif hasattr(concrete := next(iter(getattr(function, "concrete_functions", ())), function), "function_def"):
        args, kwargs = concrete.structured_input_signature
        found = [_named(spec, f"x{at}") for at, spec in enumerate(args)], {k: _named(s, k) for k, s in kwargs.items()}
    else:
        return None
    for spec in tf.nest.flatten(found):
        if isinstance(spec, tf.TypeSpec) and not isinstance(spec, tf.TensorSpec):
            raise InputError(f"a {type(spec).__name__} cannot be drawn; call jitconform.check with args=")
    return found


def described(spec: Any) -> tuple[str, tuple[int | None, ...] | None, np.dtype[Any]] | None:
    """The name, shape and dtype of a `TensorSpec`."""
    if not isinstance(spec, tf.TensorSpec):
        return None
    return spec.name, None if spec.shape.rank is None else tuple(spec.shape), np.dtype(spec.dtype.as_numpy_dtype)


def export(folder: Path, function: Function, args: Sequence[Any]) -> None:
    """`load(folder).function` is then `function`, for arguments like these."""

    def spec(given: Any) -> Any:
        if not isinstance(given, Generator):
            return tf.TensorSpec(given.shape, given.dtype)
        return tf.TensorSpec([None if at in given.open_axes else n for at, n in enumerate(given.shape)], given.default)

    module = tf.Module()
    module.function = tf.function(function, tf.nest.map_structure(spec, list(args)))
    module.state = list(module.function.get_concrete_function().variables)
    tf.saved_model.save(module, str(folder), signatures={})


def ops_of(call: Callable[[], object]) -> list[str]:
    """The TensorFlow ops that the call runs."""
    found: list[str] = []
    with private.watching_ops(lambda op, *_, **__: found.append(op)):
        call()
    return found


def _is_traced(value: Any) -> bool:
    return isinstance(value, tf.types.experimental.PolymorphicFunction | tf.types.experimental.ConcreteFunction)


def _named(nest: Any, name: str) -> Any:
    """Each spec gets a name that a user would know it by: its own, its key, or its argument's."""
    if isinstance(nest, dict):
        return {key: _named(each, str(key)) for key, each in nest.items()}
    if type(nest) in (list, tuple):
        return type(nest)(_named(each, f"{name}{at}") for at, each in enumerate(nest))
    return tf.TensorSpec(nest.shape, nest.dtype, nest.name or name) if isinstance(nest, tf.TensorSpec) else nest
