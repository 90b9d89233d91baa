"""Short programs, split among the devices for XLA to partition. Each has to give what it gives on one device."""

import numpy as np
import pytest

import jitconform as jc

from .frameworks import jax

pytestmark = pytest.mark.jit_depth("default")

FULL = pytest.mark.jit_depth("full")


def shift_up(xp, x):
    """The two updates overlap the edges of the shards."""
    shifted = xp.dynamic_update_slice(x, xp.asarray(0), x[1:])
    return xp.dynamic_update_slice(shifted, xp.asarray(len(x) - 1), xp.ones_like(x[:1]) * 7)


def attention(xp, x):
    return xp.softmax(x @ x.T / 2) @ x


PROGRAMS = {
    "shift_up": shift_up,
    "scatter_of_a_slice": lambda xp, x: xp.index_update(x, xp.arange(len(x) - 1), x[1:]),
    "concat_of_slices": lambda xp, x: xp.concat([x[5:], x[:2], x[3:4]]),
    "slice_of_a_pad": lambda xp, x: xp.pad(x, ((3, 2), (0, 1)))[1:-1:2],
    "pad_of_a_reversal": lambda xp, x: xp.pad(x[::-1], ((0, 5), (2, 0))),
    "differences": lambda xp, x: x[2:] - 2 * x[1:-1] + x[:-2],
    "roll_and_add": lambda xp, x: xp.roll(x, 5, 0) + xp.roll(x, -1, 1),
    "reshape_across_shards": lambda xp, x: x.T.reshape((2, -1))[:, 1:],
    "sum_of_exponentials": lambda xp, x: xp.sum(xp.exp(x), axis=0),
    "largest_of_negatives": lambda xp, x: (xp.max(-abs(x) - 1, axis=0), xp.argmax(-abs(x) - 1, 0)),
    "centred": lambda xp, x: x - xp.mean(x),
    "scan_of_a_reversal": lambda xp, x: xp.cumulative_sum(x[::-1], axis=0),
    "gather_of_a_sort": lambda xp, x: xp.take(x, xp.argsort(x[:, 0])),
    "gram_matrix": lambda xp, x: x.T @ x,
    "attention": attention,
    "pool_of_a_convolution": lambda xp, x: xp.max_pool(xp.conv1d(x.T[:, :, None], x[:3, :1, None], "SAME"), 3, 2),
}

# Four devices split 16 rows evenly. With 13 the last shard is padded, and with 3 one device has nothing.
SHAPES = {"even": ((16, 4), 0), "padded": ((13, 4), 0), "columns": ((16, 3), -1)}

programs = {
    (name, split): jc.case(program, args=(jc.floats(*shape),), dtypes="float32", checks="values", shard_axis=axis)
    for name, program in PROGRAMS.items()
    for split, (shape, axis) in SHAPES.items()
}

gradients = {
    name: pytest.param(
        jc.case(program, args=(jc.floats(13, 4),), dtypes="float32", checks="gradients", shard_axis=0),
        marks=FULL,
    )
    for name, program in PROGRAMS.items()
}


def by_rows(function, *args, checks="values", marks=()):
    case = jc.case(function, args=args, dtypes="float32", checks=checks, shard_axis=0)
    return pytest.param(case, marks=marks)


def slice_of(size, *key, marks=()):
    """The gradient of a strided slice is a pad with holes, whose shards start at other places than its operand's."""
    return by_rows(lambda xp, x: x[slice(*key)], jc.floats(size), checks="gradients", marks=marks)


def window_at(size, start, marks=()):
    return by_rows(lambda xp, x, at: xp.dynamic_slice(x, at, size), jc.floats(16), np.int32(start), marks=marks)


def update_at(size, start, marks=()):
    operands = (jc.floats(16), np.int32(start), jc.floats(size))
    return by_rows(lambda xp, x, at, update: xp.dynamic_update_slice(x, at, update), *operands, marks=marks)


