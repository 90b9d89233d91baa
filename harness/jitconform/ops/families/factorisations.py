"""Triangular and orthogonal factorisations. Factors that are not unique are judged by their residuals."""

from dataclasses import replace
from typing import Any

import numpy as np

from jitconform.model import dtypes
from jitconform.model.depth import Depth
from jitconform.model.dtypes import Array, DType
from jitconform.model.errors import NotApplicable
from jitconform.ops import matrices
from jitconform.ops.budgets import Application
from jitconform.ops.matrices import (
    backward_error,
    by_lapack,
    condition,
    conjugating,
    norm,
    not_hermitian,
    orthonormal,
    random_phases,
    reproduces,
    vanishes,
    xp_adjoint,
)
from jitconform.ops.matrix_samples import (
    EXTREME,
    NOT_FINITE,
    NOT_SQUARE,
    at_sizes,
    clearly_pivoted,
    definite,
    degenerate,
    general,
)
from jitconform.ops.op import INEXACT, Composed, Factors, Identity, Op, Open
from jitconform.ops.samples import fixed, invalid, operand, ordinary, sample, with_fields


def _cholesky(x: Array) -> Array:
    """Return the lower Cholesky factor. Its whole triangle is NaN if the matrix is not positive definite."""
    a = matrices.hermitian_part(x)
    for k in range(a.shape[-1]):
        a[..., k:, k] /= np.sqrt(a[..., k, k, None].real)
        a[..., k + 1 :, k + 1 :] -= a[..., k + 1 :, k, None] * a[..., None, k + 1 :, k].conj()
    return np.tril(np.where(np.isfinite(a).all((-2, -1), keepdims=True), a, np.nan))


def _cholesky_budget(applied: Application) -> Array:
    x = applied.operands[0]
    return np.asarray(backward_error(applied) * np.sqrt(norm(x) * condition(x)) * np.tri(x.shape[-1]))


def _mirrored(xp: Any, m: Any) -> Any:
    """Return the Hermitian matrix that has the lower triangle of `m`.

    It is written as a difference because the frameworks write it so. In forward mode, that subtraction leaves a
    rounding error in the factor's zeros, which the budget must then allow.
    """
    return xp_adjoint(xp, m) + (m - xp_adjoint(xp, m)) * xp.asarray(
        np.tri(m.shape[-1]) - np.eye(m.shape[-1]) / 2, m.dtype
    )


@conjugating
def _cholesky_pullback(xp: Any, g: Any, x: Any) -> Any:
    factor = xp.cholesky(x)
    left = xp.solve_triangular(factor, _mirrored(xp, xp_adjoint(xp, factor) @ g), adjoint=True)
    return 0.5 * xp.solve_triangular(factor, xp_adjoint(xp, left), adjoint=True)


def _lu_identities(results: tuple[Array, ...], x: Array) -> dict[str, Identity]:
    (packed, order), (m, n) = results, x.shape[-2:]
    lower, upper = np.tril(packed, -1)[..., : min(m, n)], np.triu(packed)[..., : min(m, n), :]
    rows = np.take_along_axis(x, np.clip(order, 0, m - 1)[..., None], -2)
    return {
        "L U": reproduces((lower + np.eye(m, min(m, n))) @ upper, rows),
        "the rows' order, sorted": Identity(np.sort(order).astype(float), np.arange(m), 0),
    }


def _lu_budget(applied: Application) -> Array:
    x = applied.operands[0]
    return np.asarray(backward_error(applied) * condition(x) * np.where(np.tril(np.ones(x.shape), -1), 1, norm(x)))


def _lu_pullback(xp: Any, g: Any, x: Any) -> Any:
    if (n := x.shape[-1]) != x.shape[-2]:
        raise NotApplicable("the derivative of lu is worked out only for square matrices")
    packed, order = xp.lu(x)
    lower, upper = xp.tril(packed, -1) + xp.asarray(np.eye(n), x.dtype), xp.triu(packed)
    inner = xp.tril(lower.mT @ xp.tril(g, -1), -1) + xp.triu(xp.triu(g) @ upper.mT)
    rows = xp.solve_triangular(upper, xp.solve_triangular(lower.mT, inner, lower=False).mT, lower=False).mT
    return xp.astype(order[..., None, :] == xp.arange(n)[:, None], x.dtype) @ rows


def _qr(x: Array, mode: Any = "reduced") -> tuple[Array, ...]:
    return by_lapack(lambda a: np.linalg.qr(a, mode), x)


def _qr_identities(results: tuple[Array, ...], x: Array, mode: str) -> dict[str, Identity]:
    q, r = results
    return {"Q R": reproduces(q @ r, x), "Q* Q": orthonormal(q), "R below its diagonal": vanishes(np.tril(r, -1))}


def _other_qr(rng: np.random.Generator, q: Array, r: Array) -> tuple[Array, Array]:
    phases = random_phases(rng, q)
    return q * phases, matrices.adjoint(phases) * r


