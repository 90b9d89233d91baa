"""The oracle's rounds of runs with noise end early only for an error that no later round could clear."""

import numpy as np
from ml_dtypes import bfloat16

from jitconform.model.arguments import Arguments
from jitconform.oracle.derived import DerivedOracle
from jitconform.program.recorder import record

SUBNORMAL, ORDINARY = 2000, 600


def two_sorts(*values):
    return np.repeat(np.array(values, bfloat16), [SUBNORMAL, ORDINARY])


def wrong_among(subnormal_result, seed=0):
    """The ordinary values are each 1 ULP off, and the first round's noise misses that for a few at some seeds."""
    arrays = [two_sorts(1e-39, 4.90625), two_sorts(1.3e38, 1)]
    got = {"result": two_sorts(subnormal_result, 4.9375)}
    program = record(lambda xp, x, by: xp.where(by > 1, x * by, xp.exp(xp.log(x))), Arguments.of(arrays, {}))
    with np.errstate(all="ignore"):
        return DerivedOracle(program, arrays, np.random.default_rng(seed)).compare(got, got)[0].wrong


def test_gross_errors_that_are_excused_do_not_cut_the_rounds_short_for_the_others():
    assert not any(wrong_among(subnormal_result=0, seed=seed).any() for seed in range(10, 16))
    assert wrong_among(subnormal_result=1)[:SUBNORMAL].all()


def wrong_remainder(first, seed):
    """The first power and the first square round to the same float32, so a correct run has no remainder there."""

    def capped_remainder(xp, a, b):
        return xp.minimum(xp.remainder(a**a, xp.square(b)), 10.0)

    arrays = [np.float32([23.34429, 3]), np.float32([9.324015e15, 2])]
    got = {"result": np.float32([first, 3])}
    program = record(capped_remainder, Arguments.of(arrays, {}))
    return DerivedOracle(program, arrays, np.random.default_rng(seed)).compare(got, got)[0].wrong


def test_a_remainder_that_only_a_tie_makes_zero_is_not_taken_for_a_gross_fault():
    assert not any(wrong_remainder(0, seed).any() for seed in range(6))
    assert wrong_remainder(100, seed=0).tolist() == [True, False]
