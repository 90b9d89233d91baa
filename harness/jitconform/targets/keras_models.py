"""A Keras model under this process's backend: its inference and its training step.

TensorFlow's worker checks the model as it is, and exports its graphs. JAX's worker takes those as the originals of a
port. There the weights are arguments, as they are in `predict`, so that their gradients and updates are compared too.
"""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import keras
import numpy as np

from jitconform.backends.references import reachable
from jitconform.checks.trial import Trial
from jitconform.diagnosis.locating import repeated_ids
from jitconform.model.case import Case, Function
from jitconform.model.findings import PieceOp
from jitconform.model.gaps import Caveat, Effect, Gap, Note
from jitconform.model.nests import mapped
from jitconform.model.place import Place
from jitconform.model.run import Phase, Raised, Run
from jitconform.model.usage import Usage
from jitconform.targets import (
    input_files,
    keras_inputs,
    keras_tracing,
    keras_training,
    keras_weights,
    layer_names,
    production,
)
from jitconform.targets.inputs import Unsuitable, summarised
from jitconform.targets.jobs import Caller, Export, Job, LoadedTarget, inputs_in, outline, saved_models, values_of

INFERENCE, TRAINING = "inference", "training"
_NO_TRAINING = Gap(
    Note.NOT_APPLICABLE,
    Effect.NOTE,
    "training, since the model has no optimizer",
    "to check a training step too, compile the model before you save it",
    (TRAINING,),
)


def apply(settings: tuple[str, str]) -> None:
    keras.config.set_floatx(settings[0])
    keras.config.set_dtype_policy(settings[1])


@dataclass(frozen=True)
class _Pure:
    """A case's function in the form that both backends can call: of the data, and then of dicts of weights."""

    function: Function
    data: Any
    """It has an `Input` for each of the model's inputs."""
    weights: Sequence[Mapping[str, Any]]
    variables: Mapping[str, Any]


