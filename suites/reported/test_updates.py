"""Updates that XLA does in place or merges: those that read their own operand, nested ones, and narrow indices."""

import numpy as np
import pytest

import jitconform as jc

from ..frameworks import jax, jnp, lax, tf

pytestmark = pytest.mark.jit_depth("default")

FULL = pytest.mark.jit_depth("full")
GRID = jc.floats(6, 5)


def update_case(*args, portable=None, **options):
    return jc.case(portable, args=args, checks="values", dtypes="float32", **options)


# Updates that read their own operand


def overwritten(start, source, reshape=lambda y: y[None], x=GRID):
    """Rows from `start` on are replaced by `source` of the same array, and the result is reshaped."""

    def function(xp, x):
        y = x * 0.5
        return reshape(xp.dynamic_update_slice(y, xp.asarray(start, "int32"), source(y)))

    return update_case(x, portable=function)


reads_what_it_wrote = {
    "shifted_down": overwritten(1, lambda y: y[:-1]),
    "reversed": overwritten(1, lambda y: y[1:][::-1]),
    "shifted_by_2": pytest.param(overwritten(2, lambda y: y[:-2]), marks=FULL),
    "new_last_axis": pytest.param(overwritten(1, lambda y: y[:-1], lambda y: y[..., None]), marks=FULL),
    "vector": pytest.param(overwritten(1, lambda y: y[:-1], x=jc.floats(6)), marks=FULL),
}

reads_before_it_writes = {
    "not_reshaped": overwritten(1, lambda y: y[:-1], lambda y: y),
    "shifted_up": overwritten(0, lambda y: y[1:]),
    "flattened": pytest.param(overwritten(1, lambda y: y[:-1], lambda y: y.reshape((-1,))), marks=FULL),
    "no_overlap": pytest.param(overwritten(3, lambda y: y[:3]), marks=FULL),
}


def tf_shift_columns(x):
    return tf.raw_ops.TensorStridedSliceUpdate(input=x, begin=[0, 1], end=x.shape, strides=[1, 1], value=x[:, :-1])[
        None
    ]


columns_of_an_argument_shifted = update_case(
    GRID,
    tf=tf_shift_columns,
    jax=lambda x: x.at[:, 1:].set(x[:, :-1])[None],
    reference=lambda x: np.hstack([x[:, :1], x[:, :-1]])[None],
)


@jc.case(args=(jc.floats(2, 9),), checks="values", dtypes="float32")
def row_rolled_in_place(xp, x):
    return xp.dynamic_update_slice(x, xp.asarray(0, "int32"), xp.roll(x[:1], 2, 1))


# In these three, nothing reshapes the update's result. The axis of size 1 is there from the start.


@jc.case(args=(jc.floats(6, 1), np.zeros((6, 1), np.int32), np.array(1, np.int32)), checks="values", dtypes="float32")
def gathered_column_shifted(xp, x, columns, start):
    y = xp.take_along_axis(x, columns)
    return xp.dynamic_update_slice(y, start, y[:-1])


@jc.case(args=(jc.floats(24), np.array(0, np.int32)), checks="values", dtypes="float32")
def rows_of_a_column_repeated(xp, x, start):
    y = x.reshape((24, 1))
    return xp.dynamic_update_slice(y, start, xp.repeat(xp.dynamic_slice(y, start, 7), 2, 0))


@jc.case(args=(jc.floats(2, 16), np.array(1, np.int32)), checks="values", dtypes="float32")
def rolled_row_scattered_back(xp, x, row):
    y = x.reshape((2, 1, 1, 8, 2, 1))
    return xp.index_update(y, row[None], xp.roll(xp.dynamic_slice(y, row, 1), 1, 3))


@jc.case(args=(jc.floats(2, 1, 7, 2), np.array(0, np.int32)), checks="values", dtypes="float32")
def flattened_and_overwritten_by_its_own_row(xp, x, start):
    return xp.dynamic_update_slice(x.reshape((-1,)), start, xp.pad(x[1, 0, 1], ((17, 5),)))


# A window that is cut out, updated and put back


def patch_a_window(x, patch, outer, inner):
    window = lax.dynamic_update_slice(lax.dynamic_slice(x, [outer], [5]), patch, [inner])
    return lax.dynamic_update_slice(x, window, [outer])


def patched(x, patch, outer, inner):
    start = min(int(outer), len(x) - 5) + min(int(inner), 5 - len(patch))
    return np.concatenate([x[:start], patch, x[start + len(patch) :]])


def nested(outer, inner):
    # JAX wraps a signed start in a select, which hides that the slice and the update share it.
    starts = np.array(outer, np.uint32), np.array(inner, np.uint32)
    return update_case(jc.floats(11), jc.floats(2), *starts, jax=patch_a_window, reference=patched)


update_of_a_window = {
    "outer_start_clamped": nested(9, 1),
    "inner_start_clamped": nested(2, 7),
    "within_bounds": pytest.param(nested(6, 1), marks=FULL),
}


# Scatters


def jax_add_at(x, indices, updates):
    return lax.scatter_add(x, indices, updates, lax.ScatterDimensionNumbers((), (0,), (0,)))


def added_at(x, indices, updates):
    result = x.copy()
    np.add.at(result, indices[:, 0], updates)
    return result


def scatter(length, dtype, indices):
    arguments = jc.floats(length), np.array(indices, dtype)[:, None], jc.floats(len(indices), low=1, high=2)
    return update_case(*arguments, jax=jax_add_at, reference=added_at)


def segments(count, ids):
    arguments = jc.floats(len(ids), low=1, high=2), np.int16(ids)
    return update_case(
        *arguments,
        tf=lambda x, ids: tf.math.unsorted_segment_sum(x, ids, count),
        jax=lambda x, ids: jax.ops.segment_sum(x, ids, count),
        reference=lambda x, ids: added_at(np.zeros(count), ids[:, None], x),
    )


# The index fits its dtype, and the length of the array does not.
one_narrow_index = {
    "int8": scatter(200, np.int8, [90]),
    "uint8": pytest.param(scatter(300, np.uint8, [90]), marks=FULL),
}
one_narrow_segment_id = segments(40_000, [9])

narrow_indices = {
    "short_array": scatter(128, np.int8, [90]),
    "several": scatter(200, np.int8, [90, 3, 60]),
    "several_segment_ids": pytest.param(segments(40_000, [9, 700]), marks=FULL),
}


def update_at(size, start):
    operands = jc.floats(size), np.array(start), jc.floats(2)
    return update_case(*operands, portable=lambda xp, *operands: xp.dynamic_update_slice(*operands), frameworks="jax")


# A last start that wraps to a negative int8 is left out, since that update corrupts the process's memory.
narrow_start = {
    "past_the_wrapped_bound": update_at(300, np.uint8(90)),
    "before_the_wrapped_bound": pytest.param(update_at(300, np.uint8(40)), marks=FULL),
    "short_array": pytest.param(update_at(257, np.uint8(255)), marks=FULL),
}

# The simplifier moves a transpose into a scatter, which must not disturb the axes that vmap adds.
transpose_of_a_batched_scatter = update_case(
    jc.floats(2, 2, 3, 4),
    np.int32([[4, 1], [0, 2]]),
    jax=lambda x, rows: jax.vmap(lambda x, rows: jnp.zeros((5, 3, 4), x.dtype).at[rows].add(x))(x, rows).mT,
    reference=lambda x, rows: np.einsum("bkr,bkij->brji", np.eye(5)[rows], x),
)
