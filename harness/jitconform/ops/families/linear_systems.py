"""Solving, inverting and determinants. Budgets grow with the condition number."""

from typing import Any

import numpy as np

from jitconform.model import dtypes
from jitconform.model.depth import Depth
from jitconform.model.dtypes import Array, DType
from jitconform.ops import matrices
from jitconform.ops.budgets import Application
from jitconform.ops.matrices import backward_error, condition, inverse, norm
from jitconform.ops.matrix_samples import EXTREME, NOT_SQUARE, at_sizes, general
from jitconform.ops.op import INEXACT, Composed, Op
from jitconform.ops.samples import Operand, fixed, full_depth, invalid, operand, ordinary, sample, with_fields


def _solution_budget(applied: Application, a: Array) -> Array:
    """Return the budget of a solution x, which a backward error E in the matrix moves by A⁻¹ E x."""
    rows = np.linalg.vector_norm(inverse(a), axis=-1, keepdims=True)
    columns = np.linalg.vector_norm(applied.result, axis=-2, keepdims=True)
    return np.asarray(backward_error(applied) * rows * norm(a) * columns)


def _general_budget(applied: Application) -> Array:
    return _solution_budget(applied, applied.operands[0])


def _solve_pullback(xp: Any, g: Any, a: Any, b: Any) -> tuple[Any, Any]:
    by_b = xp.solve(a.mT, g)
    return -by_b @ xp.solve(a, b).mT, by_b


def _solve_triangular(a: Array, b: Array, lower: bool = True, adjoint: bool = False) -> Array:
    return matrices.solve_triangular(matrices.adjoint(a) if adjoint else a, b, lower=lower != adjoint)


def _triangular_budget(applied: Application) -> Array:
    a = (np.tril if applied.options["lower"] else np.triu)(applied.operands[0])
    return _solution_budget(applied, matrices.adjoint(a) if applied.options["adjoint"] else a)


def _triangular_pullback(xp: Any, g: Any, a: Any, b: Any, lower: bool, adjoint: bool) -> tuple[Any, Any]:
    by_b = xp.conj(xp.solve_triangular(a, xp.conj(g), lower, not adjoint))
    by_a = -by_b @ xp.solve_triangular(a, b, lower, adjoint).mT
    return (xp.tril if lower else xp.triu)(xp.conj(by_a.mT) if adjoint else by_a), by_b


def _jax_solve_triangular(jax: Any, a: Any, b: Any, lower: bool, adjoint: bool) -> Any:
    return jax.lax.linalg.triangular_solve(a, b, left_side=True, lower=lower, transpose_a=adjoint, conjugate_a=adjoint)


def _banded(xp: Any, below: Any, main: Any, above: Any) -> Any:
    """Return the matrix with these diagonals. The first element of `below` and the last of `above` are ignored."""
    n = main.shape[-1]
    rest = xp.where(np.eye(n, k=-1, dtype=bool), below[..., None], 0)
    rest = xp.where(np.eye(n, k=1, dtype=bool), above[..., None], rest)
    return xp.where(np.eye(n, dtype=bool), main[..., None], rest)


def _tf_tridiagonal_solve(tf: Any, below: Any, main: Any, above: Any, b: Any, pivots: bool) -> Any:
    return tf.linalg.tridiagonal_solve((above, main, below), b, "sequence", partial_pivoting=pivots)


def _slogdet(x: Array) -> tuple[Array, Array]:
    packed, _, sign = matrices.lu(matrices.square(x))
    pivots = np.linalg.diagonal(packed)
    return np.asarray(sign * np.sign(pivots).prod(-1)), np.asarray(np.log(np.abs(pivots)).sum(-1))


def _det(x: Array) -> Array:
    packed, _, sign = matrices.lu(matrices.square(x))
    return np.asarray(sign * np.linalg.diagonal(packed).prod(-1))


def _log_sum_error(applied: Application) -> Array:
    """Return the rounding error of a sum of the pivots' logarithms."""
    logarithms = np.abs(np.log(matrices.singular_values(applied.operands[0])))
    return np.asarray(2 * dtypes.eps(applied.dtype) * np.nan_to_num(logarithms, posinf=0).sum(-1))


