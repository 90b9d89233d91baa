"""What a cell or a behaviour came to."""

from dataclasses import dataclass, field
from enum import StrEnum

from jitconform.model.run import Phase


class Outcome(StrEnum):
    CONFORMS = "conforms"
    DIFFERS = "differs"
    UNDEFINED = "undefined"
    DIVERGES = "diverges"
    UNSUPPORTED = "unsupported"
    CRASHED = "crashed"
    TIMED_OUT = "timed-out"
    ERROR = "error"
    INCONCLUSIVE = "inconclusive"
    SKIPPED = "skipped"
    NOT_RUN = "not-run"

    def __repr__(self) -> str:
        return repr(self.value)


PASSES = (Outcome.CONFORMS, Outcome.DIFFERS, Outcome.UNDEFINED)
FAILURES = (Outcome.DIVERGES, Outcome.UNSUPPORTED, Outcome.CRASHED, Outcome.TIMED_OUT)
"""The outcomes that are a framework's fault, and that a ledger can cover."""
DEATHS = (Outcome.CRASHED, Outcome.TIMED_OUT)


class Kind(StrEnum):
    """The ways to diverge."""

    INACCURATE = "inaccurate"
    NAN_DROPPED = "nan-dropped"
    NAN_INVENTED = "nan-invented"
    INFINITY = "infinity"
    ZERO_SIGN = "zero-sign"
    SHAPE = "shape"
    DTYPE = "dtype"
    STRUCTURE = "structure"
    DEVICE = "device"
    NOT_COMPILED = "not-compiled"
    NOT_REFUSED = "not-refused"
    ERROR_DROPPED = "error-dropped"
    ERROR_INVENTED = "error-invented"
    WRONG_ERROR = "wrong-error"
    ASSERTION = "assertion"


class Blame(StrEnum):
    COMPILATION = "compilation"
    OP = "op"
    PORT = "port"


@dataclass(frozen=True)
class Span:
    """The range of one argument over a group of wrong elements. It never mixes signs or classes."""

    low: float
    high: float


@dataclass(frozen=True)
class Fault:
    """A group of elements that are wrong in one way, on inputs of one sort; or a fault of the whole call."""

    kind: Kind
    count: int = 1
    ulp: float | None = None
    inputs: tuple[Span, ...] = ()


@dataclass(frozen=True)
class Element:
    """One element of a result, with its values as the shortest text that identifies them."""

    array: str
    index: tuple[int, ...]
    inputs: tuple[str, ...]
    compiled: str
    right: str
    eager: str | None
    budget: float | None = None
    """The absolute error that it is allowed."""


PROFILE_EDGES = (-512, -128, -64, -32, -16, -12, -8, -6, *range(-4, 9), 12, 16, 32, 64, 128, 512)
"""The powers of two that divide the inputs of each sign into the bins of a profile. Part of the file's format."""


@dataclass(frozen=True)
class Accuracy:
    """The error of the finite elements that were judged, right or wrong, in units in the last place."""

    ulp: float
    mean_ulp: float
    budget: float
    """Of the element with the largest error."""
    at: Element | None = None
    """That element, unless every one is exact."""
    profile: tuple[float | None, ...] = ()
    """The largest error in each bin of the first argument, from the most negative to the most positive."""


@dataclass(frozen=True)
class Latitude:
    """The elements that are not what the reference gives, and that a rule excuses."""

    count: int
    digest: str
    examples: tuple[Element, ...]


@dataclass(frozen=True)
class Timings:
    """Wall-clock seconds."""

    total: float
    compile: float | None = None


@dataclass(frozen=True)
class Result:
    """Plain data about one cell or behaviour. docs/results.md describes each field."""

    outcome: Outcome
    message: str | None = None

    id: str | None = None
    nodeid: str | None = None
    suite: str | None = None
    case: str | None = None
    check: str | None = None
    variant: str | None = None
    framework: str | None = None
    device: str | None = None
    dtype: str | None = None
    family: str | None = None
    built_in: bool = False
    known: tuple[str, ...] = ()
    xfail: bool = False

    phase: Phase | None = None
    error: str | None = None
    faults: tuple[Fault, ...] = ()
    wrong_arrays: tuple[str, ...] = ()
    worst: Element | None = None
    blame: Blame | None = None
    rules: tuple[str, ...] = ()
    observed: str | None = None

    elements: int | None = None
    unjudged: int | None = None
    resolution: float | None = None
    weaker: str | None = None

    accuracy: Accuracy | None = None
    latitude: Latitude | None = None
    input_digest: str | None = None
    output_digest: str | None = None
    timings: Timings | None = field(default=None, compare=False)

    @property
    def ok(self) -> bool:
        """Whether the outcome is neither a failure nor an error."""
        return self.outcome not in (*FAILURES, Outcome.ERROR, Outcome.NOT_RUN)


def divergence(kind: Kind, message: str, blame: Blame | None = None) -> Result:
    """A fault of the whole call, as opposed to some of its elements."""
    return Result(Outcome.DIVERGES, message, faults=(Fault(kind),), blame=blame)
