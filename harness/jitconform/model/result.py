"""What a cell or a behaviour came to."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Self

from jitconform.model.place import Place
from jitconform.model.run import Phase

INTERCEPTED = "intercepted"
"""The variant of a call that an ordinary test made."""
COMPILE_ONLY = "compile_only"
"""The check that compiles for a GPU, and executes nothing."""
ONLY_ON_THE_GPU = "refused on the GPU alone"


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
    FROZEN_STATE = "frozen-state"
    NOT_REFUSED = "not-refused"
    ERROR_DROPPED = "error-dropped"
    ERROR_INVENTED = "error-invented"
    WRONG_ERROR = "wrong-error"
    ASSERTION = "assertion"


ELEMENT_KINDS = (Kind.ZERO_SIGN, Kind.INACCURATE, Kind.INFINITY, Kind.NAN_INVENTED, Kind.NAN_DROPPED)
"""The ways in which one element can be wrong, the least serious first."""


class Blame(StrEnum):
    COMPILATION = "compilation"
    TRACING = "tracing"
    OP = "op"
    PORT = "port"
    RULE = "rule"


@dataclass(frozen=True)
class Span:
    """The range of one argument over a group of wrong elements. It never mixes signs or classes."""

    low: float
    high: float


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
    error_ulp: float | None = None
    budget_ulp: float | None = None
    """Its error and its budget in units in the last place, for a float that is inaccurate."""


@dataclass(frozen=True)
class Fault:
    """A group of elements that are wrong in one way, on inputs of one sort; or a fault of the whole call."""

    kind: Kind
    count: int = 1
    ulp: float | None = None
    inputs: tuple[Span, ...] = ()
    worst: Element | None = None
    blame: Blame | None = None
    """Who is at fault for the group's worst element."""

    @property
    def severity(self) -> tuple[int, float]:
        """Orders the faults of one result: by kind, and then by how far the worst element is over its budget."""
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
class Excused:
    """The elements that are not what the reference gives, and that a rule excuses."""

    count: int
    digest: str
    examples: tuple[Element, ...]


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
class Timings:
    """Wall-clock seconds."""

    total: float
    compile: float | None = None


@dataclass(frozen=True)
class Quartiles:
    low: float
    median: float
    high: float


@dataclass(frozen=True)
class Speed:
    """Whether XLA is worth it. Times are wall-clock seconds."""

    compile: float
    """What the first compiled call takes beyond a later one. That includes tracing."""
    with_xla: Quartiles
    without_xla: Quartiles
    """In TensorFlow a plain `tf.function`; in JAX one op after another."""
    calls: int
    """How many of each were timed."""
    pays_after: int | None
    """The number of calls from which XLA has saved time. None unless its quartiles are wholly below the other's."""
    peak_bytes: int | None = None
    recompiles: tuple[str, ...] = ()
    """In words, the changes of its arguments that make it compile again."""

    @property
    def is_slower(self) -> bool:
        return self.without_xla.high < self.with_xla.low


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
    card: str | None = None
    dtype: str | None = None
    tested_dtype: str | None = None
    family: str | None = None
    built_in: bool = False
    caller: str | None = None
    known: tuple[str, ...] = ()
    xfail: bool = False

    phase: Phase | None = None
    error: str | None = None
    faults: tuple[Fault, ...] = ()
    wrong_arrays: tuple[str, ...] = ()
    worst: Element | None = None
    layout: Layout | None = None
    blame: Blame | None = None
    rules: tuple[str, ...] = ()
    observed: str | None = None
    explained_by: tuple[KnownFault, ...] = ()
    faults_of_ops: tuple[KnownFault, ...] = ()
    blockers: tuple[Blocker, ...] = ()
    first_difference: Difference | None = None

    elements: int | None = None
    unjudged: int | None = None
    resolution: float | None = None
    compiled_resolution: float | None = None
    weaker: str | None = None
    borrowed: tuple[str, ...] = ()
    caveats: tuple[str, ...] = ()
    caveat_messages: tuple[str, ...] = ()
    disallowed: tuple[str, ...] = ()

    accuracy: Accuracy | None = None
    latitude: Excused | None = None
    input_digest: str | None = None
    output_digest: str | None = None
    timings: Timings | None = field(default=None, compare=False)
    speed: Speed | None = field(default=None, compare=False)

    @property
    def ok(self) -> bool:
        """Whether the outcome is neither a failure nor an error, and a strict check disallowed nothing."""
        return self.outcome not in (*FAILURES, Outcome.ERROR, Outcome.NOT_RUN) and not self.disallowed

    @property
    def fails_the_run(self) -> bool:
        """Whether it is not `ok`, and neither the ledger nor its test expects that."""
        return not (self.ok or self.known or self.xfail)

    @property
    def is_intercepted(self) -> bool:
        return bool(self.caller and (self.variant or "").startswith(INTERCEPTED))

    @property
    def id_on_cpu(self) -> str:
        """The id of the cell that runs the same call on the CPU."""
        case, bracket, labels = (self.id or "").partition("[")
        if self.check == COMPILE_ONLY:
            labels = labels.removesuffix("]").removesuffix(f"-{self.card}") + "]"
            labels = labels.replace(
                COMPILE_ONLY, "gradients" if labels.endswith(("reverse]", "forward]")) else "values", 1
            )
        return case + bracket + labels.replace(f"{self.framework}-gpu", f"{self.framework}-cpu", 1)

    @property
    def kinds(self) -> tuple[Kind, ...]:
        """The ways in which it diverges, in alphabetical order."""
        return tuple(sorted({fault.kind for fault in self.faults}))

    def strictly(self, allow: Collection[str] = ()) -> Self:
        """The result under `strict=True`: `inconclusive`, and any caveat that `allow` does not name, fail it."""
        inconclusive = [Outcome.INCONCLUSIVE.value] * (self.outcome is Outcome.INCONCLUSIVE)
        return replace(self, disallowed=(*inconclusive, *(name for name in self.caveats if name not in allow)))


def divergence(kind: Kind, message: str, blame: Blame | None = None) -> Result:
    """A fault of the whole call, as opposed to some of its elements."""
    return Result(Outcome.DIVERGES, message, faults=(Fault(kind),), blame=blame)
