"""Large arrays are judged a block at a time, and each of their elements can still fail."""

import inspect
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tensorflow as tf

import jitconform as jc
from jitconform import backends
from jitconform.checks import tracing
from jitconform.model.arguments import Arguments
from jitconform.oracle import blocks
from jitconform.oracle.arithmetic import Arithmetic
from jitconform.oracle.band import Band
from jitconform.oracle.comparison import Comparison
from jitconform.oracle.evaluation import Evaluation
from jitconform.oracle.pieces import large, two_runs
from jitconform.oracle.pieces.narrowing import narrowed
from jitconform.program.recorder import record

SHAPE = 400, 331
"""Large, and no whole number of blocks."""
RNG = np.random.default_rng(0)
WEIGHTS = RNG.normal(size=SHAPE).astype(np.float32) / 20
ROWS = RNG.normal(size=(8, SHAPE[0])).astype(np.float32)


def values():
    return {"jax": lambda x: jnp.tanh(x * x + 1) * 3 + jnp.exp(x) / 2 - x, "args": (WEIGHTS,), "checks": "values"}


def gradient():
    return {"jax": jax.grad(lambda w, x: jnp.tanh(x @ w).sum()), "args": (WEIGHTS, ROWS), "checks": "values"}


def adam_step():
    weights, mean, square, count = tf.Variable(WEIGHTS), *(tf.Variable(x) for x in (0 * WEIGHTS, 0 * WEIGHTS, 1.0))

    def step(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.tanh(x @ weights))
        slope = tape.gradient(loss, weights)
        mean.assign_add((slope - mean) * 0.1)
        square.assign_add((tf.square(slope) - square) * 0.001)
        rate = 0.01 * tf.sqrt(1 - 0.999**count) / (1 - 0.9**count)
        weights.assign_sub(rate * mean / (tf.sqrt(square) + 1e-7))
        return loss

    return {"tf": step, "args": (ROWS,), "checks": "values"}


def spoiled(array, position, factor):
    if array.shape != SHAPE:
        return array
    array = array.copy()
    array.flat[position] *= factor
    return array


def spoil(monkeypatch, framework, position, factor, *, in_both_compiles):
    """Spoil one element of each large result, or of the variable that holds the weights."""
    driver = backends.driver_class(framework)

    def spoiling(honest):
        def run(self, call, *rest, **options):
            made = honest(self, call, *rest, **options)
            if not call.native:
                return made
            if framework == "tf":
                weights = inspect.getclosurevars(call.function).nonlocals["weights"]
                weights.assign(spoiled(weights.numpy(), position, factor))
            return replace(made, arrays={path: spoiled(x, position, factor) for path, x in made.arrays.items()})

        return run

    for name in ("compiled", "compiled_with_cuts")[: 1 + in_both_compiles]:
        monkeypatch.setattr(driver, name, spoiling(getattr(driver, name)))


@pytest.fixture(autouse=True)
def always_in_pieces(monkeypatch):
    monkeypatch.setattr("jitconform.checks.pieces.are_needed", lambda trial: True)


@pytest.mark.parametrize("options", [gradient, adam_step])
def test_blocks_give_the_figures_of_whole_arrays_without_holding_any(options, monkeypatch):
    monkeypatch.setattr(blocks.BandInBlocks, "_whole", None)
    (in_blocks,) = jc.check(**options()).results
    assert in_blocks.outcome == "conforms" and not in_blocks.caveats and in_blocks.resolution < 1e-4
    monkeypatch.setattr(large, "among", lambda results: {})
    (whole,) = jc.check(**options()).results
    assert (in_blocks.elements, in_blocks.accuracy) == (whole.elements, whole.accuracy)
    assert in_blocks.resolution == pytest.approx(whole.resolution, rel=0.1)


@pytest.mark.parametrize(
    ("options", "position", "factor", "in_both_compiles"),
    [
        (values, -1, 1.001, True),
        (gradient, 0, 1.001, True),
        (gradient, blocks.BLOCK, np.nan, True),
        (gradient, 7, 1.001, False),
        (adam_step, -1, 1.001, True),
    ],
)
def test_one_spoiled_element_fails(options, position, factor, in_both_compiles, monkeypatch):
    options = options()
    spoil(monkeypatch, "tf" if "tf" in options else "jax", position, factor, in_both_compiles=in_both_compiles)
    (result,) = jc.check(**options).results
    assert result.outcome == "diverges"
    assert result.worst.index == np.unravel_index(position % WEIGHTS.size, SHAPE)


