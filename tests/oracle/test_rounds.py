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
