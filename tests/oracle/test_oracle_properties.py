"""Seeded properties of the oracle. NumPy in the tested dtype stands in for an honest compiler."""

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jitconform as jc
from jitconform import checks
from jitconform.api.building import build
from jitconform.model import dtypes
from jitconform.model.arguments import Arguments
from jitconform.oracle.band import Band
from jitconform.oracle.derived import DerivedOracle
from jitconform.program.recorder import record

seeded = settings(max_examples=60, derandomize=True, deadline=None, database=None)
floats = st.sampled_from(dtypes.FLOATS).map(np.dtype)
seeds = st.integers(0, 2**16)

UNARY = ("exp", "log", "sqrt", "sin", "tanh", "floor", "square", "negative", "atan")
BINARY = ("add", "subtract", "multiply", "divide")
programs = st.lists(
    st.tuples(st.sampled_from(UNARY + BINARY), st.integers(0, 9), st.integers(0, 9)), min_size=1, max_size=6
)


@pytest.fixture(autouse=True)
def quiet_arithmetic():
    with np.errstate(all="ignore"):
        yield


def run(steps, xp, *values):
    for name, *picks in steps:
        operands = [values[-1], values[picks[1] % len(values)]][:: 1 if picks[0] % 2 else -1]
        values = (*values, getattr(xp, name)(*(operands if name in BINARY else values[-1:])))
    return values[-1]


def compare(steps, dtype, seed, spoil=lambda result: result):
    arguments = Arguments.of((jc.floats(64), jc.floats(64)), {}).draw(dtype, seed)
    program = record(lambda xp, *values: run(steps, xp, *values), arguments, for_oracle=True)
    got = spoil(run(steps, np, *arguments.arrays).copy())
    (comparison,) = DerivedOracle(program, arguments.arrays, np.random.default_rng(seed)).compare({"result": got}, {})
    return comparison


@seeded
@given(programs, floats, seeds)
def test_step_by_step_rounding_is_never_wrong(steps, dtype, seed):
    assert not compare(steps, dtype, seed).wrong.any()


@seeded
@given(programs, seeds)
def test_a_well_conditioned_element_that_is_far_off_is_always_wrong_and_alone(steps, seed):
    dtype = np.dtype(np.float32)
    honest = compare(steps, dtype, seed)
    sharp = ~honest.unjudged & (honest.band.budget < 1e-5 * np.abs(honest.band.right)) & (np.abs(honest.got) > 1e-30)
    sharp &= np.isfinite(honest.got)
    chosen = sharp & (np.cumsum(sharp) == 1)
    spoiled = compare(steps, dtype, seed, lambda result: np.where(chosen, result * np.float32(0.99), result))
    assert (spoiled.wrong == chosen).all()


@seeded
@given(floats, seeds, st.integers(0, 20))
def test_a_band_accepts_exactly_its_budget_in_ulp(dtype, seed, budget):
    right = jc.floats(32, low=1, high=1.5).sample(np.random.default_rng(seed), dtype)
    wide = dtypes.widen(right, extended=True)
    band = Band(wide, dtype, budget * dtypes.ulp(wide, dtype))
    for ulps in (budget, budget + 1):
        moved = (right.view(f"u{dtype.itemsize}") + ulps).view(dtype)
        assert (band.rejects(moved) == (ulps > budget)).all()


@seeded
@given(floats, seeds, st.floats(-100, 100), st.floats(1, 100))
def test_generators_repeat_and_keep_strictly_inside_their_bounds(dtype, seed, low, width):
    generator = jc.floats(200, low=low, high=low + width * max(1, abs(low) / 16))
    first, second = (generator.sample(np.random.default_rng(seed), dtype) for _ in range(2))
    assert first.dtype == dtype and first.tobytes() == second.tobytes()
    assert low < first.astype(float).min() and first.astype(float).max() < low + width * max(1, abs(low) / 16)


@settings(seeded, max_examples=15)
@given(programs, seeds)
def test_a_function_imported_from_its_trace_has_the_truth_of_the_one_that_is_recorded(steps, seed):
    options = {"args": (jc.floats(64), jc.floats(64)), "checks": "values", "dtypes": "float32", "seed": seed}
    (cell,) = build(None, {"jax": lambda x, y: run(steps, jnp, x, y), **options}).cells(("cpu",))
    imported = checks.prepare(cell, seed).subject.imported(()).outputs["result"]
    np.testing.assert_allclose(imported, compare(steps, np.dtype(np.float32), seed).band.right, 1e-12)
