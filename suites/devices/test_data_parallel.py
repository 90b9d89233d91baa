"""A compiled function handed to each framework's own API for replicas and for partitions."""

import numpy as np
import pytest

import jitconform as jc

from ..frameworks import jax, lax, tf
from .hardware import devices, home, require_gpus

pytestmark = pytest.mark.jit_depth("default")

ROWS = np.array([[1, 2], [10, 20]], np.float32)


@pytest.fixture
def pair(backend):
    """Two devices. Of the CPUs, not the first, which is where work lands when nobody places it."""
    return require_gpus(backend, 2)[:2] if backend.device == "gpu" else devices(backend)[2:0:-1]


def on_each(backend, pair, function):
    """Give each of two replicas its row of `ROWS`, and return their results."""
    if backend.name == "tf":
        return run(tf.distribute.MirroredStrategy(pair), function)
    shards = jax.pmap(function, "replica", devices=pair)(ROWS).addressable_shards
    return [shard.data.reshape(-1) for shard in sorted(shards, key=lambda shard: shard.index[0].start)]


def run(strategy, function):
    rows = strategy.experimental_distribute_values_from_function(
        lambda replica: tf.constant(ROWS[replica.replica_id_in_sync_group])
    )
    return strategy.experimental_local_results(strategy.run(function, (rows,)))


def handed_over(backend, function, how):
    compiled = backend.jit(function)
    return compiled if how == "directly" else lambda x: compiled(x)


both_ways = pytest.mark.parametrize("how", ["directly", "inside_python"])


@jc.behaviour
@both_ways
def each_replica_runs_on_its_device(backend, pair, how):
    results = on_each(backend, pair, handed_over(backend, lambda x: x * 2, how))
    assert [backend.numpy(result).tolist() for result in results] == [[2, 4], [20, 40]]
    homes = [home(backend, result) for result in results]
    assert homes == pair, f"the replicas ran on {homes}"


@jc.behaviour(frameworks=["tf"])
@both_ways
def each_replica_reads_its_copy_of_a_variable(backend, pair, how):
    strategy = tf.distribute.MirroredStrategy(pair)
    with strategy.scope():
        scale = tf.Variable(3.0)
    results = run(strategy, handed_over(backend, lambda x: x * scale, how))
    assert [backend.numpy(result).tolist() for result in results] == [[3, 6], [30, 60]]


@jc.behaviour
def collective_inside_the_compiled_function(backend, pair):
    total = backend.pick(
        tf=lambda x: tf.distribute.get_replica_context().all_reduce("sum", x), jax=lambda x: lax.psum(x, "replica")
    )
    results = on_each(backend, pair, backend.jit(total))
    assert [backend.numpy(result).tolist() for result in results] == [[11, 22], [11, 22]]


def tf_refuses_what_xla_cannot_compile(backend, pair):
    dtensor, words = tf.experimental.dtensor, tf.constant(["one", "two"])
    compiled = backend.jit(lambda x: tf.strings.to_hash_bucket_fast(x, 8))
    layout = dtensor.Layout(["partition"], dtensor.create_mesh([("partition", 2)], devices=pair))
    with pytest.raises(tf.errors.InvalidArgumentError):
        compiled(words)
    try:
        compiled(dtensor.pack([words[:1], words[1:]], layout))
    except tf.errors.InvalidArgumentError:
        return
    pytest.fail("it ran an op that XLA cannot compile")


def jax_compiles_the_exchange_between_partitions(backend, pair):
    halves = jax.sharding.NamedSharding(jax.sharding.Mesh(pair, "partition"), jax.sharding.PartitionSpec("partition"))
    x = jax.device_put(ROWS, halves)
    executable = backend.jit(lambda x: x.sum()).lower(x).compile()
    assert "all-reduce" in executable.as_text()
    assert executable(x) == 33


@jc.behaviour(devices=["cpu"])
def function_of_a_partitioned_array_is_compiled(backend, pair):
    """Each framework is asked for something that only its compiler does."""
    evidence = backend.pick(tf=tf_refuses_what_xla_cannot_compile, jax=jax_compiles_the_exchange_between_partitions)
    evidence(backend, pair)
