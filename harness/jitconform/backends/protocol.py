"""All that the harness asks of a framework.

A backend is a line in `model/installed.py`, a column of the catalogue, and a package with two modules: `driver`, whose
`DRIVER` is a `Driver` class, and `dialect`, whose `DIALECT` is a `Dialect`.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from operator import attrgetter
from types import ModuleType
from typing import Any, Protocol, TypeVar

from jitconform.backends.references import Reachable
from jitconform.model.arguments import Arguments, Slot
from jitconform.model.case import Function
from jitconform.model.dtypes import Array
from jitconform.model.errors import CaseError, MissingOp
from jitconform.model.findings import Blocker
from jitconform.model.nests import Container
from jitconform.model.place import Place
from jitconform.model.plan import Plan
from jitconform.model.precision import Precision
from jitconform.model.run import Phase, Raised, Run, Uncompiled, phase_listeners
from jitconform.ops.op import Op
from jitconform.oracle.importing import Importer, KernelError
from jitconform.oracle.noting import Site
from jitconform.oracle.pieces.cuts import Cuts, Outline
from jitconform.program.namespace import Flat as Flat
from jitconform.program.namespace import Machine

T = TypeVar("T")


@dataclass(frozen=True)
class Call:
    """A function of a framework's arrays, and NumPy arguments for it."""

    function: Function
    arguments: Arguments
    native: bool = False
    """It is the user's own call, so that the function gets its arguments as the compiler's wrapper rebuilds them."""
    jit_compile: bool = False
    """It is compiled even if it is wrapped in a way that does not ask for that."""
    wide: bool = False
    """It uses 64-bit dtypes although no argument has one."""
    unknown_shapes: bool = False
    """It is compiled from a trace that knows its arguments' ranks and no more."""
    is_sharded: bool = False
    """Its function comes from `Driver.sharded`."""
    more: Sequence[Sequence[Array]] | None = None
    """Further arrays to call the compiled function on. The result is then a list, with that of each call."""
    wrapped: dict[str, Any] = field(default_factory=dict, init=False, compare=False)
    """By framework, the compiler's wrapper, which a driver keeps so that the next run does not trace again."""

    @property
    def needs_64_bits(self) -> bool:
        return self.wide or self.arguments.needs_64_bits

    def holding(self, arrays: Sequence[Array]) -> "Call":
        """Return the call of the same compiled function on other arrays."""
        return replace(self, arguments=self.arguments.holding(arrays)).sharing(self.wrapped)

    def sharing(self, wrapped: dict[str, Any]) -> "Call":
        """Return the call with the wrappers of other calls of the same function."""
        vars(shared := replace(self))["wrapped"] = wrapped
        return shared

    def on(self, arrays: Sequence[Any], function: Function | None = None) -> Any:
        """Call the function, or a stand-in for it, with these in place of the NumPy arrays."""
        args, kwargs = self.arguments.rebuild(arrays)
        return (function or self.function)(*args, **kwargs)

    def placed(self, place: Callable[[Array, Any], Any]) -> list[Any]:
        """`place(array, given)` for each array. One of a framework's arrays that was passed twice is placed once."""
        made: dict[tuple[int, int], Any] = {}
        keys = []
        for slot, array in zip(self.arguments.slots, self.arguments.arrays, strict=True):
            keys.append(key := (id(array), slot.leaf if slot.given is None else -1))
            if key not in made:
                made[key] = place(array, slot.given)
        return [made[key] for key in keys]


@dataclass(frozen=True)
class TraceInfo:
    """What a trace shows of a function."""

    is_traced: bool = False
    """False if tracing raised, or was not tried. The rest then says nothing."""
    variables: Mapping[str, Any] = field(default_factory=dict)
    """The mutable arrays that it uses, by name."""
    writes_variables: bool = False
    generators: frozenset[str] = frozenset()
    """The names of the variables that a random op updates itself. Their state is as open as its stream."""
    unrestorable: tuple[str, ...] = ()
    """In words, the state other than variables that it changes, such as an iterator's."""
    draws_random: bool = False
    has_random_state: bool = False
    """Its draws come from a state of the framework's, so that no two runs have the same."""
    stops_gradient: bool = False
    has_own_derivatives: bool = False
    """It has loops, branches or custom rules, which are differentiated in another way from outside a compiled call."""
    ops: frozenset[str] = frozenset()
    """The framework's own names for the ops in it."""


@dataclass(frozen=True)
class TimedCalls:
    """One call with and without XLA. Each function makes it and waits for its results; neither has run yet."""

    with_xla: Callable[[], object]
    without_xla: Callable[[], object]
    peak_bytes: Callable[[], int | None] = lambda: None
    fixed: Callable[[], Sequence[str]] = tuple
    """The paths of the arrays whose values, and not only their shapes, are compiled in."""


