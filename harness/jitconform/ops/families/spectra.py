"""Eigenvalues, singular values, and the reductions that lead to them. Factors are judged by residual."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy

from jitconform.model.depth import Depth
from jitconform.model.dtypes import Array
from jitconform.model.errors import NotApplicable
from jitconform.ops.budgets import Application
from jitconform.ops.matrices import (
    adjoint,
    backward_error,
    by_lapack,
    condition,
    conjugating,
    eigenvalues,
    hermitian_part,
    norm,
    not_hermitian,
    orthonormal,
    random_phases,
    reproduces,
    roundings,
    singular_values,
    square,
    vanishes,
    xp_adjoint,
)
from jitconform.ops.matrix_samples import (
    EXTREME,
    NOT_FINITE,
    NOT_SQUARE,
    at_sizes,
    degenerate,
    general,
    hermitian,
    unitary,
)
from jitconform.ops.op import INEXACT, Factors, Identity, Op, Open
from jitconform.ops.samples import Operand, Sample, full_depth, sample, with_fields


def _values_budget(applied: Application) -> Array:
    """Return the budget of singular values or Hermitian eigenvalues, which move no further than the matrix does."""
    return np.broadcast_to(backward_error(applied) * norm(applied.operands[0])[..., 0], applied.result.shape)


def _vectors_budget(applied: Application, values: Array) -> Array:
    """Return the budget of eigenvectors or singular vectors: the backward error over the values' least gap.

    The budget is at most 1.
    """
    gaps = np.where(np.eye(values.shape[-1], dtype=bool), np.inf, np.abs(values[..., None] - values[..., None, :]))
    turn = norm(applied.operands[0]) / gaps.min((-2, -1), initial=np.inf, keepdims=True)
    return np.broadcast_to(np.fmin(backward_error(applied) * (1 + turn), 1), applied.result.shape)


def _has_values(got: Array, right: Array, x: Array) -> Identity:
    return Identity(got, right, roundings(x) * norm(x)[..., 0])


def _outer_sum(xp: Any, left: Any, right: Any) -> Any:
    """Return a weighted sum of the vectors' outer products, which is the same for every valid choice of vectors."""
    return left * xp.arange(1, left.shape[-1] + 1, dtype=left.dtype) @ right


def _inverse_gaps(xp: Any, values: Any) -> Any:
    """Return the matrix of 1 / (values[j] - values[i]), with zeros on its diagonal."""
    same = np.eye(values.shape[-1], dtype=bool)
    return xp.where(same, 0, 1 / xp.where(same, 1, values[..., None, :] - values[..., None]))


def _eigh(x: Array) -> tuple[Array, ...]:
    return by_lapack(np.linalg.eigh, hermitian_part(x))


def _eigh_identities(results: tuple[Array, ...], x: Array) -> dict[str, Identity]:
    w, v = results
    product = v * w[..., None, :] @ adjoint(v)
    return {"w": _has_values(w, eigenvalues(x), x), "V diag(w) V*": reproduces(product, x), "V* V": orthonormal(v)}


def _eigh_budget(applied: Application) -> Array:
    return _vectors_budget(applied, eigenvalues(applied.operands[0])) if applied.part else _values_budget(applied)


def _hermitian_cotangent(xp: Any, m: Any) -> Any:
    """Return the Hermitian part of a cotangent, with a budget that lets two mirrored elements share their sum freely.

    How they share it depends on which triangle a framework reads.
    """
    shift = xp.either_triangle(m)
    return 0.5 * (m + xp_adjoint(xp, m)) * (1 + shift - xp_adjoint(xp, shift))


@conjugating
def _eigenvalues_pullback(xp: Any, g: Any, x: Any) -> Any:
    _, v = xp.eigh(x)
    return _hermitian_cotangent(xp, v * xp.astype(g, x.dtype)[..., None, :] @ xp_adjoint(xp, v))


@conjugating
def _eigenvectors_pullback(xp: Any, g: Any, x: Any) -> Any:
    w, v = xp.eigh(x)
    return _hermitian_cotangent(
        xp, v @ (xp.astype(_inverse_gaps(xp, w), x.dtype) * (xp_adjoint(xp, v) @ g)) @ xp_adjoint(xp, v)
    )


def _symmetrised(xp: Any, x: Any) -> tuple[Any]:
    return (0.5 * (x + xp_adjoint(xp, x)),)


def _tf_eigh(tf: Any, x: Any) -> tuple[Any, Any]:
    """Call `eigh`, and take the real part of the eigenvalues, which it returns in the operand's dtype."""
    w, v = tf.linalg.eigh(x)
    return tf.math.real(w), v


def _svd(x: Array, full_matrices: bool = False) -> tuple[Array, ...]:
    return by_lapack(lambda a: np.linalg.svd(a, full_matrices), x)


def _svd_identities(results: tuple[Array, ...], x: Array, full_matrices: bool) -> dict[str, Identity]:
    (u, s, vh), k = results, min(x.shape[-2:])
    return {
        "s": _has_values(s, singular_values(x), x),
        "U diag(s) V*": reproduces(u[..., :k] * s[..., None, :] @ vh[..., :k, :], x),
        "U* U": orthonormal(u),
        "V* V": orthonormal(adjoint(vh)),
    }


