"""Ops that are declared by their definition in mpmath. No framework takes part."""

import numpy as np
import pytest

from jitconform.model import dtypes
from jitconform.model.arguments import Arguments
from jitconform.ops import CATALOGUE
from jitconform.ops.budgets import Application
from jitconform.ops.refined import is_refined

FLOAT64 = np.dtype(np.float64)
SMOOTH = [op for op in CATALOGUE.values() if op.second_order]


class Evaluating:
    """An `xp` that computes an op's reference at once."""

    def __getitem__(self, op):
        self.op = op
        return op.reference


def derivative(name, order, x):
    op, xp = CATALOGUE[name], Evaluating()
    for _ in range(order):
        (value,), op = op.derivatives(xp, np.float64([x])), xp.op
    return value[0]


@pytest.mark.parametrize("op", SMOOTH, ids=lambda op: op.name)
def test_the_formula_in_numpy_is_the_definition_in_mpmath(op):
    with np.errstate(all="ignore"):
        drawn = Arguments.of(op.samples[0].operands, {}).draw(FLOAT64, 0).arrays
        inside = is_refined(drawn) & ~(op.open.where(*drawn) if op.open else np.False_)
        operands = [x[inside][::3] for x in drawn]
        exact, rough = (op.reference(*(x.astype(dtype) for x in operands)) for dtype in (np.longdouble, FLOAT64))
        judged = np.isfinite(exact) & (np.abs(exact) >= dtypes.tiny(FLOAT64))
        own = op.budget(Application(exact, FLOAT64, operands, {}))
        assert judged.sum() > 10 and np.all(np.abs(exact - rough)[judged] <= 2 * own[judged])


@pytest.mark.parametrize(
    ("name", "order", "x", "right"),
    [
        ("sinc", 1, 1e-12, -(np.pi**2) / 3 * 1e-12),
        ("sinc", 2, 0, -(np.pi**2) / 3),
        ("celu", 1, -600, np.exp(-300)),
        ("mish", 2, 60, -8 * 59 * np.exp(-120)),
        ("log2", 2, 1e-9, -1e18 / np.log(2)),
        ("hard_sigmoid", 2, 0.3, 0),
    ],
)
def test_a_difference_keeps_its_digits_near_zero_and_in_the_tails(name, order, x, right):
    assert derivative(name, order, x) == pytest.approx(right, rel=1e-13, abs=0)


@pytest.mark.parametrize(("name", "x"), [("hard_tanh", 1), ("entr", -2), ("gamma", -3), ("mish", np.inf)])
def test_there_is_no_derivative_at_a_kink_or_outside_the_domain(name, x):
    assert np.isnan(derivative(name, 2, x))
