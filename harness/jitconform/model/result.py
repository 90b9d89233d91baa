"""The result of a cell or of a behaviour."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Self

from jitconform.model.faults import Accuracy, Blame, Distance, Element, Excused, Fault, Kind, Layout
from jitconform.model.findings import Blocker, Difference, InvalidInput, KnownFault, LayerError, PieceOp
from jitconform.model.gaps import Gap
from jitconform.model.place import Place
from jitconform.model.run import Phase
from jitconform.model.timings import Speed, Timings

INTERCEPTED = "intercepted"
"""The variant of a call that an ordinary test made."""
COMPILE_ONLY = "compile_only"
"""The check that compiles for a GPU, and executes nothing."""
ONLY_ON_THE_GPU = "refused on the GPU alone"


class Outcome(StrEnum):
    CONFORMS = "conforms"
    """It matches the reference, or gives exactly the refusal or the error that is expected. In pytest: passed."""
    DIFFERS = "differs"
    """Different where a cited rule leaves the answer open, or right where eager execution is wrong. In pytest:
    passed."""
    UNDEFINED = "undefined"
    """The framework lacks the op for this dtype, eagerly too. In pytest: passed."""
    DIVERGES = "diverges"
    """A wrong value, gradient, shape or dtype; not compiled; an error dropped or invented; a behaviour's assertion. In
    pytest: failed."""
    UNSUPPORTED = "unsupported"
    """It runs eagerly, but the compiler refuses it. In pytest: failed."""
    CRASHED = "crashed"
    """The process died. In pytest: failed."""
    TIMED_OUT = "timed-out"
    """It was stopped at the time limit. In pytest: failed."""
    ERROR = "error"
    """The case, a fixture or the harness is at fault. In pytest: error."""
    INCONCLUSIVE = "inconclusive"
    """There is no verdict: too little could be judged, or a planned check could not run. In pytest: failed."""
    SKIPPED = "skipped"
    """It was skipped, and `message` says why. In pytest: skipped."""
    NOT_RUN = "not-run"
    """The run ended first. This fails the run. In pytest: not reported."""

    def __repr__(self) -> str:
        return repr(self.value)


PASSES = (Outcome.CONFORMS, Outcome.DIFFERS, Outcome.UNDEFINED)
FAILURES = (Outcome.DIVERGES, Outcome.UNSUPPORTED, Outcome.CRASHED, Outcome.TIMED_OUT)
"""The outcomes that are a framework's fault, and that a ledger can cover."""
DEATHS = (Outcome.CRASHED, Outcome.TIMED_OUT)


@dataclass(frozen=True, kw_only=True)
class Labels:
    """Which cell or behaviour a result is about."""

    id: str | None = None
    """The suite and the item's name, as `ops::exp[values-tf-cpu-float16]`. It is the same in a checkout and an
    installed run."""
    nodeid: str | None = None
    """pytest's id in this run."""
    suite: str | None = None
    """The file without `test_` and `.py`, from the built-in suites' folder or else from pytest's root folder."""
    case: str | None = None
    """The name of the case, the op or the behaviour."""
    check: str | None = None
    """`compiled`, `values`, `gradients`, `invalid`, `lowering`, `compile_only`, `refusal`, `errors` or `behaviour`."""
    variant: str | None = None
    """An op's option, a gradient's mode or a behaviour's parameters."""
    framework: str | None = None
    """`tf` or `jax`: the side that was judged."""
    device: str | None = None
    """`cpu` or `gpu`."""
    card: str | None = None
    """The GPU that a JAX cell was only compiled for."""
    dtype: str | None = None
    """NumPy's name for the dtype of the first array argument. Null for a behaviour."""
    tested_dtype: str | None = None
    """The dtype in the cell's name, which differs from `dtype` if the first array is an index or a mask."""
    family: str | None = None
    """For a catalogue op, its family."""
    built_in: bool = False
    """Whether the suite is one of jitconform's own."""
    caller: str | None = None
    """For a call of `check`, or an intercepted call, the id of the test that it was made in."""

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


