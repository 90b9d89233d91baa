"""What the harness asks of a framework. A third compiler implements this, and adds its column of ops."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from operator import attrgetter
from types import ModuleType
from typing import Any, Protocol

from jitconform.model.arguments import Arguments
from jitconform.model.case import Function
from jitconform.model.dtypes import Array
from jitconform.model.errors import MissingOp
from jitconform.model.run import Perturbation, Raised, Run, Uncompiled
from jitconform.ops.op import Op
from jitconform.program.namespace import Flat as Flat
from jitconform.program.namespace import Machine


@dataclass(frozen=True)
class Call:
    """A function of a framework's arrays, and NumPy arguments for it."""

    function: Function
    arguments: Arguments
    wide: bool = False
    """It uses 64-bit dtypes although no argument has one."""
    unknown_shapes: bool = False
    """It is compiled from a trace that knows its arguments' ranks and no more."""
    more: Sequence[Sequence[Array]] | None = None
    """Further arrays to call the compiled function on. The result is then a list, with that of each call."""

    @property
    def needs_64_bits(self) -> bool:
        return self.wide or self.arguments.needs_64_bits

    def on(self, arrays: Sequence[Any], function: Function | None = None) -> Any:
        """Call the function, or a stand-in for it, with these in place of the NumPy arrays."""
        args, kwargs = self.arguments.rebuild(arrays)
        return (function or self.function)(*args, **kwargs)


@dataclass(frozen=True)
class Survey:
    """What a trace shows of a function."""

    variables: Mapping[str, Any] = field(default_factory=dict)
    """The mutable arrays that it closes over, by name."""
    trainable: tuple[str, ...] = ()
    draws_random: bool = False
    stops_gradient: bool = False
    selects: bool = False
    ops: frozenset[str] = frozenset()
    """The framework's own names for the ops in it."""


class Differentiator(Protocol):
    def vjp(self, function: Flat, primals: Sequence[Any], cotangents: Sequence[Any]) -> list[Any]: ...

    def jvp(self, function: Flat, primals: Sequence[Any], tangents: Sequence[Any]) -> list[Any]: ...


class Driver(Machine, Differentiator, Protocol):
    """One framework on one device. Its runs never raise what the function raises: they return it."""

    module: ModuleType
    compiles_eager_ops: bool
    """Whether running one op eagerly is the same compile over again."""

    def compiled(self, call: Call) -> Run | Uncompiled:
        """Run under the compiler. A function that the user has already wrapped is run as given.

        A result on another platform than the driver's was not compiled for it.
        """

    def eager(self, call: Call) -> Run: ...

    def perturbed(self, call: Call) -> Callable[[Perturbation], Run]:
        """Trace once, for runs that are not compiled and whose intermediate results are disturbed."""

    def why_not_compiled(self, call: Call, *, thorough: bool = False) -> str | None:
        """Looks at the trace, and if `thorough` at the compiler's own output too."""

    def survey(self, call: Call) -> Survey:
        """Empty where the function cannot be traced."""

    def inline(self, function: Function) -> Function:
        """`function` as the compiler would see it, for calling inside another function that is traced."""

    def jit(self, function: Function, **options: Any) -> Function: ...

    def vectorised(self, function: Function) -> Function:
        """`function` over the first axis of each of its arguments."""

    def eagerly(self) -> AbstractContextManager[Any]:
        """A scope in which compiled functions run op by op."""

    def on_device(self) -> AbstractContextManager[Any]:
        """A scope in which ops run on the driver's device, and at its precision."""

    def at_precision(self) -> AbstractContextManager[Any]:
        """A scope in which float32 is multiplied in full, or as TF32 if this driver allows it."""

    def is_array(self, value: Any) -> bool: ...

    def to_numpy(self, value: Any) -> Array:
        """The contents of an array or a variable."""

    def assign(self, variable: Any, value: Array) -> None: ...

    def named_leaves(self, nest: Any) -> dict[str, Any]:
        """The leaves of a result by their paths, through the framework's own containers too."""


class CrossLowerer(Protocol):
    def refusal_to_lower(self, call: Call, platform: str) -> Raised | None:
        """What tracing and lowering for "cuda" or "cpu" raise, if anything. Nothing is compiled."""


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
