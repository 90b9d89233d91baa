"""The ops that a program imported from a framework's trace uses in addition to the catalogue's, or in their place.

A framework builds `solve`, `pinv` and the like from decompositions. The catalogue's budget for a factor grows with the
condition number, and the next step would multiply that error by the condition number again. So an imported program
applies the backward error once, to the matrix, with the op `perturbed`, and its factors are only rounded.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from jitconform.model.dtypes import Array
from jitconform.ops import CATALOGUE, WITH_CALCULUS
from jitconform.ops.budgets import Application, Budget, correctly_rounded, ulps
from jitconform.ops.elementwise import elementwise
from jitconform.ops.families.transcendental import COMPOSED
from jitconform.ops.matrices import backward_error, norm
from jitconform.ops.op import Op
from jitconform.ops.samples import ordinary, sample

Kernel = Callable[[Sequence[Array]], tuple[Array, ...]]


def _backward_budget(applied: Application) -> Array:
    """Return the error in each element at which an n by n matrix with random signs has the backward error's norm."""
    x = applied.operands[0]
    return np.broadcast_to(backward_error(applied) * norm(x) / (2 * np.sqrt(max(*x.shape[-2:], 1))), x.shape)


def _rounded(*orthonormal: int) -> Budget:
    """Return a budget that allows a decomposition's factors only their rounding.

    The factors at the positions `orthonormal` get more, since they are products of up to n reflections or rotations.
    """

    def budget(applied: Application) -> Array:
        if applied.part in orthonormal:
            return np.full(applied.result.shape, backward_error(applied) / 4)
        return ulps(2)(applied)

    return budget


def _reflectors(a: Array) -> tuple[Array, Array]:
    """Return LAPACK's packed QR factorisation: R with the reflectors' vectors below it, and the reflectors' scales."""
    packed, scales = np.linalg.qr(a.astype(np.complex128 if a.dtype.kind == "c" else np.float64), "raw")
    return packed.mT, scales


def _reflectors_budget(applied: Application) -> Array:
    """Allow R its rounding, and allow the vectors and scales, which are of order 1, an orthonormal factor's error."""
    in_r = applied.part == 0 and np.triu(np.ones(applied.result.shape, bool))
    return np.where(in_r, ulps(2)(applied), backward_error(applied) / 4)


def _half_turns(x: Array) -> tuple[Array, Array]:
    """Return sin(pi x) and cos(pi x). The argument is reduced exactly, so that the zeros of both are exact."""
    whole = np.rint(x)
    rest, sign = x - whole, 1 - 2 * (whole % 2)
    return sign * np.sin(_pi(x) * rest), sign * np.sin(_pi(x) * (0.5 - np.abs(rest)))


def _pi(like: Array) -> Array:
    return np.asarray(np.arccos(np.asarray(-1, like.dtype)))


def _ln2(like: Array) -> Array:
    return np.asarray(np.log(np.asarray(2, like.dtype)))


def _elementwise(name: str, reference: Callable[..., Array], arity: int = 1, budget: Budget = COMPOSED) -> Op:
    return Op(name, reference, arity=arity, budget=budget, signs_zero=False, samples=elementwise(min(arity, 2)))


_OF_NEWER_JAX = (
    _elementwise("log2", np.log2),
    _elementwise("log2p1", lambda x: np.log1p(x) / _ln2(x)),
    _elementwise("exp2m1", lambda x: np.where(np.abs(x) < 1, np.expm1(x * _ln2(x)), np.exp2(x) - 1)),
    _elementwise("sinpi", lambda x: _half_turns(x)[0]),
    _elementwise("cospi", lambda x: _half_turns(x)[1]),
    _elementwise("tanpi", lambda x: np.divide(*_half_turns(x))),
    _elementwise("asinpi", lambda x: np.arcsin(x) / _pi(x)),
    _elementwise("acospi", lambda x: np.arccos(x) / _pi(x)),
    _elementwise("atanpi", lambda x: np.arctan(x) / _pi(x)),
    _elementwise("atan2pi", lambda y, x: np.arctan2(y, x) / _pi(x), 2),
    _elementwise("fma", lambda a, b, addend: a * b + addend, 3, correctly_rounded),
)
"""The primitives that only some supported versions of JAX have, so that the catalogue cannot call them."""
_ORTHONORMAL = {"cholesky": (), "lu": (), "solve_triangular": (), "qr": (0,), "eigh": (1,), "svd": (0, 2)}

IMPORTED = {
    **WITH_CALCULUS,
    **{op.name: op for op in _OF_NEWER_JAX},
    **{name: replace(CATALOGUE[name], budget=_rounded(*parts), open=None) for name, parts in _ORTHONORMAL.items()},
    "reflectors": Op("reflectors", _reflectors, budget=_reflectors_budget, samples=sample(ordinary(2, 2))),
    "rounded_draw": _elementwise("rounded_draw", lambda x: x),
    "perturbed": Op("perturbed", lambda x: x, budget=_backward_budget, samples=sample(ordinary(2, 2))),
}
