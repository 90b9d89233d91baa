"""The op that stands for a framework's own kernel in an imported program, and its budget."""

from dataclasses import replace

import numpy as np

from jitconform.model import dtypes
from jitconform.model.dtypes import Array
from jitconform.ops.budgets import Application
from jitconform.ops.op import Op
from jitconform.ops.samples import ordinary, sample


def _budget(applied: Application) -> Array:
    """Nothing is known of the op. Allow what a composed function gets, and four times what rounding its operands does.

    Both have the array's typical size as their floor, since a sum inside the op may cancel.
    """
    rng, eps = np.random.default_rng(0), dtypes.eps(applied.dtype)
    moved = applied.options["kernel"]([x * (1 + eps * rng.choice([-1, 1], x.shape)) for x in applied.operands])
    other = moved[applied.part or 0]
    change = np.abs(other - applied.result) if other.shape == applied.result.shape else 0
    error = np.nan_to_num(8 * applied.ulp + 4 * change, posinf=0)
    return np.asarray(np.maximum(error, np.median(error) if error.size else 0))


def borrowed(name: str) -> Op:
    """An op that a framework's own kernel evaluates.

    Its option `kernel` takes the operands and returns a tuple. `is_narrow` says that it has no wider dtype to run in.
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
