"""Kernels, refs, wrapped calls and a library's solves are imported, and a parameter that is unknown makes a gap."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu
from jax.extend.core import Primitive
from jax.interpreters import mlir

import jitconform as jc
from jitconform.backends.jax.importing.primitives import PRIMITIVES
from jitconform.checks import pieces

_spoiled = Primitive("spoiled")
_spoiled.def_impl(lambda x: x * 1)
_spoiled.def_abstract_eval(lambda x: x)
mlir.register_lowering(_spoiled, mlir.lower_fun(lambda x: x * 1.001, multiple_results=False))
spoiled = _spoiled.bind
"""As it is written it changes nothing. Compiled, it is off by a thousandth."""


def data(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def assert_imported(function, *args, **options):
    results = jc.assert_conforms(jax=function, args=args, strict=True, **options).results
    assert {(result.outcome, result.borrowed) for result in results} == {("conforms", ())}
    return results


def assert_caught(function, *args):
    (result,) = jc.check(jax=function, args=args, checks="values").results
    assert (result.outcome, result.borrowed) == ("diverges", ())
    return result


def only_in_pieces(monkeypatch):
    """The whole program is then never looked at, so only cuts that work can give a verdict."""
    real = pieces.judge_pieces
    monkeypatch.setattr(pieces, "are_needed", lambda trial: True)
    monkeypatch.setattr(pieces, "judge_pieces", lambda *args: real(*args) or pytest.fail("it was not judged in pieces"))


def kernel_call(kernel, like, **options):
    return pl.pallas_call(kernel, jax.ShapeDtypeStruct(like.shape, like.dtype), interpret=True, **options)


reciprocal = getattr(pltpu, "reciprocal", None) or pl.reciprocal
A, B = data(8, 12), data(12, 8)


def tiled_matmul(a, b, spoil=lambda x: x):
    def kernel(a, b, out, total):
        @pl.when(pl.program_id(2) == 0)
        def start():
            total[...] = jnp.zeros_like(total)

        total[...] += spoil(a[...] @ b[...])

        @pl.when(pl.program_id(2) == pl.num_programs(2) - 1)
        def finish():
            out[...] = jnp.tanh(total[...] / 4)

    return kernel_call(
        kernel,
        data(len(a), b.shape[1]),
        grid=(len(a) // 4, b.shape[1] // 4, len(b) // 4),
        in_specs=[pl.BlockSpec((4, 4), lambda i, j, k: (i, k)), pl.BlockSpec((4, 4), lambda i, j, k: (k, j))],
        out_specs=pl.BlockSpec((4, 4), lambda i, j, k: (i, j)),
        scratch_shapes=[pltpu.VMEM((4, 4), a.dtype)],
    )(a, b)


def running_softmax(a, b, spoil=lambda x: x):
    """A loop over dynamic slices, in a last block that sticks out."""

    def kernel(a, b, out):
        def turn(n, loop):
            scores = a[...] @ b[:, pl.ds(pl.multiple_of(4 * n, 4), 4)]
            top = jnp.maximum(loop[0], scores.max(1))
            return top, loop[1] * jnp.exp(loop[0] - top) + spoil(jnp.exp(scores - top[:, None])).sum(1)

        top, total = lax.fori_loop(0, 2, turn, (jnp.full(3, -1e30), jnp.zeros(3)))
        out[...] = top - jnp.log(reciprocal(total))

    specs = {"in_specs": [pl.BlockSpec((3, 12), lambda i: (i, 0)), pl.BlockSpec()]}
    return kernel_call(kernel, a[:, 0], grid=(3,), out_specs=pl.BlockSpec((3,), lambda i: i), **specs)(a, b)


def chosen_rows(a, b, spoil=lambda x: x):
    """Scalars choose the blocks, an operand gives the grid's size, and the result starts as a copy of `a`."""

    def kernel(rows, a, b, out):
        def doubled(own):
            own[...] = b[...] * 2
            return own[...]

        out[...] = spoil(a[...] + pl.run_scoped(doubled, pltpu.VMEM((12,), a.dtype)))

    row, first = pl.BlockSpec((None, 12), lambda i, rows: (rows[i], 0)), pl.BlockSpec((None, 12), lambda i, _: (i, 0))
    grid = pltpu.PrefetchScalarGridSpec(1, ((a[0, 0] < 99) + 2,), [row, first], row)
    return kernel_call(kernel, a, grid_spec=grid, input_output_aliases={1: 0})(np.int32([5, 0, 2, 7]), a, b.T)


def masked(a, b, spoil=lambda x: x):
    """Overlapping blocks with padding, under `vmap`."""

    def kernel(x, out):
        inside = jnp.arange(6) + 4 * pl.program_id(0) - 1
        halo = jnp.where((inside >= 0) & (inside < 12), x[...], 0)
        out[...] = halo[1:-1]
        pltpu.store(out, spoil(halo[:-2] + halo[2:]), mask=jnp.arange(4) > 0)

    halos = pl.BlockSpec((pl.Element(6, (1, 1)),), lambda i: 4 * i)
    return jax.vmap(kernel_call(kernel, a[0], grid=(3,), in_specs=[halos], out_specs=pl.BlockSpec((4,), lambda i: i)))(
        a
    )


