"""Short expressions that XLA's simplifier acts on. A rewrite may land nearer the exact answer, and nowhere else."""

import numpy as np
import pytest

import jitconform as jc

pytestmark = pytest.mark.jit_depth("default")

X = jc.floats(1031, scale=3, special=True)
WIDE = jc.floats(1031, scale=12, special=True)
LARGE = jc.floats(1031, scale=60, special=True)
GRID = jc.floats(12, 9, special=True)
PLAIN = jc.floats(12, 9)
POSITIVE = jc.floats(12, 9, low=0.1, high=2)
INTEGERS = np.int32([-(2**31), -(2**31) + 1, *range(-70, 70), 2**24 + 1, 2**31 - 2, 2**31 - 1])
UNSIGNED = INTEGERS.astype(np.uint32)


def rewrite(expression, *args, checks="values", allow=()):
    drawn = any(not isinstance(argument, np.ndarray) for argument in args)
    dtypes = ("float32", "bfloat16") if drawn else None
    return jc.case(expression, args=args, checks=checks, dtypes=dtypes, allow=allow)


# Identities that hold for real numbers, and not for NaN, infinities or signed zeros.
add_zero = rewrite(lambda xp, x: x + 0, X)
subtract_from_zero = rewrite(lambda xp, x: 0 - x, X)
subtract_itself = rewrite(lambda xp, x: x - x, X)
multiply_by_zero = rewrite(lambda xp, x: x * 0, X)
multiply_by_minus_one = rewrite(lambda xp, x: x * -1, X)
divide_by_itself = rewrite(lambda xp, x: x / x, X)
divide_zero = rewrite(lambda xp, x: 0 / x, X)
negate_a_difference = rewrite(lambda xp, a, b: -(a - b), X, X)
multiply_by_a_mask = rewrite(lambda xp, x, mask: x * xp.astype(mask, x.dtype), X, jc.booleans(1031))
equal_to_itself = rewrite(lambda xp, x: (x == x, x != x, x <= x), X)
negate_a_comparison = rewrite(lambda xp, a, b: ~(a < b), X, X)
abs_of_a_square = rewrite(lambda xp, x: abs(x * x), X)
square_of_abs = rewrite(lambda xp, x: abs(x) * abs(x), X)
angle_of_equal_sides = rewrite(lambda xp, x: xp.atan2(*[xp.astype((x > 0) != (x > 0), x.dtype)] * 2), X)

# Reassociation.
add_and_subtract_a_constant = jc.case(lambda xp, x: (x + 1e8) - 1e8, args=(X,), checks="values", dtypes="float32")
add_two_constants = rewrite(lambda xp, x: (x + 0.1) + 0.2, X)
multiply_by_two_constants = rewrite(lambda xp, x: x * 1e30 * 1e30, X)
multiply_by_constants_that_cancel = rewrite(lambda xp, x: x * 1e30 * 1e-30, X)
factor_out_a_constant = rewrite(lambda xp, x: x * 0.125 + abs(x) * 0.125, X)
divide_by_a_constant = rewrite(lambda xp, x: x / 3, X)
divide_by_a_huge_constant = rewrite(lambda xp, x: x / 2e38, X)
divide_by_a_broadcast = rewrite(lambda xp, a, b: a / b, jc.floats(84, 1, special=True), jc.floats(1, 84, special=True))
divide_twice = rewrite(lambda xp, a, b, c: a / b / c, X, X, X)
divide_by_a_quotient = rewrite(lambda xp, a, b, c: a / (b / c), X, X, X)

