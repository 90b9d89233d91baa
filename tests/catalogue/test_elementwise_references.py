"""The elementwise references that are more than a NumPy call, against other sources. No framework takes part."""

from fractions import Fraction

import ml_dtypes
import mpmath
import numpy as np
import pytest

from jitconform.model import dtypes
from jitconform.model.arguments import Arguments
from jitconform.ops import CATALOGUE, FAMILIES, WITH_CALCULUS
from jitconform.ops.budgets import Application
from jitconform.ops.refined import is_refined

FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)


@pytest.fixture(autouse=True)
def quietly():
    with np.errstate(all="ignore"):
        yield


def drawn(op, dtype):
    return Arguments.of(op.samples[0].operands, {}).draw(np.dtype(dtype), 0).arrays


def reference(name, *operands, tested=FLOAT32, **options):
    return WITH_CALCULUS[name].evaluate([dtypes.widen(np.asarray(x)) for x in operands], options, tested)


@pytest.mark.parametrize(
    "op", [op for op in FAMILIES["special"] if not op.name.startswith("x")], ids=lambda op: op.name
)
def test_scipy_is_within_the_budget_that_is_added_for_it(op):
    operands, options = drawn(op, FLOAT64), op.samples[0].options
    extended = [x.astype(np.longdouble) for x in operands]
    exact, rough = op.evaluate(extended, options, FLOAT64), op.evaluate(operands, options, FLOAT64)
    refined = is_refined(operands) & np.isfinite(exact) & (np.abs(exact) >= dtypes.tiny(FLOAT64))
    unrefined = [np.nextafter(x, np.inf) for x in extended]
    more, own = (op.budget(Application(exact, FLOAT64, each, options)) for each in (unrefined, extended))
    assert 100 < refined.sum() < 700
    assert np.any(exact[refined] != rough[refined])
    assert np.all(np.abs(exact - rough)[refined] <= (more - own)[refined])


@pytest.mark.parametrize(("a", "x"), [(0.01, 0.5), (3, 1e-3), (3, 60), (50, 48), (90, 2)])
def test_the_slope_of_igamma_by_its_parameter_has_the_digits_that_it_claims(a, x):
    with mpmath.workdps(60):
        right = mpmath.diff(lambda s: mpmath.gammainc(s, 0, x, regularized=True), a)
    assert reference("igamma_by_a", float(a), float(x)) == pytest.approx(float(right), rel=1e-8, abs=0)


@pytest.mark.parametrize("name", ["log1p", "expm1"])
@pytest.mark.parametrize("z", [1e-20 + 1e-25j, -3e-9 + 2e-9j, 0.3 - 0.3j, -0.9 + 0.1j, 4 + 5j])
def test_a_complex_function_keeps_a_small_argument(name, z):
    assert reference(name, z) == pytest.approx(complex(getattr(mpmath, name)(z)), rel=1e-15, abs=0)


def test_a_reference_is_right_where_its_library_is_not():
    assert reference("pow", [-np.inf], [-(2.0**63)]).tolist() == [0]
    assert reference("zeta", [1 + 2.0**-52], [2.0**-52]) == pytest.approx([2.0**53], rel=1e-14)


def test_reducing_precision_is_a_round_trip_through_the_narrower_dtype():
    (x,) = drawn(CATALOGUE["reduce_precision"], FLOAT32)
    ties = np.float32([1 + 2**-8, 1 + 3 * 2**-8])
    x = np.concatenate([x, ties])
    right = x.astype(ml_dtypes.bfloat16).astype(np.float64)
    np.testing.assert_array_equal(reference("reduce_precision", x, exponent_bits=8, mantissa_bits=7), right)


def test_a_narrower_exponent_overflows_and_flushes():
    got = reference("reduce_precision", [65519.0, 65520.0, 2.0**-14, 2.0**-15], exponent_bits=5, mantissa_bits=10)
    assert got.tolist() == [65504, np.inf, 2.0**-14, 0]


@pytest.mark.parametrize("dtype", ["int8", "int64", "uint64"])
def test_integer_references_agree_with_python(dtype):
    a, b = drawn(CATALOGUE["truncate_divide"], dtype)
    bits, pairs = 8 * a.itemsize, list(zip(a.tolist(), b.tolist(), strict=True))
    quotients = [q % 2**bits for q in reference("truncate_divide", a, b).tolist()]
    assert quotients == [int(Fraction(x, y)) % 2**bits for x, y in pairs]
    assert reference("count_leading_zeros", a).tolist() == [bits - (x % 2**bits).bit_length() for x, _ in pairs]


def test_every_pair_of_dtypes_is_converted():
    astype, names = CATALOGUE["astype"], {*dtypes.NAMES, *dtypes.NARROW}
    assert {sample.options["dtype"] for sample in astype.samples if sample.every_dtype} == names
    assert all(astype.takes(np.dtype(name)) for name in names)
