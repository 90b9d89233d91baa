"""Behaviours, because only the worker is sure to have several devices."""

import pickle
from dataclasses import replace

import numpy as np
import pytest

import jitconform as jc
from jitconform import backends

on_cpus = jc.behaviour(devices=["cpu"])
either_way = pytest.mark.parametrize("collective", [None, "sum"])

PAIR = jc.DeviceAssignment(["cpu:2", "cpu:1"])
X = np.float32([1, 2, 3, 4])


def double(xp, x):
    return x * 2


def run(backend, function=double, assignment=PAIR, **options):
    return jc.assert_replicas_conform(
        assignment, function, **{"args": (X,), "sharded": 0, "frameworks": [backend.name], **options}
    )


def failure(*args, **options):
    with pytest.raises(jc.ReplicaError) as caught:
        run(*args, **options)
    return caught.value


def kinds(error):
    return [[fault.kind for fault in result.faults] for result in error.report.results]


def tamper(monkeypatch, backend, *, plan=lambda plan: plan, endings=lambda endings: endings):
    """Have the framework carry out another plan than the one that is judged, or change what it returns."""
    driver = backends.driver_class(backend.name)
    honest = driver.replicas
    monkeypatch.setattr(driver, "replicas", lambda self, call, given: endings(honest(self, call, plan(given))))


@on_cpus
def test_there_is_a_result_for_each_replica_in_float32(backend):
    report = run(backend, args=(jc.floats(4, 3),))
    assert [(r.id, r.outcome, r.elements) for r in report.results] == [
        (f"double[values-{backend.name}-cpu-float32-replica{rank}]", "conforms", 6) for rank in (0, 1)
    ]


@on_cpus
@either_way
def test_a_misplaced_output_is_rejected(backend, monkeypatch, collective):
    tamper(monkeypatch, backend, plan=lambda plan: replace(plan, assignment=jc.DeviceAssignment(["cpu:2", "cpu:3"])))
    error = failure(backend, collective=collective)
    assert kinds(error) == [[], ["device"]]
    assert list(error.errors) == [1]
    assert "result is on cpu:3, and should be on cpu:1" in str(error)


@jc.behaviour(frameworks=["jax"], devices=["cpu"])
def test_an_output_that_misses_a_partition_is_rejected(backend, monkeypatch):
    tamper(monkeypatch, backend, plan=lambda plan: replace(plan, assignment=jc.DeviceAssignment(["cpu:2"])))
    error = failure(backend, assignment=jc.DeviceAssignment([["cpu:2", "cpu:1"]]))
    assert "result is on cpu:2, and should be on cpu:2, cpu:1" in str(error)


@jc.behaviour(frameworks=["jax"], devices=["cpu"])
@either_way
def test_each_device_gets_only_its_part_of_an_argument(backend, monkeypatch, collective):
    from jitconform.backends.jax import replicas

    honest, parts = replicas._launch, {}

    def launch(driver, function, arrays, mesh):
        parts.update({shard.device.id: shard.data.tolist() for shard in arrays[0].addressable_shards})
        return honest(driver, function, arrays, mesh)

    monkeypatch.setattr(replicas, "_launch", launch)
    grid = jc.DeviceAssignment([["cpu:3", "cpu:1"], ["cpu:0", "cpu:2"]])
    assert run(backend, assignment=grid, partitioned=0, collective=collective).ok
    assert parts == {3: [1], 1: [2], 0: [3], 2: [4]}


@on_cpus
@either_way
def test_a_wrong_value_is_rejected(backend, monkeypatch, collective):
    def first_is_off(endings):
        return [replace(endings[0], arrays={"result": endings[0].arrays["result"] * np.float32(1.0001)}), endings[1]]

    tamper(monkeypatch, backend, endings=first_is_off)
    error = failure(backend, collective=collective)
    assert list(error.errors) == [0]
    assert set(kinds(error)[0]) == {"inaccurate"}


@on_cpus
def test_a_collective_that_never_happened_is_rejected(backend, monkeypatch):
    tamper(monkeypatch, backend, plan=lambda plan: replace(plan, collective=None))
    assert list(failure(backend, collective="sum").errors) == [0, 1]


@on_cpus
def test_a_run_that_is_not_compiled_is_rejected(backend):
    with backend.eagerly():
        assert kinds(failure(backend)) == [["not-compiled"]] * 2


@on_cpus
def test_a_port_is_judged_against_its_original(backend):
    port = {"tf": lambda x: x * 2, "jax": lambda x: x * 3, "original": backend.pick(tf="jax", jax="tf")}
    assert list(failure(backend, None, collective="gather", **port).errors) == [0, 1]
    assert run(backend, None, collective="gather", **{**port, "jax": lambda x: x + x}).ok


def at_most_three(x):
    jc.set_error_if(x > 3, "too large")
    return x


@on_cpus
def test_a_replica_raises_its_own_error_and_the_whole_pickles(backend):
    error = pickle.loads(pickle.dumps(failure(backend, None, **{backend.name: at_most_three})))
    assert list(error.errors) == [1]
    assert "in at_most_three" in str(error)
    assert [result.ok for result in error.report.results] == [True, False]


@jc.behaviour(frameworks=["tf"], devices=["cpu"])
def test_a_failure_before_the_collective_strands_the_others(backend):
    error = failure(backend, None, tf=at_most_three, collective="sum")
    assert list(error.errors) == [1]
    assert error.report.results[0].outcome == "skipped"


@jc.behaviour(frameworks=["jax"], devices=["cpu"])
def test_a_tracer_error_is_carried_and_pickles(backend):
    error = failure(backend, None, jax=lambda x: x if x[0] > 0 else -x)
    assert [type(each).__name__ for each in error.errors.values()] == ["TracerBoolConversionError"] * 2
    assert [(result.outcome, result.phase) for result in error.report.results] == [("unsupported", "trace")] * 2
    assert "TracerBoolConversionError" in str(pickle.loads(pickle.dumps(error)).errors[1])


@jc.behaviour(frameworks=["tf"], devices=["cpu"])
def test_partitions_are_undefined_in_tensorflow(backend):
    (result,) = run(backend, assignment=jc.DeviceAssignment([["cpu:0", "cpu:1"]])).results
    assert result.outcome == "undefined"


@jc.behaviour(frameworks=["tf"], devices=["cpu"])
def test_a_captured_variable_is_refused(backend):
    scale = backend.module.Variable(2.0, name="scale")
    with pytest.raises(jc.CaseError, match="closes over 'scale'"):
        run(backend, None, tf=lambda x: x * scale)


@on_cpus
@pytest.mark.parametrize("devices", [["cpu:0", "cpu:99"], ["gpu:98", "gpu:99"]], ids=["cpu", "gpu"])
def test_a_missing_device_is_refused_before_the_function_is_traced(backend, devices):
    with pytest.raises(jc.CaseError, match=r"replica \d, partition 0 is on .pu:9\d, but \w+ sees (only|no GPU)"):
        run(backend, lambda xp, x: pytest.fail("traced"), jc.DeviceAssignment(devices))