@dataclass(frozen=True, kw_only=True)
class Findings:
    """How a result fails, and where."""

    phase: Phase | None = None
    """Where it raised, crashed or was stopped: `trace`, `lower`, `compile` or `run`."""
    error: str | None = None
    """The exception's class; for a crash, the signal or the exit status."""
    variation: str | None = None
    """From `jitconform check`: the other valid inputs on which it fails, in words."""
    faults: tuple[Fault, ...] = ()
    """The ways in which it diverges."""
    wrong_arrays: tuple[str, ...] = ()
    """The path of each array of the result that has wrong elements."""
    worst: Element | None = None
    """The worst wrong element. Where the ledger explains some of the faults, it and `message` are those of the rest."""
    layout: Layout | None = None
    """The expected shape and dtype, if either is wrong."""
    blame: Blame | None = None
    """`compilation` if eager execution is right, `tracing` if the trace is wrong without XLA too, `op` if eager
    execution is wrong too, `rule` if a gradient is not its function's derivative, `port` if the function is off its
    original or its reference."""
    has_reference: bool = False
    """Whether a failing function was compared with a `reference`, which then takes the place of a port's original."""
    across_backends: bool = False
    """Whether a Keras model failed because its backends disagree. TensorFlow is then the original, and JAX the port."""
    only_for_xla: bool = False
    """Whether tracing changes the function only when TensorFlow traces it for XLA. Turning XLA off then helps."""
    rules: tuple[str, ...] = ()
    """The names of the rules that left a difference open."""
    observed: str | None = None
    """What a behaviour recorded with `backend.observe`."""
    explained_by: tuple[KnownFault, ...] = ()
    """The known faults that cause the failure."""
    faults_of_ops: tuple[KnownFault, ...] = ()
    """From `jitconform check`: the known faults whose operands can occur in it, whether or not they showed."""
    blockers: tuple[Blocker, ...] = ()
    """What stops compilation, or compiles and changes meaning."""
    first_difference: Difference | None = None
    """Where a port first differs from its original, or a function from its reference."""
    wrong_piece: tuple[PieceOp, ...] = ()
    """The first piece of the compiled run that is wrong, with one op for each of its lines."""

    def blaming(self, blame: Blame | None) -> Self:
        return replace(self, blame=blame, faults=tuple(fault.blaming(blame) for fault in self.faults))

    def blaming_each(self, blame: Callable[[Element, Blame | None], Blame | None]) -> Self:
        """Blame each fault anew, from its worst element and its blame so far."""
        faults = tuple(f.blaming(blame(f.worst, f.blame)) if f.worst else f for f in self.faults)
        return replace(self, faults=faults, blame=blame(self.worst, self.blame) if self.worst else self.blame)

    @property
    def kinds(self) -> tuple[Kind, ...]:
        """The ways in which it diverges, in alphabetical order."""
        return tuple(sorted({fault.kind for fault in self.faults}))


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """What was compared, and what was not."""

    elements: int | None = None
    """How many elements were compared."""
    variations: tuple[str, ...] = ()
    """From `jitconform check`: the other valid inputs that passed, in words."""
    gaps: tuple[Gap, ...] = ()
    """All that was left out or substituted. `unjudged`, `weaker`, `borrowed` and the caveats are views of these."""
    unjudged: int | None = None
    """How many of the elements were ill-conditioned or left open."""
    resolution: float | None = None
    """The relative error that a fault could have caused in a typical element, where it arose, without being seen."""
    compiled_resolution: float | None = None
    """For a port, `resolution` is that of the two programs in float64. This is that of its compiled run."""
    matmul: str | None = None
    """The precision that its matmuls and convolutions ran at and were judged by: `highest`, `tf32`, or the name of a
    JAX dot algorithm. Of several, the coarsest. Null if it has none."""
    weaker: str | None = None
    """Why the verdict rests on the framework where an independent truth was wanted."""
    borrowed: tuple[str, ...] = ()
    """The ops that the framework's own kernels computed for the truth."""
    caveats: tuple[str, ...] = ()
    """The names of what the verdict did not see."""
    caveat_messages: tuple[str, ...] = ()
    """A line for each caveat."""
    disallowed: tuple[str, ...] = ()
    """The caveats that keep it from passing, after `inconclusive` if that is its outcome and it must have a verdict."""

    def with_gaps(self, *gaps: Gap) -> Self:
        return replace(self, gaps=(*self.gaps, *gaps))


