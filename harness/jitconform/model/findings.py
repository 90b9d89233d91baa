"""What a result says about lines of the user's code: known faults, blockers, and where a port first differs."""

from dataclasses import dataclass
from enum import StrEnum

from jitconform.model.place import Place


class Severity(StrEnum):
    """How much a known fault matters, the most first."""

    CRITICAL = "critical"
    """Wrong on ordinary inputs, a crash or a hang."""
    MAJOR = "major"
    """Many digits lost, an error dropped, or a refusal."""
    MINOR = "minor"
    """Only at NaN, infinity or extreme values."""
    COSMETIC = "cosmetic"
    """The sign of a zero, subnormals, or a few ULP."""


def rank(severity: Severity | None) -> int:
    """For sorting. A fault that nobody has rated comes with the major ones."""
    return list(Severity).index(severity or Severity.MAJOR)


@dataclass(frozen=True)
class KnownFault:
    """An entry of the built-in ledger, and the step of a user's function that it applies to."""

    name: str
    op: str
    reason: str
    inputs: str = ""
    """In words, those that set it off, where the entry is confined to some."""
    upstream: str | None = None
    place: Place | None = None
    severity: Severity | None = None
    way_round: str | None = None

    def __str__(self) -> str:
        at, inputs = f" at {self.place}" * bool(self.place), f" Inputs: {self.inputs}." * bool(self.inputs)
        rest = "".join(f" {each}" for each in (self.way_round, self.upstream) if each)
        return f"{self.name}, in {self.op}{at}: {self.reason}{inputs}{rest}"


@dataclass(frozen=True)
class Blocker:
    """An op that stops compilation, or that `compiles` and then means something else."""

    op: str
    reason: str
    dtype: str | None = None
    place: Place | None = None
    way_round: str | None = None
    compiles: bool = False
    """True for an op that compiles, and then means something else."""

    def __str__(self) -> str:
        what = self.op + f" ({self.dtype})" * bool(self.dtype) + f" at {self.place}" * bool(self.place)
        return f"{what}: {self.reason}" + f"; {self.way_round}" * bool(self.way_round)


@dataclass(frozen=True)
class Difference:
    """The first step of a port that parts from its original."""

    op: str
    how: str
    """In words, how its value differs from the original's."""
    place: Place | None = None
    original_op: str | None = None
    original_place: Place | None = None


@dataclass(frozen=True)
class InvalidInput:
    """What a model does with an invalid input, with and without XLA."""

    condition: str
    """A clause, such as "`age` is NaN"."""
    plain: str
    """How the call ends without XLA, such as "gives 0.525" or "raises InvalidArgumentError"."""
    compiled: str
    is_changed: bool = False
    """Whether the two differ by more than rounding."""
    is_of_a_port: bool = False
    """Whether `plain` is the call of the original, in the other framework."""
    place: Place | None = None
    """The first op that XLA changes."""


@dataclass(frozen=True)
class PieceOp:
    """An op in the first wrong piece of a compiled run. Of several on one line, the last."""

    op: str
    place: Place | None = None
