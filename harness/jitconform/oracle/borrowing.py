"""Borrowed ops: an op that the catalogue lacks is computed by the framework's own kernel, and gets a generic budget."""

from dataclasses import replace

import numpy as np

from jitconform.model import dtypes
from jitconform.model.dtypes import Array
from jitconform.ops.budgets import Application
from jitconform.ops.op import Op
from jitconform.ops.samples import ordinary, sample


def _budget(applied: Application) -> Array:
    """Return the budget of an unknown op: 8 ULP, as for a composed function, plus 4 times its rounding sensitivity.

    The sensitivity is how far the result moves when each operand moves by one epsilon. No element gets less than the
    array's median budget, since a sum inside the op may cancel.
    """
    rng, eps = np.random.default_rng(0), dtypes.eps(applied.dtype)
    moved = applied.options["kernel"]([x * (1 + eps * rng.choice([-1, 1], x.shape)) for x in applied.operands])
    other = moved[applied.part or 0]
    change = np.abs(other - applied.result) if other.shape == applied.result.shape else 0
    error = np.nan_to_num(8 * applied.ulp + 4 * change, posinf=0)
    return np.asarray(np.maximum(error, np.median(error) if error.size else 0))


def borrowed(name: str) -> Op:
    """Return an op that the framework's own kernel evaluates.

    The op's option `kernel` takes the operands and returns a tuple. The option `is_narrow` says that the kernel cannot
    run in a wider dtype.
    """
    return replace(_BORROWED, name=name)


_BORROWED = Op(
    "borrowed",
    lambda arrays, kernel, is_narrow: kernel(arrays),
    arity=None,
    budget=_budget,
    signs_zero=False,
    samples=sample([ordinary()]),
)
