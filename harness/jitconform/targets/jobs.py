"""What the checker and its workers tell each other about a target."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib import import_module
from pathlib import Path
from typing import Any, Protocol

from jitconform import backends
from jitconform.api.building import build
from jitconform.backends.protocol import Call
from jitconform.backends.references import reachable
from jitconform.checks.subject import Subject
from jitconform.model.arguments import Arguments
from jitconform.model.case import Case, Function, NativeCase
from jitconform.model.findings import ModelInputs
from jitconform.model.gaps import Gap
from jitconform.model.nests import flatten, mapped
from jitconform.model.place import Place
from jitconform.model.run import Raised, Returned, Run
from jitconform.model.usage import Usage
from jitconform.targets import inputs
from jitconform.targets.inputs import Input
from jitconform.targets.target import Target


@dataclass(frozen=True)
class LoadedTarget:
    """What a loaded target has to check in one framework."""

    cases: Sequence[Case] = ()
    """These cases have no function, and serve only to name their cells."""
    described_inputs: Sequence[ModelInputs] = ()
    inputs: Any = None
    """The pytree of `Input`s that a Keras model is called on. None for any other target."""
    gaps: Sequence[Gap] = ()
    """The gaps that all of its results have."""

    @property
    def is_keras(self) -> bool:
        return self.inputs is not None


@dataclass(frozen=True)
class Export:
    """TensorFlow's graph of a case, which is saved in the job's folder under the case's name."""

    variables: Sequence[tuple[str, tuple[int, ...]]] = ()
    """The name and shape of each variable that it takes."""
    trainable: Collection[str] = ()
    """The names of those that are trainable. A backend may differ on a layer that its model has frozen."""
    failure: str | None = None
    """Why the graph could not be saved, if it could not."""


@dataclass(frozen=True)
class Job:
    """What a worker needs to load a target under one framework."""

    target: Target
    framework: str
    folder: Path
    """Where the workers leave a model's weights and graphs for each other."""
    seed: int = 0
    is_compared: bool = False
    """Whether a Keras model is checked under both backends."""
    inputs: Any = None
    """The `LoadedTarget.inputs` of the worker that loaded the model first."""
    exports: Mapping[str, Export] = field(default_factory=dict)
    """TensorFlow's saved graphs, by the name of their case."""

    def case(self, name: str, usage: Usage, **options: Any) -> Case:
        options = {"frameworks": self.framework, "jit_compile": True, **self.target.options, **options}
        return replace(build(None, options), name=name, usage=usage)

    def settled(self, caller: "Caller", signature: Any) -> Any:
        """Return a nest of `Input`s with an array in each. Raises `Unsuitable`."""

        def holding(found: Sequence[Input]) -> Any:
            remaining = iter(found)
            return mapped(lambda leaf: next(remaining) if isinstance(leaf, Input) else leaf, signature)

        own = inputs_in(signature)
        return holding(inputs.settled(own, self.target.overrides, lambda found: caller(holding(found)), self.seed))


class Loaded(Protocol):
    """A target that a worker has loaded."""

    @property
    def offer(self) -> LoadedTarget: ...

    def case(self, job: Job, name: str) -> Case | Gap:
        """Return the case, or else why it cannot be made."""

    def named(self, place: Place) -> Place:
        """Return a place in the target as its author knows it."""

    def layer_of(self, place: Place) -> Place:
        """Like `named`, and without the scopes that ops open inside their layer, such as `BiasAdd`."""


class Caller:
    """Calls a function eagerly where it has eager kernels, and with no lasting effect on its variables."""

    def __init__(self, framework: str, function: Function) -> None:
        self._framework, self._function = framework, function
        call = Call(function, Arguments.of((), {}), native=True, jit_compile=True)
        self._subject = Subject(backends.driver(framework, "cpu"), call, found=reachable({"": function}))

    def __call__(self, nest: tuple[Sequence[Any], Mapping[str, Any]]) -> Run:
        """Call the function. `nest` has the positional and the keyword arguments, with `Input`s for the arrays."""
        args, kwargs = values_of(nest)
        arguments = Arguments.of(args, kwargs, unpack=backends.unpacker([self._framework]))
        call, subject = replace(self._subject.call, arguments=arguments), self._subject
        eager = subject.run(subject.driver.eager, call)
        has_no_kernel = isinstance(eager, Raised) and eager.missing_op
        return (
            compiled
            if has_no_kernel and isinstance(compiled := subject.run(subject.driver.compiled, call), Returned)
            else eager
        )


def inputs_in(nest: Any) -> list[Input]:
    return [leaf.value for leaf in flatten(nest)[0] if isinstance(leaf.value, Input)]


def values_of(nest: Any) -> Any:
    """Return the nest with an array, or a ragged tensor, in place of each `Input`."""

    def value(leaf: Any) -> Any:
        if not isinstance(leaf, Input):
            return leaf
        return saved_models().ragged(*leaf.arrays) if leaf.is_ragged else leaf.values

    return mapped(value, nest)


def outline(case: Case) -> Case:
    """Return the case without its function and data, so that it is cheap to send. It keeps its first array's dtype."""
    arguments = Arguments.of([array.flatten()[:0] for array in case.arguments.arrays[:1]], {})
    kept = {name: getattr(case, name) for name in ("name", "frameworks", "dtypes", "checks", "policy", "cards")}
    return NativeCase(functions={}, arguments=arguments, **kept)


def saved_models() -> Any:
    return import_module("jitconform.backends.tf.saved_models")
