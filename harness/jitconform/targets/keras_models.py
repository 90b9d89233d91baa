"""A Keras model under this process's backend: its inference and its training step.

TensorFlow's worker checks the model as it is, and exports its graphs. JAX's worker takes those as the originals of a
port. There the weights are arguments, so that their gradients and their updates are compared too.
"""

import inspect
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import keras
import numpy as np

from jitconform.backends.references import is_library
from jitconform.model import dtypes, loading
from jitconform.model.arguments import Arguments
from jitconform.model.case import Case, Function
from jitconform.model.dtypes import Array
from jitconform.model.errors import InputError
from jitconform.model.gaps import Caveat, Effect, Gap
from jitconform.model.generators import Generator
from jitconform.model.run import Phase, Raised
from jitconform.targets.export import Export
from jitconform.targets.inputs import LABELS, Input, Unsuitable, arrays_in
from jitconform.targets.jobs import Job, Offer, saved_models
from jitconform.targets.target import KERAS_2, Target, keras_version

INFERENCE, TRAINING = "inference", "training"


def apply(settings: tuple[str, str]) -> None:
    keras.config.set_floatx(settings[0])
    keras.config.set_dtype_policy(settings[1])


def load(target: Target) -> Any:
    modules = [loading.module_at(place) for place in target.custom]
    custom = {name: each for module in modules for name, each in vars(module).items() if _is_custom(each, module)}
    try:
        return keras.saving.load_model(Path(target.name), custom, safe_mode=not target.unsafe)
    except Exception as error:
        if (saved_by := keras_version(Path(target.name))).startswith("2."):
            why = f"it was saved by Keras {saved_by}. {KERAS_2}"
        elif "safe_mode" in str(error):
            why = (
                "it holds Python code, such as a Lambda layer's, that loading would run; pass --unsafe if you trust it"
            )
        elif missing := re.search(r"Could not locate (class|function) '(.*?)'", str(error)):
            why = f"it needs the {missing[1]} {missing[2]}; pass the module that defines it, as --custom layers.py"
        else:
            # Keras wraps the cause once for each level of the model.
            while isinstance(error, TypeError) and isinstance(error.__context__, Exception):
                error = error.__context__
            why = f"it does not load: {Raised.of(error, Phase.RUN)}"
        raise Unsuitable(why) from None


def _is_custom(value: Any, module: Any) -> bool:
    """Whether a file may name this object. It may not name what the module merely imports, such as `system`."""
    home = getattr(value, "__module__", None) or ""
    is_own = home.partition(".")[0] == module.__name__.partition(".")[0] or not is_library(home)
    is_saveable = isinstance(value, type) and hasattr(value, "get_config") and hasattr(value, "from_config")
    return is_saveable or (is_own and (isinstance(value, type) or inspect.isfunction(value)))


def offer(job: Job, model: Any, given: Any = None, labels: Any = None) -> Offer:
    """`given` is what the model is called on, if the user has passed that."""
    export = Export.read(job.folder)
    if export.inputs is None:
        export.inputs, export.description = _inputs(job, model) if given is None else (given, "")
    x, words = export.inputs, export.description
    # The model has its dtypes, so no generator tries others.
    x = keras.tree.map_structure(lambda each: replace(each, follows=()) if isinstance(each, Generator) else each, x)
    batch = Arguments.of([x], {}).draw(np.dtype(np.float32), job.target.options.get("seed") or 0)
    example = batch.rebuild(batch.arrays)[0][0]
    call = partial(model, keras.tree.map_structure(keras.ops.convert_to_tensor, example))
    try:
        # That also builds a model which builds itself at its first call.
        predictions = call()
    except Exception as error:
        raise Unsuitable(f"it raises {Raised.of(error, Phase.RUN)}") from None
    if job.framework != "tf" and "tensorflow" in sys.modules and (ops := saved_models().ops_of(call)):
        raise Unsuitable(f"it calls TensorFlow's own ops, such as {ops[-1]}")
    made = _Cases(job, model, export, Offer(notes=[f"Inputs: {words}"] * bool(words), is_keras=True))
    made.inference(x)
    if getattr(model, "optimizer", None) is not None:
        try:
            labels = arrays_in(job.target.wishes.file).get(LABELS) if labels is None else labels
            made.training(example, predictions, labels)
        except Exception as error:  # The user's loss and metrics run here, on labels that may not suit them.
            why = f"its training step could not be set up: {Raised.of(error, Phase.RUN)}"
            advice = "give labels that suit the loss, as the array `labels` of --inputs"
            made.offer.unmade[TRAINING] = Gap(Caveat.NOT_CHECKED, Effect.NO_VERDICT, why, advice)
    if job.is_compared:
        try:
            export.write()
        except OSError as error:
            why = f"the other backend cannot be given the same weights: {error.strerror}"
            made.offer.gaps |= dict.fromkeys((INFERENCE, TRAINING), _not_compared(why))
    return made.offer


def _not_compared(why: str) -> Gap:
    return Gap(Caveat.NOT_COMPARED, Effect.NO_VERDICT, why, "to check one backend alone, pass --jit-framework")


def _inputs(job: Job, model: Any) -> tuple[Any, str]:
    (x,), _, words = job.arguments(model, [_signature(model)], {})
    return x, words