strided_slice = {
    "whole": slice_of(16, 0, 16, 2),
    "aligned": slice_of(32, 8, 24, 2, marks=FULL),
    "of_three": slice_of(20, 7, 13, 2),
    "of_three_from_padded_shards": slice_of(17, 7, 13, 2, marks=FULL),
    "within_a_shard": slice_of(32, 9, 16, 2),
    "across_two_shards": slice_of(64, 24, 40, 2, marks=FULL),
}

# A start that is out of range is clamped, on the whole array and not on each shard.
window = {"inside": window_at(12, 3, marks=FULL), "past_the_end": window_at(12, 9)}
update = {
    "inside": update_at(1, 5, marks=FULL),
    "of_two_past_the_end": update_at(2, 16, marks=FULL),
    "of_one_past_the_end": update_at(1, 16),
    "of_one_before_the_start": update_at(1, -1, marks=FULL),
}


# The shards of five rows are padded. A shard that does not own the index reads one of its rows, and writes it back.
@jc.case(args=(jc.floats(5), np.int32([3]), jc.floats(1)), dtypes="float32", checks="values", shard_axis=0)
def scatter_of_one_row(xp, x, at, row):
    return xp.index_update(x, at, row)


narrow_indices = {
    "gather": by_rows(lambda xp, x, at: xp.take(x, at), jc.floats(8), np.int8(5), marks=FULL),
    "gradient_of_a_gather": by_rows(
        lambda xp, x, at: xp.take(x, at, 3), jc.floats(1, 1, 1, 1), np.int8([0, 0]), checks="gradients", marks=FULL
    ),
    "gradient_of_a_sort": by_rows(lambda xp, x: xp.sort(x, axis=1), jc.floats(5, 3), checks="gradients", marks=FULL),
}

stride_past_the_end = {
    "one_row_in_each_shard": by_rows(lambda xp, x: x[1:2:3], jc.floats(4), marks=FULL),
    "two_rows_in_each_shard": by_rows(lambda xp, x: x[1:2:3], jc.floats(8), marks=FULL),
}


def rolled_both_ways(xp, x):
    """The transpose of a roll joins two crops."""

    def rolled(shift):
        return xp.concat([xp.interior_pad(x, (widths,)) for widths in ((shift - len(x), 0, 0), (0, -shift, 0))])

    return rolled(1) + rolled(len(x) - 1)


joined_crops = {
    "one_row_in_each_shard": by_rows(rolled_both_ways, jc.floats(4)),
    "two_rows_in_each_shard": by_rows(rolled_both_ways, jc.floats(8), marks=FULL),
}

cropped_with_holes = {
    "pad": by_rows(lambda xp, x: xp.interior_pad(x, ((-1, 2, 1),)), jc.floats(8), marks=FULL),
    "gradient_of_a_convolution": by_rows(
        lambda xp, x, kernel: xp.conv2d(x.reshape((1, 8, 3, 1)), kernel, ((2, 1), (1, 1)), strides=(3, 1)),
        jc.floats(8, 3),
        jc.floats(1, 1, 1, 1),
        checks="gradients",
        marks=FULL,
    ),
}


transposed_convolution = {
    "kernel_split_by_rows": by_rows(
        lambda xp, x, kernel: xp.conv2d_transpose(x.reshape((1, 4, 1, 1)), kernel, "SAME", 2),
        jc.floats(4),
        jc.floats(4, 1, 1, 1),
        checks="gradients",
        marks=FULL,
    ),
}


@jc.behaviour(frameworks=["jax"], devices=["cpu"])
def updates_by_slices_keep_their_rows(backend):
    x = np.arange(64, dtype=np.float32).reshape(16, 4)
    rows = jax.NamedSharding(jax.sharding.Mesh(jax.devices("cpu"), ("rows",)), jax.P("rows"))
    shift = backend.jit(lambda x: x.at[:-1].set(x[1:]).at[-1].set(7.0))
    right = [*x[1:].tolist(), [7] * 4]
    assert backend.numpy(shift(x)).tolist() == right
    if backend.numpy(shift(jax.device_put(x, rows))).tolist() != right:
        pytest.fail("sharded, it has other rows")
