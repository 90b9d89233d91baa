"""Results that only a rewrite gives. The oracle lets the exact ones pass, and no others."""

import numpy as np
import pytest

from jitconform.model.arguments import Arguments
from jitconform.oracle.derived import DerivedOracle
from jitconform.program.derivatives import DifferentiatingRecorder


def whole_power(x):
    whole = x.astype("int32").astype("float32")
    return whole**whole


RESULTS = {
    "overflow in the higher precision": (lambda xp, x: xp.log(xp.exp(x)), [1e4, 2], [1e4, 2], [1e4, 2.001]),
    "overflow in the result too": (lambda xp, x: xp.exp(x) * 2, [1e4], [np.inf], [5]),
    "an addend absorbed": (lambda xp, x: (x + 1e8) - 1e8, [1e-30], [1e-30], [1e3]),
    "constants folded": (lambda xp, x: (x + 0.1) + 0.2, [-0.06759653], [0.23240349], [0.232404]),
    "an exponent that rounds to -1": (lambda xp, x: (y := xp.elu(x)) ** y, [-20, -2], [-1, np.nan], [-1, -1]),
    "round constants": (lambda xp, x: (x + 1) + 0.5, [2], [3.5], [3.5000002]),
    "an open value's class": (lambda xp, x: xp.isnan(xp.digamma(x)).astype("float32"), [0, 1], [1, 0], [1, 1]),
    "an open integer": (lambda xp, x: (x.astype("int32") > 2147483600).astype("float32"), [1e30, 1], [1, 0], [1, 1]),
    "an open integer power": (lambda xp, x: (2 ** x.astype("int32") == 1).astype("float32"), [64, 3], [1, 0], [1, 1]),
    "a zero over an open value": (lambda xp, x: 0 / (x - whole_power(x)), [3e38, 1.5], [-0.0, 0], [-0.0, -0.0]),
    "many zeros of either sign": (lambda xp, x: xp.top_k(x, 999)[0], [-0.0, 0] * 500, [0] * 999, [0] * 998 + [1]),
    "a product left unflushed": (lambda xp, x: x[::2] / 8 + x[1::2] / 8, [-2e-38, 2e-38, 0, 0], [-0.0, 0], [0, -0.0]),
    "a pole at a flushed sum": (
        lambda xp, x: xp.rsqrt(x[1::2] + x[::2] * -0.5),
        [2e-38, 0, 0, 0],
        [-np.inf, np.inf],
        [-np.inf] * 2,
    ),
}


@pytest.mark.parametrize(("function", "x", "honest", "wrong"), RESULTS.values(), ids=RESULTS)
def test_a_rewritten_result(function, x, honest, wrong):
    arguments, recorder = Arguments.of([np.float32(x)], {}), DifferentiatingRecorder()
    oracle = DerivedOracle(
        recorder.record(recorder.native(function), arguments), arguments.arrays, np.random.default_rng(0)
    )
    with np.errstate(all="ignore"):
        verdicts = [oracle.compare({"result": np.float32(got)}, {})[0].wrong.any() for got in (honest, wrong)]
    assert verdicts == [False, True]


@pytest.mark.parametrize(
    ("function", "is_wrong"),
    [(lambda xp, x: xp.sqrt(xp.reciprocal(x)), False), (lambda xp, x: xp.where(x > 1, xp.sqrt(x), 0), True)],
    ids=["a pole", "an unselected branch"],
)
def test_a_gradient_of_nan_is_wrong_only_where_there_is_a_derivative(function, is_wrong):
    arguments, recorder = Arguments.of([np.float32([0]), np.float32([1])], {}), DifferentiatingRecorder()
    native = recorder.native(function)
    program = recorder.record(lambda x, g: recorder.vjp(lambda xs: [native(*xs)], [x], [g])[0], arguments)
    oracle = DerivedOracle(program, arguments.arrays, np.random.default_rng(0), gradient=True)
    with np.errstate(all="ignore"):
        (comparison,) = oracle.compare({"result": np.float32([np.nan])}, {"result": np.float32([0])})
    assert comparison.wrong.any() == is_wrong
