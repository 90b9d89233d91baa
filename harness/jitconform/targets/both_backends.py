"""`check_backends`: what `jitconform check` does for a Keras model, as a function."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import cloudpickle
import numpy as np

from jitconform import backends
from jitconform.api.building import build as build_case
from jitconform.api.immediate import Report, showing
from jitconform.model.calls import policy_of_the_run, recorded
from jitconform.model.errors import CaseError, InputError
from jitconform.model.nests import mapped
from jitconform.targets.checker import Checker
from jitconform.targets.input_files import Given
from jitconform.targets.target import Target


def check_backends(
    build: Callable[[], Any],
    /,
    *,
    inputs: Any = None,
    labels: Any = None,
    checks: Sequence[str] | None = None,
    seed: int = 0,
    strict: bool = False,
    allow: Sequence[str] = (),
    resolution: float | None = None,
    speed: bool = False,
) -> Report:
    """Check a Keras 3 model under TensorFlow and under JAX, and compare the two as a port.

    Each backend runs in a process of its own, with the weights that TensorFlow's had. A compiled model's training
    step is checked too. The arguments that are not listed here are those of `check`.

    Args:
        build: A function without arguments that returns the model. It is pickled, and called in both processes.
        inputs: What the model is called on, as NumPy arrays, ragged tensors or generators. By default it is drawn from
            its signature.
        labels: What the training step is to predict, as NumPy arrays. By default they are drawn to suit the loss.
    """
    __tracebackhide__ = True
    if not callable(build) or hasattr(build, "stateless_call"):
        raise CaseError("check_backends takes a function that builds the model, since a model has its backend already")
    given = {"checks": checks, "seed": seed, "strict": strict, "allow": allow, "resolution": resolution, "speed": speed}
    # It raises for a bad option now, and not after the frameworks have started.
    checked = build_case(None, {"tf": lambda: None, **given})
    options = {key: value for key, value in (given | {"checks": checked.checks}).items() if value is not None}
    name = getattr(build, "__name__", type(build).__name__).strip("<>")
    keras = sys.modules.get("keras")
    settings = (keras.config.floatx(), keras.config.dtype_policy().name) if keras else None
    pickled = cloudpickle.dumps((build, mapped(_without_tensorflow, inputs), labels))
    with Checker(Target(name, options=options, pickled=pickled, keras_settings=settings), seed=seed) as checker:
        try:
            with showing(f"jitconform: loading {name}"):
                checker.load(tuple(backends.FRAMEWORKS))
        except InputError as error:
            raise CaseError(str(error)) from None
        results, cells = [], checker.cells()
        checker.expect(cells)
        for number, cell in enumerate(cells, 1):
            with showing(f"jitconform: {number} of {len(cells)}: {cell.name}"):
                results.append(recorded(checker.started(cell, policy_of_the_run()).result()))
    return Report(tuple(results))


def _without_tensorflow(value: Any) -> Any:
    """Turn a ragged tensor into NumPy's arrays, which any worker can read."""
    if not hasattr(value, "row_splits"):
        return value
    if value.ragged_rank > 1:
        raise CaseError("inputs= takes ragged tensors with one ragged axis; for more, call check under TensorFlow")
    return Given(np.asarray(value.values), np.asarray(value.row_splits, np.int64))
