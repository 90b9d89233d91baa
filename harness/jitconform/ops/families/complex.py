"""Taking complex numbers apart and putting them together. Other families have complex dtypes too.

A cotangent g of y stands for the real part of g * dy, so the pullback of a function that is not analytic
takes parts and conjugates.
"""

from typing import Any

import numpy as np

from jitconform.model import dtypes
from jitconform.model.dtypes import Array
from jitconform.ops.budgets import Application, Budget, ulps
from jitconform.ops.elementwise import from_parts
from jitconform.ops.op import COMPLEX, Op


def is_complex(x: Any) -> bool:
    return dtypes.kind(x.dtype) == "complex"


def by_kind(real: Budget | None, complex: Budget) -> Budget:
    """Return a budget that is `real` for real operands and `complex` otherwise. `real=None` means an exact result."""

    def budget(applied: Application) -> Array:
        chosen = complex if is_complex(applied.operands[0]) else real
        return chosen(applied) if chosen else np.zeros(applied.result.shape)

    return budget


def allowing_flushed_terms(budget: Budget) -> Budget:
    """Widen a complex product's budget, since its real terms may be flushed to zero even if the result is normal."""
    return by_kind(budget, lambda applied: budget(applied) + 3 * dtypes.tiny(applied.dtype) * (applied.result != 0))


def angle_pullback(xp: Any, g: Any, z: Any) -> Any:
    return xp.chain(xp.astype(g, z.dtype), -1j / z)


def _complex(real: Array, imag: Array) -> Array:
    return from_parts(real, imag, np.result_type(real, np.complex64))


# fmt: off
OPS = [
    Op("real", lambda x: x.real, tf="math.real", jax="numpy.real", kinds=COMPLEX,
       pullback=lambda xp, g, x: xp.astype(g, x.dtype)),
    Op("imag", lambda x: x.imag, tf="math.imag", jax="numpy.imag", kinds=COMPLEX,
       pullback=lambda xp, g, x: xp.complex(xp.zeros_like(g), -g) if is_complex(x) else None),
    Op("conj", np.conjugate, tf="math.conj", jax="numpy.conj", kinds=COMPLEX,
       pullback=lambda xp, g, x: xp.conj(g)),
    # The angle is computed by atan2, and has its budget.
    Op("angle", lambda x: np.angle(x), tf="math.angle", jax="numpy.angle", kinds=COMPLEX,
       budget=ulps(4), pullback=angle_pullback),
    Op("complex", _complex, tf="complex", jax="lax.complex", kinds=("float32", "float64"), arity=2,
       pullback=lambda xp, g, real, imag: (xp.real(g), -xp.imag(g))),
]
# fmt: on
