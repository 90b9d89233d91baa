"""Linear algebra on stacks of matrices, and the identities that a decomposition's factors must satisfy.

These functions work in any precision, whereas `numpy.linalg` stops at float64. They do not raise for a singular matrix,
but return values that are not finite.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from jitconform.model import dtypes
from jitconform.model.dtypes import Array
from jitconform.ops.budgets import Application
from jitconform.ops.op import Identity


def adjoint(a: Array) -> Array:
    return np.conj(a.mT)


def square(a: Array) -> Array:
    """Return `a`, or raise if its matrices are not square."""
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise ValueError("the matrix must be square")
    return a


def hermitian_part(a: Array) -> Array:
    return np.asarray((square(a) + adjoint(a)) / 2)


def lu(a: Array) -> tuple[Array, Array, Array]:
    """Factor `a` with LAPACK's choice of pivots. Return L and U in one matrix, the row order, and that order's sign."""
    rows = np.arange(a.shape[-2], dtype=np.int32)
    a, order, sign = a.copy(), np.broadcast_to(rows, a.shape[:-1]), np.ones(a.shape[:-2])
    for k in range(min(a.shape[-2:])):
        pivot = k + (np.abs(a[..., k:, k].real) + np.abs(a[..., k:, k].imag)).argmax(-1, keepdims=True)
        swap = np.where(rows == k, pivot, np.where(rows == pivot, k, rows))
        a, order = np.take_along_axis(a, swap[..., None], -2), np.take_along_axis(order, swap, -1)
        sign = np.where(pivot[..., 0] == k, sign, -sign)
        a[..., k + 1 :, k] /= np.where(a[..., k, k] == 0, 1, a[..., k, k])[..., None]
        a[..., k + 1 :, k + 1 :] -= a[..., k + 1 :, k, None] * a[..., None, k, k + 1 :]
    return a, order, sign


def solve_triangular(triangle: Array, b: Array, *, lower: bool) -> Array:
    """Solve a triangular system by substitution. The other triangle is not read."""
    n = square(triangle).shape[-1]
    if b.ndim < 2 or b.shape[-2] != n:
        raise ValueError(f"the right-hand side must be a matrix of {n} rows")
    x = np.zeros(np.broadcast_shapes(triangle.shape[:-2], b.shape[:-2]) + b.shape[-2:], b.dtype)
    for k in range(n) if lower else reversed(range(n)):
        row, known = slice(k, k + 1), slice(k) if lower else slice(k + 1, n)
        x[..., row, :] = (b[..., row, :] - triangle[..., row, known] @ x[..., known, :]) / triangle[..., row, row]
    return x


def solve(a: Array, b: Array) -> Array:
    packed, order, _ = lu(square(a))
    unit = np.eye(a.shape[-1], dtype=a.dtype)
    return solve_triangular(
        packed, solve_triangular(np.tril(packed, -1) + unit, unit[order] @ b, lower=True), lower=False
    )


def inverse(x: Array) -> Array:
    return solve(x, np.eye(square(x).shape[-1], dtype=x.dtype))


def by_lapack(factor: Callable[[Array], Any], a: Array) -> tuple[Array, ...]:
    """Apply `factor` in float64, and return the factors in the dtype of `a`. They are NaN where `a` is not finite."""
    finite = np.asarray(np.isfinite(a).all((-2, -1)))
    parts = factor(np.where(finite[..., None, None], a, 0).astype(complex if a.dtype.kind == "c" else float))
    widened = (dtypes.widen(part, extended=a.real.dtype != np.float64) for part in parts)
    return tuple(np.where(np.expand_dims(finite, tuple(range(finite.ndim, p.ndim))), p, np.nan) for p in widened)


def eigenvalues(x: Array) -> Array:
    """Return a Hermitian matrix's eigenvalues as Rayleigh quotients, which square the error of LAPACK's vectors."""
    _, v = by_lapack(np.linalg.eigh, hermitian_part(x))
    return np.asarray((v.conj() * (x @ v)).sum(-2).real / (v.conj() * v).sum(-2).real)


def singular_values(x: Array) -> Array:
    """Return the singular values, refined from LAPACK's vectors as in `eigenvalues`."""
    u, _, vh = by_lapack(lambda a: np.linalg.svd(a, full_matrices=False), x)
    lengths = np.linalg.vector_norm(u, axis=-2) * np.linalg.vector_norm(vh, axis=-1)
    return np.asarray(np.abs((u.conj() * (x @ adjoint(vh))).sum(-2)) / lengths)


def norm(a: Array) -> Array:
    """Return the spectral norm, shaped to broadcast against the matrices."""
    return np.asarray(singular_values(a).max(-1, initial=0))[..., None, None]


def condition(a: Array) -> Array:
    return np.asarray(norm(a) / np.asarray(singular_values(a).min(-1, initial=np.inf))[..., None, None])


def roundings(a: Array) -> int:
    """Return the backward error of a stable algorithm, as a multiple of ε times the norm of `a`.

    Such an algorithm gives the exact result for some matrix within that distance of `a`. The bounds for elimination,
    reflections and rotations are all a small multiple of the matrix's order.
    """
    return int(4 * (max(a.shape[-2:]) + 1))


def backward_error(applied: Application) -> float:
    """Return `roundings` as a relative error. In 16 bits return a quarter of it, or no digit could be judged."""
    return roundings(applied.operands[0]) * dtypes.eps(applied.dtype) / (4 if applied.is_half else 1)


def reproduces(product: Array, x: Array) -> Identity:
    return Identity(product, x, roundings(x) * norm(x))


def orthonormal(columns: Array) -> Identity:
    return Identity(adjoint(columns) @ columns, np.eye(columns.shape[-1]), roundings(columns))


def vanishes(part: Array) -> Identity:
    return Identity(part, np.zeros(()), 0)


def random_phases(rng: np.random.Generator, columns: Array) -> Array:
    """Return a random factor of modulus 1 for each column."""
    shape = (*columns.shape[:-2], 1, columns.shape[-1])
    turns = rng.random(shape).astype(columns.real.dtype)
    return np.asarray(np.exp(2j * np.pi * turns) if columns.dtype.kind == "c" else np.sign(turns - 0.5))


def not_hermitian(x: Array) -> Array:
    """Mask the matrices that are not Hermitian. TensorFlow reads one triangle of them, and JAX averages both."""
    return np.asarray((np.abs(x - adjoint(x)) > 1e-12 * norm(x)).any((-2, -1), keepdims=True))


def xp_adjoint(xp: Any, m: Any) -> Any:
    """Return the conjugate transpose, written in `xp`."""
    return xp.conj(m.mT) if m.dtype.kind == "c" else m.mT


def conjugating(pullback: Callable[..., Any]) -> Callable[..., Any]:
    """Adapt a pullback written for conjugated cotangents, as is usual for decompositions, to JAX's convention."""
    return lambda xp, g, *operands, **options: xp.conj(pullback(xp, xp.conj(g), *operands, **options))
