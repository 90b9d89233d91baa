"""The mappings from JAX's primitives to the catalogue's ops.

Each is a function of `(xp, *operands, **parameters)`. The interpreter casts its results to the jaxpr's dtypes.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any

import jax
import numpy as np

from jitconform.backends import compositions as c
from jitconform.backends.jax.importing import indexing, linear_algebra, products, windows
from jitconform.model import dtypes
from jitconform.oracle.importing import Unmapped

Mapping = Callable[..., Any]

_SAME = (
    "abs acos acosh add asin asinh atan atan2 atanh bessel_i0e bessel_i1e cbrt ceil complex conj cos cosh digamma erf "
    "erfc exp exp2 expm1 floor igamma igammac imag lgamma log log1p nextafter real rsqrt sign sin sinh sqrt square "
    "stop_gradient tan tanh zeta log2 log2p1 exp2m1 sinpi cospi tanpi asinpi acospi atanpi atan2pi fma"
)
_RENAMED = (
    "add_any=add and=bitwise_and clz=count_leading_zeros eq=equal erf_inv=erfinv ge=greater_equal gt=greater "
    "igamma_grad_a=igamma_by_a is_finite=isfinite le=less_equal logistic=sigmoid lt=less "
    "ne=not_equal neg=negative not=bitwise_invert or=bitwise_or regularized_incomplete_beta=betainc "
    "rem=truncate_remainder shift_left=bitwise_left_shift shift_right_logical=logical_right_shift sub=subtract "
    "xor=bitwise_xor householder_product=householder_product"
)
_UNCHANGED = "copy device_put name optimization_barrier reshard sharding_constraint stage"
_REDUCTIONS = {"sum": "sum", "prod": "prod", "max": "max", "min": "min", "and": "all", "or": "any"}
_SCANS = {"sum": "sum", "prod": "prod", "max": "max", "min": "min", "logsumexp": "logsumexp"}


def _op(name: str) -> Mapping:
    return lambda xp, *operands: getattr(xp, name)(*operands)


def _reduction(name: str) -> Mapping:
    def reduced(xp: Any, x: Any, axes: Any) -> Any:
        if name in ("all", "any") and x.dtype != bool:
            raise Unmapped
        return getattr(xp, name)(x, tuple(axes))

    return reduced


def _scan(name: str) -> Mapping:
    return lambda xp, x, axis, reverse: getattr(xp, f"cumulative_{name}")(x, axis, reverse=reverse)


def _mul(xp: Any, a: Any, b: Any, out_dtype: Any = None) -> Any:
    return c.cast(xp, a, out_dtype or a.dtype) * c.cast(xp, b, out_dtype or b.dtype)


def _select_n(xp: Any, which: Any, first: Any, *others: Any) -> Any:
    for case, other in enumerate(others, 1):
        first = xp.where(which if which.dtype == bool else which >= case, other, first)
    return first


def _broadcast_in_dim(xp: Any, x: Any, shape: Any, broadcast_dimensions: Any) -> Any:
    sizes = dict(zip(broadcast_dimensions, x.shape, strict=True))
    x = c.permuted(xp, x, np.argsort(broadcast_dimensions).tolist())
    x = c.reshaped(xp, x, [sizes.get(axis, 1) for axis in range(len(shape))])
    return x if x.shape == tuple(shape) else xp.broadcast_to(x, shape)


def _iota(xp: Any, dtype: Any, shape: Any, dimension: int) -> Any:
    return _broadcast_in_dim(xp, xp.asarray(np.arange(shape[dimension]), dtype), shape, (dimension,))


def _sort(xp: Any, *operands: Any, dimension: int, num_keys: int, is_stable: bool) -> list[Any]:
    if len(operands) == 1:
        return [xp.sort(operands[0], dimension)]
    keys = list(operands[:num_keys])
    if not is_stable and num_keys < len(operands):
        keys += _order_of_ties(xp, keys, dimension)
    order = xp.argsort(keys[-1], dimension)
    for key in reversed(keys[:-1]):
        order = xp.take_along_axis(order, xp.argsort(xp.take_along_axis(key, order, dimension), dimension), dimension)
    return [xp.take_along_axis(x, order, dimension) for x in operands]


def _order_of_ties(xp: Any, keys: list[Any], axis: int) -> list[Any]:
    """Return one more sort key, which orders ties as JAX's own unstable sort does. Return [] if there are no ties.

    Any order of ties is right, so only that order is taken from JAX. The order of unequal keys is still computed here.
    """
    known = [xp.known(key) for key in keys]
    stable = np.lexsort([dtypes.widen(key) for key in reversed(known)], axis)
    rows = (np.moveaxis(np.take_along_axis(key, stable, axis), axis, 0) for key in known)
    if not np.all([(x[1:] == x[:-1]) | (x[1:] != x[1:]) for x in rows], 0).any():
        return []
    xp.borrowed_ops.setdefault("sort", True)
    with jax.enable_x64(any(dtypes.is_64_bit(key.dtype) for key in known)):
        iota = jax.lax.broadcasted_iota(np.int32, known[0].shape, axis)
        order = jax.lax.sort((*known, iota), axis, is_stable=False, num_keys=len(known))[-1]
    return [xp.asarray(np.argsort(np.asarray(order), axis).astype(np.int32))]


def _top_k(xp: Any, x: Any, k: int, axis: int = -1) -> list[Any]:
    swapped = list(range(x.ndim))
    swapped[axis], swapped[-1] = swapped[-1], swapped[axis]
    return [c.permuted(xp, each, swapped) for each in xp.top_k(c.permuted(xp, x, swapped), k)]


def _in_total_order(name: str) -> Mapping:
    """Return the mapping for a comparison in which NaN is the largest number."""

    def compared(xp: Any, a: Any, b: Any) -> Any:
        if not dtypes.is_float(a.dtype):
            return getattr(xp, name)(a, b)
        either = xp.isnan(a) | xp.isnan(b)
        return xp.where(either, getattr(xp, name)(xp.isnan(a), xp.isnan(b)), getattr(xp, name)(a, b))

    return compared


def _arithmetic_shift(xp: Any, x: Any, count: Any) -> Any:
    signed = f"i{x.dtype.itemsize}"
    return xp.bitwise_right_shift(c.cast(xp, x, np.dtype(signed)), c.cast(xp, count, np.dtype(signed)))


# fmt: off
PRIMITIVES: dict[str, Mapping] = {
    **{name: _op(name) for name in _SAME.split()},
    **{pair.split("=")[0]: _op(pair.split("=")[1]) for pair in _RENAMED.split()},
    **{name: lambda xp, *operands: list(operands) for name in _UNCHANGED.split()},
    **{f"reduce_{primitive}": _reduction(name) for primitive, name in _REDUCTIONS.items()},
    **{f"cum{primitive}": _scan(name) for primitive, name in _SCANS.items()},
    **indexing.PRIMITIVES,
    **linear_algebra.PRIMITIVES,
    **products.PRIMITIVES,
    **windows.PRIMITIVES,
    "mul": _mul,
    "max": lambda xp, a, b: a | b if a.dtype == bool else xp.maximum(a, b),
    "min": lambda xp, a, b: a & b if a.dtype == bool else xp.minimum(a, b),
    "div": lambda xp, a, b: a / b if dtypes.is_inexact(a.dtype) else xp.truncate_divide(a, b),
    "pow": lambda xp, a, b: a ** c.cast(xp, b, a.dtype),
    "integer_pow": lambda xp, x, y: xp.integer_pow(x, y),
    "polygamma": c.polygamma,
    "reciprocal": lambda xp, x: 1 / x,
    "fmuladd": lambda xp, a, b, addend: a * b + addend,
    "polynomial": lambda xp, x, *coefficients: reduce(lambda total, a: total * x + a, reversed(coefficients)),
    "one_minus_square": lambda xp, x: (1 + x) * (1 - x),
    "round": lambda xp, x, rounding_method: xp.round(x) if rounding_method else xp.round_away(x),
    "clamp": lambda xp, low, x, high: xp.clip(x, low, high),
    "select_n": _select_n,
    "lt_to": _in_total_order("less"), "le_to": _in_total_order("less_equal"),
    "shift_right_arithmetic": _arithmetic_shift,
    "population_count": lambda xp, x: xp.bitwise_count(c.cast(xp, x, np.dtype(f"u{x.dtype.itemsize}"))),
    "convert_element_type": lambda xp, x, new_dtype: c.cast(xp, x, new_dtype),
    "bitcast_convert_type": lambda xp, x, new_dtype: xp.bitcast(x, new_dtype),
    "reduce_precision": lambda xp, x, exponent_bits, mantissa_bits: xp.reduce_precision(x, exponent_bits=exponent_bits,
                                                                                        mantissa_bits=mantissa_bits),

    "broadcast_in_dim": _broadcast_in_dim,
    "broadcast_to": lambda xp, x, shape: xp.broadcast_to(x, shape),
    "iota": _iota,
    "empty": lambda xp, shape, dtype: c.filled(xp, shape, 0, dtype),
    "reshape": lambda xp, x, new_sizes, dimensions: xp.reshape(
        c.permuted(xp, x, dimensions or range(x.ndim)), new_sizes),
    "squeeze": lambda xp, x, dimensions: xp.squeeze(x, tuple(dimensions)),
    "transpose": lambda xp, x, permutation: c.permuted(xp, x, permutation),
    "rev": lambda xp, x, dimensions: xp.flip(x, tuple(dimensions)),
    "concatenate": lambda xp, *operands, dimension: xp.concat(operands, dimension),
    "stack": lambda xp, *operands, axis: xp.stack(operands, axis),
    "unstack": lambda xp, x, axis: xp.unstack(x, axis),
    "split": lambda xp, x, sizes, axis: xp.split(x, sizes, axis),
    "tile": lambda xp, x, reps: xp.tile(x, reps),
    "pad": lambda xp, x, value, padding_config: c.padded(xp, x, value, padding_config),

    "argmax": lambda xp, x, axes: xp.argmax(x, axes[0]),
    "argmin": lambda xp, x, axes: xp.argmin(x, axes[0]),
    "sort": _sort,
    "top_k": _top_k,

    "fft": lambda xp, x, fft_type, fft_lengths: c.transformed(xp, fft_type.name.lower(), x, fft_lengths),
}
# fmt: on