def _other_svd(rng: np.random.Generator, u: Array, s: Array, vh: Array) -> tuple[Array, ...]:
    phases = random_phases(rng, u if u.shape[-1] > s.shape[-1] else vh.mT)
    return u * phases[..., : u.shape[-1]], s, adjoint(phases[..., : vh.shape[-2]]) * vh


def _svd_budget(applied: Application) -> Array:
    if applied.part == 1:
        return _values_budget(applied)
    values = singular_values(applied.operands[0])
    return _vectors_budget(applied, np.concatenate([values, np.zeros_like(values[..., :1])], -1))


@conjugating
def _s_pullback(xp: Any, g: Any, x: Any, full_matrices: bool) -> Any:
    u, _, vh = xp.svd(x, full_matrices)
    return u[..., : g.shape[-1]] * xp.astype(g, x.dtype)[..., None, :] @ vh[..., : g.shape[-1], :]


def _left_pullback(xp: Any, g: Any, u: Any, s: Any, vh: Any) -> Any:
    """Pull back through the left singular vectors, with terms for rotation, for phase and for leaving their span."""
    if u.shape[-1] != vh.shape[-2]:
        raise NotApplicable("the vectors that complete a basis are arbitrary, so they have no derivative")
    inner, row = xp_adjoint(xp, u) @ g, s[..., None, :]
    weights = _inverse_gaps(xp, s * s) * row + xp.asarray(np.eye(s.shape[-1]) / 4, s.dtype) / row
    turned = u @ ((inner - xp_adjoint(xp, inner)) * xp.astype(weights, u.dtype))
    return (turned + (g - u @ inner) / xp.astype(row, u.dtype)) @ vh


@conjugating
def _u_pullback(xp: Any, g: Any, x: Any, full_matrices: bool) -> Any:
    return _left_pullback(xp, g, *xp.svd(x, full_matrices))


@conjugating
def _vh_pullback(xp: Any, g: Any, x: Any, full_matrices: bool) -> Any:
    u, s, vh = xp.svd(x, full_matrices)
    return xp_adjoint(xp, _left_pullback(xp, xp_adjoint(xp, g), xp_adjoint(xp, vh), s, xp_adjoint(xp, u)))


def _tf_svd(tf: Any, x: Any, full_matrices: bool) -> tuple[Any, Any, Any]:
    """Call `svd`, and return its results in NumPy's order, with the adjoint of V."""
    s, u, v = tf.linalg.svd(x, full_matrices)
    return u, s, tf.linalg.adjoint(v)


def _eig(x: Array) -> tuple[Array, ...]:
    return by_lapack(lambda a: [part.astype(complex) for part in np.linalg.eig(a)], square(x))


def _eig_identities(results: tuple[Array, ...], x: Array) -> dict[str, Identity]:
    """Return the identities of `eig`. The trace catches an eigenvalue that is returned twice in place of another."""
    (w, v), n = results, x.shape[-1]
    return {
        "V diag(w)": Identity(v * w[..., None, :], x @ v, roundings(x) * norm(x)),
        "the columns' lengths": Identity(np.linalg.vector_norm(v, axis=-2), np.ones(n), roundings(x)),
        "the sum of w": Identity(w.sum(-1), np.linalg.trace(x), n * roundings(x) * norm(x)[..., 0, 0]),
    }


def _other_eig(rng: np.random.Generator, w: Array, v: Array) -> tuple[Array, Array]:
    order = rng.permutation(w.shape[-1])
    return w[..., order], (v * random_phases(rng, v))[..., order]


def _eig_budget(applied: Application) -> Array:
    """Return the budget of `eigh`, times the condition number of the eigenvectors."""
    w, v = _eig(applied.operands[0])
    return np.asarray(
        _vectors_budget(applied, w) * condition(v) if applied.part else _values_budget(applied) * condition(v)[..., 0]
    )


def _similarity(name: str, factor: Callable[..., Any], jax: Callable[..., Any], below: int) -> Op:
    """Return an op that factors A = Q T Q*, where T is zero under its diagonal `below`.

    A real Schur form may also fill the diagonal under that one.
    """

    def reference(x: Array) -> tuple[Array, ...]:
        return by_lapack(lambda a: np.vectorize(factor, [a.dtype] * 2, signature="(n,n)->(n,n),(n,n)")(a), square(x))

    def identities(results: tuple[Array, ...], x: Array) -> dict[str, Identity]:
        t, q = results
        zeros = {"T below its band": vanishes(np.tril(t, below - 1 if x.dtype.kind == "c" else -2))}
        if below == 0:
            beside = np.linalg.diagonal(t, offset=-1)
            zeros["the overlap of T's blocks"] = vanishes(beside[..., 1:] * beside[..., :-1])
        return {"Q T Q*": reproduces(q @ t @ adjoint(q), x), "Q* Q": orthonormal(q), **zeros}

    def others(rng: np.random.Generator, t: Array, q: Array) -> tuple[Array, Array]:
        # Any rotation is used, although it destroys T's zeros. A quantity that is the same in every orthonormal basis
        # is also the same for all the right answers.
        turn = unitary(rng, q.shape, q.dtype)
        return adjoint(turn) @ t @ turn, q @ turn

    def budget(applied: Application) -> Array:
        scale = 1 if applied.part else norm(applied.operands[0])
        return np.broadcast_to(backward_error(applied) * scale, applied.result.shape)

    factors, samples = Factors(identities, others), _samples(general)
    return Op(name, reference, jax=jax, kinds=INEXACT, budget=budget, factors=factors, samples=samples)