# Powers, roots and logarithms.
log_of_exp = rewrite(lambda xp, x: xp.log(xp.exp(x)), LARGE)
exp_of_log = rewrite(lambda xp, x: xp.exp(xp.log(x)), X)
log_of_pow = rewrite(lambda xp, a, b: xp.log(a**b), X, X)
log_of_sqrt = rewrite(lambda xp, x: xp.log(xp.sqrt(x)), X)
product_of_exps = rewrite(lambda xp, a, b: xp.exp(a) * xp.exp(b), WIDE, WIDE)
quotient_of_exps = rewrite(lambda xp, a, b: xp.exp(a) / xp.exp(b), WIDE, WIDE)
divide_by_exp = rewrite(lambda xp, a, b: a / xp.exp(b), X, LARGE)
divide_by_pow = rewrite(lambda xp, a, b, c: a / b**c, X, X, X)
divide_by_sqrt = rewrite(lambda xp, a, b: a / xp.sqrt(b), X, X)
pow_of_exp = rewrite(lambda xp, a, b: xp.exp(a) ** b, X, X)
pow_of_pow = rewrite(lambda xp, x: (x**2) ** 0.5, X)
constant_exponents = rewrite(lambda xp, x: [x**n for n in (0, 1, 2, 3, -1)], X, allow="ignores-input")
exponent_of_a_half = rewrite(lambda xp, x: x**0.5, X)
sqrt_of_a_square = rewrite(lambda xp, x: xp.sqrt(x * x), X)
square_of_sqrt = rewrite(lambda xp, x: xp.square(xp.sqrt(x)), X)
square_of_rsqrt = rewrite(lambda xp, x: xp.square(xp.rsqrt(x)), X)
rsqrt_of_a_reciprocal = rewrite(lambda xp, x: xp.rsqrt(1 / x), X)
rsqrt_of_an_inverse_square = rewrite(lambda xp, x: xp.rsqrt(x**-2), X)

# Comparison and selection.
compare_after_exp = rewrite(lambda xp, a, b: xp.exp(a) < xp.exp(b), LARGE, LARGE)
compare_after_sqrt = rewrite(lambda xp, a, b: xp.sqrt(a) < xp.sqrt(b), X, X)
compare_abs_with_zero = rewrite(lambda xp, x: abs(x) >= 0, X)
compare_a_maximum_with_its_operand = rewrite(lambda xp, a, b: xp.maximum(a, b) >= a, X, X)
max_after_log = rewrite(lambda xp, x: xp.max(xp.log(x + 2), axis=1), PLAIN)
clip_to_constants = rewrite(lambda xp, x: xp.clip(x, -1, 2), X)
clip_to_crossed_constants = rewrite(lambda xp, x: xp.clip(x, 2, -1), jc.floats(1031, scale=3), allow="ignores-input")
maximum_with_minus_infinity = rewrite(lambda xp, x: xp.maximum(x, -xp.inf), X)
select_the_greater = rewrite(lambda xp, a, b: xp.where(a > b, a, b), X, X)
select_on_equality = rewrite(lambda xp, a, b: xp.where(a == b, a, b), X, X)
guarded_root = rewrite(
    lambda xp, x: xp.where(x > 0, xp.sqrt(x), 0), jc.floats(67), checks=("values", "gradients"), allow="gradient-nan"
)

# Round trips through another dtype.
through_bfloat16 = rewrite(lambda xp, x: x.astype("bfloat16").astype(x.dtype), X, allow="coarse")
through_float16 = rewrite(lambda xp, x: x.astype("float16").astype(x.dtype), X)
through_float64 = rewrite(lambda xp, x: x.astype("float64").astype(x.dtype), X)
through_int32 = rewrite(lambda xp, x: x.astype("int32").astype(x.dtype), jc.floats(1031, scale=60))
through_bool = rewrite(lambda xp, x: x.astype("bool").astype(x.dtype), X)
integer_through_int8 = rewrite(lambda xp, n: n.astype("int8").astype("int32"), INTEGERS)
integer_through_unsigned = rewrite(lambda xp, n: n.astype("uint32").astype("int64"), INTEGERS)

