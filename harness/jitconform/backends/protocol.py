"""The interface that the harness needs from a framework.

A backend is a line in `model/installed.py`, a column of the catalogue, and a package with two modules: `driver`, whose
`DRIVER` is a `Driver` class, and `dialect`, whose `DIALECT` is a `Dialect`.

A path names one array of a pytree, such as `result['loss']`. A site is one op of a trace, with the calls, branches and
loops that lead to it. A cut is an intermediate value that a copy of the compiled function hands out, so that a long
function can be judged in short pieces. A blocker is an op that stops compilation.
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
    """A function that takes a framework's arrays, together with NumPy arguments for it."""

    function: Function
    arguments: Arguments
    native: bool = False
    """True for the user's own call. Its arguments are then rebuilt as `jax.jit` would, which sorts dict keys."""
    jit_compile: bool = False
    """True to compile the function even if the user's own wrapper does not ask for XLA."""
    wide: bool = False
    """True if the function uses 64-bit dtypes although no argument has one."""
    unknown_shapes: bool = False
    """True to compile from a trace that knows the arguments' ranks but not their sizes."""
    is_sharded: bool = False
    """True if the function comes from `Driver.sharded`."""
    more: Sequence[Sequence[Array]] | None = None
    """The arrays for further calls of the compiled function. The result is then a list with each call's result."""
    wrapped: dict[str, Any] = field(default_factory=dict, init=False, compare=False)
    """The `jax.jit` or `tf.function` wrapper for each framework, kept so that the next run does not trace again."""

    @property
    def needs_64_bits(self) -> bool:
        return self.wide or self.arguments.needs_64_bits

    def holding(self, arrays: Sequence[Array]) -> "Call":
        """Return the call of the same compiled function on other arrays."""
        return replace(self, arguments=self.arguments.holding(arrays)).sharing(self.wrapped)

    def sharing(self, wrapped: dict[str, Any]) -> "Call":
        """Return a copy of the call that uses `wrapped`, the wrappers of other calls of the same function."""
        vars(shared := replace(self))["wrapped"] = wrapped
        return shared

    def on(self, arrays: Sequence[Any], function: Function | None = None) -> Any:
        """Call the function, or `function` if it is given, with `arrays` in place of the NumPy arrays."""
        args, kwargs = self.arguments.rebuild(arrays)
        return (function or self.function)(*args, **kwargs)

    def placed(self, place: Callable[[Array, Any], Any]) -> list[Any]:
        """Return `place(array, given)` for each array, where `given` is the framework's array that the user passed.

        A framework's array that was passed twice is placed only once.
        """
        on_device: dict[tuple[int, int], Any] = {}
        keys = []
        for slot, array in zip(self.arguments.slots, self.arguments.arrays, strict=True):
            keys.append(key := (id(array), slot.leaf if slot.given is None else -1))
            if key not in on_device:
                on_device[key] = place(array, slot.given)
        return [on_device[key] for key in keys]


@dataclass(frozen=True)
class TraceInfo:
    """The facts about a function that can be read from its trace."""

    is_traced: bool = False
    """False if tracing raised or was not tried. The other fields then mean nothing."""
    variables: Mapping[str, Any] = field(default_factory=dict)
    """The mutable arrays that the function uses, by name."""
    constants: Sequence[Any] = field(default=(), compare=False)
    """The arrays that a JAX function closes over."""
    writes_variables: bool = False
    generators: frozenset[str] = frozenset()
    """The names of the variables that a random op updates itself. XLA may change their state along with the stream."""
    unrestorable: tuple[str, ...] = ()
    """A description of each state that the function changes and that is not a variable, such as an iterator."""
    draws_random: bool = False
    has_random_state: bool = False
    """True if the function draws from a random state of the framework's, so that each run has different draws."""
    stops_gradient: bool = False
    has_own_derivatives: bool = False
    """True if the trace has loops, branches or custom rules.

    Their gradient is built in another way when it is taken from outside a compiled call.
    """
    ops: frozenset[str] = frozenset()
    """The framework's own names for the ops in the trace."""


@dataclass(frozen=True)
class TimedCalls:
    """Functions that make one call, with and without XLA, and wait for its results. Neither has run yet."""

    with_xla: Callable[[], object]
    without_xla: Callable[[], object]
    peak_bytes: Callable[[], int | None] = lambda: None
    fixed: Callable[[], Sequence[str]] = tuple
    """Returns the paths of the arrays whose values, and not only their shapes, are compiled into the executable."""


