"""What running over an assignment asks of a framework, and how each replica can end."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Protocol, TypeAlias, cast

from jitconform.backends.protocol import Call, Driver
from jitconform.devices.plan import Plan
from jitconform.model.run import Arrays, Phase


@dataclass(frozen=True)
class Finished:
    arrays: Arrays
    homes: Mapping[str, Sequence[str]]
    """The devices whose memory holds each array."""
    caveat: str | None = None
    """What part of the work the compiler did not do."""


@dataclass(frozen=True)
class Failed:
    error: Exception
    phase: Phase


@dataclass(frozen=True)
class Stranded:
    """The replica did its part, but another never reached the collective."""


Ending: TypeAlias = Finished | Failed | Stranded


class Replicas(Protocol):
    """A backend's module `replicas`."""

    def devices(self, platform: str) -> Sequence[str]:
        """The names of those that the framework sees."""

    def why_undefined(self, plan: Plan) -> str | None:
        """Why the framework has no way to carry out such a plan, whatever the function."""

    def run(self, driver: Driver, call: Call, plan: Plan) -> Sequence[Ending]:
        """Compile and run every replica. `call` holds the undivided arguments."""


def replicas_of(framework: str) -> Replicas:
    return cast(Replicas, import_module(f"jitconform.backends.{framework}.replicas"))
