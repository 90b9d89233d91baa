"""What a check says about the user's code: its inputs and layers, known faults, blockers and first differences."""

from dataclasses import dataclass
from enum import StrEnum

from jitconform.model.place import Place


class Severity(StrEnum):
    """How much a known fault matters. The worst comes first."""

    CRITICAL = "critical"
    """Wrong on ordinary inputs, a crash or a hang."""
    MAJOR = "major"
    """Many digits lost, an error dropped, or a refusal."""
    MINOR = "minor"
    """Only at NaN, infinity or extreme values."""
    COSMETIC = "cosmetic"
    """The sign of a zero, subnormals, or a few ULP."""


def rank(severity: Severity | None) -> int:
    """Return a key that sorts the worst first. A fault that nobody has rated counts as major."""
    return list(Severity).index(severity or Severity.MAJOR)


@dataclass(frozen=True)
class KnownFault:
    """An entry of the built-in ledger, and the step of a user's function that it applies to."""

    name: str
    op: str
    reason: str
    inputs: str = ""
    """The operands that trigger it, in words. Empty if the entry is not confined to some."""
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
    """The first op of a port whose result differs from its original's."""

    op: str
    how: str
    """How its value differs from the original's, in words."""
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
class ModelInputs:
    """What a model, or one of its functions, was called on."""

    description: str
    """The name, dtype, shape and range of each input."""
    drawn: tuple[str, ...] = ()
    """The names of the inputs that were drawn at random. The user gave the others."""
    function: str = ""
    """The function or the signature. Empty for a Keras model."""


@dataclass(frozen=True)
class LayerError:
    """How far the compiled run of one layer is from float64, when both are given the same operands."""

    name: str = ""
    """The layer, or else the user's line. Empty for the outputs of a model that was judged as a whole."""
    backward: bool = False
    """Whether this is the layer's backward pass."""
    error: float | None = None
    """The norm of the error over that of the exact values, in a sample. If any values are wrong, it covers only those.
    Null if the layer was not measured, or its wrong values are NaN, infinite, integers, or should all be 0."""
    budget: float | None = None
    """The same for the error that rounding could explain."""
    wrong: int = 0
    """How many of its values are wrong."""


@dataclass(frozen=True)
class PieceOp:
    """An op in the first wrong piece of a compiled run. If one line has several, this is the last."""

    op: str
    place: Place | None = None
