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


@jc.case(args=(np.float16([0.3525, 2]), np.float16([7.965, 3])), checks="values")
def betaln_near_its_zero(xp, a, b):
    return xp.betaln(a, b)


@jc.case(args=(np.array([5.62e-30, 2], bfloat16), np.array([4.89e-28, 3], bfloat16)), checks="values", frameworks="jax")
def beta_of_two_tiny_operands(xp, a, b):
    return xp.beta(a, b)


@jc.case(args=(np.float32([1.50777e-11, 2]), np.float32([1.28753e-11, 3])), checks="gradients", frameworks="jax")
def kl_div_of_tiny_neighbours(xp, x, y):
    return xp.kl_div(x, y)


@jc.case(args=(np.complex64([-31.95 + 0.005j, 2]), np.complex64([25.13 + 28.83j, 3])), checks="values")
def complex_power_of_unequal_factors(xp, a, b):
    return a**b


@jc.case(args=(np.complex64([5e29, 2]), np.complex64([3.3e38 + 2.2e38j, 3])), checks="values")
def quotient_by_the_largest_complex_number(xp, a, b):
    return a / b


@jc.case(args=(np.float32([-76.98254, 1]), np.float32([-67.06767, 2])), checks="gradients", frameworks="jax")
def logaddexp_of_large_numbers(xp, a, b):
    return xp.logaddexp(a, b)


@jc.case(args=(np.float32([6.6e-39, 2]),), checks="values", frameworks="jax")
def boxcox_of_a_subnormal_power(xp, x):
    return xp.boxcox1p(x, np.float32([-8.5e-39, 3]))


def just_over_budget(function, x, framework):
    """A case's budget has a margin that the catalogue's lacks, so it needs a tolerance to show such a fault."""
    tolerance = jc.tolerance(rtol=2.0**-52, atol=0, reason="it shows an error that is just over the op's budget")
    return jc.case(function, args=(np.resize([x, 0], 32),), checks="values", frameworks=framework, tolerance=tolerance)


erfc_just_below_one = just_over_budget(lambda xp, x: xp.erfc(x), 0.887837504776809, "tf")
hyp2f1_of_many_terms = just_over_budget(lambda xp, x: xp.hyp2f1(x), 0.5605304539150984, "jax")
root_whose_roundings_add_up = just_over_budget(
    lambda xp, x: xp.sqrt(x), -0.21005495364342464 - 3.9129531866466793j, "jax"
)
