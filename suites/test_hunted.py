"""Programs that `jitconform hunt` found to fail, where no other suite showed the fault. Each is shrunk."""

import numpy as np
import pytest

import jitconform as jc

from .frameworks import jnp, lax, tf

pytestmark = pytest.mark.jit_depth("default")


@jc.case(args=(np.float32([0, 2]),), checks="gradients", allow="gradient-nan")
def pole_that_is_sliced_away(xp, x):
    return xp.reciprocal(x)[1:]


@jc.case(args=(np.float32([1, 2, 3]), np.int32(1)), checks="gradients", gradients="forward")
def window(xp, x, start):
    return xp.dynamic_slice(x, start, size=2)


@jc.case(args=(np.float16([-np.inf, 1]),), checks="values")
def power_of_exp2_to_itself(xp, x):
    y = xp.exp2(x)
    return y**y


@jc.case(args=(np.ones(33, np.float32),), checks="values")
def exp_of_a_product_with_nan(xp, x):
    return xp.exp(x * np.nan)


@jc.case(args=(np.float32([-0.0, 0, 4]),), checks="values")
def log_of_rsqrt(xp, x):
    return xp.log(xp.rsqrt(x))


@jc.case(args=(np.float32([5e-22, 3]), np.float32([4e-22, 2])), checks="gradients")
def quotient_of_tiny_numbers(xp, a, b):
    return a / b


@jc.case(args=(np.float32([0.067, 2]), np.float32([-32.7, 3])), checks="values")
def quotient_of_a_power_by_itself(xp, a, b):
    y = a**b
    return y / y


@jc.case(args=(np.float64([24.4, 200.3, 1]),), checks="values")
def power_of_eight(xp, x):
    return 8.0**x


@jc.case(args=(np.array([False, True]), np.float32(0)), checks="values")
def mask_divided_by_zero(xp, mask, x):
    return xp.astype(mask, "float32") / x


@jc.case(args=(np.float32([1, 0, 1]), np.array([[True], [False]])), checks="values", frameworks="tf")
def choice_among_found_places(xp, x, mask):
    return xp.where(mask, xp.argwhere(x, size=2), 0)


@jc.case(args=(np.ones((1, 2), np.float32), np.float32([1, 2])), checks="gradients")
def repeat_in_a_scan(xp, first, xs):
    return xp.scan(lambda carry, x: xp.repeat(carry, 2, 0)[1:] * x, first, xs)


@jc.case(args=(np.True_, np.ones((1, 5), np.float32)), checks="gradients")
def repeat_in_the_other_branch(xp, first, x):
    return xp.cond(first, lambda y: y, lambda y: xp.repeat(y, 2, 1)[:, 2:7], x)


def widen(xp, pixel, kernel):
    return xp.conv2d(pixel, kernel)


convolution_into_channels = {
    count: jc.case(widen, args=(jc.floats(1, 1, 1, 1), jc.floats(1, 1, 1, count)), checks="values", dtypes="float32")
    for count in (32768, 32769)
}


def stride_over_the_pixel(xp, images, kernel):
    """The only window lies in the padding, so the kernel's gradient is zero."""
    return xp.conv2d(images, kernel, padding=((1, 0), (0, 0)), strides=(2, 1))


convolution_of_padding_alone = {
    batch: jc.case(
        stride_over_the_pixel,
        args=(np.ones((batch, 1, 1, 1), np.float32), np.ones((1, 1, 1, 1), np.float32)),
        checks="gradients",
        gradients="reverse",
    )
    for batch in (16, 17)
}


def multiply_an_update(x, start, update, other):
    return jnp.einsum("abc,azb->bcz", lax.dynamic_update_slice(x, update, (start, 0, 0)), other)


POSITIVE = jc.floats(5, 2, 8, low=1, high=2), np.int32(0), jc.floats(1, 1, 8), jc.floats(5, 2, 2, low=1, high=2)
product_of_an_update = {
    dtype: pytest.param(
        jc.case(jax=multiply_an_update, args=POSITIVE, checks="values", dtypes=dtype),
        marks=pytest.mark.jit_depth("full"),
    )
    for dtype in ("float32", "bfloat16")
}


@jc.behaviour(frameworks=["tf"])
def the_gradient_of_a_mirror_that_is_too_wide_is_an_error(backend):
    def gradient(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            padded = tf.pad(x, [[4, 1]], "symmetric")
        return tape.gradient(padded, x)

    for function in (gradient, backend.jit(gradient)):
        with pytest.raises(tf.errors.OpError, match="MirrorPad"):
            function(tf.ones(1))
