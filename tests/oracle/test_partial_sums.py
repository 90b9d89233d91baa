"""A sum is rounded at the size of its partial sums, which may be far above its result."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jitconform as jc
from jitconform.model.arguments import Arguments
from jitconform.ops import CATALOGUE, calculus, partial_sums
from jitconform.oracle import arithmetic
from jitconform.oracle.derived import DerivedOracle
from jitconform.oracle.evaluation import Evaluation
from jitconform.program.recorder import record

HALF = partial_sums.Prefix(0.5, in_order=True)
N = 1024
TIME = np.arange(N)
HALVES = np.where(TIME < N // 2, 1, -1).astype(np.float32)
SHAPES = {
    "halves": HALVES,
    "wave": np.cos(2 * np.pi * 4 * TIME / N).astype(np.float32),
    "equal": None,
    "peaks": np.array([1100, *np.ones(N - 2) * (-1.0) ** TIME[2:], -1100], np.float32),
}
ROWS, IDS = 64, np.repeat(np.arange(64, dtype=np.int32), N)
ONES = np.ones(N, np.float32)
ROW_SUMS = {
    "matmul": lambda xp, x: x @ ONES,
    "transposed_matmul": lambda xp, x: xp.matmul(x.mT, ONES[:, None], transpose_a=True),
    "einsum": lambda xp, x: xp.einsum([xp.reshape(x, (ROWS, 16, -1)), ONES.reshape(16, -1)], "bhd,hd->b"),
    "convolution": lambda xp, x: xp.conv1d(x[..., None], ONES[:, None, None], padding="VALID"),
    "sum": lambda xp, x: xp.sum(x, 1),
    "mean": lambda xp, x: xp.mean(x, 1) * N,
    "cumulative_sum": lambda xp, x: xp.cumulative_sum(x, 1)[:, -1],
    "reversed_cumulative_sum": lambda xp, x: xp.cumulative_sum(xp.flip(x, 1), 1, reverse=True)[:, 0],
    "sum_pool": lambda xp, x: xp.sum_pool(x[:, None, :, None], size=(1, N)),
    "segment_sum": lambda xp, x: xp.segment_sum(xp.reshape(x, (-1,)), IDS, ROWS),
    "index_add": lambda xp, x: xp.index_add(np.zeros(ROWS, np.float32), IDS, xp.reshape(x, (-1,))),
    "scatter_nd": lambda xp, x: xp.scatter_nd(xp.reshape(x, (-1,)), IDS[:, None], (ROWS,)),
}


def wrong_sums(name, x, shift=0.0):
    """Judge the sums of the rows of `x`, added in order in float32."""
    program = record(lambda xp, x: xp.reshape(ROW_SUMS[name](xp, x), (-1,)), Arguments.of([x], {}), for_oracle=True)
    in_order = np.cumsum(x, 1)[:, -1] + np.float32(shift)
    (c,) = DerivedOracle(program, [x], np.random.default_rng(0)).compare({"result": in_order}, {})
    return c.wrong


def terms(shape, rows=ROWS):
    x = np.random.default_rng(0).uniform(0.4, 0.6, (rows, N)).astype(np.float32)
    x[:, -1] = x[:, 0]
    return np.repeat(x[:, :1], N, 1) if shape == "equal" else x * SHAPES[shape]


@pytest.mark.parametrize(("shape", "shift"), [("halves", 0.01), ("equal", 0.1)])
@pytest.mark.parametrize("name", ROW_SUMS)
def test_a_sum_in_order_passes_only_because_its_partial_sums_are_measured(name, shape, shift, monkeypatch):
    assert not wrong_sums(name, terms(shape)).any()
    assert wrong_sums(name, terms(shape), shift).all()
    monkeypatch.setattr(arithmetic, "measured", lambda *_: (0.0, 0.0))
    # The budget of `scatter_nd` counts the terms of all rows, which is enough for equal ones.
    assert wrong_sums(name, terms(shape)).any() or (name, shape) == ("scatter_nd", "equal")


@pytest.mark.parametrize("shape", SHAPES)
def test_no_row_among_many_is_a_false_alarm(shape):
    assert not wrong_sums("matmul", terms(shape, rows=2000)).any()


@pytest.mark.parametrize("seed", [2, 4, 14])
@pytest.mark.parametrize(("shift", "is_wrong"), [(0, False), (0.1, True)])
def test_a_product_may_round_its_small_terms_at_the_size_of_large_ones_that_cancel(shift, is_wrong, seed):
    """At these seeds, some row is outside the budget of a sum whose partial sums are not measured."""
    rng = np.random.default_rng(seed)
    a, b = rng.normal(size=(500, 4000)).astype(np.float32), np.ones((4000, 1), np.float32)
    a[:, 0], a[:, -1] = 1100, -1100
    in_turn = np.cumsum(a, 1)[:, -1:] + np.float32(shift)
    program = record(lambda xp, a, b: xp.matmul(a, b), Arguments.of([a, b], {}), for_oracle=True)
    (c,) = DerivedOracle(program, [a, b], rng).compare({"result": in_turn}, {})
    assert c.wrong.all() if is_wrong else not c.wrong.any()


def test_terms_that_do_not_stray_get_no_wider_budget():
    """The same terms as "halves", but with alternating signs, are held to a smaller error."""
    alternating = np.abs(terms("halves")) * ((-1.0) ** TIME).astype(np.float32)
    assert wrong_sums("sum", alternating, shift=2e-4).all()


def test_a_long_run_of_equal_terms_is_not_taken_for_a_gross_fault():
    x, ids = np.full(100_000, 0.1, np.float32), np.zeros(100_000, np.int32)
    (result,) = jc.check(jax=lambda x: jax.ops.segment_sum(x, ids, 1), args=(x,), checks="values").results
    assert result.outcome == "conforms" and result.resolution > 1e-4


def test_equal_terms_that_add_exactly_get_no_wider_budget():
    assert wrong_sums("sum", np.ones((ROWS, N), np.float32), shift=0.01).all()


@pytest.mark.parametrize(("divisor", "outcome"), [(225, "conforms"), (225.001, "diverges")])
def test_a_port_may_divide_where_its_original_has_a_box_filter(divisor, outcome):
    box = np.full(225, 1 / 225, np.float32)
    x = np.random.default_rng(0).uniform(100, 200, (4, 225)).astype(np.float32)
    (result,) = jc.check(
        jax=lambda x: x.sum(-1) / divisor, original=lambda x: x @ box, args=(x,), checks="values"
    ).results
    assert result.outcome == outcome


@pytest.mark.parametrize("dtype", ["bfloat16", "float64", "complex64"])
@pytest.mark.parametrize("name", [name for name, op in CATALOGUE.items() if op.partial_sum])
def test_measuring_never_narrows_a_budget_on_any_of_an_ops_samples(name, dtype):
    for sample in CATALOGUE[name].samples:
        drawn = Arguments.of(sample.operands, {}).draw(np.dtype(dtype), 0)
        program = record(
            lambda xp, *operands, o=sample.options: getattr(xp, name)(*operands, **o), drawn, for_oracle=True
        )
        with np.errstate(all="ignore"):
            run = Evaluation(program, drawn.arrays, arithmetic.Arithmetic(), np.random.default_rng(0))
            applied, right = run.applied(program.outputs[0]), run.outputs["result"]
            plain, measured = (
                applied.budget(right, arithmetic.Arithmetic(measures_partial_sums=m)) for m in (False, True)
            )
        assert measured.shape == right.shape and (measured >= plain).all()


def test_the_first_rows_are_counted_for_each_id():
    ids, rows = np.array([7, 2, 7, 7, 2, 7]), np.arange(1.0, 13).reshape(6, 2)
    np.testing.assert_array_equal(HALF.of_each(rows, ids), rows * np.c_[[1, 1, 1, 0, 0, 0]])


@pytest.mark.parametrize("axis", [1, -2])
def test_the_gradient_of_take_has_partial_sums_along_its_axis(axis):
    (op,) = (op for op in calculus.OPS if op.name == "scatter_add")
    g, indices = np.arange(1.0, 5).reshape(1, 2, 2, 1) * np.ones((3, 1, 1, 5)), np.array([[1, 0], [1, 0]])
    np.testing.assert_array_equal(op.partial_sum(HALF, g, indices, (3, 2, 5), axis), np.tile([[2], [1]], (3, 1, 5)))


@pytest.mark.parametrize("rows", [2, 60])
def test_an_edge_filter_and_its_gradients_conform_on_a_bright_image(rows):
    rng = np.random.default_rng(0)
    image = rng.uniform(0.4, 0.6, (rows, 20, 20, 3)).astype(np.float32)
    kernel = (HALVES[::64, None, None, None] * rng.uniform(0.9, 1.1, (16, 16, 3, 16))).astype(np.float32)

    def edges(image, kernel):
        return jax.lax.conv(jnp.moveaxis(image, 3, 1), jnp.transpose(kernel, (3, 2, 0, 1)), (1, 1), "VALID")

    assert jc.check(jax=edges, args=(image, kernel), checks=("values", "gradients")).ok
