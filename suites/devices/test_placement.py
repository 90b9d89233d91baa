"""Where a compiled function runs, and what happens when its inputs are somewhere else."""

import os
import subprocess
import sys

import numpy as np
import pytest

import jitconform as jc

from ..frameworks import jax, tf
from .hardware import devices, home, on, put, require_gpus

pytestmark = pytest.mark.jit_depth("default")

on_cpus = jc.behaviour(devices=["cpu"])


@on_cpus
def result_is_on_the_device_of_the_call(backend):
    double = backend.jit(lambda x: x * 2)
    for device in devices(backend):
        with on(backend, device):
            assert home(backend, double(backend.array([1.0]))) == device


@on_cpus
def result_follows_the_call_onto_a_gpu(backend):
    gpu = require_gpus(backend)[0]
    with on(backend, gpu):
        assert home(backend, backend.jit(lambda x: x * 2)(backend.array([1.0]))) == gpu


@on_cpus
def arguments_on_different_devices(backend):
    first, second = devices(backend)[:2]
    add, x, y = backend.jit(lambda x, y: x + y), put(backend, [1.0], first), put(backend, [2.0], second)
    assert (home(backend, x), home(backend, y)) == (first, second)
    if backend.name == "tf":
        assert backend.numpy(add(x, y)) == [3]
        backend.observe("copied")
    else:
        with pytest.raises(ValueError, match="incompatible devices"):
            add(x, y)
        backend.observe("refused")


@on_cpus
def state_on_another_device_is_refused(backend):
    here, there = devices(backend)[:2]
    with on(backend, there):
        state = backend.pick(tf=lambda x: tf.Variable(x), jax=lambda x: jax.new_ref(x))(put(backend, [1.0], there))
    add = backend.jit(lambda state, x: state[...] + x)

    with on(backend, there):
        assert backend.numpy(add(state, put(backend, [2.0], there))) == [3]
    refusal = tf.errors.InvalidArgumentError if backend.name == "tf" else ValueError
    message = backend.pick(tf="Trying to access resource", jax="incompatible devices")
    with on(backend, here), pytest.raises(refusal, match=message):
        add(state, put(backend, [2.0], here))


@on_cpus
def device_scope_inside_a_compiled_function_is_ignored(backend):
    outside, inside = devices(backend)[1:3]

    def double(x):
        with on(backend, inside):
            return x * 2

    with on(backend, outside):
        assert home(backend, backend.jit(double)(backend.array([1.0]))) == outside


@on_cpus
def missing_gpu(backend):
    if devices(backend, "gpu"):
        pytest.skip("needs a machine with no GPU")
    if backend.name == "jax":
        with pytest.raises(RuntimeError, match="gpu"):
            jax.devices("gpu")
        backend.observe("refused")
    else:
        # Soft placement is on by default, and documents this.
        result = tf.distribute.MirroredStrategy(["GPU:0"]).run(backend.jit(lambda: tf.ones(2)))
        assert home(backend, result) == devices(backend)[0]
        backend.observe("runs on the CPU")


@jc.behaviour(frameworks=["jax"], devices=["cpu"])
def device_put_gives_each_device_its_shard(backend):
    """This is what takes the place of `device_put_sharded`."""
    chosen = devices(backend)[::-1]
    by_row = jax.sharding.NamedSharding(jax.sharding.Mesh(chosen, "row"), jax.sharding.PartitionSpec("row"))
    shards = jax.device_put(np.arange(len(chosen)), by_row).addressable_shards
    assert {shard.device: shard.data.item() for shard in shards} == {device: row for row, device in enumerate(chosen)}
    backend.observe(f"device_put_sharded {'exists' if hasattr(jax, 'device_put_sharded') else 'is removed'}")


@on_cpus
def cpu_count_is_fixed_once_the_framework_has_started(backend):
    count = len(devices(backend))
    with pytest.raises(RuntimeError, match="initialized"):
        if backend.name == "tf":
            more = [tf.config.LogicalDeviceConfiguration()] * (count + 1)
            tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], more)
        else:
            jax.config.update("jax_num_cpu_devices", count + 1)
    assert len(devices(backend)) == count


@on_cpus
def host_device_flag_multiplies_only_the_devices_of_jax(backend):
    count = backend.pick(
        tf="import tensorflow as tf; print(len(tf.config.list_logical_devices('CPU')))",
        jax="import jax; print(len(jax.devices('cpu')))",
    )
    environment = {**os.environ, "XLA_FLAGS": "--xla_force_host_platform_device_count=3"}
    environment.pop("JAX_NUM_CPU_DEVICES", None)
    printed = subprocess.run([sys.executable, "-c", count], env=environment, capture_output=True, check=True).stdout
    backend.observe(f"{int(printed)} of 3")
    assert int(printed) == backend.pick(tf=1, jax=3)
