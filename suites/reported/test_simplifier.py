"""What XLA concludes at compile time about integers: their signs, constant indices and the bits of constants."""

import numpy as np
import pytest

import jitconform as jc

from ..frameworks import jnp, lax

pytestmark = pytest.mark.jit_depth("default")

FULL = pytest.mark.jit_depth("full")


def exact(function, *args, **options):
    return jc.case(function, args=args, checks="values", **options)


# Signed integers that wrap to a negative number


def around_the_root(dtype):
    """Small numbers, and two whose squares wrap to negative ones."""
    root = int(np.iinfo(dtype).max ** 0.5)
    return np.array([-root - 1, -3, 0, 5, root, root + 2], dtype)


wraps_below_zero = {
    "square": exact(lambda xp, n: n * n < 0, around_the_root(np.int32)),
    "abs_of_a_square": exact(lambda xp, n: abs(n * n), around_the_root(np.int8)),
    "abs": pytest.param(exact(lambda xp, n: abs(n) < 0, np.int32([-(2**31), -7, 0, 2**31 - 1])), marks=FULL),
}

product_wraps_below_zero = exact(lambda xp, a, b: a * b < 0, around_the_root(np.int32), around_the_root(np.int32))


# Constant unsigned indices


def slice_from(start, length=256):
    return exact(
        None,
        np.arange(length, dtype=np.float32),
        jax=lambda x: lax.dynamic_slice(x, [start], [2]),
        reference=lambda x: x[int(start) :][:2],
    )


def gather_at(index):
    def function(x):
        return lax.gather(x, np.array([index]), lax.GatherDimensionNumbers((), (0,), (0,)), (1,), mode="clip")

    return exact(None, np.arange(256, dtype=np.float32), jax=function, reference=lambda x: x[index])


index_with_its_top_bit_set = {
    "slice": slice_from(np.uint8(150)),
    "gather": gather_at(np.uint8(128)),
    "uint16": pytest.param(slice_from(np.uint16(33_000), length=34_000), marks=FULL),
}

constant_index = {
    "top_bit_clear": slice_from(np.uint8(127)),
    "wider": pytest.param(slice_from(np.uint16(150)), marks=FULL),
    "gather": pytest.param(gather_at(np.uint8(127)), marks=FULL),
}


# Constant folding

TABLE = np.arange(12, dtype=np.int32).reshape(3, 4) ** 2

# The folded gather has a transposed layout, which the folded product must respect.
columns_of_a_constant = exact(
    None,
    np.int32([1, 2, 3, 4]),
    jax=lambda n: jnp.asarray(TABLE)[:, jnp.arange(4)] * 2 + n,
    reference=lambda n: TABLE * 2 + n,
)

PACKED = np.uint8([0x21, 0x73, 0x5F])
NIBBLES = [[1, 2], [3, 7], [-1, 5]]


@jc.behaviour(frameworks=["jax"])
@pytest.mark.parametrize("given_as", ["constant", "argument"])
def bytes_unpack_to_int4(backend, given_as):
    def unpack(packed=PACKED):
        return lax.bitcast_convert_type(packed, jnp.int4).astype(np.int32)

    arguments = [PACKED] if given_as == "argument" else []
    assert backend.numpy(backend.jit(unpack)(*arguments)).tolist() == NIBBLES, "the halves of the bytes are wrong"
