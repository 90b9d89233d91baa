"""One entry of the catalogue."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property, partial
from typing import Any, TypeAlias

import numpy as np

from jitconform.model import dtypes
from jitconform.model.dtypes import Array, DType
from jitconform.ops.budgets import Budget
from jitconform.ops.elementwise import elementwise
from jitconform.ops.samples import Invalid, Sample

Call: TypeAlias = str | Callable[..., Any]
"""One public call: a dotted name under the framework's module, or a function of the module and operands."""

FLOAT = ("float",)
COMPLEX = ("complex",)
INEXACT = ("float", "complex")
INTEGER = ("integer",)
BOOL = ("bool",)
REAL = ("float", "integer")
NUMBER = ("float", "complex", "integer")
ANY = (*NUMBER, "bool")


@dataclass(frozen=True)
class Open:
    """Elements of an op's result that a rule leaves open."""

    rule: str
    where: Callable[..., Any]
    """A mask, from the reference's operands and options; a tuple of masks where the result is a tuple."""
    among: Callable[..., Any] | None = None
    """`(result, *operands, **options)` to a mask of the results that are possible at all, such as indices in range."""


@dataclass(frozen=True)
class Composed:
    """A reference written in other ops, as `(xp, *operands, **options)`. Budget and derivative follow from theirs."""

    function: Callable[..., Any]


class Linearity(Enum):
    """Stands for a pullback where the reference alone determines it."""

    MOVES = auto()
    """Each element of the result is a copy of an operand's element, or a constant."""
    LINEAR = auto()
    """Linear in all of its data operands together, as a sum of them is."""
    MULTILINEAR = auto()
    """Linear in each of its data operands alone, as a product of them is."""


MOVES, LINEAR, MULTILINEAR = Linearity
Pullback: TypeAlias = Callable[..., Any] | Linearity


@dataclass(frozen=True)
class Identity:
    """Something that a decomposition's factors must satisfy: `value` is `right`, give or take `epsilons` times ε."""

    value: Array
    right: Array
    epsilons: Array | float


@dataclass(frozen=True)
class Factors:
    """For an op whose results are not unique, and so are judged by residual."""

    identities: Callable[..., Mapping[str, Identity]]
    """By name, from `(results, *operands, **options)`, all widened."""
    others: Callable[..., tuple[Array, ...]]
    """`(rng, *results)` to other results that are as right."""
    unique: Callable[..., Any] | None = None
    """`(xp, *results)` to arrays on which all right results agree. Gradients are taken of these."""


def of_operands(function: Callable[..., Any], names: Sequence[str]) -> Callable[..., Any]:
    """`function` with a signature that names its operands, as an op's reference needs."""
    parameters = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_ONLY) for name in names]
    vars(signed := partial(function))["__signature__"] = inspect.Signature(parameters)
    return signed


def usual_names(arity: int) -> list[str]:
    return ["x"] if arity == 1 else [f"x{n + 1}" for n in range(arity)]


@dataclass(frozen=True, eq=False)
class Op:
    name: str
    reference: Callable[..., Any] | Composed
    """NumPy, on widened operands. Its further parameters are the op's options, except that a keyword-only
    `tested` receives the dtype that the data operands were widened from. It may return a tuple."""
    tf: Call | None = None
    jax: Call | None = None
    jax_since: str | None = None
    """The first release of JAX that has the call, where some supported ones do not. In those the op is undefined."""
    kinds: tuple[str, ...] = FLOAT
    """Kinds of dtype, or the names of single dtypes."""
    arity: int | None = 1
    """None where the first argument is a sequence of operands."""
    budget: Budget | None = None
    """None where the result is exact."""
    slopes: Callable[..., Any] | None = None
    """For an elementwise op: `(xp, *operands)` to the derivative by each operand."""
    pullback: Pullback | tuple[Pullback | None, ...] | None = None
    """For any other: `(xp, cotangent, *operands, **options)` to the cotangent of each operand; one for each
    result where there are several. Complex cotangents are not conjugated, as in JAX."""
    wrt: tuple[str, ...] | None = None
    """The operands that frameworks differentiate it by, where that is not all of them."""
    samples: Sequence[Sample] = ()
    """The first runs in every dtype and presentation. By default, the usual inputs of an elementwise op."""
    invalid: Sequence[Invalid] = ()
    data: slice = field(default_factory=lambda: slice(None))
    """The operands that share the op's dtype, as opposed to conditions and indices."""
    open: Open | None = None
    factors: Factors | None = None
    onto_domain: Callable[..., tuple[Any, ...]] | None = None
    """`(xp, *operands)` to operands that the op is defined on, such as Hermitian ones. Gradients are taken through it,
    since off the domain each framework has a convention of its own."""
    second_order: bool = False
    """Whether its second derivative is checked at the default depth too."""
    fuses: bool = False
    """Whether it may receive an operand unrounded, as the sum in a fused multiply-add does."""
    is_product: bool = False
    """Whether it is a matmul or a convolution, and so follows the matmul precision."""
    signs_zero: bool = True
    """False where the sign of a zero result depends on an order or an initial value."""

    for_gpu: Callable[..., Any] | None = None
    """`(operand, **options)`, which makes of a drawn operand one that a GPU's library takes."""

    home: str | None = None
    """For a user's own op, which is in no catalogue: its declaration, as `file.py:name`."""

    def __post_init__(self) -> None:
        if not self.samples:
            object.__setattr__(self, "samples", elementwise(self.arity or 1))

    @property
    def elementwise(self) -> bool:
        return self.samples[0].elementwise

    @property
    def differentiable(self) -> bool:
        return bool(self.slopes or self.pullback or isinstance(self.reference, Composed))

    def takes(self, dtype: DType) -> bool:
        return dtypes.kind(dtype) in self.kinds or dtypes.name(dtype) in self.kinds

    @cached_property
    def signature(self) -> inspect.Signature:
        """The operands, then the options."""
        return inspect.Signature([p for p in self._parameters if p.name != "tested"])

    def apply(self, function: Callable[..., Any], operands: Sequence[Any], options: Mapping[str, Any]) -> Any:
        """Call anything that takes what the op takes."""
        return function(list(operands), **options) if self.arity is None else function(*operands, **options)

    def evaluate(self, operands: Sequence[Array], options: Mapping[str, Any], tested: DType) -> Any:
        """Call the reference."""
        assert callable(self.reference)
        return self.apply(self.reference, operands, {**options, "tested": tested} if self._sees_dtype else options)

    def result_dtype(self, value: Array, tested: DType, options: Mapping[str, Any]) -> DType:
        """The dtype that a framework must return where the reference returned `value`."""
        if "dtype" in options:
            return dtypes.resolve(options["dtype"])
        if not dtypes.is_inexact(value.dtype):
            return value.dtype
        if dtypes.is_float(value.dtype):
            return dtypes.real(tested)
        return np.dtype(np.complex128 if dtypes.bits(tested) == 64 else np.complex64)

    @cached_property
    def _parameters(self) -> list[inspect.Parameter]:
        if isinstance(self.reference, Composed):
            return list(inspect.signature(self.reference.function).parameters.values())[1:]
        if isinstance(self.reference, np.ufunc):
            return [inspect.Parameter(x, inspect.Parameter.POSITIONAL_ONLY) for x in usual_names(self.reference.nin)]
        return list(inspect.signature(self.reference).parameters.values())

    @cached_property
    def _sees_dtype(self) -> bool:
        return any(parameter.name == "tested" for parameter in self._parameters)
