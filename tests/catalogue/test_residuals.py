"""A decomposition may return any right factors, and no wrong ones."""

from contextlib import nullcontext

import numpy as np
import pytest

import jitconform as jc
from jitconform.api import catalogued
from jitconform.model import dtypes
from jitconform.model.depth import Depth
from jitconform.ops import CATALOGUE, matrices
from jitconform.ops.matrix_samples import general
from jitconform.oracle import residuals
from jitconform.program.recorder import record

FACTORED = [name for name, op in CATALOGUE.items() if op.factors]
RNG = np.random.default_rng


def broken(name, dtype, change):
    """The identities that fail when the reference's factors of the op's first sample go through `change`."""
    op = CATALOGUE[name]
    case = next(iter(catalogued.cases(op, Depth.SMOKE)))
    arguments = case.arguments.draw(np.dtype(dtype), 0)
    program = record(case.function, arguments, for_oracle=True)
    factors = change(*op.evaluate([dtypes.widen(a) for a in arguments.arrays], {}, np.dtype(dtype)))
    got = {
        path: part.astype(node.dtype) for (path, node), part in zip(program.named_outputs.items(), factors, strict=True)
    }
    comparisons = residuals.compare(program, arguments.arrays, got, {})
    assert not any(comparison.unjudged.any() for comparison in comparisons)
    return {comparison.path for comparison in comparisons if comparison.wrong.any()}


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize("name", FACTORED)
def test_right_factors_pass_and_one_wrong_element_of_any_does_not(name, dtype):
    assert not broken(name, dtype, lambda *factors: factors)
    for part in range(3 if name == "svd" else 2):

        def nudged(*factors, part=part):
            # In the stack's smallest matrix, where an absolute tolerance would miss it.
            factors = [factor.copy() for factor in factors]
            smallest = factors[part][2]
            error = 1000 * dtypes.eps(np.dtype(dtype)) * np.abs(smallest).max() if smallest.dtype.kind != "i" else 1
            smallest.flat[1] += error
            return factors

        assert broken(name, dtype, nudged)


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize("name", ["qr", "eigh", "svd", "eig", "tridiagonal"])
def test_other_signs_pass(name, dtype):
    def turned(*factors):
        others = CATALOGUE[name].factors.others(RNG(0), *factors)
        assert not all(map(np.allclose, factors, others))
        return others

    assert not broken(name, dtype, turned)


@pytest.mark.parametrize(
    ("name", "change", "identity"),
    [
        ("qr", lambda q, r: (2 * q, r / 2), "Q* Q"),
        ("qr", lambda q, r: (q[..., ::-1], r[..., ::-1, :]), "R below its diagonal"),
        ("eigh", lambda w, v: (w[..., ::-1], v[..., ::-1]), "w"),
        ("svd", lambda u, s, vh: (-u, -s, vh), "s"),
        ("eig", lambda w, v: (w[..., [0, 0, 2, 3]], v[..., [0, 0, 2, 3]]), "the sum of w"),
        ("hessenberg", lambda t, q: (t[..., ::-1, ::-1], q[..., ::-1]), "T below its band"),
    ],
)
def test_factors_that_multiply_out_must_still_have_their_form(name, change, identity):
    assert broken(name, "float32", change) == {identity}


def projection(xp, x):
    q, _ = xp.qr(x)
    return q @ q.mT


def basis(xp, x):
    return xp.qr(x)[0]


@pytest.mark.parametrize(
    ("function", "scale", "outcomes"),
    [
        (projection, [1, -1, -1], ["conforms", "conforms"]),
        (projection, [1, -1, 1.01], ["diverges", "diverges"]),
        (basis, [1, -1, -1], ["inconclusive", "inconclusive"]),
    ],
)
def test_a_portable_function_is_judged_on_what_all_right_factors_share(monkeypatch, function, scale, outcomes):
    def rescaled(jax, x, mode):
        q, r = jax.numpy.linalg.qr(x)
        return q * np.float32(scale), r / np.float32(scale)[:, None]

    monkeypatch.setitem(vars(CATALOGUE["qr"]), "jax", rescaled)
    x = general(5, 3).sample(RNG(0), np.dtype("float32"))
    options = {"args": (x,), "frameworks": "jax", "checks": ("values", "gradients"), "gradients": ("reverse",)}
    with pytest.warns(match="inconclusive") if "inconclusive" in outcomes else nullcontext():
        assert [result.outcome for result in jc.check(function, **options).results] == outcomes


@pytest.mark.skipif(np.finfo(np.longdouble).eps > 1e-18, reason="longdouble is no wider than float64 here")
def test_the_references_of_64_bit_cells_are_more_precise_than_they():
    whole = np.array([[2, 1, 0], [1, 2, 1], [0, 1, 2]], np.longdouble)
    root = np.sqrt(np.longdouble(2))
    assert np.abs(matrices.inverse(whole / 7) @ whole / 7 - np.eye(3)).max() < 1e-18
    assert np.abs(matrices.eigenvalues(whole) - [2 - root, 2, 2 + root]).max() < 1e-18
    assert np.abs(matrices.singular_values(whole) - [2 + root, 2, 2 - root]).max() < 1e-18
