"""Elementwise ops with their gradients, reductions, sorting, products, linear algebra and Fourier transforms."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from jitconform.backends import compositions as c
from jitconform.backends.tf.importing.nodes import Mapping, Node, listed
from jitconform.model import dtypes
from jitconform.ops import CATALOGUE
from jitconform.ops.families.linear_algebra import spelled_out
from jitconform.ops.matrices import xp_adjoint
from jitconform.ops.op import Composed
from jitconform.oracle.importing import Unmapped

_SAME = (
    "Abs Acos Acosh Add Angle Asin Asinh Atan Atan2 Atanh Betainc Ceil Complex Conj Cos Cosh Cross Digamma Elu "
    "Erf Erfc Erfinv Exp Expm1 Floor Greater Igamma Igammac Imag Less Lgamma Log Log1p Maximum Minimum Ndtri Pow Real "
    "Relu Relu6 Round Rsqrt Selu Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Square Tan Tanh Xdivy Xlog1py "
    "Xlogy Zeta IsNan IsInf IsFinite NextAfter"
)
_RENAMED = (
    "AddV2=add Sub=subtract Mul=multiply Neg=negative Rint=round ComplexAbs=abs "
    "DivNoNan=divide_no_nan FloorMod=remainder Mod=truncate_remainder "
    "TruncateMod=truncate_remainder LessEqual=less_equal GreaterEqual=greater_equal "
    "LogicalAnd=logical_and LogicalOr=logical_or LogicalNot=logical_not BitwiseAnd=bitwise_and BitwiseOr=bitwise_or "
    "BitwiseXor=bitwise_xor Invert=bitwise_invert LeftShift=bitwise_left_shift RightShift=bitwise_right_shift "
    "BesselI0e=bessel_i0e BesselI1e=bessel_i1e IgammaGradA=igamma_by_a SelectV2=where "
    "StopGradient=stop_gradient MatrixDeterminant=det LogMatrixDeterminant=slogdet L2Loss=l2_loss BesselI0=bessel_i0 "
    "BesselI1=bessel_i1 Dawsn=dawsn Expint=expi FresnelSin=fresnel_sin FresnelCos=fresnel_cos Spence=spence"
)
_REDUCTIONS = {"Sum": "sum", "Prod": "prod", "Max": "max", "Min": "min", "All": "all", "Any": "any", "Mean": "mean"}
_SCANS = {"Cumsum": "sum", "Cumprod": "prod", "CumulativeLogsumexp": "logsumexp"}
_SELU_SCALE, _SELU_SCALED_ALPHA = 1.0507009873554804934, 1.7580993408473768599


def same_as(name: str) -> Mapping:
    return lambda xp, node, *operands: getattr(xp, name)(*operands)


def _conj(xp: Any, x: Any) -> Any:
    return xp.conj(x) if x.dtype.kind == "c" else x


def _from_derivative(derivative: Mapping) -> Mapping:
    """Return the mapping for a gradient op, given the derivative in terms of the function's result `y`.

    Where the incoming gradient is 0 the result is 0, as in the op's kernel, even if the derivative is not finite.
    """
    return lambda xp, node, y, g: xp.chain(g, _conj(xp, derivative(xp, y)))


def _div(xp: Any, node: Node, a: Any, b: Any) -> Any:
    if not dtypes.is_inexact(a.dtype):
        return xp.truncate_divide(a, b)
    if node.type == "TruncateDiv":
        return xp.sign(a / b) * xp.floor(abs(a / b))
    return a / b


def _squared_difference(xp: Any, node: Node, a: Any, b: Any) -> Any:
    return xp.conj(a - b) * (a - b) if a.dtype.kind == "c" else xp.squared_difference(a, b)


def _equality(xp: Any, node: Node, a: Any, b: Any) -> Any:
    pairs = zip(a.shape[::-1], b.shape[::-1], strict=False)
    if not node["incompatible_shape_error"] and any(m != n and 1 not in (m, n) for m, n in pairs):
        return xp.asarray(node.type == "NotEqual")
    return a == b if node.type == "Equal" else a != b


def _of_reals(mapping: Mapping) -> Mapping:
    """Restrict a mapping to real operands. Its op admits complex numbers, but the mapping needs an order."""

    def mapped(xp: Any, node: Node, *operands: Any) -> Any:
        if operands[0].dtype.kind == "c":
            raise Unmapped
        return mapping(xp, node, *operands)

    return mapped


def _reciprocal(xp: Any, node: Node, x: Any) -> Any:
    return xp.reciprocal(x) if dtypes.is_inexact(x.dtype) else xp.truncate_divide(1, x)


def _select(xp: Any, node: Node, condition: Any, a: Any, b: Any) -> Any:
    """Select as `Select` does, where a vector of conditions chooses whole rows."""
    return xp.where(c.reshaped(xp, condition, condition.shape + (1,) * (a.ndim - condition.ndim)), a, b)


def _reduction(name: str) -> Mapping:
    def reduced(xp: Any, node: Node, x: Any, axes: Any) -> Any:
        axes = tuple({axis % max(x.ndim, 1) for axis in np.ravel(xp.known(axes)).tolist()})
        if name != "mean" or dtypes.is_inexact(x.dtype):
            return getattr(xp, name)(x, axes, node["keep_dims"])
        # The kernels add up integers in 64 bits.
        total = xp.sum(c.cast(xp, x, np.dtype(f"{x.dtype.kind}8")), axes, node["keep_dims"])
        return xp.truncate_divide(total, x.size // max(total.size, 1))

    return reduced


def _scan(name: str) -> Mapping:
    def scanned(xp: Any, node: Node, x: Any, axis: Any) -> Any:
        return getattr(xp, f"cumulative_{name}")(x, listed(xp, axis), node["exclusive"], node["reverse"])

    return scanned


def _bound(side: str) -> Mapping:
    def searched(xp: Any, node: Node, rows: Any, values: Any) -> Any:
        return xp.stack([xp.searchsorted(row, needles, side) for row, needles in zip(rows, values, strict=True)])

    return searched


def _bucketize(xp: Any, node: Node, x: Any) -> Any:
    """Find each value's bucket. The boundaries are float32, and an integer is rounded to float32 for the comparison."""
    return xp.bucketize(x if dtypes.is_float(x.dtype) else xp.asarray(xp.known(x), "float32"), node["boundaries"])


