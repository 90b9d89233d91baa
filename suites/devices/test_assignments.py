"""What each framework does with the assignments that `jitconform.DeviceAssignment` refuses.

Neither documents that it refuses them, so accepting one is recorded as `differs`. Aborting is always a fault.
"""

from importlib import import_module

import numpy as np
import pytest

import jitconform as jc

from ..frameworks import jax, tf
from .hardware import devices, require_gpus

pytestmark = pytest.mark.jit_depth("default")

# Device indices, by replica and then by partition.
TABLES = {
    "well_formed": [[3, 1], [0, 2]],
    "empty": np.zeros((0, 1), np.int32),
    "zero_partitions": np.zeros((1, 0), np.int32),
    "ragged": [[0, 1], [2]],
    "duplicate": [[0], [0]],
}
LISTS = {"well_formed": [2, 1], "empty": [], "duplicate": [0, 0]}
# MirroredStrategy checks its devices with an `assert`.
REFUSALS = (ValueError, TypeError, AssertionError)


def shape_of(table):
    return getattr(table, "shape", None) or (len(table), len(table[0]))


def refuses_or_keeps(backend, name, shape, build, must_refuse=("ragged",)):
    """`build` returns the shape of the assignment that the framework made."""
    try:
        made = build()
    except REFUSALS as error:
        backend.observe(f"refused: {type(error).__name__}")
        assert name != "well_formed", error
        return
    except IndexError as error:
        pytest.fail(f"it ends in an internal error: {error!r}")
    backend.observe("accepted")
    assert name not in must_refuse, "it is accepted"
    assert tuple(made) == shape
    if name != "well_formed":
        backend.differs("nothing documented says that such an assignment is refused")


def tpu_assignment(table):
    """TensorFlow's only table of replicas by partitions is for TPUs, but it can be made without one."""
    cores = np.array([[x, y, 0, 0] for x in range(2) for y in range(2)])
    topology = tf.tpu.experimental.Topology(mesh_shape=[2, 2, 1, 1], device_coordinates=[cores])
    located = cores[table] if isinstance(table, np.ndarray) else [cores[row] for row in table]
    made = tf.tpu.experimental.DeviceAssignment(topology, located)
    return made.num_replicas, made.num_cores_per_replica


def compile_options(table, shape=None):
    options = import_module("jax.extend.backend").get_compile_options(*(shape or shape_of(table)), table)
    return options.device_assignment.replica_count(), options.device_assignment.computation_count()


@jc.behaviour(devices=["cpu"])
@pytest.mark.parametrize("table", TABLES)
def compiler_assignment(backend, table):
    build = backend.pick(tf=tpu_assignment, jax=compile_options)
    refuses_or_keeps(backend, table, shape_of(TABLES[table]), lambda: build(TABLES[table]))


# The tables with no device are left to `compiler_assignment`, which hands them to this same constructor.
@jc.behaviour(frameworks=["jax"], devices=["cpu"])
@pytest.mark.parametrize("table", ["well_formed", "ragged", "duplicate"])
def jaxlib_assignment(backend, table):
    rows = TABLES[table]

    def build():
        create = import_module("jaxlib.xla_client").DeviceAssignment.create
        made = create(rows if table == "ragged" else np.array(rows, np.int32))
        return made.replica_count(), made.computation_count()

    refuses_or_keeps(backend, table, shape_of(rows), build)


@jc.behaviour(frameworks=["jax"], devices=["cpu"])
@pytest.mark.parametrize(("table", "count"), [("empty", "num_replicas"), ("zero_partitions", "num_partitions")])
def assignment_must_match_the_counts(backend, table, count):
    with pytest.raises(ValueError, match=f"does not match {count}"):
        compile_options(TABLES[table], shape=(1, 1))


@jc.behaviour(frameworks=["tf"], devices=["cpu"])
def tpu_assignment_must_have_three_axes(backend):
    with pytest.raises(ValueError, match="rank 3"):
        tpu_assignment([])


def mesh(backend, rows, shape):
    if backend.name == "tf":
        axes = list(zip(("replica", "partition"), shape, strict=True))
        return tf.experimental.dtensor.create_mesh(axes, devices=[device for row in rows for device in row])
    return jax.sharding.Mesh(rows if all(shape) else np.empty(shape, object), ("replica", "partition"))


def cpu_mesh(backend, table):
    cpus = devices(backend)
    return mesh(backend, [[cpus[index] for index in row] for row in TABLES[table]], shape_of(TABLES[table]))


def shape_of_mesh(backend, made):
    return made.shape() if backend.name == "tf" else made.devices.shape


@jc.behaviour(devices=["cpu"])
@pytest.mark.parametrize("table", TABLES)
def mesh_assignment(backend, table):
    refuses_or_keeps(backend, table, shape_of(TABLES[table]), lambda: shape_of_mesh(backend, cpu_mesh(backend, table)))


@jc.behaviour(devices=["cpu"])
def mesh_of_mixed_platforms(backend):
    rows = [[devices(backend)[0]], [require_gpus(backend)[0]]]
    refuses_or_keeps(backend, "mixed", (2, 1), lambda: shape_of_mesh(backend, mesh(backend, rows, (2, 1))))


@jc.behaviour(frameworks=["jax"], devices=["cpu"])
@pytest.mark.parametrize("table", ["empty", "zero_partitions", "duplicate"])
def nothing_runs_on_a_malformed_mesh(backend, table):
    def run_on(table):
        by_replica = jax.sharding.NamedSharding(cpu_mesh(backend, table), jax.sharding.PartitionSpec("replica"))
        return backend.jit(lambda x: x * 2, in_shardings=by_replica)(np.ones(4, np.float32))

    assert run_on("well_formed").tolist() == [2, 2, 2, 2]
    with pytest.raises(ValueError):
        run_on(table)


def replica_count(backend, chosen):
    """Of the framework's data-parallel API, which takes a flat list of devices."""
    if backend.name == "tf":
        return tf.distribute.MirroredStrategy(chosen).num_replicas_in_sync
    return len(jax.pmap(lambda x: x * 2, devices=chosen)(np.ones(max(len(chosen), 1), np.float32)))


@jc.behaviour(devices=["cpu"])
@pytest.mark.parametrize("name", LISTS)
def list_of_replicas(backend, name):
    cpus, indices = devices(backend), LISTS[name]
    # TensorFlow reads an empty list as no list, which stands for every device.
    count = len(indices) or len(devices(backend, "gpu") or cpus)
    chosen, must_refuse = [cpus[index] for index in indices], backend.pick(tf=["duplicate"], jax=["duplicate", "empty"])
    refuses_or_keeps(backend, name, (count,), lambda: [replica_count(backend, chosen)], must_refuse)
