"""Loops whose trip count XLA works out at compile time: empty ones, and strides that do not divide the range."""

from operator import ge, gt, le, lt

import numpy as np
import pytest

import jitconform as jc

pytestmark = pytest.mark.jit_depth("default")

FULL = pytest.mark.jit_depth("full")
X, LARGE = (jc.floats(size, low=1, high=2) for size in (5, 700))


def counted(start, test, bound, stride, dtype="int32", x=X):
    """A loop with constant bounds, which returns its counter and an array that each trip doubles."""

    def loop(xp, x):
        first = xp.asarray(start, dtype)
        return xp.while_loop(lambda c: test(c[0], bound), lambda c: (c[0] + stride, c[1] * 2), (first, x))

    return jc.case(loop, args=(x,), checks="values", dtypes="float32")


# The start is past the bound by less than a stride.
just_past_the_bound = {
    "inclusive": counted(5, le, 4, 3),
    "exclusive": counted(5, lt, 4, 3),
    "by_6_of_7": pytest.param(counted(6, le, 0, 7), marks=FULL),
    "below_zero": pytest.param(counted(0, le, -1, 2), marks=FULL),
    "int64": pytest.param(counted(5, le, 4, 3, "int64"), marks=FULL),
}

empty = {
    "past_by_a_stride": counted(7, le, 4, 3),
    "at_an_exclusive_bound": counted(4, lt, 4, 3),
    "exclusive_past_by_more": pytest.param(counted(8, lt, 4, 3), marks=FULL),
    "stride_of_1": pytest.param(counted(5, le, 4, 1), marks=FULL),
    "downwards": pytest.param(counted(4, ge, 5, -3), marks=FULL),
}

from_0_to_1 = {
    "by_2": counted(0, lt, 1, 2),
    "by_3": pytest.param(counted(0, lt, 1, 3), marks=FULL),
}

# The last stride overshoots the bound.
overshooting = {
    "one_trip": counted(0, lt, 2, 3),
    "from_3_to_4": counted(3, lt, 4, 2),
    "two_trips": counted(0, lt, 4, 3),
    "inclusive": pytest.param(counted(0, le, 4, 3), marks=FULL),
    "many_trips": pytest.param(counted(1, lt, 100, 7), marks=FULL),
    "downwards": pytest.param(counted(7, gt, 0, -3), marks=FULL),
}

# The count is rounded up only if its product with the stride is below the bound, whatever the start. A small loop is
# compiled as one kernel, which keeps its own test, so these carry a larger array.
from_below_zero = {
    "to_5": counted(-6, lt, 5, 2, x=LARGE),
    "to_0": pytest.param(counted(-7, lt, 0, 2, x=LARGE), marks=FULL),
    "to_below_zero": pytest.param(counted(-9, lt, -2, 3, x=LARGE), marks=FULL),
}

# The counter's last value is folded to a constant, which must keep its dtype.
unsigned_counter = counted(1, lt, 10, 4, "uint32")


@jc.case(args=(X, np.array(3, np.int32)), checks="values", dtypes="float32")
def stride_from_an_argument(xp, x, stride):
    return xp.while_loop(lambda c: c[0] < 10, lambda c: (c[0] + stride, c[1] * 2), (xp.asarray(0, "int32"), x))