def _matmul(xp: Any, node: Node, a: Any, b: Any) -> Any:
    a, b = (c.cast(xp, x, node.dtypes[0]) for x in (a, b))
    if node.type == "MatMul":
        return xp.matmul(a, b, node["transpose_a"], node["transpose_b"])
    a, b = (_conj(xp, x) if node[flag] else x for x, flag in ((a, "adj_x"), (b, "adj_y")))
    return xp.matmul(a, b, node["adj_x"], node["adj_y"])


def _einsum(xp: Any, node: Node, *arrays: Any) -> Any:
    terms, output = spelled_out(node["equation"], arrays)
    sizes = {pair for x, term in zip(arrays, terms, strict=True) for pair in zip(term, x.shape, strict=True)}
    is_plain = all(len(set(term)) == len(term) for term in terms) and len(sizes) == len(dict(sizes))
    if len(terms) != 2 or not is_plain or not set(terms[0]) ^ set(terms[1]) <= set(output):
        return xp.einsum(arrays, node["equation"])
    return xp[_PLAIN_EINSUM](arrays, node["equation"])


def _as_matmul(xp: Any, arrays: Sequence[Any], subscripts: str) -> Any:
    """Compute a plain einsum of two arrays as a matrix product, which NumPy does far faster."""
    terms, output = spelled_out(subscripts, arrays)
    shared = [letter for letter in terms[0] if letter in terms[1]]
    summed, batch = ([letter for letter in shared if (letter in output) == kept] for kept in (False, True))
    axes = ([[term.index(letter) for letter in letters] for term in terms] for letters in (summed, batch))
    order = [*batch, *(letter for letter in "".join(terms) if letter not in shared)]
    return c.permuted(xp, c.contracted(xp, arrays[0], arrays[1], *axes), [order.index(letter) for letter in output])


_PLAIN_EINSUM = replace(CATALOGUE["einsum"], reference=Composed(_as_matmul), budget=None, pullback=None)
"""An einsum that is computed as a matmul.

It keeps the name einsum, by which the ledger of known faults matches it, since TensorFlow compiles the two differently.
"""


def _adjoint_if(xp: Any, node: Node, a: Any) -> Any:
    return xp_adjoint(xp, a) if node["adjoint"] else a


def _triangular_solve(xp: Any, node: Node, a: Any, b: Any) -> Any:
    return c.solved_triangular(xp, _adjoint_if(xp, node, a), b, lower=node["lower"] != node["adjoint"])


def _svd(xp: Any, node: Node, a: Any) -> list[Any]:
    u, s, vh = xp.svd(xp.perturbed(a), node["full_matrices"])
    return [s, u, xp_adjoint(xp, vh)] if node["compute_uv"] else [s]


def _eigh(xp: Any, node: Node, a: Any) -> Any:
    return xp.eigh(c.hermitian(xp, a))[: 1 + node["compute_v"]]


def _tridiagonal_solve(xp: Any, node: Node, diagonals: Any, b: Any) -> Any:
    return xp.tridiagonal_solve(*(diagonals[..., row, :] for row in (2, 1, 0)), b)


