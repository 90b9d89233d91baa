"""One entry of the catalogue."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from jitconform.model import dtypes
from jitconform.model.dtypes import Array, DType
from jitconform.ops.budgets import Budget
from jitconform.ops.samples import Sample

Call: TypeAlias = str | Callable[..., Any]
"""One public call: a dotted name under the framework's module, or a function of the module and operands."""

FLOAT = ("float",)
INEXACT = ("float", "complex")
INTEGER = ("integer",)
REAL = ("float", "integer")
NUMBER = ("float", "complex", "integer")
ANY = (*NUMBER, "bool")


@dataclass(frozen=True)
class Open:
    """Elements of an op's result that a rule leaves open."""

    rule: str
    where: Callable[..., Any]
    """A mask, from the reference's operands and options."""


@dataclass(frozen=True)
class Op:
    name: str
    reference: Callable[..., Any]
    """NumPy, on widened operands. Its further parameters are the op's options."""
    tf: Call | None = None
    jax: Call | None = None
    kinds: tuple[str, ...] = FLOAT
    arity: int | None = 1
    """None where the first argument is a sequence of operands."""
    budget: Budget | None = None
    """None where the result is exact."""
    slopes: Callable[..., Any] | None = None
    """For an elementwise op: `(xp, *operands)` to the derivative by each operand."""
    pullback: Callable[..., Any] | None = None
    """For any other: `(xp, cotangent, *operands, **options)` to the cotangent of each operand."""
    samples: Sequence[Sample] | None = None
    """None for the usual inputs of an elementwise op."""
    data: slice = field(default_factory=lambda: slice(None))
    """The operands that share the op's dtype, as opposed to conditions and indices."""
    open: Open | None = None
    fuses: bool = False
    """Whether it may receive an operand unrounded, as the sum in a fused multiply-add does."""
    signs_zero: bool = True
    """False where the sign of a zero result depends on an order or an initial value."""

    @cached_property
    def signature(self) -> inspect.Signature:
        """The operands, then the options."""
        if isinstance(self.reference, np.ufunc):
            names = ("x",) if self.arity == 1 else ("x1", "x2")
            return inspect.Signature([inspect.Parameter(n, inspect.Parameter.POSITIONAL_ONLY) for n in names])
        return inspect.signature(self.reference)

    def apply(self, function: Callable[..., Any], operands: Sequence[Any], options: Mapping[str, Any]) -> Any:
        """Call the reference, or anything else that takes what it takes."""
        return function(list(operands), **options) if self.arity is None else function(*operands, **options)

    def result_dtype(self, value: Array, operands: Sequence[DType], options: Mapping[str, Any]) -> DType:
        """The dtype that a framework must return where the reference returned `value`."""
        if "dtype" in options:
            return dtypes.resolve(options["dtype"])
        if not dtypes.is_inexact(value.dtype):
            return value.dtype
        shared = operands[self.data][0]
        return dtypes.real(shared) if dtypes.is_float(value.dtype) else shared
