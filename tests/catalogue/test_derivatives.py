"""Each op's derivative is the slope of its reference. No framework takes part."""

import numpy as np
import pytest

from jitconform.api import catalogued
from jitconform.checks.derivative import Derivative
from jitconform.model import dtypes
from jitconform.model.depth import Depth
from jitconform.model.errors import NotApplicable
from jitconform.model.nests import named_leaves
from jitconform.ops import CATALOGUE
from jitconform.oracle.arithmetic import Arithmetic
from jitconform.oracle.evaluation import Evaluation
from jitconform.program.derivatives import DifferentiatingRecorder

STEP = 1e-7
CASES = [
    pytest.param(case, dtype, id=f"{case.name}-{case.variant}-{dtype}")
    for op in CATALOGUE.values()
    for case in catalogued.cases(op, Depth.FULL)
    if case.checks == ("gradients",) and case.gradients == ("reverse",) and op.name != "stop_gradient"
    # Those derivatives are differences already; see test_smooth.py.
    if not op.second_order
    for dtype in ("float64", "complex128")
    if op.takes(np.dtype(dtype)) and (dtype == "float64" or len(case.dtypes) > 1)
]


def evaluate(program, arrays):
    return list(Evaluation(program, arrays, Arithmetic(), np.random.default_rng(0)).outputs.values())


def recorded(function, primal, positions, mode=None):
    recorder = DifferentiatingRecorder()
    if mode is None:
        return recorder.record(recorder.native(function), primal), primal.arrays
    results = recorded(function, primal, positions)[0].named_outputs
    derivative = Derivative.of(mode, primal, positions, {}, results, np.random.default_rng(1))
    taken = derivative.function(recorder, recorder.native(function), named_leaves)
    return recorder.record(taken, derivative.arguments), derivative.arguments.arrays


def disagreement(case, dtype, inner, outer):
    """The share of elements at which `outer`, taken of `inner`, is not the central difference of `inner`.

    Differences that change with the step are at a kink, a pole or a cut, and do not count.
    """
    primal, function = case.arguments.draw(np.dtype(dtype), 0), case.function
    positions = case.differentiated(np.dtype(dtype))
    program, arrays = recorded(function, primal, positions, inner)
    derivative, with_tangents = recorded(function, primal, positions, outer)
    tangents = dict(zip(positions, with_tangents[-len(positions) :], strict=True))

    def slope(ahead, behind):
        ends = ([a + t * tangents[p] if p in tangents else a for p, a in enumerate(arrays)] for t in (ahead, -behind))
        pairs = zip(*(evaluate(program, end) for end in ends), strict=True)
        return np.concatenate([np.ravel(a - b) / (ahead + behind) for a, b in pairs if dtypes.is_inexact(a.dtype)])

    got, right = np.concatenate([np.ravel(a) for a in evaluate(derivative, with_tangents)]), slope(STEP, STEP)
    smooth = np.isfinite(got) & np.isfinite(right) & np.isclose(slope(2 * STEP, 0), right, rtol=1e-5, atol=1e-6)
    assert smooth.sum() >= 0.2 * smooth.size
    return np.sum(smooth & ~np.isclose(got, right, rtol=1e-4, atol=1e-5)) / max(smooth.sum(), 1)


@pytest.mark.parametrize(("inner", "outer"), [(None, "forward"), ("reverse", "forward-reverse")], ids=["1st", "2nd"])
@pytest.mark.parametrize(("case", "dtype"), CASES)
def test_a_derivative_is_the_slope_of_its_reference(case, dtype, inner, outer):
    # The recorder's forward mode is the transpose of its pullbacks, so this tests those.
    with np.errstate(all="ignore"):
        try:
            # Kinks can cancel at the few round inputs.
            assert disagreement(case, dtype, inner, outer) <= 0.02
        except NotApplicable as reason:
            pytest.skip(str(reason))


def test_a_wrong_slope_would_be_noticed(monkeypatch):
    monkeypatch.setitem(vars(CATALOGUE["sin"]), "derivatives", lambda xp, x: 1.001 * xp.cos(x))
    case = next(c for c in catalogued.cases(CATALOGUE["sin"], Depth.DEFAULT) if c.checks == ("gradients",))
    assert disagreement(case, "float64", None, "forward") > 0.9
