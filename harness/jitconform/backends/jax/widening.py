"""A jaxpr run with every float in double precision, whatever dtypes its function asks for."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr

from jitconform.backends.jax.jaxprs import evaluate
from jitconform.model import dtypes


def run(closed: Any, arguments: Sequence[Any]) -> list[Any]:
    """Call it under `jax.enable_x64`. Random bits become the same numbers as before."""
    return evaluate(closed, arguments, _bind, _widened)


def _bind(equation: Any, operands: Sequence[Any]) -> Any:
    if equation.primitive.name == "bitcast_convert_type":
        return equation.primitive.bind(operands[0].astype(equation.invars[0].aval.dtype), **equation.params)
    return equation.primitive.bind(*operands, **{name: _parameter(value) for name, value in equation.params.items()})


def _parameter(value: Any) -> Any:
    if isinstance(value, np.dtype):
        return _wide(value)
    if isinstance(value, ClosedJaxpr | Jaxpr):
        inputs = [
            jax.ShapeDtypeStruct(v.aval.shape, _wide(v.aval.dtype)) for v in getattr(value, "jaxpr", value).invars
        ]
        traced = jax.make_jaxpr(lambda *arguments: run(value, arguments))(*inputs)
        return traced if isinstance(value, ClosedJaxpr) else traced.jaxpr
    return tuple(map(_parameter, value)) if type(value) is tuple else value


def _widened(value: Any, aval: Any) -> Any:
    if not isinstance(aval.dtype, np.dtype) or isinstance(value, jax.Ref):
        return value
    if isinstance(value, jax.Array):
        return value.astype(_wide(aval.dtype))
    return np.asarray(value, aval.dtype).astype(_wide(aval.dtype))


def _wide(dtype: Any) -> Any:
    return dtypes.widen(np.zeros((), dtype)).dtype if isinstance(dtype, np.dtype) and dtype.itemsize else dtype
