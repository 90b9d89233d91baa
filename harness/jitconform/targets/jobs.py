"""What a loaded target offers to check in one framework, and the cases that it makes."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from importlib import import_module
from pathlib import Path
from typing import Any

from jitconform import backends
from jitconform.api.building import build
from jitconform.backends.protocol import Call
from jitconform.backends.references import reachable
from jitconform.checks.subject import Subject
from jitconform.model.arguments import Arguments
from jitconform.model.case import Case, Function
from jitconform.model.dtypes import Array
from jitconform.model.gaps import Gap
from jitconform.model.run import Run
from jitconform.targets import inputs
from jitconform.targets.inputs import Input
from jitconform.targets.target import Target


@dataclass
class Offer:
    cases: list[Case] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """For the user: the inputs that were drawn."""
    unmade: dict[str, Gap] = field(default_factory=dict)
    """By name, the cases that could not be made."""
    gaps: dict[str, Gap] = field(default_factory=dict)
    """By the name of a case, what its verdicts lack, such as the comparison with the other backend."""
    is_keras: bool = False


@dataclass(frozen=True)
class Job:
    """A target in one worker."""

    target: Target
    framework: str
    folder: Path
    """Where the workers keep their `Export`."""
    is_compared: bool
    """Whether a Keras model is checked under both backends."""
    is_first: bool
    """Whether there is no other backend's export to compare with."""

    def case(self, name: str, **options: Any) -> Case:
        options = {"frameworks": self.framework, "jit_compile": True, **self.target.options, **options}
        return replace(build(None, options), name=name)

    def arguments(
        self, function: Function, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any], str]:
        """The arguments with something to pass in place of each `Input`, and that in words. Raises `Unsuitable`."""
        given = Arguments.of(args, kwargs)
        slots = [slot for slot in given.statics if isinstance(given.leaves[slot.leaf], Input)]
        given = replace(given, slots=tuple(slots), statics=())
        drawn, words = inputs.settled(
            given.arrays, self.target.wishes, lambda xs: self.run(function, *given.rebuild(xs))
        )
        return (*given.rebuild(drawn), words)

    def run(self, function: Function, args: Sequence[Array], kwargs: dict[str, Any]) -> Run:
        """Eagerly if that can be, and with no lasting effect on its variables."""
        call = Call(function, Arguments.of(args, kwargs), native=True, jit_compile=True)
        return Subject(backends.driver(self.framework, "cpu"), call, found=reachable({"": function})).any_run


def saved_models() -> Any:
    return import_module("jitconform.backends.tf.saved_models")