def _unique_qr(xp: Any, q: Any, r: Any) -> tuple[Any, Any]:
    diagonal = xp.diagonal(r)
    return q * diagonal[..., None, :], (xp.conj(diagonal) if r.dtype.kind == "c" else diagonal)[..., None] * r


def _qr_budget(applied: Application) -> Array:
    x = applied.operands[0]
    scale = np.triu(np.ones(applied.result.shape)) * norm(x) if applied.part else np.ones(applied.result.shape)
    return np.asarray(np.fmin(backward_error(applied) * condition(x), 1) * scale)


def _over_r(xp: Any, m: Any, r: Any) -> Any:
    """Return `m` times the inverse of the adjoint of `r`."""
    if r.shape[-1] != r.shape[-2]:
        raise NotApplicable("the derivative of qr is worked out only where R is square")
    return xp_adjoint(xp, xp.solve_triangular(r, xp_adjoint(xp, m), lower=False))


@conjugating
def _q_pullback(xp: Any, g: Any, x: Any, mode: str) -> Any:
    q, r = xp.qr(x, mode)
    return _over_r(xp, g - q @ _mirrored(xp, xp_adjoint(xp, g) @ q), r)


@conjugating
def _r_pullback(xp: Any, g: Any, x: Any, mode: str) -> Any:
    q, r = xp.qr(x, mode)
    return _over_r(xp, q @ _mirrored(xp, r @ xp_adjoint(xp, g)), r)


def _householder_product(xp: Any, vectors: Any, scales: Any) -> Any:
    m, n = vectors.shape[-2:]
    product = xp.asarray(np.eye(m, n), vectors.dtype)
    columns = xp.tril(vectors, -1) + product
    for k in reversed(range(scales.shape[-1])):
        v = columns[..., k : k + 1]
        product = product - scales[..., k, None, None] * v @ (xp_adjoint(xp, v) @ product)
    return product


def _short_vectors(rng: np.random.Generator, dtype: DType) -> Array:
    """Draw vectors short enough that the Householder factors are close to reflections."""
    return (dtypes.widen(ordinary(2, 5, 3).sample(rng, dtype)) / 2).astype(dtype)


_HARD = with_fields(
    sample(general(3, 4, 4, spread=EXTREME), variant="extreme") + sample(degenerate(), variant="degenerate"),
    gradients=False,
)
# The gradient depends on the pivots. Of two complex candidates that are close in size, a GPU may choose another one
# than LAPACK does.
_FOR_LU = replace(general(3, 4, 4), for_gradients=clearly_pivoted(3, 4, 4).sample)

# fmt: off
OPS = [
    # JAX documents NaN for a matrix that is not positive definite. TensorFlow documents nothing.
    Op("cholesky", _cholesky, tf="linalg.cholesky", jax="numpy.linalg.cholesky", kinds=INEXACT,
       budget=_cholesky_budget, signs_zero=False, open=Open("outside-domain", not_hermitian),
       pullback=_cholesky_pullback,
       samples=sample(definite(3, 4, 4)) + at_sizes(definite, 129)
       + with_fields(sample(definite(3, 4, 4, spread=EXTREME), variant="extreme"), gradients=False),
       invalid=invalid("indefinite", fixed([[[1, 2], [2, 1]], [[4, 2], [2, 5]]]), defined_in=["jax"],
                       tolerated_in=["tf"], keeps=[[[None] * 2] * 2, [[2, 0], [1, 2]]]) + NOT_SQUARE),
    # The results are L and U in one matrix, and the order of the rows.
    Op("lu", lambda x: matrices.lu(x)[:2], tf="linalg.lu", jax=lambda jax, x: jax.lax.linalg.lu(x)[::2],
       kinds=INEXACT, budget=_lu_budget, signs_zero=False, pullback=(_lu_pullback, None),
       factors=Factors(_lu_identities, lambda rng, *results: results),
       samples=sample(_FOR_LU) + _HARD[:1] + at_sizes(general)),
    Op("qr", _qr, tf=lambda tf, x, mode: tf.linalg.qr(x, full_matrices=mode == "complete"), jax="numpy.linalg.qr",
       kinds=INEXACT, budget=_qr_budget, signs_zero=False, factors=Factors(_qr_identities, _other_qr, _unique_qr),
       pullback=(_q_pullback, _r_pullback), samples=sample(general(3, 5, 3)) + _HARD + at_sizes(general)
       + with_fields(sample(general(3, 5), variant="wide") + sample(general(5, 3), mode="complete", variant="complete"),
                     depth=Depth.FULL, gradients=False),
       invalid=NOT_FINITE + invalid("vector", ordinary(3))),
    Op("householder_product", Composed(_householder_product), jax="lax.linalg.householder_product", kinds=INEXACT,
       arity=2, samples=sample(operand((2, 5, 3), _short_vectors), ordinary(2, 3))),
]
# fmt: on