class Trace(Protocol):
    @property
    def has_fixed_draws(self) -> bool:
        """Return whether importing the trace fixed the values of random draws that a compiled call cannot repeat."""

    @property
    def draws_as_eagerly(self) -> bool:
        """Return whether the fixed draws are the same as in the run that `Driver.eager_with_draws` made."""

    @property
    def outline(self) -> Outline: ...

    def describe(self, site: Site) -> tuple[str, Place]:
        """Return the framework's name for the op at a site, and the op's source location."""

    def functions_at(self, site: Site) -> Sequence[str]:
        """Return the names of the framework's Python functions that made the op at a site, the outermost first."""

    def __call__(self, xp: Importer, arrays: Sequence[Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """Interpret the trace with `xp`. Return the results by path, and the variables' final values by name."""


class Differentiator(Protocol):
    """A framework's automatic differentiation. The primals may include the weights that `Tracer.weights` returned."""

    def vjp(self, function: Flat, primals: Sequence[Any], cotangents: Sequence[Any]) -> list[Any]: ...

    def jvp(self, function: Flat, primals: Sequence[Any], tangents: Sequence[Any]) -> list[Any]: ...


class Values(Protocol):
    """A framework's arrays and variables."""

    def is_array(self, value: Any) -> bool: ...

    def is_traced(self, value: Any) -> bool:
        """Return whether the value is a tracer or a symbolic tensor, which is useless once its trace has ended."""

    def variable_identity(self, value: Any) -> int | None:
        """Return a number that all Python objects for one variable share, or None if the value is not a variable."""

    def is_unrestorable(self, value: Any) -> bool:
        """Return whether the value holds framework state that cannot be restored, as a `tf.data` iterator does."""

    def to_numpy(self, value: Any) -> Array:
        """Return the contents of an array, a variable or a weight."""

    def assign(self, variable: Any, value: Array) -> None: ...

    def buffer_of(self, variable: Any) -> object:
        """Return an object that keeps a failing compiled call from freeing the variable's memory, while it is alive."""

    def named_leaves(self, nest: Any) -> dict[str, Any]:
        """Return the arrays of a result by path, including those inside the framework's own containers."""


class Tracer(Protocol):
    """Traces a call without running it."""

    def trace_info(self, call: Call) -> TraceInfo:
        """Return what the call's trace shows, or an empty `TraceInfo` if the function cannot be traced."""

    def traced(self, call: Call, variables: Mapping[str, Any], weights: Sequence[Any] = ()) -> Trace:
        """Return the trace that the compiler is given. Raise `Unimportable` if tracing fails.

        The trace takes the call's arrays, followed by the values of the `weights`.
        """

    def traced_for_rules(self, call: Call, weights: Sequence[Any]) -> Trace:
        """Return a trace like that of `traced`, which can record its ops' derivative rules as it is imported."""

    def trace_contents(self, call: Call) -> Sequence[object]:
        """Return the ops and constants of a fresh trace, to compare with another. Return none if tracing fails."""

    def weights(self, call: Call, trace_info: TraceInfo, found: Reachable) -> Mapping[str, Any]:
        """Return, by name, the trainable weights that the function uses without receiving them as arguments."""

    def open_axes(self, call: Call) -> Sequence[Sequence[int]]:
        """Return each array's axes whose size the function's signature leaves unknown, or [] without a signature."""


class Inspector(Protocol):
    """Asks the compiler about everything but a call's values: what it refuses, and how fast its code is."""

    def blockers(self, call: Call, trace_info: TraceInfo, refusal: Raised | None) -> Sequence[Blocker]:
        """Return the ops that made the compiler refuse the call, and those that it weakens, as it drops asserts."""

    def timed_calls(self, call: Call) -> AbstractContextManager[TimedCalls]:
        """Return a scope in which the call can be timed."""

    def traces_without_xla(self, call: Call) -> bool:
        """Return whether a call that failed during tracing would work with XLA turned off."""

    def traced_anew(self, call: Call, *, jit_compile: bool) -> Run | None:
        """Run a fresh trace, with or without XLA. Return None if the framework has only one kind of trace."""

    def refusal_to_lower(self, call: Call, platform: str) -> Raised | None:
        """Return the error from tracing and lowering for "cuda" or "cpu", or None.

        Only a framework that has `lowers_for_cuda` is asked.
        """

    def refusal_on_a_gpu(self, call: Call, card: str | None) -> Raised | None:
        """Return the error from compiling for a GPU on a machine without one. For TensorFlow, `card` is None."""

    def blockers_on_a_gpu(self, call: Call, card: str | None, refusal: Raised) -> Sequence[Blocker]: ...


class Driver(Machine, Differentiator, Values, Protocol):
    """Runs calls in one framework on one device. If the function raises, a run returns the exception as `Raised`."""

    module: ModuleType
    compiles_eager_ops: bool
    """True if XLA compiles eager ops too, so that the eager run of a single op only repeats the compiled run."""
    inventory_title: str
    shards: int
    """The number of devices among which `sharded` splits an array."""

    def __init__(self, device: str, matmul: str | None) -> None:
        """Raise `SetupError` if the framework does not see the device. `matmul` is the precision, as in `Case`."""

    @property
    def tracer(self) -> Tracer: ...

    @property
    def inspector(self) -> Inspector: ...

    # Methods that need no device

    @staticmethod
    def prepare(cpus: int) -> None:
        """Start the framework with this many CPU devices."""

    @staticmethod
    def caching(cell: str) -> AbstractContextManager[None]:
        """Return a scope in which the framework's persistent cache stores what this cell compiles."""

    @staticmethod
    def inventory() -> set[str]:
        """Return the names of the framework's ops that the suites could cover."""

    @staticmethod
    def unpack(value: Any) -> Container | None:
        """Split one of the framework's own containers into its leaves. Return None for any other value."""

    @staticmethod
    def home_of(value: Any) -> str | None:
        """Return "cpu" or "gpu" for a variable or array that ties a function to that device, and otherwise None."""

    @staticmethod
    def devices(platform: str) -> Sequence[str]:
        """Return the names, such as "cpu:1", of the devices that the framework sees on this platform."""

    # Runs

    def compiled(self, call: Call) -> Run | Uncompiled:
        """Run under the compiler. A function that the user has already wrapped is run as given."""

    def eager(self, call: Call) -> Run:
        """Run the function op by op, including any compiled function that it calls."""

    def as_written(self, call: Call) -> Run:
        """Call the function directly, so that only the parts that it compiles itself are compiled."""

    def eager_with_draws(self, call: Call, trace: Trace) -> Run:
        """Run eagerly, and make that run's random draws the draws of the trace's program.

        This is called only for a function that `has_random_state`.
        """

    def compiled_with_draws(self, call: Call, trace: Trace) -> Run | Uncompiled:
        """Run compiled, with the fixed draws of the trace's program. Called only if the trace `has_fixed_draws`."""

    def compiled_with_cuts(self, call: Call, trace: Trace, cuts: Cuts) -> Run | Uncompiled:
        """Compile and run a copy of the trace, and store in each cut the values that the run had there."""

    def with_numbers_traced(self, call: Call) -> tuple[Sequence[Slot], Run] | None:
        """Return the Python numbers that `jax.jit` would trace, and a compiled run in which they are traced.

        Return None if there are none, or if the user has wrapped the function and so has said which are static.
        """

    def replicas(self, call: Call, plan: Plan) -> Sequence[Run | Uncompiled | None]:
        """Compile and run every replica. `call` holds the arguments before they are split among the replicas.

        None stands for a replica that did its part, while another never reached the collective.
        """

    # Questions about a call

    def is_wrapped(self, function: Function) -> bool:
        """Return whether the user has already wrapped the function, as in `jax.jit` or `tf.function`."""

    def updates_arguments(self, function: Function) -> bool:
        """Return whether the caller sees the compiled function's changes to its arguments, as with `nnx.jit`."""

    def why_not_compiled(self, call: Call, *, thorough: bool = False) -> str | None:
        """Return why XLA would not compile the call, or None. Read the trace and, if `thorough`, XLA's output too."""

    def why_undefined(self, plan: Plan) -> str | None:
        """Return why the framework cannot carry out this plan for any function, or None if it can."""

    # Transformations and scopes

    def inline(self, function: Function) -> Function:
        """Return `function` as the compiler would see it, for calling inside another function that is being traced."""

    def jit(self, function: Function, **options: Any) -> Function: ...

    def vectorised(self, function: Function) -> Function:
        """Return `function` mapped over the first axis of each of its arguments."""

    def sharded(self, function: Function, axis: int) -> Function:
        """Return `function` with its arguments and results sharded along `axis`, for XLA to partition."""

    def name_scope(self, name: str) -> AbstractContextManager[Any]:
        """Return a scope whose name appears in the HLO of the ops that are traced in it."""

    def eagerly(self) -> AbstractContextManager[Any]:
        """Return a scope in which compiled functions run op by op."""

    def on_device(self) -> AbstractContextManager[Any]:
        """Return a scope in which ops run on the driver's device, and at the driver's matmul precision."""

    def matmul_precision(self) -> Precision:
        """Return the precision of a matmul that does not specify one."""


def attempt(run: Callable[[], T], raised: Callable[[Exception, Phase], Raised]) -> T | Raised:
    """Return the result of `run`. If it raises, return `raised(error, phase)` with the last phase that it entered."""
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
    """Call a framework's own op for the oracle.

    The op may refuse a dtype or an operand with any exception, which is raised again as `KernelError`.
    """
    if isinstance(result := attempt(run, Raised.of), Raised):
        raise KernelError(result.error) from result.exception
    return result


def misplaced(platforms: Mapping[str, str], wanted: str) -> Uncompiled | None:
    """Return `Uncompiled` if an array of a result is not on `wanted`. `platforms` maps each path to its platform."""
    stray = ((path, platform) for path, platform in platforms.items() if platform != wanted)
    return next((Uncompiled(f"{path} is on the {at.upper()}, not on the {wanted.upper()}") for path, at in stray), None)


def call_op(op: Op, column: str, module: ModuleType, operands: Sequence[Any], options: Mapping[str, Any]) -> Any:
    """Call the one public function that the catalogue lists for an op in this framework."""
    if (call := getattr(op, column)) is None:
        raise MissingOp(f"{module.__name__} has no call for {op.name}")
    function = attrgetter(call)(module) if isinstance(call, str) else lambda *xs, **kw: call(module, *xs, **kw)
    return op.apply(function, operands, options)
