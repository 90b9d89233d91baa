"""`Op`, which is one entry of the catalogue, and the types of its fields.

An op's reference is its definition in NumPy, and its budget is the tolerance for each element of its result. An element
is open if no specification settles its value, as for an integer division by zero.
"""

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
    """The unspecified elements of an op's result, with the name of the rule in `oracle/rules.py` that says so."""

    rule: str
    where: Callable[..., Any]
    """A function from the operands and options to a mask of those elements, or to one mask for each result."""
    among: Callable[..., Any] | None = None
    """A function from `(result, *operands, **options)` to a mask of the elements whose value is possible at all. For
    example, an unspecified index must still be in range."""


@dataclass(frozen=True)
class Composed:
    """A reference written in other ops, as a function of `(xp, *operands, **options)`.

    The op's budget and derivative follow from those of the ops that the function calls.
    """

    function: Callable[..., Any]


class Linearity(Enum):
    """A marker in place of a linear op's pullback (VJP rule), which is then worked out from the op's reference."""

    MOVES = auto()
    """Each element of the result is a copy of an operand's element, or a constant."""
    LINEAR = auto()
    """The op is linear in all of its data operands together, as a sum of them is."""
    MULTILINEAR = auto()
    """The op is linear in each of its data operands alone, as a product of them is."""


MOVES, LINEAR, MULTILINEAR = Linearity
Pullback: TypeAlias = Callable[..., Any] | Linearity


@dataclass(frozen=True)
class Identity:
    """An equation that a decomposition's factors must satisfy: `value` equals `right` to within `epsilons` times ε."""

    value: Array
    right: Array
    epsilons: Array | float


@dataclass(frozen=True)
class Factors:
    """How to judge a decomposition whose factors are not unique, and so are checked by their residuals."""

    identities: Callable[..., Mapping[str, Identity]]
    """A function from `(results, *operands, **options)`, all widened, to the identities, keyed by name."""
    others: Callable[..., tuple[Array, ...]]
    """A function from `(rng, *results)` to other results that are equally right."""
    unique: Callable[..., Any] | None = None
    """A function from `(xp, *results)` to arrays on which all right results agree. Gradient cells differentiate these
    arrays."""


def of_operands(function: Callable[..., Any], names: Sequence[str]) -> Callable[..., Any]:
    """Return `function` with a signature that names its operands, which an op's reference must have."""
    parameters = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_ONLY) for name in names]
    vars(signed := partial(function))["__signature__"] = inspect.Signature(parameters)
    return signed


def usual_names(arity: int) -> list[str]:
    return ["x"] if arity == 1 else [f"x{n + 1}" for n in range(arity)]


@dataclass(frozen=True, eq=False)
class Op:
    name: str
    reference: Callable[..., Any] | Composed
    """The op in NumPy, which is called with the operands widened to float64 or more, and may return a tuple. Its
    further parameters are the op's options, except that a keyword-only `tested` receives the dtype that the data
    operands were widened from."""
    tf: Call | None = None
    jax: Call | None = None
    jax_since: str | None = None
    """The first release of JAX that has the call, if some supported releases lack it. In those the op is
    `undefined`."""
    kinds: tuple[str, ...] = FLOAT
    """The dtypes that the op takes, as kinds such as "float" or as names such as "uint8"."""
    arity: int | None = 1
    """The number of operands, or None if the first argument is a sequence of operands."""
    budget: Budget | None = None
    """The error allowed in each element, or None if the result must be exact."""
    partial_sum: Callable[..., Array] | None = None
    """This function computes the op from only the first terms of each of its sums. It is called with a `Prefix`, which
    says how many, and then the op's operands and options. Its result may lack or add axes of length 1."""
    derivatives: Callable[..., Any] | None = None
    """An elementwise op's derivative: a function from `(xp, *operands)` to the partial derivative for each operand."""
    pullback: Pullback | tuple[Pullback | None, ...] | None = None
    """The VJP rule of an op without `derivatives`: a function from `(xp, cotangent, *operands, **options)` to the
    cotangent of each operand. An op with several results has one rule for each. As in JAX, complex cotangents are not
    conjugated."""
    wrt: tuple[str, ...] | None = None
    """The operands for which the frameworks have a derivative, if that is not all of them."""
    samples: Sequence[Sample] = ()
    """The test inputs, by default those of an elementwise op. The first sample runs in every dtype, and in every
    presentation, such as with constant operands or under `vmap`."""
    invalid: Sequence[Invalid] = ()
    data: slice = field(default_factory=lambda: slice(None))
    """The operands that share the op's dtype, as opposed to conditions and indices."""
    open: Open | None = None
    factors: Factors | None = None
    onto_domain: Callable[..., tuple[Any, ...]] | None = None
    """A function that maps `(xp, *operands)` into the op's domain, for example by making a matrix Hermitian. Gradients
    are taken through this function, since outside the domain each framework has a convention of its own."""
    second_order: bool = False
    """If true, the second derivative is checked at the default depth too."""
    fuses: bool = False
    """True if the op may receive an operand unrounded, as the sum in a fused multiply-add does."""
    is_product: bool = False
    """True if the op is a matmul or a convolution, and so follows the matmul precision."""
    signs_zero: bool = True
    """If true, the sign of a zero result is checked. It is false where that sign depends on, say, an order of
    evaluation or an initial value."""

    for_gpu: Callable[..., Any] | None = None
    """A function from `(operand, **options)` to an operand that a GPU library accepts. For example, cuFFT's inverse
    real transform needs a Hermitian spectrum."""

    home: str | None = None
    """The declaration of a user's own op, as `file.py:name`. None for an op of the catalogue."""

    def __post_init__(self) -> None:
        if not self.samples:
            object.__setattr__(self, "samples", elementwise(self.arity or 1))

    @property
    def elementwise(self) -> bool:
        return self.samples[0].elementwise

    @property
    def differentiable(self) -> bool:
        return bool(self.derivatives or self.pullback or isinstance(self.reference, Composed))

    def takes(self, dtype: DType) -> bool:
        return dtypes.kind(dtype) in self.kinds or dtypes.name(dtype) in self.kinds

    @cached_property
    def signature(self) -> inspect.Signature:
        """The op's signature, which has the operands and then the options."""
        return inspect.Signature([p for p in self._parameters if p.name != "tested"])

    def apply(self, function: Callable[..., Any], operands: Sequence[Any], options: Mapping[str, Any]) -> Any:
        """Call `function`, which has the op's signature, with these operands and options."""
        return function(list(operands), **options) if self.arity is None else function(*operands, **options)

    def evaluate(self, operands: Sequence[Array], options: Mapping[str, Any], tested: DType) -> Any:
        """Call the reference."""
        assert callable(self.reference)
        return self.apply(self.reference, operands, {**options, "tested": tested} if self._sees_dtype else options)

    def result_dtype(self, value: Array, tested: DType, options: Mapping[str, Any]) -> DType:
        """Return the dtype that a framework's result must have, given that the reference returned `value`."""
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
