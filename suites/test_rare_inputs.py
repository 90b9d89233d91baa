"""Inputs that set off a known fault, and that few seeds draw. With them the ledger's entry is needed at every seed."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

import jitconform as jc

pytestmark = pytest.mark.jit_depth("default")


def values(function, *arrays):
    return jc.case(function, args=tuple(map(np.float32, arrays)), checks="values")


log_of_one_to_infinity = values(lambda xp, a, b: xp.log(a**b), [1, 2], [np.inf, 3])
exp_of_infinity_to_zero = values(lambda xp, a, b: xp.exp(a) ** b, [np.inf, 2], [0, 3])
quotient_by_the_largest_exp = values(lambda xp, a, b: a / xp.exp(b), [100, 2], [88, 3])
quotient_by_the_largest_power = values(lambda xp, a, b, c: a / b**c, [2.75, 2], [3.4e38, 3], [0.995, 2])
zeta_beside_its_pole = values(lambda xp, x, q: xp.zeta(x, q), [1 + 2**-23, 4], [2**-23, 5])


@jc.case(args=(np.float32([0.9999, -0.99995, 0.99999, 0.5]),), checks="gradients")
def erfinv_near_one(xp, x):
    return xp.erfinv(x)


@jc.case(args=(np.float32([2.001, 2.01, 2.03, 2.1, 5]),), checks="gradients", gradients="reverse-reverse")
def spence_just_above_two(xp, x):
    return xp.spence(x)


@jc.case(args=(np.float32([1e-30, 2, 3.3, 1e10, -7e20, 0.01]),), checks="gradients", frameworks="jax")
def ldexp_far_from_one(xp, x):
    return xp.ldexp(x, 5)


@jc.case(args=(np.complex64([1, 1]), np.complex64([2.6e38 + 2.7e38j, 2 + 1j])), checks="values", frameworks="tf")
def log_of_the_largest_complex_number(xp, x, y):
    return xp.xlogy(x, y)


@jc.case(args=(np.array([5.62e-30, 2], bfloat16), np.array([4.89e-28, 3], bfloat16)), checks="values", frameworks="jax")
def beta_of_two_tiny_operands(xp, a, b):
    return xp.beta(a, b)


@jc.case(args=(np.complex64([-31.95 + 0.005j, 2]), np.complex64([25.13 + 28.83j, 3])), checks="values")
def complex_power_of_unequal_factors(xp, a, b):
    return a**b


@jc.case(
    args=(np.complex64([-10.38 + 0.56j, 2]), np.complex64([39.86 + 9.1j, 3])), checks="gradients", frameworks="jax"
)
def complex_power_of_a_huge_factor(xp, a, b):
    return a**b


@jc.case(args=(np.float16([12.47, 2]),), checks="gradients", frameworks="jax")
def hyp1f1_near_overflow(xp, x):
    return xp.hyp1f1(x)


@jc.case(args=(np.float16([-1e-6, 2]),), checks="gradients", frameworks="jax")
def ldexp_of_a_float16_subnormal(xp, x):
    return xp.ldexp(x, 5)


@jc.case(args=(np.complex64([-2.584e-38 - 5.141e-37j, 1]),), checks="values", frameworks="jax")
def quotient_of_complex_constants(xp, divisor):
    """The argument only repeats the constant divisor, so that the failure shows it."""
    return xp.divide(np.complex64([0.82j, 2]), np.complex64([-2.584e-38 - 5.141e-37j, 1]))


@jc.case(args=(np.complex64([5e29, 2]), np.complex64([3.3e38 + 2.2e38j, 3])), checks="values")
def quotient_by_the_largest_complex_number(xp, a, b):
    return a / b


@jc.case(args=(np.float32([-76.98254, 1]), np.float32([-67.06767, 2])), checks="gradients", frameworks="jax")
def logaddexp_of_large_numbers(xp, a, b):
    return xp.logaddexp(a, b)


@jc.case(args=(np.float32([6.6e-39, 2]),), checks="values", frameworks="jax")
def boxcox_of_a_subnormal_power(xp, x):
    return xp.boxcox1p(x, np.float32([-8.5e-39, 3]))


def over_budget(function, framework, *arrays, checks="values", ulp=4):
    """A case's budget has a margin that the catalogue's lacks, so it needs a tolerance to show such a fault."""
    rtol = ulp * float(np.finfo(arrays[0].dtype).eps)
    tolerance = jc.tolerance(rtol=rtol, atol=0, reason="it shows an error that is just over the op's budget")
    return jc.case(function, args=arrays, checks=checks, frameworks=framework, tolerance=tolerance)


def among_zeros(x):
    """Some entries allow only a small share of the values to be wrong."""
    return np.pad([x], (0, 127))


erfc_just_below_one = over_budget(lambda xp, x: xp.erfc(x), "tf", np.resize([0.887837504776809, 0], 32), ulp=1)
hyp2f1_of_many_terms = over_budget(lambda xp, x: xp.hyp2f1(x), "jax", among_zeros(0.5605304539150984))
root_whose_roundings_add_up = over_budget(
    lambda xp, x: xp.sqrt(x), "jax", np.resize([-0.21005495364342464 - 3.9129531866466793j, 0], 32), ulp=1
)
betaln_near_its_zero = over_budget(lambda xp, a, b: xp.betaln(a, b), "jax", np.float16([0.3525]), np.float16([7.965]))
betainc_of_large_parameters = over_budget(
    lambda xp, a, b, x: xp.betainc(a, b, x), "jax", np.float32([40]), np.float32([30]), among_zeros(np.float32(0.55))
)
boxcox_of_a_large_power = over_budget(
    lambda xp, x, p: xp.boxcox(x, p), "jax", among_zeros(np.float32(740027)), np.float32([5.5])
)
comb_of_a_small_number = over_budget(lambda xp, n: xp.comb(n), "jax", np.float32([3.3, 3.7, 4.3, 4.9]))
erfcinv_near_two = over_budget(lambda xp, x: xp.erfcinv(x), "tf", np.float32([1.9995, 1.9999, 1.99995]))
erfcx_of_a_negative_number = over_budget(lambda xp, x: xp.erfcx(x), "jax", among_zeros(np.float32(-8.3)))
log1p_near_minus_one = over_budget(lambda xp, x: xp.log1p(x), "tf", np.complex64([-1.0002 + 0.0005j]))
gamma_at_its_minimum = over_budget(lambda xp, x: xp.gamma(x), "jax", np.float32([1.46]), checks="gradients")
kl_div_of_tiny_neighbours = over_budget(
    lambda xp, x, y: xp.kl_div(x, y), "jax", np.float32([1.50777e-11]), np.float32([1.28753e-11]), checks="gradients"
)
