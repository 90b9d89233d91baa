"""What the decompositions share: the identities that factors satisfy, and the freedom that they have."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jitconform.model.dtypes import Array
from jitconform.ops.matrices import adjoint, norm, roundings
from jitconform.ops.op import Identity


def reproduces(product: Array, x: Array) -> Identity:
    return Identity(product, x, roundings(x) * norm(x))


def orthonormal(columns: Array) -> Identity:
    return Identity(adjoint(columns) @ columns, np.eye(columns.shape[-1]), roundings(columns))


def vanishes(part: Array) -> Identity:
    return Identity(part, np.zeros(()), 0)


def phases(rng: np.random.Generator, columns: Array) -> Array:
    """A random factor of modulus 1 for each column."""
    shape = (*columns.shape[:-2], 1, columns.shape[-1])
    turns = rng.random(shape).astype(columns.real.dtype)
    return np.asarray(np.exp(2j * np.pi * turns) if columns.dtype.kind == "c" else np.sign(turns - 0.5))


def not_hermitian(x: Array) -> Array:
    """Matrices on which the frameworks part ways: TensorFlow reads one triangle, and JAX the mean of both."""
    return np.asarray((np.abs(x - adjoint(x)) > 1e-12 * norm(x)).any((-2, -1), keepdims=True))


def dagger(xp: Any, m: Any) -> Any:
    """The adjoint, in a portable function."""
    return xp.conj(m.mT) if m.dtype.kind == "c" else m.mT


def with_conjugates(pullback: Callable[..., Any]) -> Callable[..., Any]:
    """For a pullback that is written, as those of decompositions usually are, for conjugated cotangents."""
    return lambda xp, g, *operands, **options: xp.conj(pullback(xp, xp.conj(g), *operands, **options))
