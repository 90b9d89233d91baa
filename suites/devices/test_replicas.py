"""Cases over a device assignment: every replica's values are right, and sit on that replica's devices."""

import pickle

import numpy as np
import pytest

import jitconform as jc

from ..frameworks import jax, tf
from .hardware import require_gpus

pytestmark = pytest.mark.jit_depth("default")

# Out of order, so that a framework that ignores the assignment is caught.
LAYOUTS = {
    "4x1": [[2], [0], [3], [1]],
    "2x2": [[3, 1], [0, 2]],
    "1x2": [[1, 0]],
    "2x1": [[1], [0]],
}


def assign(backend, layout):
    rows = LAYOUTS[layout]
    if backend.device == "gpu":
        require_gpus(backend, np.size(rows))
    return jc.DeviceAssignment([[f"{backend.device}:{index}" for index in row] for row in rows])


def conforms(backend, layout, function, **options):
    report = jc.assert_replicas_conform(assign(backend, layout), function, frameworks=[backend.name], **options)
    first = report.results[0]
    if first.outcome == "undefined":
        backend.undefined(first.message)
    assert {result.outcome for result in report.results} == {"conforms"}
    if first.weaker:
        backend.observe(first.weaker)


def dense(xp, weights, batch):
    activations = xp.tanh(batch @ weights["kernel"] + weights["bias"])
    return {"activations": activations, "loss": xp.mean(activations * activations)}


WEIGHTS = {"kernel": jc.floats(16, 8), "bias": jc.floats(8)}


@jc.behaviour
@pytest.mark.parametrize("collective", [None, "sum", "gather"], ids=["alone", "sum", "gather"])
@pytest.mark.parametrize("layout", ["4x1", "2x2"])
def replicated_weights_and_a_sharded_batch(backend, layout, collective):
    args = (WEIGHTS, jc.floats(32, 16))
    conforms(backend, layout, dense, args=args, sharded="batch", partitioned="weights", collective=collective)


@jc.behaviour
def product_over_a_partitioned_axis(backend):
    conforms(backend, "1x2", dense, args=(WEIGHTS, jc.floats(32, 16)), partitioned="batch")


@jc.behaviour
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64", "int32"])
@pytest.mark.parametrize("layout", ["2x1", "2x2"])
def sum_across_replicas(backend, layout, dtype):
    x = jc.integers(2, 256, low=-1000, high=1000) if dtype == "int32" else jc.floats(2, 256)
    conforms(backend, layout, lambda xp, x: x, args=(x,), dtypes=[dtype], sharded="x", collective="sum")


@jc.behaviour
def wrong_value_fails_only_its_replica(backend):
    """The control: the function is planted with a fault that only the second replica's input meets."""
    planted = backend.native(lambda xp, x: xp.where(x == 7, x * 1.001, x))
    with pytest.raises(jc.ReplicaError, match="diverges") as caught:
        jc.assert_replicas_conform(
            assign(backend, "2x1"),
            **{backend.name: planted},
            reference=lambda x: x,
            args=(np.arange(8, dtype=np.float32),),
            sharded=0,
        )
    assert list(caught.value.errors) == [1]


@jc.behaviour
def every_failed_replica_is_reported(backend):
    def checked(x):
        jc.set_error_if(x < 0, "negative")
        jc.set_error_if(x > 9, "too large")
        return x

    x = np.float32([1, -1, 2, 10])
    with pytest.raises(jc.ReplicaError) as caught:
        jc.assert_replicas_conform(assign(backend, "4x1"), **{backend.name: checked}, args=(x,), sharded="x")
    assert {rank: str(error) for rank, error in caught.value.errors.items()} == {1: "negative", 3: "too large"}


def trace(backend, function):
    backend.jit(function, **backend.pick(tf={"autograph": False}, jax={}))(backend.array(1.0))


def branch_on_a_traced_value(backend):
    trace(backend, lambda x: x if x > 0 else -x)


def convert_a_traced_value(backend):
    trace(backend, lambda x: float(x))


def fail_below_python(backend):
    def fail(x):
        raise ValueError("from the host")

    if backend.name == "tf":
        backend.jit(tf.strings.as_string)(backend.array(1.0))
    else:
        x = backend.array(1.0)
        backend.jit(lambda x: jax.pure_callback(fail, x, x))(x).block_until_ready()


@jc.behaviour(devices=["cpu"])
@pytest.mark.parametrize("provoke", [branch_on_a_traced_value, convert_a_traced_value, fail_below_python])
def error_of_a_replica_reaches_another_process(backend, provoke):
    with pytest.raises(Exception, match=r"(?i)traced|symbolic|concrete|XLA_CPU_JIT|from the host") as caught:
        provoke(backend)
    sent = jc.ReplicaError({2: caught.value})
    received = pickle.loads(pickle.dumps(sent))
    assert str(received) == str(sent)

    intact = type(received.errors[2]) is caught.type
    backend.observe(f"{caught.typename} {'pickles' if intact else 'does not pickle'}")
    if not intact:
        backend.differs("neither framework promises that its exceptions pickle")
