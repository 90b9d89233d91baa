"""Each StableHLO op translated to `jax.lax`, as a function of `(op, *operands)`.

It raises `Unmapped` if it cannot be.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import lax
from jax import numpy as jnp

from jitconform.backends.jax.stablehlo import lapack
from jitconform.backends.jax.stablehlo.reading import Block, Operation
from jitconform.oracle.importing import Unmapped

Translation = Callable[..., Any]

_SAME = (
    "abs add atan2 cbrt ceil complex floor imag is_finite log real rsqrt shift_left shift_right_arithmetic "
    "sign sqrt tan tanh logistic clamp select"
)
_RENAMED = (
    "and=bitwise_and cosine=cos count_leading_zeros=clz divide=div exponential=exp exponential_minus_one=expm1 "
    "log_plus_one=log1p maximum=max minimum=min multiply=mul negate=neg not=bitwise_not or=bitwise_or "
    "popcnt=population_count power=pow remainder=rem sine=sin subtract=sub xor=bitwise_xor"
)
_CHLO_OPS = "acos acosh asin asinh atanh cosh erf sinh"
_UNCHANGED = "optimization_barrier Sharding sharding_constraint"
_REDUCTIONS = {"add": "sum", "multiply": "prod", "maximum": "max", "minimum": "min", "and": "and", "or": "or"}
_SCATTERS = {"add": "add", "subtract": "sub", "multiply": "mul", "maximum": "max", "minimum": "min"}

KNOWN_OPERANDS = {
    "dynamic_broadcast_in_dim": 1,
    "dynamic_gather": 2,
    "dynamic_iota": 0,
    "dynamic_pad": 2,
    "dynamic_reshape": 1,
    "real_dynamic_slice": 1,
    "reduce": 1,
    "reduce_window": 1,
    "select_and_scatter": 2,
}
"""The position from which an op's operands are sizes or initial values. Those are passed as NumPy arrays."""


def combiner(block: Block) -> str | None:
    """Return the name of the one op that a region applies to its two arguments, if that is all that it does."""
    if len(block.operations) == 1 and list(block.operations[0].operands) == list(block.arguments):
        return block.operations[0].name
    return None


def is_plain_reduction(op: Operation) -> bool:
    name = combiner(op.regions[0])
    return name in _REDUCTIONS and (op.dtypes[0].kind == "b") == (name in ("and", "or"))


def _elementwise(name: str) -> Translation:
    """Translate an op to `lax.<name>`.

    It broadcasts, since a region's ops are written for scalars but run on arrays.
    """
    return lambda op, *operands: getattr(lax, name)(*jnp.broadcast_arrays(*operands))


def _compare(op: Operation, a: Any, b: Any) -> Any:
    compare = getattr(lax, op.word("comparison_direction").lower())
    if op.word("compare_type") != "TOTALORDER":
        return compare(a, b)
    return jnp.where(jnp.isnan(a) | jnp.isnan(b), compare(jnp.isnan(a), jnp.isnan(b)), compare(a, b))


def _shift_right_logical(op: Operation, x: Any, count: Any) -> Any:
    """Give 0 for a shift by the whole width, as XLA does. JAX relies on that to make a key from a 32-bit seed."""
    is_whole = count == 8 * x.dtype.itemsize
    return jnp.where(is_whole, 0, lax.shift_right_logical(x, jnp.where(is_whole, 0, count)))


def _precision(op: Operation) -> Any:
    if not (algorithm := op.text("algorithm")):
        return "highest" if op.text("precision_config").count("HIGHEST") == 2 else "default"
    parts = dict(part.split(" = ") for part in algorithm.partition("<")[2].rstrip(">").split(", "))
    operand, total = parts["lhs_precision_type"].upper(), parts["accumulation_type"].upper()
    passes = f"_X{parts['num_primitive_operations']}".removesuffix("_X1")
    if not (preset := getattr(lax.DotAlgorithmPreset, f"{operand}_{operand}_{total}{passes}", None)):
        raise Unmapped
    return preset


def _dot_general(op: Operation, a: Any, b: Any) -> Any:
    axes = partial(op.numbers, "dot_dimension_numbers")
    numbers = [[axes(f"{side}_{kind}_dimensions") for side in ("lhs", "rhs")] for kind in ("contracting", "batching")]
    return lax.dot_general(a, b, numbers, _precision(op), op.dtypes[0])


def _padding(op: Operation, rank: int) -> list[tuple[int, int]]:
    return [(low, high) for low, high in op.attributes.get("padding", np.zeros((rank, 2), int)).tolist()]


