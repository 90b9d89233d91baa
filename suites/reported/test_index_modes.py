"""Indices that are out of range, negative or narrow select the same elements in a function and in its derivatives."""

import numpy as np
import pytest

import jitconform as jc

from ..frameworks import jax, jnp, lax

pytestmark = pytest.mark.jit_depth("default")
full = pytest.mark.jit_depth("full")

VECTOR = jc.floats(5, low=-1, high=1)
PLACES = {"inside": np.int32([0, 2, -1]), "outside": np.int32([-9, 2, 7])}
COMBINE = {"set": lambda old, new: new, "add": np.add, "multiply": np.multiply, "max": np.maximum, "min": np.minimum}


def update(x, values, places, op, mode):
    return getattr(x.at[places], op)(values, mode=mode, unique_indices=op == "multiply")


def update_in_a_loop(x, values, places, op, mode):
    x = x.copy()
    for place, value in zip(places, values, strict=True):
        if mode == "clip" or -len(x) <= place < len(x):
            i = np.clip(place, -len(x), len(x) - 1)
            x[i] = COMBINE[op](x[i], value)
    return x


# The first value wins a maximum and the last a minimum, whatever is drawn for the vector.
updates = [
    pytest.param(
        jc.case(
            jax=update,
            reference=update_in_a_loop,
            args=(VECTOR, np.float32([2.5, 1.5, -3]), places, op, mode),
            dtypes="float32",
        ),
        id=f"{op}-{mode}-{where}",
        marks=() if (mode, where) == ("clip", "outside") and op in ("set", "max") else full,
    )
    for op in COMBINE
    for mode in ("clip", "drop")
    for where, places in PLACES.items()
]

vectorised_slices_are_clipped = jc.case(
    jax=lambda x, starts: jax.vmap(lambda start: lax.dynamic_slice(x, (start,), (2,)))(starts),
    reference=lambda x, starts: np.stack([x[1:3], x[3:]]),
    args=(VECTOR, np.int32([1, 9])),
    dtypes="float32",
)
vectorised_reads_are_clipped = jc.case(
    jax=lambda x, places: jax.vmap(lambda place: x.at[place].get(mode="clip"))(places),
    reference=lambda x, places: x[[0, 2, 4]],
    args=(VECTOR, PLACES["outside"]),
    dtypes="float32",
)
a_negative_index_can_be_out_of_range = jc.case(
    jax=lambda x, places: x.at[places].get(mode="fill", fill_value=7, wrap_negative_indices=False),
    reference=lambda x, places: np.where(places < 0, 7, x[places]),
    args=(VECTOR, PLACES["inside"]),
    dtypes="float32",
)

READS = {
    "take": lambda x, i: jnp.take(x, i),
    "take_along_axis": lambda x, i: jnp.take_along_axis(x, i[None], 0)[0],
    "dynamic_index": lambda x, i: lax.dynamic_index_in_dim(x, i, keepdims=False),
    "brackets": lambda x, i: x[i[None]][0],
}


@jc.behaviour(frameworks=["jax"])
@pytest.mark.parametrize(
    ("dtype", "size"), [("int8", 100), ("int8", 300), ("int16", 300), pytest.param("int16", 70_000, marks=full)]
)
@pytest.mark.parametrize("read", READS)
def a_narrow_index_counts_from_the_end(backend, read, dtype, size):
    try:
        element = backend.jit(READS[read])(np.arange(size, dtype=np.int32), np.array(-2, dtype))
    except OverflowError as error:
        pytest.fail(f"the size is converted to the index's dtype: {error}")
    assert int(element) == size - 2, f"it reads element {element}"


a_python_index_is_not_narrowed_by_its_neighbour = jc.case(
    jax=lambda x, column: x[200, column],
    reference=lambda x, column: x[200, column],
    args=(jc.floats(300, 3), np.array(1, np.int8)),
    dtypes="float32",
)
