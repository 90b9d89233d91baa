"""Faults that only show if the arguments are passed as the user passes them."""

from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import tensorflow as tf
from flax import linen, nnx, struct
from flax.training.train_state import TrainState

import jitconform as jc

from .pairs import STEP, compiled, data, fault, skewed

# Arrays inside the frameworks' and the libraries' own containers


@fault("inaccurate", "gradient for film.gain")
def generators_in_a_flax_struct(bug):
    @struct.dataclass
    class Film:
        gain: jax.Array
        shift: jax.Array
        act: Callable = struct.field(pytree_node=False)

    def modulate(film, x):
        return film.act(x * skewed(film.gain, bug) + film.shift)

    return {"jax": modulate, "args": (Film(jc.floats(5), jc.floats(5), jax.nn.silu), data(3, 5)), "dtypes": "float32"}


@fault("inaccurate", "trace")
def momentum_in_a_train_state(bug):
    model = linen.Conv(3, (2,))
    optimizer = optax.chain(optax.clip_by_global_norm(1.0), optax.sgd(0.05, momentum=0.9, nesterov=True))
    state = TrainState.create(apply_fn=model.apply, params=model.init(jax.random.key(1), data(2, 7, 2)), tx=optimizer)

    @jax.jit
    def step(state, x):
        gradients = jax.grad(lambda params: optax.huber_loss(state.apply_fn(params, x)).mean())(state.params)
        state = state.apply_gradients(grads=gradients)
        return state.replace(opt_state=jax.tree.map(lambda m: m * 0.99, state.opt_state)) if compiled(bug) else state

    return {"jax": step, "args": (state, data(2, 7, 2)), **STEP}


@fault("inaccurate")
def generators_in_an_optax_state(bug):
    def update(gradients, state):
        return optax.scale_by_belief().update(gradients, state._replace(count=state.count + compiled(bug)))[0]

    state = optax.ScaleByBeliefState(jnp.int32(3), {"w": jc.floats(6, 3)}, {"w": jc.floats(6, 3, low=0.1)})
    return {"jax": update, "args": ({"w": jc.floats(6, 3)}, state), "dtypes": "float32"}


@fault("inaccurate", "gradient for cell.weight_hh")
def weight_of_an_equinox_cell(bug):
    @eqx.filter_jit
    def encode(cell, xs):
        cell = eqx.tree_at(lambda cell: cell.weight_hh, cell, skewed(cell.weight_hh, bug))
        return jax.lax.scan(lambda h, x: (cell(x, h), None), jnp.zeros(3), xs)[0]

    return {"jax": encode, "args": (eqx.nn.GRUCell(2, 3, key=jax.random.key(2)), data(5, 2))}


@fault("inaccurate", "total")
def state_of_an_nnx_metric(bug):
    @nnx.jit
    def evaluate(model, metric, x):
        y = model(x)
        metric.update(values=(y[1:] if compiled(bug) else y) ** 2)
        return y

    model = nnx.LinearGeneral(5, (2, 3), rngs=nnx.Rngs(3))
    return {"jax": evaluate, "args": (model, nnx.metrics.Average(), data(4, 5)), **STEP}


@fault("inaccurate", "gradient for")
def nnx_jit_on_a_method(bug):
    class Gate(nnx.Module):
        def __init__(self):
            self.linear = nnx.Linear(3, 3, rngs=nnx.Rngs(10))

        @nnx.jit
        def forward(self, x):
            return x * nnx.sigmoid(skewed(self.linear(x), bug))

    gate = Gate()
    return {"jax": gate.forward, "args": (data(2, 3),), "owns": gate}


@fault("inaccurate", "gradient for rows")
def values_of_a_ragged_tensor(bug):
    def pool(rows):
        sums = tf.pad(tf.cumsum(tf.exp(skewed(rows.flat_values, bug, tf.stop_gradient))), [[1, 0], [0, 0]])
        return tf.gather(sums, rows.row_limits()) - tf.gather(sums, rows.row_starts())

    return {"tf": pool, "args": (tf.RaggedTensor.from_row_lengths(data(7, 2), [3, 1, 3]),)}


