"""The parts of a result that describe its values: wrong elements, the faults that group them, and its accuracy."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Self


class Kind(StrEnum):
    """The ways to diverge."""

    INACCURATE = "inaccurate"
    """A finite value beyond its budget, or a wrong integer."""
    NAN_DROPPED = "nan-dropped"
    """A number where NaN is right."""
    NAN_INVENTED = "nan-invented"
    """NaN where a number is right."""
    INFINITY = "infinity"
    """An infinity on one side only, or of the wrong sign."""
    ZERO_SIGN = "zero-sign"
    """A zero of the wrong sign."""
    WRONG_DERIVATIVE = "wrong-derivative"
    """A derivative rule does not give the derivative of its function."""
    SHAPE = "shape"
    """An array has the wrong shape."""
    DTYPE = "dtype"
    """An array has the wrong dtype."""
    STRUCTURE = "structure"
    """The nest of arrays is wrong."""
    DEVICE = "device"
    """The result is on another device."""
    NOT_COMPILED = "not-compiled"
    """The call did not go through the compiler."""
    FROZEN_STATE = "frozen-state"
    """Two eager calls differ because of Python state, which tracing fixes."""
    NOT_REFUSED = "not-refused"
    """The compiler accepted what it should refuse."""
    ERROR_DROPPED = "error-dropped"
    """The call returns where it should raise."""
    ERROR_INVENTED = "error-invented"
    """The call raises where it should return."""
    WRONG_ERROR = "wrong-error"
    """The call raises another error than expected."""
    ASSERTION = "assertion"
    """A behaviour's assertion failed."""


ELEMENT_KINDS = (Kind.ZERO_SIGN, Kind.INACCURATE, Kind.INFINITY, Kind.NAN_INVENTED, Kind.NAN_DROPPED)
"""The ways in which one element can be wrong, the least serious first."""


class Blame(StrEnum):
    COMPILATION = "compilation"
    TRACING = "tracing"
    OP = "op"
    PORT = "port"
    RULE = "rule"


USER_BLAMES = (Blame.PORT, Blame.TRACING, Blame.RULE)


@dataclass(frozen=True)
class Span:
    """The range of one argument over a group of wrong elements. It never mixes signs or classes."""

    low: float
    high: float


@dataclass(frozen=True)
class Element:
    """One element of a result, with its values as the shortest text that identifies them."""

    array: str
    """The array's path in the result."""
    index: tuple[int, ...]
    inputs: tuple[str, ...]
    """The arguments at this element. This field and the next three are text."""
    compiled: str
    right: str
    eager: str | None
    budget: float | None = None
    """The absolute error that is allowed."""
    error_ulp: float | None = None
    budget_ulp: float | None = None
    """The budget in ULP, as `error_ulp` is the error. Only an inaccurate float has them."""


@dataclass(frozen=True)
class Fault:
    """A group of elements that are wrong in one way, on inputs of one sort; or a fault of the whole call."""

    kind: Kind
    count: int = 1
    """The number of elements; 1 for a whole call."""
    ulp: float | None = None
    """For `inaccurate`, the largest error in units in the last place; for integers, the largest difference."""
    inputs: tuple[Span, ...] = ()
    """The `low` and `high` of each argument over those elements, for up to three arguments that are scalars or have the
    result's shape."""
    worst: Element | None = None
    """The group's worst element."""
    blame: Blame | None = None
    """Who is at fault for the group's worst element."""
    error: float | None = None
    """For `inaccurate`, the largest error: absolute for integers and right values up to 1, and else relative."""
    nan_in_row: bool = False
    """True if, for each of the elements, one of those arguments has a NaN in the same row, along the last axis."""

    @property
    def elements(self) -> Iterable["Fault"]:
        """Each wrong element as a fault of its own. This is not a field, because a results file omits the elements."""
        elements: Iterable[Fault] = vars(self).get("_elements", ())
        return elements

    def made_of(self, elements: Iterable["Fault"]) -> Self:
        vars(self)["_elements"] = elements
        return self

    def blaming(self, blame: Blame | None) -> Self:
        return replace(self, blame=blame).made_of(self.elements)

    @property
    def severity(self) -> tuple[int, float]:
        """A sort key for one result's faults: the kind, and then how far the worst element is over its budget."""
        rank = ELEMENT_KINDS.index(self.kind) if self.kind in ELEMENT_KINDS else 0
        error, budget = (self.worst.error_ulp, self.worst.budget_ulp) if self.worst else (None, None)
        return rank, (error or 0) / max(budget or 0, 0.5)


@dataclass(frozen=True)
class Layout:
    """The shape and dtype that an array of the result should have had."""

    array: str
    shape: tuple[int, ...]
    dtype: str


PROFILE_EDGES = (-512, -128, -64, -32, -16, -12, -8, -6, *range(-4, 9), 12, 16, 32, 64, 128, 512)
"""The exponents of the powers of two that divide the inputs of each sign into the bins of `Accuracy.profile`. They are
part of the results file's format."""


@dataclass(frozen=True)
class Accuracy:
    """The error in ULP of the finite elements that were judged, right or wrong."""

    ulp: float
    """The largest error. A sum that cancels can be many ULP off and well within its budget."""
    mean_ulp: float
    budget: float
    """The budget of the element with the largest error."""
    at: Element | None = None
    """That element, or null if all are exact."""
    profile: tuple[float | None, ...] = ()
    """For an elementwise function that is not exact, the largest error in each of 56 bins of the first argument, from
    the most negative to the most positive; null where nothing was judged. The bins of each sign are divided at 2 to the
    powers -512, -128, -64, -32, -16, -12, -8, -6, each from -4 to 8, 12, 16, 32, 64, 128 and 512."""


@dataclass(frozen=True)
class Distance:
    """The norm of a result's error over the exact result's norm. With several arrays, it is their median."""

    compiled: float
    eager: float | None = None
    """Null if there was no eager run, or it had other random draws."""


@dataclass(frozen=True)
class Excused:
    """The elements that differ from the reference, and that a rule excuses."""

    count: int
    digest: str
    examples: tuple[Element, ...]
