"""Each primitive in the catalogue's ops, as `(xp, *operands, **parameters)`. A result is cast to the jaxpr's dtype."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from jitconform.backends import compositions as c
from jitconform.backends.jax import precisions
from jitconform.backends.jax.importing import indexing
from jitconform.model import dtypes
from jitconform.ops.windows import Windows
from jitconform.oracle.importing import Unmapped

Mapping = Callable[..., Any]

_SAME = (
    "abs acos acosh add asin asinh atan atan2 atanh bessel_i0e bessel_i1e cbrt ceil complex conj cos cosh digamma erf "
    "erfc exp exp2 expm1 floor igamma igammac imag lgamma log log1p nextafter real rsqrt sign sin sinh sqrt square "
    "stop_gradient tan tanh zeta log2 log2p1 exp2m1 sinpi cospi tanpi asinpi acospi atanpi atan2pi fma"
)
_RENAMED = (
    "add_any=add and=bitwise_and clz=count_leading_zeros eq=equal erf_inv=erfinv ge=greater_equal gt=greater "
    "igamma_grad_a=igamma_by_a is_finite=isfinite le=less_equal logistic=sigmoid lt=less max=maximum min=minimum "
    "ne=not_equal neg=negative not=bitwise_invert or=bitwise_or regularized_incomplete_beta=betainc "
    "rem=truncate_remainder shift_left=bitwise_left_shift shift_right_logical=logical_right_shift sub=subtract "
    "xor=bitwise_xor householder_product=householder_product"
)
_UNCHANGED = "copy device_put name optimization_barrier reshard sharding_constraint stage"
_REDUCTIONS = {"sum": "sum", "prod": "prod", "max": "max", "min": "min", "and": "all", "or": "any"}
_SCANS = {"sum": "sum", "prod": "prod", "max": "max", "min": "min", "logsumexp": "logsumexp"}


def _op(name: str) -> Mapping:
    return lambda xp, *operands, **_: getattr(xp, name)(*operands)


def _reduction(name: str) -> Mapping:
    def reduced(xp: Any, x: Any, axes: Any, **_: Any) -> Any:
        if name in ("all", "any") and x.dtype != bool:
            raise Unmapped
        return getattr(xp, name)(x, tuple(axes))

    return reduced


def _scan(name: str) -> Mapping:
    return lambda xp, x, axis, reverse: getattr(xp, f"cumulative_{name}")(x, axis, reverse=reverse)


def _mul(xp: Any, a: Any, b: Any, out_dtype: Any = None, **_: Any) -> Any:
    return c.cast(xp, a, out_dtype or a.dtype) * c.cast(xp, b, out_dtype or b.dtype)


def _select_n(xp: Any, which: Any, first: Any, *others: Any) -> Any:
    for case, other in enumerate(others, 1):
        first = xp.where(which if which.dtype == bool else which >= case, other, first)
    return first


def _broadcast_in_dim(xp: Any, x: Any, shape: Any, broadcast_dimensions: Any, **_: Any) -> Any:
    sizes = dict(zip(broadcast_dimensions, x.shape, strict=True))
    x = c.permuted(xp, x, np.argsort(broadcast_dimensions).tolist())
    x = c.reshaped(xp, x, [sizes.get(axis, 1) for axis in range(len(shape))])
    return x if x.shape == tuple(shape) else xp.broadcast_to(x, shape)


def _iota(xp: Any, dtype: Any, shape: Any, dimension: int, **_: Any) -> Any:
    return _broadcast_in_dim(xp, xp.asarray(np.arange(shape[dimension]), dtype), shape, (dimension,))


def _dot_general(xp: Any, a: Any, b: Any, dimension_numbers: Any, preferred_element_type: Any, **p: Any) -> Any:
    dtype = max((a.dtype, b.dtype, np.dtype(preferred_element_type or a.dtype)), key=_width)
    precision = precisions.of(p["precision"])
    # An algorithm in float16 has that dtype's range too.
    is_float16 = precision.name.startswith("F16") and dtypes.is_float(dtype)
    a, b = (c.cast(xp, c.cast(xp, x, np.dtype(np.float16)) if is_float16 else x, dtype) for x in (a, b))
    with xp.at_precision(precision):
        product = c.contracted(xp, a, b, *dimension_numbers)
    return c.cast(xp, product, np.dtype(np.float16)) if is_float16 and precision.name.endswith("F16") else product


def _width(dtype: Any) -> tuple[bool, int]:
    return dtypes.is_inexact(dtype), dtype.itemsize


def _convolution(xp: Any, x: Any, kernel: Any, dimension_numbers: Any, window_strides: Any, **p: Any) -> Any:
    (batch, channel, *axes), (feature, own, *taps), out = dimension_numbers
    dtype = max((x.dtype, np.dtype(p["preferred_element_type"] or x.dtype)), key=_width)
    x = c.permuted(xp, c.cast(xp, x, dtype), (batch, *axes, channel))
    kernel = c.permuted(xp, c.cast(xp, kernel, dtype), (*taps, own, feature))
    if (groups := p["batch_group_count"]) > 1:
        # Each group of the batch becomes a group of channels.
        x = xp.reshape(x, (groups, -1, *x.shape[1:]))
        x = xp.permute_dims(x, (*range(1, x.ndim - 1), 0, x.ndim - 1))
        x = xp.reshape(x, (*x.shape[:-2], -1))
    widths = [(*pair, step - 1) for pair, step in zip(p["padding"], p["lhs_dilation"], strict=True)]
    if np.any(widths):
        x = xp.interior_pad(x, [(0, 0, 0), *widths, (0, 0, 0)])
    windows = Windows.over(x.shape, kernel.shape[:-2], window_strides, "VALID", p["rhs_dilation"])
    # A convolution takes no dot algorithm, and gets the default precision in place of one.
    with xp.at_precision(precisions.of(p["precision"] if isinstance(p["precision"], tuple) else None)):
        y = xp.correlated(x, kernel, windows, groups * p["feature_group_count"])
    return c.permuted(xp, y, np.argsort([out[0], *out[2:], out[1]]).tolist())


def _windows(x: Any, window_dimensions: Any, window_strides: Any, padding: Any, **p: Any) -> Windows:
    """Every axis of `x` slides, so it is given a batch and a channel of one."""
    if set(p.get("base_dilation", ())) - {1} or np.min(padding) < 0:
        raise Unmapped
    return Windows.over((1, *x.shape, 1), window_dimensions, window_strides, padding, p.get("window_dilation", 1))


def _reduce_window(name: str, fill: float) -> Mapping:
    def reduced(xp: Any, x: Any, **p: Any) -> Any:
        start: Any = fill
        if dtypes.kind(x.dtype) == "integer" and fill:
            start = np.iinfo(x.dtype).min if fill < 0 else np.iinfo(x.dtype).max
        return getattr(xp, name)(xp.gathered(x[None, ..., None], _windows(x, **p), start), -2)[0, ..., 0]

    return reduced


def _selected(move: Mapping) -> Mapping:
    def selected(xp: Any, values: Any, x: Any, select_prim: Any, **p: Any) -> Any:
        if select_prim.name not in ("ge", "le"):
            raise Unmapped
        keys = x if select_prim.name == "ge" else -x
        return move(xp, values[None, ..., None], keys[None, ..., None], _windows(x, **p))[0, ..., 0]

    return selected


def _sort(xp: Any, *operands: Any, dimension: int, num_keys: int, **_: Any) -> list[Any]:
    if len(operands) == 1:
        return [xp.sort(operands[0], dimension)]
    order = xp.argsort(operands[num_keys - 1], dimension)
    for key in reversed(operands[: num_keys - 1]):
        order = xp.take_along_axis(order, xp.argsort(xp.take_along_axis(key, order, dimension), dimension), dimension)
    return [xp.take_along_axis(x, order, dimension) for x in operands]


def _top_k(xp: Any, x: Any, k: int, axis: int = -1, **_: Any) -> list[Any]:
    swapped = list(range(x.ndim))
    swapped[axis], swapped[-1] = swapped[-1], swapped[axis]
    return [c.permuted(xp, each, swapped) for each in xp.top_k(c.permuted(xp, x, swapped), k)]


def _in_total_order(name: str) -> Mapping:
    """A comparison in which NaN is the largest number."""

    def compared(xp: Any, a: Any, b: Any) -> Any:
        if not dtypes.is_float(a.dtype):
            return getattr(xp, name)(a, b)
        either = xp.isnan(a) | xp.isnan(b)
        return xp.where(either, getattr(xp, name)(xp.isnan(a), xp.isnan(b)), getattr(xp, name)(a, b))

    return compared


def _triangular_solve(xp: Any, a: Any, b: Any, left_side: bool, lower: bool, **p: bool) -> Any:
    a = xp.conj(a) if p["conjugate_a"] else a
    if p["transpose_a"] == left_side:
        a, lower = a.mT, not lower
    x = c.solved_triangular(xp, a, b if left_side else b.mT, lower=lower, unit_diagonal=p["unit_diagonal"])
    return x if left_side else x.mT


def _lu(xp: Any, a: Any) -> list[Any]:
    """JAX also returns the order of the rows as LAPACK has it: the row that each in turn was swapped with."""
    packed, order = xp.lu(xp.perturbed(a))

    def swaps(wanted: Any) -> list[int]:
        rows, found = list(range(len(wanted))), []
        for k in range(min(a.shape[-2:])):
            found.append(other := rows.index(wanted[k]))
            rows[k], rows[other] = rows[other], rows[k]
        return found

    return [packed, xp.asarray(np.apply_along_axis(swaps, -1, xp.known(order))), order]


def _eigh(xp: Any, a: Any, lower: bool, subset_by_index: Any = None, **_: Any) -> Any:
    if subset_by_index not in (None, (0, a.shape[-1])):
        raise Unmapped
    return xp.eigh(c.hermitian(xp, a, lower=lower))[::-1]


def _svd(xp: Any, a: Any, full_matrices: bool, compute_uv: bool, **_: Any) -> list[Any]:
    u, s, vh = xp.svd(xp.perturbed(a), full_matrices)
    return [s, u, vh] if compute_uv else [s]


def _eig(xp: Any, a: Any, compute_left_eigenvectors: bool, compute_right_eigenvectors: bool, **_: Any) -> Any:
    if compute_left_eigenvectors:
        raise Unmapped
    return xp.eig(a)[: 1 + compute_right_eigenvectors]


def _qr(xp: Any, a: Any, full_matrices: bool, pivoting: bool = False, **_: Any) -> Any:
    if pivoting:
        raise Unmapped
    return xp.qr(xp.perturbed(a), "complete" if full_matrices else "reduced")


def _schur(xp: Any, a: Any, compute_schur_vectors: bool, sort_eig_vals: bool, **_: Any) -> Any:
    if sort_eig_vals:
        raise Unmapped
    return xp.schur(a)[: 1 + compute_schur_vectors]


def _arithmetic_shift(xp: Any, x: Any, count: Any) -> Any:
    signed = f"i{x.dtype.itemsize}"
    return xp.bitwise_right_shift(c.cast(xp, x, np.dtype(signed)), c.cast(xp, count, np.dtype(signed)))


def _pad(xp: Any, x: Any, value: Any, padding_config: Any) -> Any:
    inside = xp.interior_pad(c.filled(xp, x.shape, True, bool), padding_config)
    return xp.where(inside, xp.interior_pad(x, padding_config), value)


# fmt: off
PRIMITIVES: dict[str, Mapping] = {
    **{name: _op(name) for name in _SAME.split()},
    **{pair.split("=")[0]: _op(pair.split("=")[1]) for pair in _RENAMED.split()},
    **{name: lambda xp, *operands, **_: list(operands) for name in _UNCHANGED.split()},
    **{f"reduce_{primitive}": _reduction(name) for primitive, name in _REDUCTIONS.items()},
    **{f"cum{primitive}": _scan(name) for primitive, name in _SCANS.items()},
    **indexing.PRIMITIVES,
    "mul": _mul,
    "div": lambda xp, a, b: a / b if dtypes.is_inexact(a.dtype) else xp.truncate_divide(a, b),
    "pow": lambda xp, a, b: a ** c.cast(xp, b, a.dtype),
    "integer_pow": lambda xp, x, y: xp.integer_pow(x, y),
    "polygamma": c.polygamma,
    "fmuladd": lambda xp, a, b, addend: a * b + addend,
    "polynomial": lambda xp, x, *coefficients, **_: reduce(lambda total, a: total * x + a, reversed(coefficients)),
    "one_minus_square": lambda xp, x: (1 + x) * (1 - x),
    "round": lambda xp, x, rounding_method: xp.round(x) if rounding_method else xp.round_away(x),
    "clamp": lambda xp, low, x, high: xp.clip(x, low, high),
    "select_n": _select_n,
    "lt_to": _in_total_order("less"), "le_to": _in_total_order("less_equal"),
    "shift_right_arithmetic": _arithmetic_shift,
    "population_count": lambda xp, x: xp.bitwise_count(c.cast(xp, x, np.dtype(f"u{x.dtype.itemsize}"))),
    "convert_element_type": lambda xp, x, new_dtype, **_: c.cast(xp, x, new_dtype),
    "bitcast_convert_type": lambda xp, x, new_dtype: xp.bitcast(x, new_dtype),
    "reduce_precision": lambda xp, x, **p: xp.reduce_precision(x, **p),

    "broadcast_in_dim": _broadcast_in_dim,
    "iota": _iota,
    "empty": lambda xp, shape, dtype, **_: c.filled(xp, shape, 0, dtype),
    "reshape": lambda xp, x, new_sizes, dimensions, **_: xp.reshape(
        c.permuted(xp, x, dimensions or range(x.ndim)), new_sizes),
    "squeeze": lambda xp, x, dimensions: xp.squeeze(x, tuple(dimensions)),
    "transpose": lambda xp, x, permutation: c.permuted(xp, x, permutation),
    "rev": lambda xp, x, dimensions: xp.flip(x, tuple(dimensions)),
    "concatenate": lambda xp, *operands, dimension: xp.concat(operands, dimension),
    "stack": lambda xp, *operands, axis: xp.stack(operands, axis),
    "unstack": lambda xp, x, axis: xp.unstack(x, axis),
    "split": lambda xp, x, sizes, axis: xp.split(x, sizes, axis),
    "tile": lambda xp, x, reps: xp.tile(x, reps),
    "pad": _pad,

    "argmax": lambda xp, x, axes, **_: xp.argmax(x, axes[0]),
    "argmin": lambda xp, x, axes, **_: xp.argmin(x, axes[0]),
    "sort": _sort,
    "top_k": _top_k,
    "dot_general": _dot_general,
    "conv_general_dilated": _convolution,
    "reduce_window_sum": _reduce_window("sum", 0),
    "reduce_window_max": _reduce_window("max", -np.inf),
    "reduce_window_min": _reduce_window("min", np.inf),
    "select_and_scatter_add": _selected(c.to_first_maximum),
    "select_and_gather_add": _selected(c.at_first_maximum),

    "fft": lambda xp, x, fft_type, fft_lengths: c.transformed(xp, fft_type.name.lower(), x, fft_lengths),
    "cholesky": lambda xp, a: xp.cholesky(c.hermitian(xp, a)),
    "triangular_solve": _triangular_solve,
    "tridiagonal_solve": lambda xp, *operands, **_: xp.tridiagonal_solve(*operands),
    "lu": _lu, "eigh": _eigh, "svd": _svd, "eig": _eig, "qr": _qr, "schur": _schur,
}
# fmt: on
