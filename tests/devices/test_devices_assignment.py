import pickle
import subprocess
import sys

import numpy as np
import pytest

import jitconform as jc


def test_rows_are_replicas_and_columns_are_partitions():
    assignment = jc.DeviceAssignment([["gpu:5", "gpu:1", "gpu:0"], ["gpu:2", "gpu:3", "gpu:4"]])
    assert (assignment.replicas, assignment.partitions, assignment.platform) == (2, 3, "gpu")
    assert assignment.devices[1][0] == "gpu:2"


@pytest.mark.parametrize(
    "devices", [["cpu:1", "cpu:0"], ["CPU:1", ["cpu:00"]], np.array([["cpu:1"], ["cpu:0"]]), iter(["cpu:1", "cpu:0"])]
)
def test_spellings_of_one_assignment_are_equal(devices):
    assert {jc.DeviceAssignment(devices)} == {jc.DeviceAssignment([["cpu:1"], ["cpu:0"]])}


def test_it_pickles():
    assignment = jc.DeviceAssignment(["cpu:1", "cpu:0"])
    assert pickle.loads(pickle.dumps(assignment)) == assignment


@pytest.mark.parametrize(
    ("devices", "message"),
    [
        ([], "replica 0, partition 0 has no device: the assignment is empty"),
        ([[]], "replica 0, partition 0 has no device: the replica has zero partitions"),
        ([["cpu:0"], []], "replica 1, partition 0 has no device: the replica has zero partitions"),
        ([["cpu:0", "cpu:1"], ["cpu:2"]], "replica 1, partition 1 has no device: .* has 2 and replica 1 has 1"),
        (["cpu:0", "cpu:1", ["cpu:2", "cpu:3"]], "replica 2, partition 1 is one too many"),
        ([["cpu:0", "cpu:1"], ["cpu:2", "gpu:0"]], "replica 1, partition 1 is on gpu:0, .* cannot be mixed"),
        ([["cpu:0", "cpu:1"], ["CPU:01", "cpu:2"]], "replica 1, partition 0 is on cpu:1, .* replica 0, partition 1"),
        ([["cpu:0", "cpu"]], "replica 0, partition 1 is 'cpu', which is not a device's name"),
        (["cpu:0", "tpu:0"], "replica 1, partition 0 is 'tpu:0'"),
        ([0, 1], "replica 0, partition 0 is 0"),
        ("cpu:0", "a list of replicas"),
        (4, "a list of replicas"),
    ],
)
def test_a_malformed_assignment_is_refused(devices, message):
    with pytest.raises(jc.CaseError, match=message):
        jc.DeviceAssignment(devices)


TWO = jc.DeviceAssignment([["cpu:0", "cpu:1"], ["cpu:2", "cpu:3"]])


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((4,), {"sharded": "y"}, "sharded='y' names no argument that holds arrays; choose from: x"),
        ((4,), {"partitioned": 1}, "partitioned=1 names no argument"),
        ((3, 4), {"sharded": "x"}, r"x has shape \(3, 4\), with no first axis that divides among 2 replicas"),
        ((), {"sharded": 0}, "no first axis"),
        ((4, 3), {"partitioned": ["x"]}, "no last axis that divides among 2 partitions"),
        ((6,), {"sharded": "x", "partitioned": "x"}, r"shape \(3,\)"),
        ((4,), {"collective": "summ"}, "did you mean 'sum'"),
        ((4,), {"checks": ["gradients"]}, "checks= does not apply"),
    ],
)
def test_a_malformed_division_is_refused(shape, options, message):
    with pytest.raises(jc.CaseError, match=message):
        jc.assert_replicas_conform(TWO, lambda xp, x: x, args=(jc.floats(*shape),), **options)


def test_the_assignment_comes_first():
    with pytest.raises(jc.CaseError, match="DeviceAssignment"):
        jc.assert_replicas_conform(["cpu:0"], lambda xp: 1.0)


def test_validation_loads_no_framework():
    script = "import sys, jitconform as jc; jc.DeviceAssignment(['gpu:0']); jc.ReplicaError; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "jitconform.checks.replicas" in loaded
    assert not {"jax", "tensorflow"} & set(loaded)
