"""Bitwise logic, shifts and counts of bits."""

import numpy as np

from jitconform.model.dtypes import Array
from jitconform.ops.elementwise import elementwise, map_operand
from jitconform.ops.op import INTEGER, Op, Open


def _width(x: Array) -> int:
    return 8 * x.itemsize


def _unsigned(x: Array) -> Array:
    return x.astype(f"u{x.itemsize}")


def _logical_right_shift(x1: Array, x2: Array) -> Array:
    return np.asarray(_unsigned(x1) >> _unsigned(x2)).astype(x1.dtype)


def _leading_zeros(x: Array) -> Array:
    return np.asarray(sum(_unsigned(x) >> n == 0 for n in range(_width(x))), x.dtype)


def _mostly_in_range(count: Array) -> Array:
    return np.where((count >= -2) & (count <= _width(count) + 1), count, count % _width(count))


_SHIFTS = map_operand(elementwise(2), 1, _mostly_in_range)
_OVERSIZED = Open("oversized-shift", lambda x, count: (count < 0) | (count >= _width(x)))

# fmt: off
OPS = [
    Op("bitwise_and", np.bitwise_and, tf="bitwise.bitwise_and", jax="numpy.bitwise_and", kinds=INTEGER, arity=2),
    Op("bitwise_or", np.bitwise_or, tf="bitwise.bitwise_or", jax="numpy.bitwise_or", kinds=INTEGER, arity=2),
    Op("bitwise_xor", np.bitwise_xor, tf="bitwise.bitwise_xor", jax="numpy.bitwise_xor", kinds=INTEGER, arity=2),
    Op("bitwise_invert", np.invert, tf="bitwise.invert", jax="numpy.bitwise_invert", kinds=INTEGER),
    Op("bitwise_left_shift", np.left_shift, tf="bitwise.left_shift", jax="numpy.bitwise_left_shift",
       kinds=INTEGER, arity=2, open=_OVERSIZED, samples=_SHIFTS),
    Op("bitwise_right_shift", np.right_shift, tf="bitwise.right_shift", jax="numpy.bitwise_right_shift",
       kinds=INTEGER, arity=2, open=_OVERSIZED, samples=_SHIFTS),
    Op("logical_right_shift", _logical_right_shift, jax="lax.shift_right_logical",
       kinds=INTEGER, arity=2, open=_OVERSIZED, samples=_SHIFTS),
    # Only unsigned dtypes are tested. For a negative number TensorFlow counts its own bits, whereas NumPy and JAX count
    # the bits of its magnitude.
    Op("bitwise_count", np.bitwise_count, tf=lambda tf, x: tf.raw_ops.PopulationCount(x=x), jax="numpy.bitwise_count",
       kinds=("uint32", "uint8", "uint16", "uint64")),
    Op("count_leading_zeros", _leading_zeros, jax="lax.clz", kinds=INTEGER),
]
# fmt: on