def _convolution(op: Operation, x: Any, kernel: Any) -> Any:
    if "true" in op.text("window_reversal"):
        raise Unmapped
    return lax.conv_general_dilated(
        x,
        kernel,
        op.numbers("window_strides") or (1,) * (x.ndim - 2),
        _padding(op, x.ndim - 2),
        op.numbers("lhs_dilation") or None,
        op.numbers("rhs_dilation") or None,
        lax.ConvDimensionNumbers(*op.attributes["dimension_numbers"]),
        *op.numbers("feature_group_count"),
        *op.numbers("batch_group_count"),
        _precision(op),
        op.dtypes[0],
    )


def _reduction(op: Operation, start: Any) -> str:
    """Return a reduction's name, such as "sum". Raise `Unmapped` unless it starts from its identity, as JAX's do."""
    if not is_plain_reduction(op):
        raise Unmapped
    name, dtype = _REDUCTIONS[str(combiner(op.regions[0]))], op.dtypes[0]
    ends = (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.kind in "iu" else (-np.inf, np.inf)
    if start != {"sum": 0, "prod": 1, "or": 0, "and": 1, "max": ends[0], "min": ends[1]}[name]:
        raise Unmapped
    return name


def _reduce_window(op: Operation, x: Any, *starts: Any) -> Any:
    name, ones = _reduction(op, starts[0]), (1,) * x.ndim
    window, padding = op.numbers("window_dimensions"), _padding(op, x.ndim)
    strides, base, dilation = (
        op.numbers(f"{n}s") or ones for n in ("window_stride", "base_dilation", "window_dilation")
    )
    long = [axis for axis in range(x.ndim) if (window[axis], padding[axis]) != (1, (0, 0))]
    if len(long) == 1 and strides == base == dilation == ones and name not in ("and", "or"):
        # A cumulative sum is exported in this form. Computing it as windows would take memory quadratic in its length.
        size, (before, after) = x.shape[long[0]], padding[long[0]]
        if window[long[0]] == size and {before, after} == {0, size - 1}:
            return getattr(lax, f"cum{name}")(x, long[0], reverse=bool(after))
    if name not in ("sum", "max", "min"):
        raise Unmapped
    combine = lax.add if name == "sum" else getattr(lax, name)
    return lax.reduce_window(x, starts[0], combine, window, strides, padding, base, dilation)


def _select_and_scatter(op: Operation, x: Any, source: Any, start: Any) -> Any:
    """Translate the op as the VJP of a max or min pool."""
    select, scatter = op.regions
    direction = select.operations[0].word("comparison_direction") if combiner(select) == "compare" else None
    if direction not in ("GE", "LE") or combiner(scatter) != "add" or start != 0:
        raise Unmapped
    fill, combine = (-np.inf, lax.max) if direction == "GE" else (np.inf, lax.min)
    windows = op.numbers("window_dimensions"), op.numbers("window_strides") or (1,) * x.ndim, _padding(op, x.ndim)
    return jax.vjp(lambda x: lax.reduce_window(x, np.array(fill, x.dtype), combine, *windows), x)[1](source)


def _sort(op: Operation, *operands: Any) -> Any:
    """Translate a sort. JAX's comparator is always ascending, and the operands that it reads are the keys."""
    (block,) = op.regions
    if {each.word("comparison_direction") for each in block.operations} - {"", "LT", "EQ", "NE"}:
        raise Unmapped
    used = {value for each in block.operations for value in each.operands}
    keys = len(used.intersection(block.arguments)) // 2
    return lax.sort(operands, *op.numbers("dimension"), is_stable="true" in op.text("is_stable"), num_keys=keys)


def _indexing(op: Operation, name: str, indices: Any, parts: str) -> tuple[Any, list[tuple[int, ...]]]:
    """Return the indices with the index vector as their last axis, and the dimension numbers in JAX's order."""
    axis = (op.numbers(name, "index_vector_dim") or (0,))[0]
    if axis < indices.ndim - 1:
        raise Unmapped
    indices = lax.expand_dims(indices, [axis]) if axis == indices.ndim else indices
    return indices, [op.numbers(name, part) for part in parts.split()]


def _gather(op: Operation, x: Any, indices: Any, sizes: Any = None) -> Any:
    parts = "offset_dims collapsed_slice_dims start_index_map operand_batching_dims start_indices_batching_dims"
    indices, numbers = _indexing(op, "dimension_numbers", indices, parts)
    sizes = op.numbers("slice_sizes") if sizes is None else sizes.tolist()
    return lax.gather(x, indices, lax.GatherDimensionNumbers(*numbers), sizes, mode="clip")


def _scatter(op: Operation, x: Any, indices: Any, *updates: Any) -> Any:
    (block,), parts = op.regions, "update_window_dims inserted_window_dims scatter_dims_to_operand_dims"
    if list(block.returned) == list(block.arguments[1:]):
        scatter = lax.scatter
    elif (name := combiner(block)) in _SCATTERS:
        scatter = getattr(lax, f"scatter_{_SCATTERS[name]}")
    else:
        raise Unmapped
    parts += " input_batching_dims scatter_indices_batching_dims"
    indices, numbers = _indexing(op, "scatter_dimension_numbers", indices, parts)
    return scatter(x, indices, updates[0], lax.ScatterDimensionNumbers(*numbers), mode="drop")


def _pad(op: Operation, x: Any, value: Any, *given: Any) -> Any:
    named = [op.numbers(name) for name in ("edge_padding_low", "edge_padding_high", "interior_padding")]
    return lax.pad(x, value, list(zip(*([each.tolist() for each in given] or named), strict=True)))


def _slice(op: Operation, x: Any, *given: Any) -> Any:
    named = [op.numbers(name) for name in ("start_indices", "limit_indices", "strides")]
    return lax.slice(x, *([each.tolist() for each in given] or named))


def _shape(op: Operation, given: Sequence[Any]) -> tuple[int, ...]:
    return tuple(given[0].tolist()) if given else op.shapes[0]


def _clamped(starts: Sequence[Any]) -> list[Any]:
    """Clamp the starts at 0, because `lax` would count a negative start from the end."""
    return [lax.max(start, np.zeros((), start.dtype)) for start in starts]


def _triangular_solve(op: Operation, a: Any, b: Any) -> Any:
    flags = {name: op.text(name) == "true" for name in ("left_side", "lower", "unit_diagonal")}
    how = op.word("transpose_a")
    return lax.linalg.triangular_solve(a, b, transpose_a=how != "NO_TRANSPOSE", conjugate_a=how == "ADJOINT", **flags)


# fmt: off
_WITH_DYNAMIC_FORM: dict[str, Translation] = {
    "broadcast_in_dim": lambda op, x, *given: lax.broadcast_in_dim(
        x, _shape(op, given), op.numbers("broadcast_dimensions")),
    "iota": lambda op, *given: lax.broadcasted_iota(op.dtypes[0], _shape(op, given), *op.numbers("iota_dimension")),
    "reshape": lambda op, x, *given: lax.reshape(x, _shape(op, given)),
    "gather": _gather,
    "pad": _pad,
}
"""Each of these ops has a `dynamic_` form that takes its sizes as operands, for an export with symbolic shapes."""

OPERATIONS: dict[str, Translation] = {
    **{name: _elementwise(name) for name in _SAME.split()},
    **{pair.split("=")[0]: _elementwise(pair.split("=")[1]) for pair in _RENAMED.split()},
    **{f"{dialect}.{name}": _elementwise(name) for name in _CHLO_OPS.split() for dialect in ("chlo", "mhlo")},
    **{name: lambda op, *operands: operands for name in _UNCHANGED.split()},
    **lapack.OPERATIONS,
    **_WITH_DYNAMIC_FORM,
    **{f"dynamic_{name}": translation for name, translation in _WITH_DYNAMIC_FORM.items()},
    "compare": _compare,
    "shift_right_logical": _shift_right_logical,
    "convert": lambda op, x: lax.convert_element_type(x, op.dtypes[0]),
    "bitcast_convert": lambda op, x: lax.bitcast_convert_type(x, op.dtypes[0]),
    "reduce_precision": lambda op, x: lax.reduce_precision(
        x, *op.numbers("exponent_bits"), *op.numbers("mantissa_bits")),
    "round_nearest_afz": lambda op, x: lax.round(x),
    "round_nearest_even": lambda op, x: lax.round(x, lax.RoundingMethod.TO_NEAREST_EVEN),

    "get_dimension_size": lambda op, x: np.int32(x.shape[op.numbers("dimension")[0]]),
    "transpose": lambda op, x: lax.transpose(x, op.numbers("permutation")),
    "reverse": lambda op, x: lax.rev(x, op.numbers("dimensions")),
    "concatenate": lambda op, *operands: lax.concatenate(operands, *op.numbers("dimension")),
    "slice": _slice,
    "real_dynamic_slice": _slice,
    "dynamic_slice": lambda op, x, *starts: lax.dynamic_slice(x, _clamped(starts), op.numbers("slice_sizes")),
    "dynamic_update_slice": lambda op, x, update, *starts: lax.dynamic_update_slice(x, update, _clamped(starts)),
    "scatter": _scatter,

    "reduce": lambda op, x, start: getattr(lax, f"reduce_{_reduction(op, start)}")(x, op.numbers("dimensions")),
    "reduce_window": _reduce_window,
    "select_and_scatter": _select_and_scatter,
    "sort": _sort,
    "chlo.top_k": lambda op, x: lax.top_k(x, *op.numbers("composite_attributes", "k")),
    "mhlo.topk": lambda op, x: lax.top_k(x, *op.numbers("mhlo.attributes", "k")),
    "dot_general": _dot_general,
    "convolution": _convolution,
    "fft": lambda op, x: lax.fft(x, op.word("fft_type"), op.numbers("fft_length")),
    "triangular_solve": _triangular_solve,
}
# fmt: on