class Trace(Protocol):
    @property
    def has_fixed_draws(self) -> bool:
        """Whether following it has fixed some draws that a compiled call cannot repeat."""

    @property
    def draws_as_eagerly(self) -> bool:
        """Whether those are the draws of the run that `Driver.eager_with_draws` made."""

    @property
    def outline(self) -> Outline: ...

    def describe(self, site: Site) -> tuple[str, Place]:
        """The framework's name for the op at a site, and its place."""

    def functions_at(self, site: Site) -> Sequence[str]:
        """The names of the framework's Python functions that made the op at a site, the outermost first."""

    def __call__(self, xp: Importer, arrays: Sequence[Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """Follow it with `xp`. Returns the results by their paths, and the final values of the variables by name."""


class Differentiator(Protocol):
    """The primals may include the weights that `Tracer.weights` returned."""

    def vjp(self, function: Flat, primals: Sequence[Any], cotangents: Sequence[Any]) -> list[Any]: ...

    def jvp(self, function: Flat, primals: Sequence[Any], tangents: Sequence[Any]) -> list[Any]: ...


class Values(Protocol):
    """A framework's arrays and variables."""

    def is_array(self, value: Any) -> bool: ...

    def is_traced(self, value: Any) -> bool:
        """Whether it is a tracer or a symbolic tensor, which is useless once its trace has ended."""

    def variable_identity(self, value: Any) -> int | None:
        """Something that all objects for one variable share. None for what is no variable."""

    def is_unrestorable(self, value: Any) -> bool:
        """Whether it holds state of the framework's that cannot be put back, as an iterator does."""

    def to_numpy(self, value: Any) -> Array:
        """The contents of an array, a variable or a weight."""

    def assign(self, variable: Any, value: Array) -> None: ...

    def named_leaves(self, nest: Any) -> dict[str, Any]:
        """The arrays of a result by their paths, through the framework's own containers too."""


class Tracer(Protocol):
    """Traces a call without running it."""

    def trace_info(self, call: Call) -> TraceInfo:
        """Empty where the function cannot be traced."""

    def traced(self, call: Call, variables: Mapping[str, Any], weights: Sequence[Any] = ()) -> Trace:
        """The trace that the compiler is given. Raises `Unimportable` if there is none.

        After the call's arrays it takes the values of the `weights`.
        """

    def traced_for_rules(self, call: Call, weights: Sequence[Any]) -> Trace:
        """Such a trace, which can note the derivative rules of its ops as it is followed."""

    def trace_contents(self, call: Call) -> Sequence[object]:
        """The ops and constants of a fresh trace, to compare with another's. Empty if it cannot be traced."""

    def weights(self, call: Call, trace_info: TraceInfo, found: Reachable) -> Mapping[str, Any]:
        """By name, the trainable weights that the function uses without receiving them as arrays."""

    def open_axes(self, call: Call) -> Sequence[Sequence[int]]:
        """For each array, the axes whose size the function's signature leaves unknown. Empty if it has none."""


class Inspector(Protocol):
    """Asks the compiler about a call, for what is no verdict on its values."""

    def blockers(self, call: Call, trace_info: TraceInfo, refusal: Raised | None) -> Sequence[Blocker]:
        """What made the compiler refuse the call, and what it compiles to something that means less."""

    def timed_calls(self, call: Call) -> AbstractContextManager[TimedCalls]:
        """A scope in which the call can be timed."""

    def traces_without_xla(self, call: Call) -> bool:
        """Whether a call that was refused at tracing would work with XLA turned off."""

    def refusal_to_lower(self, call: Call, platform: str) -> Raised | None:
        """What tracing and lowering for "cuda" or "cpu" raise. Asked only if the framework `lowers_for_cuda`."""

    def refusal_on_a_gpu(self, call: Call, card: str | None) -> Raised | None:
        """What compiling for a GPU raises, on a machine without one. TensorFlow is given no card."""

    def blockers_on_a_gpu(self, call: Call, card: str | None, refusal: Raised) -> Sequence[Blocker]: ...


class Driver(Machine, Differentiator, Values, Protocol):
    """One framework on one device. Its runs never raise what the function raises: they return it."""

    module: ModuleType
    compiles_eager_ops: bool
    """Whether running one op eagerly is the same compile over again."""
    inventory_title: str
    shards: int
    """Among how many devices `sharded` splits an array."""

    def __init__(self, device: str, matmul: str | None) -> None:
        """Raises `SetupError` if the framework does not see the device. `matmul` is as in `Case`."""

    @property
    def tracer(self) -> Tracer: ...

    @property
    def inspector(self) -> Inspector: ...

    # Without a device

    @staticmethod
    def prepare(cpus: int) -> None:
        """Start the framework with this many CPU devices."""

    @staticmethod
    def caching(cell: str) -> AbstractContextManager[None]:
        """A scope in which the framework's persistent cache stores what this cell compiles."""

    @staticmethod
    def inventory() -> set[str]:
        """The names of the ops that the suites could cover."""

    @staticmethod
    def unpack(value: Any) -> Container | None:
        """One of the framework's own containers, taken apart. None for anything else."""

    @staticmethod
    def home_of(value: Any) -> str | None:
        """For a variable that compiled code can use only on its own device, "cpu" or "gpu"."""

    @staticmethod
    def devices(platform: str) -> Sequence[str]:
        """The names, such as "cpu:1", of those that the framework sees."""

    # Runs

    def compiled(self, call: Call) -> Run | Uncompiled:
        """Run under the compiler. A function that the user has already wrapped is run as given."""

    def eager(self, call: Call) -> Run:
        """Run op by op, also through any compiled function that it calls."""

    def as_written(self, call: Call) -> Run:
        """Just call the function, so that only what it compiles itself is compiled."""

    def eager_with_draws(self, call: Call, trace: Trace) -> Run:
        """An eager run, whose random draws become those of the trace's program. Asked only if it `has_random_state`."""

    def compiled_with_draws(self, call: Call, trace: Trace) -> Run | Uncompiled:
        """A compiled run with the fixed draws of the trace's program. Asked only if it `has_fixed_draws`."""

    def compiled_with_cuts(self, call: Call, trace: Trace, cuts: Cuts) -> Run | Uncompiled:
        """A compiled run of a copy of the trace, which gives each cut the values that it had there."""

    def with_numbers_traced(self, call: Call) -> tuple[Sequence[Slot], Run] | None:
        """The Python numbers that the compiler's wrapper would trace, and the run in which it does.

        None if there are none, or if the user has wrapped the function and so has said which are static.
        """

    def replicas(self, call: Call, plan: Plan) -> Sequence[Run | Uncompiled | None]:
        """Compile and run every replica. `call` holds the undivided arguments.

        None stands for a replica that did its part, while another never reached the collective.
        """

    # Questions about a call

    def is_wrapped(self, function: Function) -> bool:
        """Whether the user has already wrapped it for tracing."""

    def updates_arguments(self, function: Function) -> bool:
        """Whether the changes that it makes to its arguments reach its caller when it is compiled."""

    def why_not_compiled(self, call: Call, *, thorough: bool = False) -> str | None:
        """Looks at the trace, and if `thorough` at the compiler's own output too."""

    def why_undefined(self, plan: Plan) -> str | None:
        """Why the framework has no way to carry out such a plan, whatever the function."""

    # Transformations and scopes

    def inline(self, function: Function) -> Function:
        """`function` as the compiler would see it, for calling inside another function that is traced."""

    def jit(self, function: Function, **options: Any) -> Function: ...

    def vectorised(self, function: Function) -> Function:
        """`function` over the first axis of each of its arguments."""

    def sharded(self, function: Function, axis: int) -> Function:
        """`function` with its arguments and results split along `axis` among the devices, for XLA to partition."""

    def name_scope(self, name: str) -> AbstractContextManager[Any]:
        """A scope whose name the ops that are traced in it carry into their HLO."""

    def eagerly(self) -> AbstractContextManager[Any]:
        """A scope in which compiled functions run op by op."""

    def on_device(self) -> AbstractContextManager[Any]:
        """A scope in which ops run on the driver's device, and at its precision."""

    def matmul_precision(self) -> Precision:
        """The precision of a matmul that names none of its own."""


def attempt(run: Callable[[], T], raised: Callable[[Exception, Phase], Raised]) -> T | Raised:
    """What `run` returns, or else what it raised, with the phase that it had entered last."""
    phases = [Phase.RUN]
    phase_listeners.append(phases.append)
    try:
        return run()
    except (CaseError, MemoryError):
        raise
    except Exception as error:
        return raised(error, phases[-1])
    finally:
        phase_listeners.remove(phases.append)


def by_kernel(run: Callable[[], T]) -> T:
    """Call a framework's own op for the oracle. It may refuse a dtype or an operand with any exception."""
    if isinstance(ended := attempt(run, Raised.of), Raised):
        raise KernelError(ended.error) from ended.exception
    return ended


def misplaced(platforms: Mapping[str, str], wanted: str) -> Uncompiled | None:
    """`platforms` says where each array of a result is, by its path."""
    stray = ((path, platform) for path, platform in platforms.items() if platform != wanted)
    return next((Uncompiled(f"{path} is on the {at.upper()}, not on the {wanted.upper()}") for path, at in stray), None)


def call_op(op: Op, column: str, module: ModuleType, operands: Sequence[Any], options: Mapping[str, Any]) -> Any:
    """Make an op's one public call in a framework."""
    if (call := getattr(op, column)) is None:
        raise MissingOp(f"{module.__name__} has no call for {op.name}")
    function = attrgetter(call)(module) if isinstance(call, str) else lambda *xs, **kw: call(module, *xs, **kw)
    return op.apply(function, operands, options)
