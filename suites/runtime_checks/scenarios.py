"""The places where a check can stand. Each scenario returns a function of a vector that raises if the check fires."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest

from .. import constructs
from ..devices.hardware import devices
from ..frameworks import jax, tf

SCENARIOS = {}
JAX_SCENARIOS = {}


class Rig(ExitStack):
    """One mechanism in one framework, and the scopes that a scenario needs to stay open."""

    def __init__(self, backend, mechanism, **jit_options):
        super().__init__()
        self.backend, self.mechanism, self.check = backend, mechanism, mechanism.check
        self.on = constructs.of(backend)
        self._options = backend.pick(tf={"autograph": False}, jax={}) | jit_options
        self.enter_context(mechanism.fresh_state())

    def jit(self, function):
        # A new lambda, since JAX shares traces between wrappers of one function.
        return self.backend.jit(lambda x: function(x), **self._options)

    def compiled(self, function):
        return self.mechanism.watched(self.jit(function))


def listed_in(table):
    return lambda scenario: table.setdefault(scenario.__name__, scenario)


scenario, jax_scenario = listed_in(SCENARIOS), listed_in(JAX_SCENARIOS)


@scenario
def plain(rig):
    return rig.compiled(rig.check)


@scenario
def no_result(rig):
    return rig.compiled(lambda x: (rig.check(x), None)[1])


@scenario
def nested(rig):
    return rig.compiled(rig.jit(rig.check))


@scenario
def branch(rig):
    """The branch that is not taken would object to the passing input."""
    return rig.compiled(lambda x: rig.on.cond(x[0] > 0, lambda: rig.check(x), lambda: rig.check(-x)))


@scenario
def loop_body(rig):
    def add_up(x):
        return rig.on.while_loop(lambda i, total: i < 2, lambda i, total: (i + 1, total + rig.check(x[i])), 0, 0.0)

    return rig.compiled(add_up)


@scenario
def loop_condition(rig):
    """The violating element is seen only by the last test, the one that ends the loop."""

    def walk(x):
        return rig.on.while_loop(lambda i: (rig.check(x[i]) < 9) & (i < 1), lambda i: (i + 1,), 0)

    return rig.compiled(walk)


@scenario
def scan(rig):
    return rig.compiled(lambda xs: rig.on.scan(lambda total, x: total + rig.check(x), 0.0, xs))


@scenario
def gradient_inside(rig):
    return rig.compiled(rig.on.grad(lambda x: x * rig.check(x)))


@scenario
def gradient_outside(rig):
    return rig.mechanism.watched(rig.on.grad(rig.jit(lambda x: x * rig.check(x))))


@scenario
def second_order(rig):
    return rig.compiled(rig.on.grad(rig.on.grad(lambda x: x * x * rig.check(x))))


@scenario
def checkpoint(rig):
    return rig.compiled(rig.on.grad(rig.on.checkpoint(lambda x: x * rig.check(x))))


@scenario
def vectorised(rig):
    return rig.compiled(rig.on.vectorise(rig.check))


@scenario
def another_thread(rig):
    """Each call comes from a new thread, so the second uses a trace that the first has made."""
    call = rig.compiled(rig.check)

    def from_another_thread(x):
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(call, x).result()

    return from_another_thread


@scenario
def another_device(rig):
    call, device = rig.compiled(rig.check), _two_devices(rig.backend)[1]
    if rig.backend.name == "jax":
        return lambda x: call(jax.device_put(x, device))

    def on_the_device(x):
        with tf.device(device):
            return call(x)

    return on_the_device


def _two_devices(backend):
    found = devices(backend, backend.device)
    if len(found) < 2:
        pytest.skip(f"this needs two {backend.device.upper()}s")
    return found[:2]


@jax_scenario
def vectorised_loop(rig):
    """Each element has its own number of iterations. TensorFlow cannot compile that even without a check."""

    def count_up(x):
        return rig.on.while_loop(lambda i, y: i < x * x, lambda i, y: (i + 1, y + rig.check(x)), 0.0, x)[1]

    return rig.compiled(rig.on.vectorise(count_up))


@jax_scenario
def explicit_sharding(rig):
    return _sharded(rig, _current(rig, _mesh(rig, "Explicit")), rig.check)


@jax_scenario
def shard_map_auto(rig):
    mesh = _mesh(rig, "Auto")
    return _sharded(rig, mesh, jax.shard_map(rig.check, mesh=mesh, in_specs=jax.P("i"), out_specs=jax.P("i")))


@jax_scenario
def shard_map_explicit(rig):
    mesh = _current(rig, _mesh(rig, "Explicit"))
    return _sharded(rig, mesh, jax.shard_map(rig.check, mesh=mesh, in_specs=jax.P("i"), out_specs=jax.P("i")))


def _mesh(rig, axis_type):
    axis_types = (getattr(jax.sharding.AxisType, axis_type),)
    return jax.sharding.Mesh(np.array(_two_devices(rig.backend)), ("i",), axis_types=axis_types)


def _current(rig, mesh):
    rig.enter_context(jax.set_mesh(mesh))
    # `error_check` shapes its state after the mesh that is current when its scope begins.
    rig.enter_context(rig.mechanism.fresh_state())
    return mesh


def _sharded(rig, mesh, function):
    call = rig.compiled(function)
    return lambda x: call(jax.device_put(x, jax.NamedSharding(mesh, jax.P("i"))))
