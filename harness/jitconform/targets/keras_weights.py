"""Giving a Keras model's variables the same values and the same names under both backends."""

import pickle
from collections.abc import Mapping, Sequence
from typing import Any

import keras

from jitconform.model.errors import InputError
from jitconform.targets.jobs import Export, Job


def share(job: Job, model: Any, layers: Sequence[Any]) -> str | None:
    """Give the variables the values that the first worker had, or leave those for the other workers.

    Returns the system's error if they could not be left.
    """
    optimizer, file = getattr(model, "optimizer", None), job.folder / "weights.pickle"
    variables = [*model.weights, *(optimizer.variables if optimizer and optimizer.built else ())]
    if file.exists():
        values = pickle.loads(file.read_bytes())
        _require_one_model(job, variables, [value.shape for value in values])
        for variable, value in zip(variables, values, strict=True):
            variable.assign(value)
        # `Normalization` keeps copies of its weights.
        for layer in (each for each in layers if hasattr(each, "finalize_state")):
            layer.finalize_state()
        return None
    try:
        file.with_suffix(".partial").write_bytes(pickle.dumps(list(map(keras.ops.convert_to_numpy, variables))))
        file.with_suffix(".partial").replace(file)
    except OSError as error:
        return error.strerror or str(error)
    return None


def named(job: Job, variables: Sequence[Any], export: Export | None) -> dict[str, Any]:
    """Name the variables as TensorFlow's graph does, or else by their paths."""
    if export and not export.failure:
        _require_one_model(job, variables, [shape for _, shape in export.variables])
        return {key: each for (key, _), each in zip(export.variables, variables, strict=True)}
    by_path: dict[str, Any] = {}
    for each in variables:
        by_path[f"{each.path}#{len(by_path)}" if each.path in by_path else each.path] = each
    return by_path


def trainable(variables: Mapping[str, Any]) -> set[str]:
    return {key for key, each in variables.items() if each.trainable}


def _require_one_model(job: Job, variables: Sequence[Any], shapes: Sequence[tuple[int, ...]]) -> None:
    if [tuple(each.shape) for each in variables] != list(shapes):
        raise InputError(f"{job.target.name} has different weights under each backend, so it is not one model")
