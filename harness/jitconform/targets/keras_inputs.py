"""What a Keras model is called on: from its signature, or from the user's arrays."""

import inspect
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import keras
import numpy as np

from jitconform.model import dtypes
from jitconform.model.generators import Generator
from jitconform.model.nests import flatten
from jitconform.targets.input_files import Given
from jitconform.targets.inputs import Input, Unsuitable, holding
from jitconform.targets.jobs import Caller, Job, inputs_in, saved_models


def settled(job: Job, model: Any, given: Any) -> Any:
    """Return the nest of `Input`s for the model, each with an array. `given` is None or has the user's own."""
    signature = _signature(model)
    signature = signature if given is None else _holding(signature, given, job.seed)
    require_dense_numbers(job, signature)
    return job.settled(Caller(job.framework, partial(model, training=False)), ([signature], {}))[0][0]


def require_dense_numbers(job: Job, signature: Any) -> None:
    for each in inputs_in(signature) if job.framework == "jax" else ():
        if each.is_ragged or (each.dtype is not None and dtypes.kind(each.dtype) == "string"):
            raise Unsuitable(f"JAX takes no {'ragged tensors' if each.is_ragged else 'strings'}")


def declared(leaf: Any) -> Any:
    """Describe an `Input` by the model's signature, and an array or a variable by its own shape."""
    if not isinstance(leaf, Input):
        return saved_models().Declared("", tuple(leaf.shape), _dtype(leaf.dtype))
    return saved_models().Declared(leaf.name, leaf.signature or leaf.shape, leaf.values.dtype, leaf.is_ragged)


def _signature(model: Any) -> Any:
    with suppress(AttributeError, ValueError):
        tensors = model.inputs[0] if isinstance(model, keras.Sequential) else model.input
        return keras.tree.map_structure(
            lambda x: Input(x.name, tuple(x.shape), _dtype(x.dtype), getattr(x, "ragged", False)), tensors
        )
    # A subclass knows only the shapes that it was built for.
    name, config = next(iter(inspect.signature(model.call).parameters)), model.get_build_config() or {}
    return _of_shapes(name, config.get("input_shape"))


def _of_shapes(name: str, shapes: Any) -> Any:
    if isinstance(shapes, Mapping):
        return {key: _of_shapes(key, each) for key, each in shapes.items()}
    if shapes and not isinstance(shapes[0], int | None):
        return [_of_shapes(f"{name}{at}", each) for at, each in enumerate(shapes)]
    return Input(name, (None, *shapes[1:]) if shapes else None)


def _holding(signature: Any, given: Any, seed: int) -> Any:
    """Return the user's nest with an `Input` for each array or generator, which the signature describes if it can."""
    (leaves, structure), declared = flatten(given), inputs_in(signature)
    found = []
    for at, leaf in enumerate(leaves):
        value, spec = leaf.value, declared[at] if len(declared) == len(leaves) else Input(f"inputs{leaf.path}")
        if isinstance(value, Generator):
            shape = tuple(None if axis in value.open_axes else size for axis, size in enumerate(value.shape))
            spec = spec if spec.shape else replace(spec, shape=shape)
            value = value.sample(np.random.default_rng([seed, at]), value.default)
        found.append(holding(spec, value if isinstance(value, Given) else Given(np.asarray(value))))
    return structure.unflatten(iter(found))


def _dtype(name: Any) -> Any:
    return np.dtype(object) if name == "string" else dtypes.resolve(name)
