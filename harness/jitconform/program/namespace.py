"""The namespace `xp`, and the arrays that a portable function sees.

A portable function is written once against `xp`. Each call goes to a machine, which either makes the framework's call
or records the op.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from math import e, inf, nan, pi, prod
from typing import Any, NoReturn, Protocol, TypeAlias

import ml_dtypes
import numpy as np
import optree

from jitconform.model import dtypes
from jitconform.model.dtypes import Array, DType
from jitconform.model.errors import CaseError
from jitconform.model.nests import Unpack, mapped
from jitconform.model.wording import suggestion
from jitconform.ops import CATALOGUE
from jitconform.ops.op import Op

_NUMPY_NAMES = {"power": "pow", "absolute": "abs", "rint": "round", "conjugate": "conj", "expit": "sigmoid"}
"""The op for each NumPy ufunc that has another name in `xp`. Apart from these, NumPy's `arcsin` is `asin`, and so
on."""

Flat: TypeAlias = Callable[[list[Any]], list[Any]]
ScanStep: TypeAlias = Callable[[list[Any], list[Any]], list[Any]]


class Machine(Protocol):
    """The executor of a portable function's ops: a framework's driver, or the recorder."""

    def constant(self, value: Array) -> Any: ...

    def describe(self, held: Any) -> tuple[tuple[int, ...], DType]: ...

    def apply(self, op: Op, operands: Sequence[Any], options: Mapping[str, Any]) -> Any: ...

    def scan(self, step: ScanStep, init: list[Any], xs: list[Any]) -> Any:
        """Run `carry = step(carry, x)` over the first axis of `xs`, and return every carry, stacked."""

    def cond(self, condition: Any, if_true: Flat, if_false: Flat, operands: list[Any]) -> Any: ...

    def while_loop(self, condition: Callable[[list[Any]], Any], step: Flat, init: list[Any]) -> Any: ...


class Namespace:
    """The catalogue's ops by their Array API names, with constants and a few short compositions of them."""

    e, inf, nan, newaxis, pi = e, inf, nan, None, pi
    finfo, iinfo = staticmethod(ml_dtypes.finfo), staticmethod(ml_dtypes.iinfo)

    def __init__(self, machine: Machine, ops: Mapping[str, Op] = CATALOGUE) -> None:
        self._machine = machine
        self._ops = ops

    def __getattr__(self, name: str) -> Any:
        if name in self._ops:
            return partial(self._call, self._ops[name])
        if name in (*dtypes.NAMES, *dtypes.NARROW):
            return np.dtype(name)
        if name.startswith("_"):
            raise AttributeError(name)
        raise CaseError(f"xp has no {name!r}; {suggestion(name, self._ops)}")

    def __getitem__(self, op: Op) -> Any:
        """Return the function that calls `op`, which need not be in the catalogue."""
        return partial(self._call, op) if CATALOGUE.get(op.name) is not op else getattr(self, op.name)

    def wrap(self, held: Any) -> "Value":
        return Value(self, held, *self._machine.describe(held))

    def asarray(self, values: Any, dtype: Any = None) -> "Value":
        """Return `values` as an array. Python numbers become float32 or int32 unless `dtype` says otherwise."""
        if isinstance(values, Value):
            return values if dtype is None else self.astype(values, dtype)
        array = np.asarray(values)
        if dtype is None and not hasattr(values, "dtype"):
            dtype = {"f": "float32", "i": "int32", "c": "complex64"}.get(array.dtype.kind)
        with np.errstate(over="ignore"):
            array = array if dtype is None else array.astype(dtypes.resolve(dtype))
        return self.wrap(self._machine.constant(array))

    def full(self, shape: Any, fill_value: Any, dtype: Any = None) -> "Value":
        return self.asarray(np.full(shape, fill_value), dtype or self.asarray(fill_value).dtype)

    def zeros(self, shape: Any, dtype: Any = "float32") -> "Value":
        return self.full(shape, 0, dtype)

    def ones(self, shape: Any, dtype: Any = "float32") -> "Value":
        return self.full(shape, 1, dtype)

    def zeros_like(self, x: "Value") -> "Value":
        return self.zeros(x.shape, x.dtype)

    def ones_like(self, x: "Value") -> "Value":
        return self.ones(x.shape, x.dtype)

    def arange(self, *limits: float, dtype: Any = None) -> "Value":
        return self.asarray(np.arange(*limits).tolist(), dtype)

    def clip(self, x: "Value", min: Any = None, max: Any = None) -> "Value":
        raised: Value = x if min is None else self.maximum(x, min)
        return raised if max is None else self.minimum(raised, max)

    def var(self, x: "Value", axis: Any = None, correction: float = 0, keepdims: bool = False) -> Any:
        squares = self.sum(self.square(x - self.mean(x, axis, keepdims=True)), axis, keepdims)
        return squares / (x.size // max(squares.size, 1) - correction)

    def std(self, x: "Value", axis: Any = None, correction: float = 0, keepdims: bool = False) -> Any:
        return self.sqrt(self.var(x, axis, correction, keepdims))

    def matrix_transpose(self, x: "Value") -> Any:
        return self.permute_dims(x, (*range(x.ndim - 2), x.ndim - 1, x.ndim - 2))

    def scan(self, step: Callable[[Any, Any], Any], init: Any, xs: Any) -> Any:
        """Run `carry = step(carry, x)` over the first axis of `xs`, and return every carry, stacked."""
        (carried, carry_nest), (scanned, x_nest) = optree.tree_flatten(init), optree.tree_flatten(xs)

        def flat_step(carry: list[Any], x: list[Any]) -> list[Any]:
            after = step(carry_nest.unflatten(map(self.wrap, carry)), x_nest.unflatten(map(self.wrap, x)))
            return self._held(carry_nest.flatten_up_to(after))

        stacked = self._machine.scan(flat_step, self._held(carried), self._held(scanned))
        return carry_nest.unflatten(map(self.wrap, stacked))

    def cond(
        self, condition: "Value", if_true: Callable[..., Any], if_false: Callable[..., Any], *operands: Any
    ) -> Any:
        """Return `if_true(*operands)` or `if_false(*operands)`, using the framework's own conditional."""
        nests = []

        def flat(branch: Callable[..., Any], held: list[Any]) -> list[Any]:
            leaves, nest = optree.tree_flatten(branch(*map(self.wrap, held)))
            nests.append(nest)
            return self._held(leaves)

        chosen = self._machine.cond(
            self._predicate("cond", condition), partial(flat, if_true), partial(flat, if_false), self._held(operands)
        )
        return nests[0].unflatten(map(self.wrap, chosen))

    def while_loop(self, condition: Callable[[Any], Any], step: Callable[[Any], Any], init: Any) -> Any:
        """Run `carry = step(carry)` while `condition(carry)`, in the framework's own loop. Return the final carry."""
        carried, nest = optree.tree_flatten(init)

        def nested(held: Sequence[Any]) -> Any:
            return nest.unflatten(map(self.wrap, held))

        return nested(
            self._machine.while_loop(
                lambda carry: self._predicate("while_loop", condition(nested(carry))),
                lambda carry: self._held(nest.flatten_up_to(step(nested(carry)))),
                self._held(carried),
            )
        )

    def _predicate(self, caller: str, condition: Any) -> Any:
        condition = self.asarray(condition)
        if condition.shape or dtypes.kind(condition.dtype) != "bool":
            raise CaseError(f"xp.{caller} takes one boolean, not {condition.dtype} of shape {condition.shape}")
        return condition.held

    def _held(self, values: Sequence[Any]) -> list[Any]:
        return [self.asarray(value).held for value in values]

    def _call(self, op: Op, /, *args: Any, **kwargs: Any) -> Any:
        try:
            bound = op.signature.bind(*args, **kwargs)
        except TypeError as error:
            raise CaseError(f"xp.{op.name}: {error}") from None
        bound.apply_defaults()
        given, count = list(bound.arguments.items()), op.arity or 1
        operands = list(given[0][1]) if op.arity is None else [value for _, value in given[:count]]
        operands[op.data] = self._of_one_dtype(op, operands[op.data])
        result = self._machine.apply(op, self._held(operands), dict(given[count:]))
        return tuple(map(self.wrap, result)) if isinstance(result, tuple | list) else self.wrap(result)

    def _of_one_dtype(self, op: Op, operands: list[Any]) -> list["Value"]:
        """Give Python numbers the dtype of the arrays, and raise if the arrays' dtypes differ.

        Arrays are never promoted, because the frameworks disagree on how to do that.
        """
        typed = [x for x in operands if not isinstance(x, int | float | complex)] or operands[:1]
        distinct = list(dict.fromkeys(self.asarray(x).dtype for x in typed))
        if len(distinct) != 1:
            raise CaseError(f"xp.{op.name} got {' and '.join(map(str, distinct))}; convert with xp.astype")
        if not op.takes(distinct[0]) and self._ops is CATALOGUE:
            raise CaseError(f"xp.{op.name} takes {' or '.join(op.kinds)} arrays, not {distinct[0]}")
        if not dtypes.is_inexact(distinct[0]) and any(isinstance(x, float) for x in operands):
            raise CaseError(f"xp.{op.name} got {distinct[0]} and a Python float; convert with xp.astype")
        return [x if isinstance(x, Value) else self.asarray(x, distinct[0]) for x in operands]


def _operator(name: str, *, swapped: bool = False) -> Any:
    def method(self: "Value", *others: Any, **options: Any) -> Any:
        return getattr(self.xp, name)(*((*others, self) if swapped else (self, *others)), **options)

    return method


def _both_ways(name: str) -> tuple[Any, Any]:
    return _operator(name), _operator(name, swapped=True)


@dataclass(frozen=True, eq=False)
class Value:
    """An array inside a portable function. Its operators are catalogue ops, not the framework's overloads."""

    xp: Namespace
    held: Any
    """The machine's own object: a framework's array, or the recorder's `Var`."""
    shape: tuple[int, ...]
    dtype: DType

    __add__, __radd__ = _both_ways("add")
    __sub__, __rsub__ = _both_ways("subtract")
    __mul__, __rmul__ = _both_ways("multiply")
    __truediv__, __rtruediv__ = _both_ways("divide")
    __floordiv__, __rfloordiv__ = _both_ways("floor_divide")
    __mod__, __rmod__ = _both_ways("remainder")
    __pow__, __rpow__ = _both_ways("pow")
    __matmul__, __rmatmul__ = _both_ways("matmul")
    __and__, __rand__ = _both_ways("logical_and")
    __or__, __ror__ = _both_ways("logical_or")
    __eq__, __ne__ = _operator("equal"), _operator("not_equal")
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    __neg__, __abs__, __invert__ = _operator("negative"), _operator("abs"), _operator("logical_not")
    __getitem__ = _operator("getitem")
    sum, mean, max, min, astype, reshape = map(_operator, ("sum", "mean", "max", "min", "astype", "reshape"))
    T = mT = property(_operator("matrix_transpose"))

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Any:
        return (self[index] for index in range(len(self)))

    def __bool__(self) -> NoReturn:
        raise CaseError("a portable function cannot branch on an array; select with xp.where")

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise CaseError("a portable function's arrays do not convert to NumPy; use the ops of xp")

    # These two methods let a NumPy constant stand left of an operator, and let the oracle record a function that is
    # written in NumPy.
    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        if method != "__call__":
            return NotImplemented
        return getattr(self.xp, _NUMPY_NAMES.get(ufunc.__name__, ufunc.__name__.replace("arc", "a")))(
            *operands, **options
        )

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return getattr(self.xp, function.__name__)(*args, **kwargs)


def on_machine(
    xp: Namespace, function: Callable[..., Any], is_array: Callable[[Any], bool], unpack: Unpack | None = None
) -> Any:
    """Convert a portable function to a function of the machine's own arrays."""

    def wrapped(argument: Any) -> Any:
        return mapped(lambda leaf: xp.wrap(leaf) if is_array(leaf) else leaf, argument, unpack)

    def native(*args: Any, **kwargs: Any) -> Any:
        result = function(xp, *map(wrapped, args), **{key: wrapped(value) for key, value in kwargs.items()})
        return mapped(lambda leaf: xp.asarray(leaf).held, result, unpack)

    return native
