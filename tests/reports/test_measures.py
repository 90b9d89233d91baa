"""Digests, errors and timings, of cells that really run."""

from bisect import bisect
from math import log2

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest

import jitconform as jc
from jitconform import checks
from jitconform.api.building import build
from jitconform.model.faults import PROFILE_EDGES
from jitconform.oracle.band import Band
from jitconform.oracle.comparison import Comparison
from jitconform.oracle.measures import digest
from jitconform.oracle.verdict import Demands, verdict

X = np.array([-300, -1.5, 0.3, 1.5, 1.75, np.nan], np.float32)


def judged(got, right=X, budget=1e-4):
    band = Band(right.astype(np.float64), right.dtype, budget)
    with np.errstate(all="ignore"):
        return verdict([Comparison.of("result", band, got, None).excusing_underflow()], {"x": right}, "op", Demands())


def nudged(ulps):
    return (X.view(np.int32) + np.array(ulps, np.int32)).view(np.float32)


def bin_of(x):
    """As the manual defines it."""
    outward = bisect(PROFILE_EDGES, log2(abs(x)))
    return len(PROFILE_EDGES) + (1 + outward if x > 0 else -outward)


def test_a_passing_cell_has_its_worst_error_and_the_input():
    result = judged(nudged([1, 0, 2, 7, 0, 0]))
    assert (result.outcome, result.accuracy.ulp, result.accuracy.mean_ulp) == ("conforms", 7, 2)
    assert (result.accuracy.at.inputs, result.accuracy.at.index) == (("x = 1.5",), (3,))


def test_the_profile_has_the_largest_error_of_each_bin():
    profile = judged(nudged([1, 0, 2, 7, 3, 0])).accuracy.profile
    found = {position: ulps for position, ulps in enumerate(profile) if ulps is not None}
    assert (len(profile), found) == (56, {bin_of(-300): 1, bin_of(-1.5): 0, bin_of(0.3): 2, bin_of(1.5): 7})


def test_a_wrong_element_counts_and_an_excused_one_does_not():
    assert judged(nudged([0, 0, 0, 90, 0, 0]), budget=1e-6).accuracy.ulp == 90
    right = np.array([1, 1e-40, -1e-40, 2e-40], np.float32)
    flushed = judged(np.array([1, 0, -0.0, 0], np.float32), right, budget=0.0)
    assert (flushed.outcome, flushed.accuracy.ulp, flushed.accuracy.at) == ("differs", 0, None)
    assert (flushed.latitude.count, [each.index for each in flushed.latitude.examples]) == (3, [(1,), (2,)])
    assert judged(np.array([1, 0, -1e-40, 0], np.float32), right, budget=0.0).latitude.digest != flushed.latitude.digest


@pytest.mark.parametrize("right", [np.float32(2), np.zeros((0, 3), np.float32), np.array([1j], np.complex64)])
def test_scalars_empty_arrays_and_complex_numbers_are_measured(right):
    right = np.asarray(right)
    band = Band(right.astype(np.result_type(right, np.float64)), right.dtype, 1e-3)
    result = verdict(
        [Comparison.of("result", band, np.asarray(right * np.float32(1 + 2**-22)), None)], {"x": right}, "op", Demands()
    )
    assert (result.accuracy and result.accuracy.ulp) == (2 if right.size else None)


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float32, np.complex128])
def test_a_digest_sees_every_bit_but_a_nans(dtype):
    def of(*values):
        return digest([np.array(values).astype(dtype)])

    assert of(np.nan, 0.0) == of(-np.nan, 0.0) != of(np.nan, -0.0)


def test_a_digest_sees_shape_and_dtype_and_not_layout():
    square = np.arange(4, dtype=np.int32).reshape(2, 2)
    assert len({digest([a]) for a in (square, square.T, square.ravel(), square.view(np.uint32))}) == 4
    assert digest([square]) == digest([np.asfortranarray(square)])


def ran(function=None, seed=0, **options):
    options = {"args": (jc.floats(8),), "dtypes": "float32", "checks": "values"} | options
    (cell,) = build(function, options | ({"frameworks": "jax"} if function else {})).cells(("cpu",))
    return checks.run(cell, seed)


def test_a_cell_repeats_all_but_its_timings():
    first, second, reseeded = (ran(lambda xp, x: xp.exp(x), seed) for seed in (0, 0, 1))
    assert first == second and first.input_digest != reseeded.input_digest
    assert 0 < first.timings.compile < first.timings.total


def test_only_an_elementwise_function_has_a_profile():
    assert ran(lambda xp, x: xp.exp(x) * x).accuracy.profile
    softmax = ran(lambda xp, x: xp.exp(x) / xp.sum(xp.exp(x))).accuracy
    assert softmax.ulp and not softmax.profile


def test_the_directions_of_a_gradient_are_among_its_inputs():
    digests = {ran(lambda xp, x: x * x, seed, args=(X[:5],), checks="gradients").input_digest for seed in (0, 1)}
    assert len(digests) == 2


def test_a_variable_is_among_the_inputs():
    def scaling_by(factor):
        weight = jax.new_ref(jnp.float32(factor))
        return ran(jax=lambda x: x * weight[...]).input_digest

    assert scaling_by(2) == scaling_by(2) != scaling_by(3)