def _det_budget(applied: Application) -> Array:
    """Allow each singular value to move by the backward error, and their product to go through logs as in NumPy."""
    values = matrices.singular_values(applied.operands[0])
    others = np.where(np.eye(values.shape[-1], dtype=bool), 1, values[..., None, :]).prod(-1)
    moved = backward_error(applied) * values.max(-1, initial=0) * others.sum(-1)
    return np.asarray(moved + _log_sum_error(applied) * np.abs(applied.result))


def _slogdet_budget(applied: Application) -> Array:
    x = applied.operands[0]
    relative = backward_error(applied) * x.shape[-1] * condition(x)[..., 0, 0]
    return np.asarray(relative + _log_sum_error(applied) if applied.part else relative * (x.dtype.kind == "c"))


def _logdet_pullback(xp: Any, g: Any, x: Any) -> Any:
    return xp.astype(g, x.dtype)[..., None, None] * xp.inv(x).mT


def _sign_pullback(xp: Any, g: Any, x: Any) -> Any:
    """Return None for a real sign, which has no gradient. A complex sign follows the imaginary part of log(det)."""
    turned = g * xp.slogdet(x)[0]
    return _logdet_pullback(xp, (turned - xp.conj(turned)) * 0.5, x) if x.dtype.kind == "c" else None


def _tf_slogdet(tf: Any, x: Any) -> tuple[Any, Any]:
    """Call `slogdet`, and take the real part of the logarithm, which it returns in the operand's dtype."""
    sign, logarithm = tf.linalg.slogdet(x)
    return sign, tf.math.real(logarithm)


def _dominant(*shape: int) -> Operand:
    """Draw diagonally dominant matrices. Both triangles are filled, and each is well conditioned."""

    def draw(rng: np.random.Generator, dtype: DType) -> Array:
        values = dtypes.widen(ordinary(*shape).sample(rng, dtype))
        return np.asarray(values / shape[-1] + 2 * np.eye(shape[-1]) * np.sign(values)).astype(dtype)

    return operand(shape, draw)


def _diagonals(*shape: int, main: float = 6, beside: float = 0) -> list[Operand]:
    """Draw three diagonals near `main` and `beside`, with zeros where they leave the matrix, as JAX requires."""

    def diagonal(centre: float, offset: int) -> Operand:
        inside = np.eye(shape[-1], k=offset).sum(-1)
        draw = ordinary(*shape).sample
        return operand(shape, lambda rng, dtype: ((centre + dtypes.widen(draw(rng, dtype)) / 2) * inside).astype(dtype))

    return [diagonal(beside, -1), diagonal(main, 0), diagonal(beside, 1)]


_SHUFFLES = fixed([np.eye(4)[order] * [1, 2, -3, 4] for order in ([1, 0, 2, 3], [3, 2, 1, 0], [1, 2, 3, 0])])
"""Scaled permutation matrices, on which elimination fails unless it pivots."""
_DETERMINANTS = (
    sample(general(6, 4, 4))
    + with_fields(sample(_SHUFFLES, variant="pivoted"), gradients=False)
    + with_fields(
        sample(fixed([np.diag([1, 0, 2, 3]), np.zeros((4, 4)), np.eye(4)]), variant="singular"), gradients=False
    )
    + full_depth(sample(general(6, 2, 2), variant="order_2") + sample(general(6, 3, 3), variant="order_3"))
    + at_sizes(general)
)
_ONE_SINGULAR, _RIGHT_SIDES = fixed([[[1, 0], [2, 0]], [[2, 0], [1, 1]]]), fixed([[[1], [5]], [[4], [5]]])
_SOLUTIONS, _INVERSES = [[[None], [None]], [[2], [3]]], [[[None, None], [None, None]], [[0.5, 0], [-0.5, 1]]]