def test_a_huge_result_that_its_second_compile_does_not_explain_has_no_verdict(monkeypatch):
    monkeypatch.setattr("jitconform.checks.pieces._MOST_AS_A_WHOLE", 0)
    monkeypatch.setattr("jitconform.checks.pieces._MOST_KEPT", 0)
    spoil(monkeypatch, "jax", 7, 1.001, in_both_compiles=False)
    (result,) = jc.check(**gradient()).results
    assert result.outcome == "inconclusive" and any("too large" in gap.why for gap in result.gaps)


@pytest.mark.parametrize(
    ("changed", "outcome", "noted"), [(0, "conforms", 0), (3, "conforms", 3), (9000, "diverges", 0)]
)
def test_a_huge_trace_that_is_not_its_eager_call_is_never_passed_in_silence(changed, outcome, noted, monkeypatch):
    monkeypatch.setattr(tracing, "_HUGE", 0)
    factors = np.where(np.arange(WEIGHTS.size) < changed, 1.01, 1).astype(np.float32).reshape(SHAPE)
    result = jc.check(
        tf=lambda x: tf.exp(x) * (1.0 if tf.executing_eagerly() else factors), args=(WEIGHTS,), checks="values"
    ).results[0]
    assert (result.outcome, sum(gap.values for gap in result.gaps)) == (outcome, noted)
    assert result.ok or result.blame == "tracing"


@pytest.mark.parametrize("count", [1, 4, 40, 1000])
@pytest.mark.parametrize("weights", [(9, 5), (1, 9, 5), (2, 9, 5)])
def test_a_narrowed_piece_computes_the_same_elements(weights, count):
    def piece(xp, a, b, bias):
        product = xp.matmul(xp.tanh(a), b, transpose_a=True, transpose_b=True) + bias
        moved = xp.permute_dims(product, (2, 0, 1)) * xp.broadcast_to(xp.sum(a, axis=1), (9, 2, 70))
        return xp.reshape(moved - xp.cumulative_sum(xp.sum(b) * xp.ones_like(moved), axis=0) / 2, (-1, 7))

    arrays = [RNG.normal(size=shape).astype(np.float32) for shape in ((2, 5, 70), weights, (1, 9))]
    program, positions = record(piece, Arguments.of(arrays, {}), for_oracle=True), RNG.permutation(1260)[:count]
    whole, some = (
        Evaluation(*each, Arithmetic(), RNG).outputs["result"]
        for each in ((program, arrays), narrowed(program, arrays, positions))
    )
    np.testing.assert_allclose(some, whole.flat[positions], rtol=1e-12)


@pytest.mark.parametrize(
    ("spoil", "passes"),
    [
        (lambda step: step, True),
        (lambda step: step * 1.01, False),
        (lambda step: np.where(np.arange(step.size) == 5, 20, step), False),
        (lambda step: np.where(np.arange(step.size) < 800, -step, step), False),
        (lambda step: np.where(np.arange(step.size) == 5, np.nan, step), False),
    ],
    ids=["honest", "all slightly", "one far", "too many signs", "NaN"],
)
def test_two_steps_that_flip_other_signs_err_alike_unless_one_is_spoiled(spoil, passes):
    rng = np.random.default_rng(1)
    slope = rng.normal(size=10_000)
    # As Adam's first step does, each moves by the sign of a gradient that is 3% off.
    second, real = (
        (np.sign(slope + 0.03 * rng.normal(size=slope.size)) + 1e-6 * rng.normal(size=slope.size)).astype(np.float32)
        for _ in range(2)
    )
    last = Comparison.of("", Band(second.astype(float), second.dtype, 1e-6), second, None)
    found = two_runs.held_to_the_second(last, spoil(real).astype(np.float32), np.sign(slope), is_as_near=False)
    assert bool(found) == passes
    assert not found or (0 < found.unjudged.mean() < 0.03 and last.resolution < found.resolution < 1e-5)


@pytest.mark.parametrize(("dtype", "largest"), [("int8", 127), ("int32", 127), ("int32", 2**20), ("int64", 2**40)])
def test_a_large_product_of_integers_wraps_as_numpys_does(dtype, largest):
    a, b = RNG.integers(-largest, largest, (2, 40, 40), dtype)
    program = record(lambda xp, a, b: xp.matmul(a, b), Arguments.of([a, b], {}), for_oracle=True)
    np.testing.assert_array_equal(Evaluation(program, [a, b], Arithmetic(), RNG).outputs["result"], a @ b, strict=True)