def _signature(model: Any) -> Any:
    with suppress(AttributeError, ValueError):
        tensors = model.inputs[0] if isinstance(model, keras.Sequential) else model.input
        return keras.tree.map_structure(lambda x: Input(x.name, tuple(x.shape), _dtype(x.dtype)), tensors)
    # A subclass knows only the shapes that it was built for.
    name, config = next(iter(inspect.signature(model.call).parameters)), model.get_build_config() or {}
    return _of_shapes(name, config.get("input_shape"))


def _of_shapes(name: str, shapes: Any) -> Any:
    if isinstance(shapes, Mapping):
        return {key: _of_shapes(key, each) for key, each in shapes.items()}
    if shapes and not isinstance(shapes[0], int | None):
        return [_of_shapes(f"{name}{at}", each) for at, each in enumerate(shapes)]
    return Input(name, (None, *shapes[1:]) if shapes else None)


def _dtype(name: str) -> Any:
    return np.dtype(object) if name == "string" else dtypes.resolve(name)


@dataclass
class _Cases:
    job: Job
    model: Any
    export: Export
    offer: Offer

    def inference(self, x: Any) -> None:
        model, weights = self.model, self._shared(INFERENCE, self.model.weights)
        trained = {name: variable for name, variable in weights.items() if variable.trainable}

        def with_weights(inputs: Any, weights: Mapping[str, Any]) -> Any:
            with keras.StatelessScope([(trained[name], value) for name, value in weights.items()]):
                return model(inputs)

        self._add(INFERENCE, (model, x), with_weights, (x, _values(trained)))

    def training(self, x: Any, predictions: Any, labels: Any) -> None:
        model, data = self.model, x
        if model.loss is not None:
            if self.export.labels is None:
                self.export.labels = _labels(model, predictions) if labels is None else labels
            y = self.export.labels
            tensors = keras.tree.map_structure(keras.ops.convert_to_tensor, data := (x, y))
            # These make their variables at their first call.
            model.compute_loss(*tensors, predictions)
            model.compute_metrics(*tensors, predictions)
            model.reset_metrics()
        if not model.optimizer.built:
            model.optimizer.build(model.trainable_variables)
        state = self._shared(TRAINING, [*model.weights, *model.optimizer.variables])
        step = (_jax_step if self.job.framework == "jax" else _tf_step)(model, state)
        checks = [check for check in self.job.target.options.get("checks", ("values",)) if check != "gradients"]
        if checks:
            self._add(TRAINING, (model.train_step, data), step, (data, _values(state)), checks=checks)

    def _shared(self, key: str, variables: Sequence[Any]) -> dict[str, Any]:
        """Give the variables the values that the first worker had. Returns those of floats, by name."""
        if key not in self.export.variables:
            self.export.variables[key] = [(each.path, keras.ops.convert_to_numpy(each)) for each in variables]
        saved = self.export.variables[key]
        if [tuple(each.shape) for each in variables] != [value.shape for _, value in saved]:
            raise InputError(f"{self.job.target.name} has other weights under each backend, so it is not one model")
        named: dict[str, Any] = {}
        for variable, (path, value) in zip(variables, saved, strict=True):
            variable.assign(value)
            if dtypes.is_inexact(value.dtype):
                named[f"{path}#{len(named)}" if path in named else path] = variable
        return named

    def _add(self, name: str, usual: tuple[Function, Any], pure: Function, args: Sequence[Any], **options: Any) -> None:
        """`usual` is the function and the argument with which TensorFlow's users call it."""
        job, folder, graphs = self.job, self.job.folder / name, self.export.graphs
        if job.framework == "tf":
            if job.is_compared and name not in graphs:
                graphs[name] = _failure(lambda: saved_models().export(folder, pure, args))
            case: Case = job.case(name, tf=usual[0], args=usual[1:], **options)
        elif job.is_first:
            case = job.case(name, jax=pure, args=args, **options)
        elif why := graphs.get(name, "TensorFlow's worker left no graph of it"):
            self.offer.gaps[name] = _not_compared(f"not compared with TensorFlow: {why}")
            case = job.case(name, jax=pure, args=args, **options)
        else:
            case = job.case(name, tf=_calling(saved_models().load(folder)), jax=pure, args=args, **options)
        self.offer.cases.append(case)


def _calling(loaded: Any) -> Function:
    """The loaded object owns the variables, and has to live as long as its function."""
    return lambda inputs, weights: loaded.function(inputs, weights)


def _failure(export: Callable[[], None]) -> str | None:
    try:
        export()
    except Exception as error:
        return f"its TensorFlow graph cannot be saved: {Raised.of(error, Phase.TRACE)}"
    return None


def _values(variables: Mapping[str, Any]) -> dict[str, Array]:
    return {name: keras.ops.convert_to_numpy(variable) for name, variable in variables.items()}


def _tf_step(model: Any, variables: Mapping[str, Any]) -> Function:
    def step(data: Any, state: Mapping[str, Any]) -> Any:
        for name, value in state.items():
            variables[name].assign(value)
        logs = model.train_step(data)
        return {
            "logs": dict(logs),
            "state": {name: keras.ops.convert_to_tensor(v.value) for name, v in variables.items()},
        }

    return step


def _jax_step(model: Any, variables: Mapping[str, Any]) -> Function:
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


def _labels(model: Any, predictions: Any) -> Any:
    """What the loss of each output takes, to go by its name."""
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