# fmt: off
OPS = [
    Op("solve", matrices.solve, tf="linalg.solve", jax="numpy.linalg.solve", kinds=INEXACT, arity=2,
       budget=_general_budget, signs_zero=False, pullback=_solve_pullback,
       samples=sample(general(3, 4, 4), ordinary(3, 4, 2))
       + sample(_SHUFFLES, ordinary(3, 4, 1), variant="pivoted")
       + with_fields(sample(general(3, 4, 4, spread=EXTREME), ordinary(3, 4, 2), variant="extreme")
                     + sample(general(33, 33), ordinary(33, 5), variant="order_33"), depth=Depth.FULL, gradients=False),
       invalid=invalid("singular", _ONE_SINGULAR, _RIGHT_SIDES, tolerated_in=["jax"], keeps=_SOLUTIONS)
       + invalid("bad_shapes", general(3, 3), ordinary(2, 2))),
    # TensorFlow says that it may return garbage for a singular matrix.
    Op("inv", inverse, tf="linalg.inv", jax="numpy.linalg.inv", kinds=INEXACT, budget=_general_budget,
       signs_zero=False, pullback=lambda xp, g, x: -xp.inv(x).mT @ g @ xp.inv(x).mT,
       samples=sample(general(3, 4, 4)) + at_sizes(general)
       + with_fields(sample(general(3, 4, 4, spread=EXTREME), variant="extreme"), gradients=False),
       invalid=invalid("singular", _ONE_SINGULAR, tolerated_in=["tf", "jax"], keeps=_INVERSES) + NOT_SQUARE),
    Op("solve_triangular", _solve_triangular, tf="linalg.triangular_solve", jax=_jax_solve_triangular, kinds=INEXACT,
       arity=2, budget=_triangular_budget, signs_zero=False, pullback=_triangular_pullback,
       samples=sample(_dominant(2, 5, 5), ordinary(2, 5, 3))
       + sample(_dominant(5, 5), ordinary(5, 1), lower=False, adjoint=True, variant="upper_adjoint")
       + with_fields(sample(_dominant(129, 129), ordinary(129, 2), lower=False, variant="order_129"),
                     depth=Depth.FULL, in_16_bits=False, gradients=False),
       invalid=invalid("singular", _ONE_SINGULAR, _RIGHT_SIDES, tolerated_in=["tf", "jax"], keeps=_SOLUTIONS)
       + invalid("bad_shapes", _dominant(3, 3), ordinary(2, 2))),
    Op("tridiagonal_solve",
       Composed(lambda xp, below, main, above, b, pivots=False: xp.solve(_banded(xp, below, main, above), b)),
       tf=_tf_tridiagonal_solve, jax=lambda jax, *operands, pivots: jax.lax.linalg.tridiagonal_solve(*operands),
       kinds=INEXACT, arity=4,
       samples=sample(*_diagonals(2, 5), ordinary(2, 5, 3))
       + with_fields(sample(*_diagonals(6, main=0, beside=6), ordinary(6, 1), pivots=True, variant="pivoted"),
                     gradients=False)),
    Op("tridiagonal_matmul", Composed(lambda xp, below, main, above, b: _banded(xp, below, main, above) @ b),
       tf=lambda tf, below, main, above, b: tf.linalg.tridiagonal_matmul((above, main, below), b, "sequence"),
       kinds=INEXACT, arity=4, samples=sample(*[ordinary(2, 5)] * 3, ordinary(2, 5, 3))),
    Op("det", _det, tf="linalg.det", jax="numpy.linalg.det", kinds=INEXACT, budget=_det_budget, signs_zero=False,
       pullback=lambda xp, g, x: _logdet_pullback(xp, g * xp.det(x), x), samples=_DETERMINANTS, invalid=NOT_SQUARE),
    Op("slogdet", _slogdet, tf=_tf_slogdet, jax="numpy.linalg.slogdet", kinds=INEXACT, budget=_slogdet_budget,
       signs_zero=False, pullback=(_sign_pullback, _logdet_pullback), invalid=NOT_SQUARE,
       samples=_DETERMINANTS
       + with_fields(sample(general(3, 4, 4, spread=EXTREME), variant="extreme"), gradients=False)),
]
# fmt: on