def through_refs(a, b, spoil=lambda x: x):
    if not hasattr(jax.vjp(abs, 1.0)[1], "with_refs"):
        pytest.skip("this JAX has no with_refs")
    y, pullback = jax.vjp(lambda a: lax.map(lambda row: jnp.sin(row @ b), a[np.int32([0, 2, 2])]), a)
    gradient = jax.new_ref(a)
    pullback.with_refs(gradient)(spoil(y))
    return jax.freeze(gradient)


def composite(a, b, spoil=lambda x: x):
    return lax.composite(lambda a, b, scale: spoil(jnp.sin(a @ b) @ a * scale), "my.product")(a, b, scale=2)


def custom_vmap(a, b, spoil=lambda x: x):
    product = jax.custom_batching.custom_vmap(lambda a: spoil(jnp.sin(a @ b) @ b.T))
    product.def_vmap(lambda size, batched, a: (product(a), True))
    return product(a) + jax.vmap(product)(a)


def solved(name, a, b, spoil=lambda x: x):
    lineax = pytest.importorskip("lineax")
    solver = getattr(lineax, name)(**({"rtol": 1e-5, "atol": 1e-5} if name in ("CG", "GMRES") else {}))
    matrix, b = a[:2] @ a[:2].T / 8 + jnp.eye(2), b[:, :2]
    operator = lineax.FunctionLinearOperator(lambda x: spoil(matrix @ x), b[0], lineax.positive_semidefinite_tag)
    return lineax.linear_solve(operator, b[0], solver).value


FUNCTIONS = [tiled_matmul, running_softmax, chosen_rows, masked, through_refs, composite, custom_vmap]


@pytest.mark.parametrize("function", FUNCTIONS)
def test_it_conforms_with_nothing_borrowed_and_a_fault_inside_is_caught(function, monkeypatch):
    assert_imported(function, A, B, checks="values")
    only_in_pieces(monkeypatch)
    assert_imported(function, A, B, checks="values")
    assert_caught(partial(function, spoil=spoiled), A, B)


@pytest.mark.parametrize("name", ["LU", "Cholesky", "QR", "CG", "GMRES"])
def test_a_solve_of_lineax_is_imported(name):
    assert_imported(partial(solved, name), A, B, checks="gradients" if name == "Cholesky" else "values")


def test_a_fault_inside_an_iterative_solve_is_caught():
    assert_caught(partial(solved, "CG", spoil=spoiled), A, B)


def test_a_scan_writes_to_the_rows_of_a_ref():
    def scaled(x):
        def turn(factor, row):
            row[...] *= factor
            return factor + 1, None

        lax.scan(turn, 1.0, ref := jax.new_ref(x))
        return ref[...]

    assert_imported(scaled, A, checks="values")


def test_the_gradient_of_a_kernel_is_imported():
    @jax.custom_vjp
    def layer(a, b):
        return tiled_matmul(a, b)

    def backward(saved, g):
        g = kernel_call(lambda g, y, out: out.__setitem__(..., g[...] * (1 - y[...] ** 2) / 4), g)(g, saved[2])
        return g @ saved[1].T, saved[0].T @ g

    layer.defvjp(lambda a, b: (y := layer(a, b), (a, b, y)), backward)
    assert_imported(layer, A, B, checks="gradients")


def test_a_kernel_with_an_op_that_cannot_run_alone_is_borrowed_whole():
    def kernel(x, out):
        out[...] = x.bitcast(jnp.int32)[...].astype(jnp.float32)

    (result,) = jc.check(jax=kernel_call(kernel, A), args=(A,), checks="values").results
    assert (result.outcome, result.borrowed) == ("conforms", ("pallas_call",))


@pytest.mark.parametrize(
    ("params", "borrowed"),
    [
        ({}, ()),
        ({"accuracy": lax.AccuracyMode.HIGHEST}, ()),
        ({"accuracy": lax.Tolerance(rtol=0.1)}, ("scaled",)),
        ({"times": 3}, ("scaled",)),
    ],
)
def test_a_parameter_that_no_mapping_names_makes_a_gap(monkeypatch, params, borrowed):
    def scaled(x, times=2, accuracy=None):
        return x * times

    primitive = Primitive("scaled")
    primitive.def_impl(scaled)
    primitive.def_abstract_eval(lambda x, **_: x)
    mlir.register_lowering(primitive, mlir.lower_fun(scaled, multiple_results=False))
    monkeypatch.setitem(PRIMITIVES, "scaled", lambda xp, x, **swallowed: x * 2)
    (result,) = jc.check(jax=partial(primitive.bind, **params), args=(A,), checks="values").results
    assert (result.outcome, result.borrowed) == ("conforms", borrowed)


def test_an_unstable_sort_borrows_only_the_order_of_its_ties():
    tied, unstable = np.round(data(200)), partial(jnp.argsort, stable=False)
    assert_imported(unstable, data(200), checks="values")
    (result,) = jc.assert_conforms(jax=unstable, args=(tied,), checks="values", strict=True).results
    assert (result.borrowed, result.unjudged) == (("sort",), 0)
    assert not jc.check(jax=lambda x: unstable(x - 9e3 * (spoiled(x) - x)), args=(tied,), checks="values")