# Integers.
divide_by_powers_of_two = rewrite(lambda xp, n: (n // 8, n // -8), INTEGERS)
remainder_of_powers_of_two = rewrite(lambda xp, n: (n % 8, n % -8), INTEGERS)
remainder_of_a_remainder = rewrite(lambda xp, n: n % 12 % 8, INTEGERS)
remainder_of_a_range = rewrite(lambda xp, n: (xp.arange(len(n)) - 5) % 7 + n, INTEGERS)
compare_unsigned_with_its_ends = rewrite(lambda xp, n: (n >= 0, n < 0, n <= 2**32 - 1), UNSIGNED, allow="ignores-input")
compare_with_two_bounds = rewrite(lambda xp, n: (n < 9) & (n < -3), INTEGERS)

# Moving elements.
slice_of_a_slice = rewrite(lambda xp, x: x[1:11:2, ::-1][1::2, 2:7], GRID)
slice_of_a_pad = rewrite(lambda xp, x: xp.pad(x, ((3, 2), (0, 4)))[1:16:3, 7:], GRID)
slice_of_a_concat = rewrite(lambda xp, a, b: xp.concat([a, b, a])[10:27:2], GRID, GRID)
slice_of_a_reshape = rewrite(lambda xp, x: x.reshape((-1,))[18:50], GRID)
concat_of_slices = rewrite(lambda xp, x: xp.concat([x[:4], x[4:9], x[10:]]), GRID)
pad_of_a_pad = rewrite(lambda xp, x: xp.pad(xp.pad(x, ((1, 0), (0, 2))), ((0, 3), (1, 0))), GRID)
transpose_of_a_reshape = rewrite(lambda xp, x: xp.permute_dims(x.T.reshape((3, 3, 12)), (2, 0, 1)), GRID)
gather_of_a_pad = rewrite(lambda xp, x, i: xp.take(xp.pad(x, ((0, 0), (2, 2))), i), GRID, jc.integers(5, high=12))
# TensorFlow raises on a window that sticks out, so this one clamps in JAX alone.
window_of_a_window = jc.case(
    lambda xp, x, outer, inner: xp.dynamic_slice(xp.dynamic_slice(x, outer, 4), inner, 2),
    args=(PLAIN, jc.integers(high=3), jc.integers(low=3, high=7)),
    checks="values",
    dtypes="float32",
    frameworks="jax",
)

# Windows, products and sums.
pad_into_a_window = rewrite(
    lambda xp, x: xp.max_pool(xp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))), jc.floats(2, 6, 4, 3)
)
pad_into_a_convolution = rewrite(
    lambda xp, x, kernel: xp.conv2d(xp.pad(x, ((0, 0), (2, 0), (1, 3), (0, 0))), kernel, "VALID"),
    jc.floats(2, 5, 4, 3),
    jc.floats(3, 2, 3, 2),
)
product_with_the_identity = rewrite(lambda xp, x: x @ xp.asarray(np.eye(9), x.dtype), GRID)
product_with_zeros = rewrite(lambda xp, x: x @ xp.zeros((9, 2), x.dtype), GRID)
product_of_transposes = rewrite(lambda xp, a, b: (a.T @ b).T, PLAIN, PLAIN)
product_of_a_concat = rewrite(lambda xp, a, b: xp.concat([a, b], 1) @ xp.asarray(np.tri(18, 5), a.dtype), PLAIN, PLAIN)
sum_of_a_broadcast = rewrite(lambda xp, x: xp.sum(xp.broadcast_to(x, (5, 12, 9)), axis=0), PLAIN)
sum_of_a_sum = rewrite(lambda xp, x: x.reshape((3, 4, 9)).sum(axis=2).sum(axis=0), POSITIVE)
max_of_a_concat = rewrite(lambda xp, a, b: xp.max(xp.concat([a, b], 1), axis=1), PLAIN, PLAIN)

# Fusions that are split among threads from some size on.
squared_norms_of_4097_rows = rewrite(
    lambda xp, m, v: xp.sum(xp.square(m @ v.T), axis=0), jc.floats(3, 3), jc.floats(4097, 3)
)
squared_norms_of_32769_rows = rewrite(
    lambda xp, m, v: xp.sum(xp.square(m @ v.T), axis=0), jc.floats(3, 3), jc.floats(32769, 3)
)
