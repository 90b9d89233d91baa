"""A jaxpr, run op by op, whose intermediate results can be disturbed at each run."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import jax
import numpy as np

from jitconform.backends.jax import jaxprs
from jitconform.backends.rounding import Rounding, is_round, ulps_of_error
from jitconform.model import dtypes
from jitconform.model.run import Perturbation

_PRIMITIVES = {
    Rounding.ONCE: "add add_any convert_element_type mul square sub",
    Rounding.FUNCTION: "acos asin atan atan2 cos cosh div erf erfc exp exp2 expm1 integer_pow log log1p logistic "
    "pow rsqrt sin sinh sqrt tan tanh",
    Rounding.REDUCTION: "reduce_prod reduce_sum reduce_window_sum scatter-add",
    Rounding.SCAN: "cumprod cumsum",
    Rounding.CONTRACTION: "conv_general_dilated dot_general",
}
_ROUNDING = {name: rounding for rounding, names in _PRIMITIVES.items() for name in names.split()}


def perturbable(function: Callable[..., Any], arrays: Sequence[Any], tf32: bool) -> Callable[[Perturbation], Any]:
    """Trace `function`. Do so under `disable_jit`, which unrolls scans and so lays their bodies open."""
    traced, result = jaxprs.of_arrays(function, arrays)
    return lambda perturbation: result(jaxprs.evaluate(traced, arrays, _Interpreter(perturbation, tf32).bind))


class _Interpreter:
    def __init__(self, perturbation: Perturbation, tf32: bool) -> None:
        self._perturbation, self._tf32 = perturbation, tf32
        self._rng = np.random.default_rng(perturbation.seed)

    def bind(self, equation: Any, operands: Sequence[Any]) -> Any:
        primitive = equation.primitive
        bound = self._bound(primitive, operands, equation.params)
        return bound if primitive.multiple_results else self._disturbed(primitive.name, operands, bound)

    def _bound(self, primitive: Any, operands: Sequence[Any], params: Any) -> Any:
        result = primitive.bind(*operands, **params)
        is_function = _ROUNDING.get(primitive.name) is Rounding.FUNCTION
        if not (self._perturbation.ideal and is_function and dtypes.is_float(result.dtype)):
            return result
        with jax.enable_x64(True):
            wide = primitive.bind(*(dtypes.widen(np.asarray(operand)) for operand in operands), **params)
        return np.asarray(wide).astype(result.dtype)

    def _disturbed(self, name: str, operands: Sequence[Any], result: Any) -> Any:
        p = self._perturbation
        if name == "random_bits" and p.all_draws and p.draws is not None:
            return np.full(result.shape, int(p.draws * np.iinfo(result.dtype).max), result.dtype)
        if name not in _ROUNDING or not result.size:
            return result
        if p.rounding and dtypes.is_float(result.dtype):
            return self._rounded(_ROUNDING[name], operands, np.asarray(result))
        if p.conversions and name == "convert_element_type" and result.dtype.kind in "iu":
            return self._converted(np.asarray(operands[0]), np.asarray(result))
        return result

    def _rounded(self, rounding: Rounding, operands: Sequence[Any], result: Any) -> Any:
        ulps = ulps_of_error(rounding, [np.size(x) for x in (*operands, result)], result.itemsize, self._tf32)
        factor = 1 + dtypes.eps(result.dtype) * self._rng.uniform(-ulps, ulps, result.shape).astype(np.longdouble)
        if rounding is Rounding.ONCE and result.itemsize > 2:
            factor = np.where(reduce(np.logical_and, (is_round(np.asarray(x, float)) for x in operands)), 1, factor)
        if rounding.sums:
            factor = np.where(result == 0, self._rng.choice([-1, 1], result.shape), factor)
        return np.asarray(result.astype(np.longdouble) * factor).astype(result.dtype)

    def _converted(self, operand: Any, result: Any) -> Any:
        if not dtypes.is_float(operand.dtype):
            return result
        wide, limits = operand.astype(float), np.iinfo(result.dtype)
        fits = (wide > limits.min - 1.0) & (wide < limits.max + 1.0)
        return np.where(fits, result, self._rng.integers(0, 127, result.shape, result.dtype))
