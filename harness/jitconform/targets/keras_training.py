"""A Keras model's training step as a function of its data and its state, and labels to train it on."""

import inspect
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np

from jitconform.model.case import Function
from jitconform.model.dtypes import Array


def is_for_this_backend(model: Any) -> bool:
    """A `train_step` takes the data under TensorFlow, and under JAX the state before it."""
    try:
        inspect.signature(model.train_step).bind(*[None] * (1 + (keras.backend.backend() == "jax")))
    except TypeError:
        return False
    return True


def prepare(model: Any, x: Any, predictions: Any, labels: Any) -> Any:
    """Make the variables of the loss, the metrics and the optimizer, and return the data of one step."""
    data = x
    if model.loss is not None:
        data = x, drawn_labels(model, predictions) if labels is None else labels
        tensors = keras.tree.map_structure(keras.ops.convert_to_tensor, (*data, predictions))
        model.compute_loss(*tensors)
        model.compute_metrics(*tensors)
        model.reset_metrics()
    if not model.optimizer.built:
        model.optimizer.build(model.trainable_variables)
    return data


def tf_step(model: Any, variables: Mapping[str, Any]) -> Function:
    def step(data: Any, state: Mapping[str, Any]) -> Any:
        for name, value in state.items():
            variables[name].assign(value)
        logs = model.train_step(data)
        return {
            "logs": dict(logs),
            "state": {name: keras.ops.convert_to_tensor(v.value) for name, v in variables.items()},
        }

    return step


def jax_step(model: Any, variables: Mapping[str, Any]) -> Function:
    groups = (
        model.trainable_variables,
        model.non_trainable_variables,
        model.optimizer.variables,
        model.metrics_variables,
    )
    names = {id(variable): name for name, variable in variables.items()}

    def step(data: Any, state: Mapping[str, Any]) -> Any:
        before = tuple([state[names[id(v)]] if id(v) in names else v.value for v in group] for group in groups)
        logs, after = model.train_step(before, data)
        pairs = (pair for group, values in zip(groups, after, strict=True) for pair in zip(group, values, strict=True))
        return {"logs": dict(logs), "state": {names[id(v)]: value for v, value in pairs if id(v) in names}}

    return step


def drawn_labels(model: Any, predictions: Any) -> Any:
    """Draw labels for each output. The name of its loss says whether they are classes, one-hot rows or numbers."""
    rng, outputs = np.random.default_rng(0), keras.tree.flatten(predictions)
    losses = model.loss
    if isinstance(losses, Mapping):
        losses = [
            losses.get(name)
            for name in (sorted(predictions) if isinstance(predictions, Mapping) else model.output_names)
        ]
    losses = keras.tree.flatten(losses)

    def label(output: Any, loss: Any) -> Array:
        name = str(getattr(loss, "name", None) or getattr(loss, "__name__", loss)).lower()
        shape = tuple(output.shape)
        if "categorical" in name:
            classes = rng.integers(0, shape[-1], shape[:-1], np.int32)
            return classes if "sparse" in name else np.eye(shape[-1], dtype=np.float32)[classes]
        values = rng.uniform(size=shape).astype(np.float32)
        return values.round() if "binary" in name or "hinge" in name else values

    return keras.tree.pack_sequence_as(
        predictions, [label(each, losses[at % len(losses)]) for at, each in enumerate(outputs)]
    )