class KerasModel:
    def __init__(self, job: Job, model: Any, given: Any = None, labels: Any = None) -> None:
        """`given` is what the model is called on, if the user has passed that."""
        self.model, self._infer = model, partial(model, training=False)
        was_built = model.built
        self._x = job.inputs if job.inputs is not None else keras_inputs.settled(job, model, given)
        self.inputs = inputs_in(self._x)
        self._predictions = self._first_call(job)
        if labels is None:
            labels = input_files.read(job.target.overrides.file).labels([each.name for each in self.inputs])
            if isinstance(labels, dict) and not isinstance(self._predictions, Mapping):
                labels = [labels.get(name) for name in getattr(model, "output_names", ())]
        self._labels = labels
        # A file has the same weights in every process. A function may draw others each time.
        self.has_drawn_weights = not (job.target.is_keras_file and was_built)
        gaps = []
        if self.has_drawn_weights and (failure := keras_weights.share(job, model, self._layers)) and job.is_compared:
            gaps.append(not_compared(f"the other backend cannot be given the same weights: {failure}"))
        inference = outline(job.case(INFERENCE, Usage(), **{job.framework: model}, args=(values_of(self._x),)))
        cases = [inference]
        if getattr(model, "optimizer", None) is None:
            gaps.append(_NO_TRAINING)
        elif checks := _training_checks(job):
            cases.append(replace(cases[0], name=TRAINING, checks=checks))
        self.offer = LoadedTarget(cases, [summarised(self.inputs)], self._x, gaps)

    def case(self, job: Job, name: str) -> Case | Gap:
        export = job.exports.get(name)
        if name == TRAINING and not keras_training.is_for_this_backend(self.model):
            return Gap(Note.NOT_APPLICABLE, Effect.NOTE, "its train_step is written for the other backend")
        try:
            pure = self._pure(job, name, export)
        except Unsuitable as reason:
            option = "labels=" if job.target.pickled else "the array `labels` of --inputs"
            advice = f"give labels that suit the loss, as {option}"
            return Gap(Caveat.NOT_CHECKED, Effect.NO_VERDICT, str(reason), advice)
        options: dict[str, Any] = {"args": [values_of(pure.data)]}
        if name == TRAINING:
            usage, options["checks"] = production.for_training(self.inputs), _training_checks(job)
        else:
            usage = replace(production.for_inference(self.inputs, self._at_open_sizes(job)), frozen=("frozen",))
        if job.framework == "tf":
            return job.case(name, usage, tf=self.model.train_step if name == TRAINING else self._infer, **options)
        options["args"] += [{key: np.asarray(each.value) for key, each in group.items()} for group in pure.weights]
        if export and not export.failure:
            options["tf"] = _calling(saved_models().load(job.folder / name))
        return job.case(name, usage, jax=pure.function, **options)

    def export(self, job: Job, name: str) -> Export:
        """Save TensorFlow's graph of a case."""
        try:
            pure = self._pure(job, name, None)
            # Only inference is called at other sizes.
            data = pure.data if name == INFERENCE else values_of(pure.data)
            signature = mapped(keras_inputs.declared, [data, *pure.weights])
            function = saved_models().with_signature(pure.function, signature)
            # TensorFlow's own cell reports that fault, so JAX is not blamed for lacking it.
            with repeated_ids.summed():
                saved_models().export(job.folder / name, function)
        except Exception as error:  # The user's layers are traced here.
            return Export(failure=f"its TensorFlow graph cannot be saved: {Raised.of(error, Phase.TRACE)}")
        shapes = [(key, tuple(each.shape)) for key, each in pure.variables.items()]
        return Export(shapes, keras_weights.trainable(pure.variables))

    def named(self, place: Place) -> Place:
        """Return the place with its layers' own names."""
        names = {each.name for each in self._layers}
        return replace(place, scope=layer_names.of_scope(place.scope, self.model.name, names))

    def layer_of(self, place: Place) -> Place:
        place = self.named(place)
        return replace(place, scope=layer_names.up_to_a_layer(place.scope, {each.name for each in self._layers}))

    def changed_by_tracing(self, trial: Trial, *, for_xla: bool) -> tuple[PieceOp, ...]:
        """Return the first layer whose trace differs from its eager call on the trial's inputs, if one does."""
        (x,), _ = trial.arguments.rebuild(trial.arguments.arrays)
        is_open = trial.variation and trial.variation.function
        if any(each.is_ragged for each in self.inputs):
            return ()
        args = [mapped(keras_inputs.declared, self._x if is_open else x)]
        traced = partial(saved_models().with_signature, args=args, jit_compile=for_xla or None)
        search = partial(keras_tracing.first_changed, self._layers, self._infer, x, traced, is_compiled=for_xla)
        found = trial.function.run(lambda _: search())
        return (replace(found, place=found.place and self.layer_of(found.place)),) if found else ()

    @cached_property
    def _layers(self) -> list[Any]:
        return [each for each in reachable({"": self.model}).objects if isinstance(each, keras.Layer)]

    def weight_names(self, job: Job, name: str) -> list[str]:
        """Return the keys that the case's arguments have for the weights, and in training the optimizer's variables."""
        return list(self._pure(job, name, job.exports.get(name)).variables)

    def _first_call(self, job: Job) -> Any:
        """Return the predictions. That also builds a model which builds itself at its first call."""
        keras_inputs.require_dense_numbers(job, self._x)
        structures, runs = [], list[Run]()

        def flat(x: Any) -> list[Any]:
            predictions = self._infer(x)
            structures.append(keras.tree.map_structure(lambda _: 0, predictions))
            # The values of a ragged prediction stand for it.
            return [getattr(each, "flat_values", each) for each in keras.tree.flatten(predictions) if each is not None]

        def call() -> None:
            runs.append(Caller(job.framework, flat)(([self._x], {})))

        ops = []
        if job.framework != "tf" and "tensorflow" in sys.modules:
            ops = saved_models().ops_of(call)
        else:
            call()
        if isinstance(runs[0], Raised):
            raise Unsuitable(f"it raises {runs[0]}")
        if ops:
            raise Unsuitable(f"it calls TensorFlow's own ops, such as {ops[-1]}")
        arrays = iter(runs[0].arrays.values())
        return keras.tree.map_structure(lambda _: next(arrays, None), structures[-1])

    def _at_open_sizes(self, job: Job) -> Function | None:
        """Return the model as `export` traces it. JAX traces each shape by itself."""
        if job.framework != "tf" or not any(None in (each.signature or ()) for each in self.inputs):
            return None
        opened: Function = saved_models().with_signature(self._infer, [mapped(keras_inputs.declared, self._x)])
        return opened

    def _pure(self, job: Job, name: str, export: Export | None) -> _Pure:
        model = self.model
        if name == INFERENCE:
            variables = keras_weights.named(job, model.weights, export)
            # A counter, such as `Normalization`'s, has 64 bits under TensorFlow and 32 under JAX, so it stays behind.
            passed = {key: each for key, each in variables.items() if each.dtype not in ("int32", "int64")}
            trainable = export.trainable if export and not export.failure else keras_weights.trainable(variables)
            groups = [{key: x for key, x in passed.items() if (key in trainable) == kind} for kind in (True, False)]

            def infer(inputs: Any, weights: Mapping[str, Any], frozen: Mapping[str, Any]) -> Any:
                with keras.StatelessScope([(variables[key], value) for key, value in {**weights, **frozen}.items()]):
                    return self._infer(inputs)

            return _Pure(infer, self._x, groups, variables)
        try:
            data = keras_training.prepare(model, values_of(self._x), self._predictions, self._labels)
        except Exception as error:  # The user's loss and metrics run here, on labels that may not suit them.
            raise Unsuitable(f"its training step could not be set up: {Raised.of(error, Phase.RUN)}") from None
        variables = keras_weights.named(job, [*model.weights, *model.optimizer.variables], export)
        state = {key: each for key, each in variables.items() if "float" in each.dtype}
        step = (keras_training.jax_step if job.framework == "jax" else keras_training.tf_step)(model, state)
        return _Pure(step, data, [state], variables)


def not_compared(why: str) -> Gap:
    return Gap(Caveat.NOT_COMPARED, Effect.NO_VERDICT, why, "to check one backend alone, pass --jit-framework")


def _training_checks(job: Job) -> tuple[str, ...]:
    return tuple(check for check in job.target.options.get("checks", ("values",)) if check != "gradients")


def _calling(loaded: Any) -> Function:
    """Return the saved graph as a function. It keeps the loaded object alive, since that owns the variables."""
    return lambda inputs, weights, frozen=None: loaded.function(inputs, weights, *[frozen] * (frozen is not None))
