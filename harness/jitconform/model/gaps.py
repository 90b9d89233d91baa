"""Gaps: whatever a check left out, or replaced with something else. `policy.py` decides what they do to a verdict."""

from dataclasses import dataclass
from enum import StrEnum

from jitconform.model.place import Place


class Effect(StrEnum):
    """What a gap does to a result that shows no fault, unless `allow=` names the gap."""

    NOTE = "note"
    """Nothing. It is only recorded."""
    CAVEAT = "caveat"
    """The result passes with a caveat, and fails a strict check."""
    NO_VERDICT = "no-verdict"
    """The result is `inconclusive`."""
    FAILS = "fails"
    """The result `diverges`."""


class Caveat(StrEnum):
    """The gaps that `allow=` can name. docs/concepts.md describes each."""

    LITTLE_JUDGED = "little-judged"
    COARSE = "coarse"
    NOT_CHECKED = "not-checked"
    NOT_COMPARED = "not-compared"
    NO_INDEPENDENT_TRUTH = "no-independent-truth"
    GRADIENT_UNCHECKED = "gradient-unchecked"
    GRADIENT_NAN = "gradient-nan"
    GRADIENT_OUTSIDE = "gradient-outside"
    CUSTOM_DERIVATIVE = "custom-derivative"
    WRONG_DERIVATIVE = "wrong-derivative"
    IGNORES_INPUT = "ignores-input"
    STATIC_VALUE = "static-value"
    STATE_UNCHECKED = "state-unchecked"


class Note(StrEnum):
    """The gaps that are only recorded."""

    UNJUDGED = "unjudged"
    BORROWED = "borrowed"
    SUBSTITUTED_RUN = "substituted-run"
    NO_EAGER_RUN = "no-eager-run"
    NOT_APPLICABLE = "not-applicable"
    OUTSIDE_XLA = "outside-xla"


@dataclass(frozen=True)
class Gap:
    """Something that a check left out, or replaced with something else."""

    name: str
    """A caveat's name, or one of the notes `unjudged`, `borrowed`, `substituted-run`, `no-eager-run`, `not-applicable`
    and `outside-xla`."""
    effect: Effect
    why: str
    """What was left out and why, in words."""
    advice: str = ""
    """What the user can do about it."""
    what: tuple[str, ...] = ()
    """The arrays or the ops that it concerns."""
    values: int = 0
    """How many values it leaves unjudged."""
    place: Place | None = None
    """If the gap is a wrong derivative, this is the call whose rule is wrong."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", str(self.name))

    def __str__(self) -> str:
        return self.why + f"; {self.advice}" * bool(self.advice)