@dataclass(frozen=True, kw_only=True)
class Measurements:
    """Figures on which no verdict depends."""

    accuracy: Accuracy | None = None
    """The error in ULP. Every result with floats has it, whether it passes or not."""
    distance: Distance | None = None
    """For a pass outside the catalogue, how far the whole result is from exact, with XLA and without."""
    latitude: Excused | None = None
    """The elements that differ from the reference, and that a rule excuses."""
    invalid_inputs: tuple[InvalidInput, ...] = ()
    """From `jitconform check`: what the model does with an unseen id, NaN or an infinity."""
    layers: tuple[LayerError, ...] = ()
    """From `jitconform check`: the layers in order, for a failing call and for the first call of inference."""
    input_digest: str | None = None
    """A hash of the arguments, the variables that the function uses, and a gradient's directions. It cannot see a
    constant that the function closes over."""
    has_fixed_inputs: bool = False
    """True if those are the same at every `--jit-seed`."""
    output_digest: str | None = None
    """A hash of the compiled result. Null where there was none to judge, or its random stream is open."""
    timings: Timings | None = field(default=None, compare=False)
    """Only this and `speed` change when a run is repeated."""
    speed: Speed | None = field(default=None, compare=False)
    """On request, the time of a call with and without XLA."""


@dataclass(frozen=True)
class Result(Measurements, Evidence, Findings, Labels):
    """What became of one cell or behaviour."""

    outcome: Outcome
    """How it ended."""
    message: str | None = None
    """The verdict in words, or the reason for a skip. Folders, addresses, log noise and TensorFlow's serial numbers are
    taken out."""
    known: tuple[str, ...] = ()
    """The names of the ledger entries that cover the failure."""
    xfail: bool = False
    """Whether an `xfail` mark excuses the failure; for a call of `check`, whether it failed in a test that did not."""
    was_read: bool = field(default=False, compare=False)
    """For a call of `check` that failed, whether its test read the report or was raised at."""

    def with_places(self, change: Callable[[Place], Place]) -> Self:
        """Return the result with `change` applied to each of its source locations."""

        def at(place: Place | None) -> Place | None:
            return place and change(place)

        first = self.first_difference
        if not (first or self.blockers or self.explained_by or self.faults_of_ops or self.wrong_piece or self.gaps):
            return self
        return replace(
            self,
            gaps=tuple(replace(gap, place=at(gap.place)) for gap in self.gaps),
            blockers=tuple(replace(blocker, place=at(blocker.place)) for blocker in self.blockers),
            explained_by=tuple(replace(fault, place=at(fault.place)) for fault in self.explained_by),
            faults_of_ops=tuple(replace(fault, place=at(fault.place)) for fault in self.faults_of_ops),
            wrong_piece=tuple(replace(each, place=at(each.place)) for each in self.wrong_piece),
            first_difference=first and replace(first, place=at(first.place), original_place=at(first.original_place)),
        )

    @property
    def ok(self) -> bool:
        """Whether the outcome is neither a failure nor an error, and no gap keeps it from passing."""
        return self.outcome not in (*FAILURES, Outcome.ERROR, Outcome.NOT_RUN) and not self.disallowed

    @property
    def fails_the_run(self) -> bool:
        """Whether it is not `ok`, and neither the ledger nor its test expects that."""
        return not (self.ok or self.known or self.xfail)


def divergence(kind: Kind, message: str, blame: Blame | None = None) -> Result:
    """Return a failure of the whole call, as opposed to one of some elements."""
    return Result(Outcome.DIVERGES, message, faults=(Fault(kind),), blame=blame)
