"""Short programs, split among the devices for XLA to partition. Each has to give what it gives on one device."""

import numpy as np
import pytest

import jitconform as jc

from .frameworks import jax

pytestmark = pytest.mark.jit_depth("default")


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
        marks=pytest.mark.jit_depth("full"),
    )
    for name, program in PROGRAMS.items()
}


@jc.behaviour(frameworks=["jax"], devices=["cpu"])
def updates_by_slices_keep_their_rows(backend):
    x = np.arange(64, dtype=np.float32).reshape(16, 4)
    by_rows = jax.NamedSharding(jax.sharding.Mesh(jax.devices("cpu"), ("rows",)), jax.P("rows"))
    shift = backend.jit(lambda x: x.at[:-1].set(x[1:]).at[-1].set(7.0))
    right = [*x[1:].tolist(), [7] * 4]
    assert backend.numpy(shift(x)).tolist() == right
    if backend.numpy(shift(jax.device_put(x, by_rows))).tolist() != right:
        pytest.fail("sharded, it has other rows")