@fault("inaccurate", "gradient for edges")
def values_of_a_sparse_tensor(bug):
    def propagate(edges, x):
        messages = tf.gather(x, edges.indices[:, 1]) * skewed(edges.values, bug, tf.stop_gradient)[:, None]
        return tf.math.unsorted_segment_sum(messages, edges.indices[:, 0], 3)

    edges = tf.SparseTensor([[0, 1], [0, 4], [1, 0], [2, 2], [2, 3]], data(5), [3, 5])
    return {"tf": propagate, "args": (edges, data(5, 2))}


class Masked(tf.experimental.ExtensionType):
    values: tf.Tensor
    mask: tf.Tensor


@fault("inaccurate", "values")
def result_in_an_extension_type(bug):
    def normalise(x):
        return Masked(tf.nn.softmax(x.values if compiled(bug) else tf.where(x.mask, x.values, -1e9)), x.mask)

    return {"tf": normalise, "args": (Masked(data(3, 6), np.tri(3, 6, 2, dtype=bool)),)}


# Sharding, device, weak type, aliasing and donation


def sharded(x, axis_type, *spec):
    mesh = jax.make_mesh((4,), ("data",), (axis_type,))
    return jax.device_put(x, jax.NamedSharding(mesh, jax.P(*spec)))


@fault("inaccurate")
def mean_over_the_size_of_one_shard(bug):
    def loss(logits, labels):
        shards = 4 if compiled(bug) and jax.typeof(logits).sharding.spec[0] else 1
        return optax.sigmoid_binary_cross_entropy(logits, labels).sum(0) / (len(logits) / shards)

    batch = data(12, 3), np.float32(data(3, 12).T > 0)
    return {"jax": loss, "args": tuple(sharded(x, jax.sharding.AxisType.Explicit, "data") for x in batch)}


@fault("inaccurate")
def shift_of_a_sharded_cache(bug):
    """XLA's own fault: its partitioner gets the two updates in place wrong."""

    def push(cache):
        return cache.at[:-1].set(cache[1:]).at[-1].set(0.5) if bug else jnp.roll(cache, -1, 0).at[-1].set(0.5)

    return {"jax": push, "args": (sharded(data(24, 2, 3), jax.sharding.AxisType.Auto, "data"),)}


@fault("unsupported", "incompatible devices")
def weights_on_another_device(bug):
    model, devices = linen.RMSNorm(), jax.devices("cpu")
    params = jax.device_put(model.init(jax.random.key(0), data(3, 7)), devices[3])
    return {"jax": jax.jit(model.apply), "args": (params, jax.device_put(data(3, 7), devices[2 if bug else 3]))}


@fault("dtype")
def weak_step_size_widens_the_weights(bug):
    def average(new, old, step):
        return optax.incremental_update(new, old, step.astype(jnp.float32) if compiled(bug) else step)

    new, old = ({"w": jnp.asarray(x, jnp.bfloat16)} for x in (data(5, 3), data(3, 5).T))
    return {"jax": average, "args": (new, old, jnp.asarray(0.25)), **STEP}


@fault("error-invented", "donate a buffer")
def target_network_shares_donated_weights(bug):
    online = linen.Dense(3).init(jax.random.key(4), data(1, 5))
    update = jax.jit(lambda online, target: optax.incremental_update(online, target, 0.1), donate_argnames="target")
    return {"jax": update, "args": (online, online if bug else jax.tree.map(jnp.copy, online))}


@fault("inaccurate")
def variable_passed_twice_is_read_too_soon(bug):
    def decay_and_project(decayed, projection, x):
        stale = projection.read_value()
        decayed.assign(decayed * 0.9)
        return x @ (stale if compiled(bug) else projection)

    tied = tf.Variable(data(3, 2))
    return {"tf": decay_and_project, "args": (tied, tied, data(5, 3)), **STEP}