def _tridiagonal(x: Array) -> tuple[Array, Array]:
    band, _ = _HESSENBERG.evaluate([hermitian_part(x)], {}, x.dtype)
    return np.linalg.diagonal(band).real, np.abs(np.linalg.diagonal(band, offset=-1))


def _tridiagonal_identities(results: tuple[Array, ...], x: Array) -> dict[str, Identity]:
    (main, beside), n = results, x.shape[-1]
    band = main[..., None] * np.eye(n) + 2 * np.concatenate([beside, main[..., :1]], -1)[..., None] * np.eye(n, k=1)
    return {"the band's eigenvalues": _has_values(eigenvalues(band), eigenvalues(x), x)}


def _tridiagonal_budget(applied: Application) -> Array:
    """Return the eigenvalues' budget, magnified at each step by the division by an element beside the diagonal."""
    x = applied.operands[0]
    growth = (norm(x)[..., 0] / _tridiagonal(x)[1]).prod(-1, keepdims=True)
    return np.asarray(_values_budget(applied) * np.fmin(growth, 1 / backward_error(applied)))


def _samples(matrix: Callable[..., Operand], rows: int = 4) -> list[Sample]:
    hard = sample(matrix(3, 4, 4, spread=EXTREME), variant="extreme") + full_depth(
        sample(degenerate(), variant="degenerate")
    )
    return sample(matrix(3, rows, 4)) + with_fields(hard, gradients=False) + at_sizes(matrix)


_HESSENBERG = _similarity(
    "hessenberg",
    lambda a: scipy.linalg.hessenberg(a, calc_q=True),
    lambda jax, x: jax.scipy.linalg.hessenberg(x, calc_q=True),
    below=-1,
)

# fmt: off
OPS = [
    Op("eigh", _eigh, tf=_tf_eigh, jax="numpy.linalg.eigh", kinds=INEXACT, budget=_eigh_budget, signs_zero=False,
       factors=Factors(_eigh_identities, lambda rng, w, v: (w, v * random_phases(rng, v)),
                       lambda xp, w, v: (w, _outer_sum(xp, v, xp_adjoint(xp, v)))),
       open=Open("outside-domain", lambda x: (not_hermitian(x)[..., 0], not_hermitian(x))), onto_domain=_symmetrised,
       pullback=(_eigenvalues_pullback, _eigenvectors_pullback), samples=_samples(hermitian),
       invalid=NOT_FINITE + NOT_SQUARE),
    Op("svd", _svd, tf=_tf_svd, jax="numpy.linalg.svd", kinds=INEXACT, budget=_svd_budget, signs_zero=False,
       factors=Factors(_svd_identities, _other_svd, lambda xp, u, s, vh: (s, _outer_sum(xp, u, vh))),
       pullback=(_u_pullback, _s_pullback, _vh_pullback), invalid=NOT_FINITE,
       samples=_samples(general, rows=5)
       + with_fields(sample(general(3, 5), full_matrices=True, variant="wide_full"),
                     depth=Depth.FULL, gradients=False)),
    Op("eig", _eig, tf="linalg.eig", jax="numpy.linalg.eig", kinds=INEXACT, budget=_eig_budget, signs_zero=False,
       factors=Factors(_eig_identities, _other_eig), samples=_samples(general), invalid=NOT_FINITE + NOT_SQUARE),
    _similarity("schur", lambda a: scipy.linalg.schur(a), lambda jax, x: jax.scipy.linalg.schur(x), below=0),
    _HESSENBERG,
    # The results are the diagonal of a real band that is similar to the matrix, and the diagonal beside it.
    Op("tridiagonal", _tridiagonal, jax=lambda jax, x: jax.lax.linalg.tridiagonal(x)[1:3], kinds=INEXACT,
       budget=_tridiagonal_budget, signs_zero=False, samples=_samples(hermitian),
       factors=Factors(_tridiagonal_identities, lambda rng, d, e: (d, e * rng.choice([-1, 1], e.shape)))),
]
CALCULUS = [
    # The result is zero, with a budget of 1 below the diagonal. See `_hermitian_cotangent`.
    Op("either_triangle", lambda x: np.zeros_like(x), pullback=lambda xp, g, x: None,
       budget=lambda applied: np.tril(np.ones(applied.result.shape), -1)),
]
# fmt: on
