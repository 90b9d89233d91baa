"""Decompositions and solves."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from jitconform.backends import compositions as c
from jitconform.model.dtypes import Array
from jitconform.ops.matrices import xp_adjoint
from jitconform.oracle.importing import Unmapped


def _triangular_solve(
    xp: Any, a: Any, b: Any, left_side: bool, lower: bool, transpose_a: bool, conjugate_a: bool, unit_diagonal: bool
) -> Any:
    a = xp.conj(a) if conjugate_a else a
    if transpose_a == left_side:
        a, lower = a.mT, not lower
    x = c.solved_triangular(xp, a, b if left_side else b.mT, lower=lower, unit_diagonal=unit_diagonal)
    return x if left_side else x.mT


def _lu(xp: Any, a: Any) -> list[Any]:
    """Return the packed factors, the pivots and the permutation.

    As in LAPACK, pivot k is the row swapped with row k.
    """
    packed, order = xp.lu(xp.perturbed(a))

    def swaps(wanted: Any) -> list[int]:
        rows, pivots = list(range(len(wanted))), []
        for k in range(min(a.shape[-2:])):
            pivots.append(other := rows.index(wanted[k]))
            rows[k], rows[other] = rows[other], rows[k]
        return pivots

    return [packed, xp.asarray(np.apply_along_axis(swaps, -1, xp.known(order))), order]


def _pivots_to_permutation(xp: Any, pivots: Any, permutation_size: int) -> Any:
    def order(swaps: Array, rows: Array) -> Array:
        rows = rows.copy()
        for k, other in enumerate(swaps):
            rows[[k, other]] = rows[[other, k]]
        return rows

    swaps = xp.known(pivots)
    if not swaps.size or swaps.min() < 0 or swaps.max() >= permutation_size:
        raise Unmapped
    return xp.asarray(np.apply_along_axis(partial(order, rows=np.arange(permutation_size, dtype=np.int32)), -1, swaps))


def _ormqr(xp: Any, a: Any, taus: Any, b: Any, left: bool, transpose: bool) -> Any:
    """Multiply `b` by the full square matrix Q that the reflectors define, or by its adjoint."""
    widths = [*[(0, 0, 0)] * (a.ndim - 1), (0, a.shape[-2] - a.shape[-1], 0)]
    q = xp.householder_product(c.padded(xp, a, 0, widths), taus)
    q = xp_adjoint(xp, q) if transpose else q
    return q @ b if left else b @ q


def _require_all(a: Any, subset_by_index: Any) -> None:
    if subset_by_index not in (None, (0, min(a.shape[-2:]))):
        raise Unmapped


def _eigh(xp: Any, a: Any, lower: bool, subset_by_index: Any) -> Any:
    _require_all(a, subset_by_index)
    return xp.eigh(c.hermitian(xp, a, lower=lower))[::-1]


def _svd(xp: Any, a: Any, full_matrices: bool, compute_uv: bool, subset_by_index: Any) -> list[Any]:
    _require_all(a, subset_by_index)
    u, s, vh = xp.svd(xp.perturbed(a), full_matrices)
    return [s, u, vh] if compute_uv else [s]


PRIMITIVES: dict[str, Callable[..., Any]] = {
    "cholesky": lambda xp, a: xp.cholesky(c.hermitian(xp, a)),
    "eig": lambda xp, a, compute_right_eigenvectors: xp.eig(a)[: 1 + compute_right_eigenvectors],
    "eigh": _eigh,
    "geqrf": lambda xp, a: xp.reflectors(xp.perturbed(a)),
    "lu": _lu,
    "lu_pivots_to_permutation": _pivots_to_permutation,
    "ormqr": _ormqr,
    "qr": lambda xp, a, full_matrices: xp.qr(xp.perturbed(a), "complete" if full_matrices else "reduced"),
    "schur": lambda xp, a, compute_schur_vectors: xp.schur(a)[: 1 + compute_schur_vectors],
    "svd": _svd,
    "triangular_solve": _triangular_solve,
    "tridiagonal_solve": lambda xp, *operands: xp.tridiagonal_solve(*operands),
}
