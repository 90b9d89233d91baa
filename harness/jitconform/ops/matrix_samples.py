"""Test matrices with a known condition number, which keeps budgets tight. Random ones are often nearly singular."""

from collections.abc import Callable

import numpy as np

from jitconform.model import dtypes
from jitconform.model.depth import Depth
from jitconform.model.dtypes import Array, DType
from jitconform.ops.matrices import adjoint, hermitian_part
from jitconform.ops.samples import Invalid, Operand, Sample, fixed, invalid, operand, sample, with_fields

EXTREME = 0.6
"""A `spread` at which the squares of a matrix's elements overflow and underflow, though its factors do not."""

SINGULAR = fixed([[1, 3], [2, 6]])


def unitary(rng: np.random.Generator, shape: tuple[int, ...], like: DType) -> Array:
    """Return random orthonormal columns, which are complex if the dtype `like` is."""
    return np.linalg.qr(rng.normal(size=shape) + (1j * rng.normal(size=shape) if like.kind == "c" else 0))[0]


def _scaled(shape: tuple[int, ...], make: Callable[[np.random.Generator, DType], Array], spread: float) -> Operand:
    """Draw matrices from `make`. In a stack, two of every three are scaled up or down by `dtype's max ** spread`.

    The scaling exposes an algorithm that has an absolute tolerance, or one convergence test for the whole stack.
    """

    def draw(rng: np.random.Generator, dtype: DType) -> Array:
        powers = np.resize([0, spread, -spread], shape[:-2])[..., None, None]
        return np.asarray(make(rng, dtype) * dtypes.largest(dtype) ** powers).astype(dtype)

    return operand(shape, draw, lambda rng, dtype: make(rng, dtype).astype(dtype))


def general(*shape: int, spread: float = 1 / 8) -> Operand:
    """Draw matrices with distinct singular values from 1 to 3."""
    *stack, m, n = shape

    def make(rng: np.random.Generator, dtype: DType) -> Array:
        u, v = (unitary(rng, (*stack, size, min(m, n)), dtype) for size in (m, n))
        return np.asarray(u * np.linspace(1, 3, min(m, n)) @ adjoint(v))

    return _scaled(shape, make, spread)


def clearly_pivoted(*shape: int) -> Operand:
    """Draw square matrices with shuffled rows, in which each column has one element far larger than the rest."""

    def make(rng: np.random.Generator, dtype: DType) -> Array:
        order = rng.permuted(np.broadcast_to(np.arange(shape[-1]), shape[:-1]), axis=-1)
        return np.asarray(unitary(rng, shape, dtype) + 4 * np.eye(shape[-1])[order]).astype(dtype)

    return operand(shape, make)


def hermitian(*shape: int, spread: float = 1 / 8, lowest: float = -2) -> Operand:
    """Draw Hermitian matrices with distinct eigenvalues from `lowest` to 3."""

    def make(rng: np.random.Generator, dtype: DType) -> Array:
        v = unitary(rng, shape, dtype)
        return hermitian_part(v * np.linspace(lowest, 3, shape[-1]) @ adjoint(v))

    return _scaled(shape, make, spread)


def definite(*shape: int, spread: float = 1 / 8) -> Operand:
    return hermitian(*shape, spread=spread, lowest=1)


def degenerate() -> Operand:
    """Draw symmetric matrices on which a rotation or a reflection computes 0 / 0.

    They are zero, diagonal, of rank one, or have repeated eigenvalues.
    """
    ring = np.roll(np.eye(4), 1, 0)
    return fixed([np.zeros((4, 4)), np.eye(4), np.diag([2, -1, 0, 2]), np.ones((4, 4)), ring + ring.T, np.eye(4)[::-1]])


def at_sizes(matrix: Callable[..., Operand], large: int = 33) -> list[Sample]:
    """Return full-depth samples of `matrix`: 1 by 1, larger than an algorithm's block size, and an empty stack."""
    shapes = {"order_1": (3, 1, 1), f"order_{large}": (large, large), "empty": (0, 3, 3)}
    samples = [each for name, shape in shapes.items() for each in sample(matrix(*shape), variant=name)]
    return with_fields(samples, depth=Depth.FULL, gradients=False)


NOT_SQUARE = invalid("not_square", general(2, 3))
NOT_FINITE = [
    Invalid(Sample((fixed([[1, x, 0], [x, 2, 1], [0, 1, 3]]),), variant=name, depth=Depth.FULL), (), ("tf", "jax"))
    for name, x in (("nan", np.nan), ("infinite", np.inf))
]
"""Matrices with NaN or infinity. Any result is accepted, but the call must not hang."""