def _fourier(kind: str, rank: int) -> Mapping:
    def transformed(xp: Any, node: Node, x: Any, lengths: Any = None) -> Any:
        lengths = list(x.shape[-rank:]) if lengths is None else listed(xp, lengths)
        read = [*lengths[:-1], lengths[-1] // 2 + 1] if kind == "irfft" else lengths
        if any(wanted > size for wanted, size in zip(read, x.shape[-rank:], strict=True)):
            raise Unmapped
        return c.transformed(xp, kind, x[..., *map(slice, read)], lengths)

    return transformed


# fmt: off
OPS: dict[str, Mapping] = {
    **{name: same_as(name.lower()) for name in _SAME.split()},
    **{pair.split("=")[0]: same_as(pair.split("=")[1]) for pair in _RENAMED.split()},
    **{op: _reduction(name) for op, name in _REDUCTIONS.items()},
    **{op: _scan(name) for op, name in _SCANS.items()},
    **{f"{kind.upper()}{suffix}": _fourier(kind, rank)
       for kind in ("fft", "ifft", "rfft", "irfft") for rank, suffix in enumerate(("", "2D", "3D"), 1)},
    **dict.fromkeys(("MatMul", "BatchMatMul", "BatchMatMulV2", "BatchMatMulV3"), _matmul),
    "Div": _div, "RealDiv": _div, "TruncateDiv": _of_reals(_div), "FloorDiv": _of_reals(same_as("floor_divide")),
    "Inv": _reciprocal, "Reciprocal": _reciprocal,
    "SquaredDifference": _squared_difference, "Select": _select, "Einsum": _einsum,
    "Equal": _equality, "NotEqual": _equality, "ClipByValue": _of_reals(same_as("clamp")),
    "AddN": lambda xp, node, *arrays: xp.add_n(arrays),
    "MulNoNan": lambda xp, node, a, b: xp.chain(b, a),
    "Cast": lambda xp, node, x: x,
    "Bitcast": lambda xp, node, x: xp.bitcast(x, node.dtypes[0]),
    "PopulationCount": lambda xp, node, x: xp.bitwise_count(c.cast(xp, x, np.dtype(f"u{x.dtype.itemsize}"))),
    "Polygamma": lambda xp, node, n, x: c.polygamma(xp, n, x),
    "LeakyRelu": lambda xp, node, x: xp.leaky_relu(x, node["alpha"]),
    "ApproximateEqual": lambda xp, node, a, b: abs(a - b) < node["tolerance"],

    "TanhGrad": lambda xp, node, y, g: g * (1 - y * y),
    "SigmoidGrad": lambda xp, node, y, g: g * y * (1 - y),
    "SqrtGrad": _from_derivative(lambda xp, y: 0.5 / y),
    "RsqrtGrad": _from_derivative(lambda xp, y: -0.5 * y * y * y),
    "ReciprocalGrad": _from_derivative(lambda xp, y: -(y * y)),
    "InvGrad": _from_derivative(lambda xp, y: -(y * y)),
    "ReluGrad": lambda xp, node, g, x: xp.where(x > 0, g, 0),
    "Relu6Grad": lambda xp, node, g, x: xp.where((x > 0) & (x < 6), g, 0),
    "LeakyReluGrad": lambda xp, node, g, x: xp.where(x > 0, g, g * node["alpha"]),
    "EluGrad": lambda xp, node, g, y: xp.where(y < 0, g * (y + 1), g),
    "SeluGrad": lambda xp, node, g, y: xp.chain(g, xp.where(y < 0, y + _SELU_SCALED_ALPHA, _SELU_SCALE)),
    "SoftplusGrad": lambda xp, node, g, x: g * xp.sigmoid(x),
    "SoftsignGrad": lambda xp, node, g, x: g / xp.square(1 + abs(x)),

    "ArgMax": lambda xp, node, x, axis: xp.argmax(x, listed(xp, axis)),
    "ArgMin": lambda xp, node, x, axis: xp.argmin(x, listed(xp, axis)),
    "TopKV2": lambda xp, node, x, k: xp.top_k(x, listed(xp, k)),
    "InTopKV2": lambda xp, node, x, targets, k: xp.in_top_k(x, targets, listed(xp, k)),
    "Bucketize": _bucketize, "LowerBound": _bound("left"), "UpperBound": _bound("right"),

    "Cholesky": lambda xp, node, a: xp.cholesky(c.hermitian(xp, a)),
    "MatrixSolve": lambda xp, node, a, b: xp.solve(_adjoint_if(xp, node, a), b),
    "MatrixInverse": lambda xp, node, a: xp.inv(_adjoint_if(xp, node, a)),
    "MatrixTriangularSolve": _triangular_solve, "Svd": _svd, "SelfAdjointEigV2": _eigh,
    "Qr": lambda xp, node, a: xp.qr(xp.perturbed(a), "complete" if node["full_matrices"] else "reduced"),
    "Lu": lambda xp, node, a: xp.lu(xp.perturbed(a)),
    "TridiagonalSolve": _tridiagonal_solve,
    "TridiagonalMatMul": lambda xp, node, above, main, below, b: xp.tridiagonal_matmul(
        *(x[..., 0, :] for x in (below, main, above)), b),
}
# fmt: on
