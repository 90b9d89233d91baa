"""JAX's primitives and inputs that the catalogue leaves out, against NumPy."""

from importlib import import_module

import numpy as np
import pytest
import scipy

import jitconform as jc

from ..frameworks import jax, jnp, lax

pytestmark = pytest.mark.jit_depth("default")

X = jc.floats(4, 8)


def against(reference, function, *args):
    return jc.case(jax=function, reference=reference, args=args or (X,), checks="values", dtypes="float32")


def pooled_tangent(x, tangent):
    return jax.jvp(lambda x: lax.reduce_window(x, -np.inf, lax.max, (1, 8), (1, 8), "VALID"), [x], [tangent])[1]


def checkpointed(x):
    name = import_module("jax.ad_checkpoint").checkpoint_name
    return jax.grad(lambda x: jax.checkpoint(lambda x: name(jnp.sin(x), "sine") ** 2)(x).sum())(x)


def swapped_in_a_ref(x):
    ref = jax.new_ref(x)
    ref[1] = 2 * jax.ref.swap(ref, 0, ref[1])
    return ref[...]


primitives = {
    "reduce": against(
        lambda x: np.abs(x).max(1), lambda x: lax.reduce(x, 0.0, lambda a, b: lax.max(abs(a), abs(b)), [1])
    ),
    "select_and_gather_add": against(lambda x, t: np.take_along_axis(t, x.argmax(1)[:, None], 1), pooled_tangent, X, X),
    "checkpoint": against(lambda x: np.sin(2 * x), checkpointed),
    "swap": against(lambda x: np.vstack([x[1], 2 * x[0], x[2:]]), swapped_in_a_ref),
    "device_put": against(lambda x: 2 * x, lambda x: 2 * jax.device_put(x)),
}

# Each takes the row of one device. The reference takes all the rows.
COLLECTIVES = {
    "psum": (lambda x: lax.psum(x, "rows"), lambda x: np.tile(x.sum(0), (len(x), 1))),
    "pmax": (lambda x: lax.pmax(x, "rows"), lambda x: np.tile(x.max(0), (len(x), 1))),
    "pmin": (lambda x: lax.pmin(x, "rows"), lambda x: np.tile(x.min(0), (len(x), 1))),
    "axis_index": (lambda x: x + lax.axis_index("rows"), lambda x: x + np.arange(len(x))[:, None]),
    "all_gather": (lambda x: lax.all_gather(x[0, 0], "rows")[None], lambda x: np.tile(x[:, 0], (len(x), 1))),
    "all_to_all": (lambda x: lax.all_to_all(x, "rows", 1, 1, tiled=True), np.transpose),
    "ppermute": (lambda x: lax.ppermute(x, "rows", [(n, (n + 1) % 4) for n in range(4)]), lambda x: np.roll(x, 1, 0)),
}


@jc.behaviour(frameworks=["jax"], devices=["cpu"])
@pytest.mark.parametrize("name", COLLECTIVES)
def a_collective_joins_the_rows(backend, name):
    (collective, reference), rows = COLLECTIVES[name], jax.P("rows")
    x = np.random.default_rng(0).permutation(np.arange(16, dtype=np.float32)).reshape(4, 4)
    mesh = jax.sharding.Mesh(jax.devices("cpu")[:4], ("rows",))
    joined = backend.jit(jax.shard_map(collective, mesh=mesh, in_specs=rows, out_specs=rows, check_vma=False))
    assert backend.numpy(joined(x)).tolist() == reference(x).tolist()


@jc.behaviour(frameworks=["jax"], devices=["cpu"])
def a_sharding_constraint_splits_the_result(backend):
    by_rows = jax.NamedSharding(jax.sharding.Mesh(jax.devices("cpu")[:4], ("rows",)), jax.P("rows"))
    x = np.arange(8, dtype=np.float32)
    doubled = backend.jit(lambda x: lax.with_sharding_constraint(2 * x, by_rows))(x)
    assert [shard.data.tolist() for shard in doubled.addressable_shards] == (2 * x).reshape(4, 2).tolist()


# The catalogue leaves this order open, since TensorFlow promises none.
a_negative_nan_sorts_last = jc.case(
    jax=lambda x: jnp.sort(x), reference=np.sort, args=(np.float32([2, -np.nan, 1, np.nan, 3]),), checks="values"
)

# It hangs, which costs the whole time limit.
exp1_of_a_tiny_number = pytest.mark.jit_depth("full")(
    jc.case(
        jax=lambda x: jax.scipy.special.exp1(x),
        reference=lambda x: scipy.special.exp1(x),
        args=(np.float64([1e-12, 2]),),
        checks="values",
    )
)


@jc.behaviour(frameworks=["jax"], devices=["cpu"])
def a_window_of_one_element_can_crop(backend):
    cropped = backend.jit(lambda x: lax.reduce_window(x, 0.0, lax.add, (1,), (1,), ((-1, -2),)))
    assert backend.numpy(cropped(np.arange(8, dtype=np.float32))).tolist() == [1, 2, 3, 4, 5]
