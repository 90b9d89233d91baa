"""A user's program. It uses every public name and argument, and the public attributes of what they return."""

import pickle
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tensorflow as tf

import jitconform as jc

jax.config.update("jax_num_cpu_devices", 4)

X = np.float32([[1, 2], [3, 4]])


def outcomes(report):
    return {result.id: result.outcome for result in report.results}


def attributes(value, names):
    return [getattr(value, name) for name in names.split()]


def negated(x):
    return -x


def guarded(x):
    jc.set_error_if(pred=x > 3, message="too large")
    return x


# Generators, and the arguments of a portable function.
def masked(xp, x, positive, index, *, mask, factor):
    return xp.take(xp.where(mask, x * factor, positive), index)


report = jc.check(
    masked,
    args=(jc.floats(4, scale=2.0), jc.floats((4,), low=1, high=2), jc.integers(3, low=1, high=4, dtype="int32")),
    kwargs={"mask": jc.booleans(4, p=0.75), "factor": 2},
    checks=["compiled", "gradients"],
    dtypes=[np.float32],
    frameworks=["jax"],
    devices=["cpu"],
    gradients=["forward"],
    wrt=["x", 1],
    matmul="tf32",
    seed=5,
)
assert report.ok and outcomes(report) == {
    "masked[compiled-jax-cpu-float32]": "conforms",
    "masked[gradients-jax-cpu-float32-forward]": "conforms",
}, report
assert "2 conforms" in str(report) and 0 < report.results[1].resolution < 1e-2
assert jc.assert_conforms(jax=negated, args=(jc.floats(16, special=True, dtype="float16"),), checks="values").ok


# The members of xp that are not ops of the catalogue.
def everything(xp, x):
    constants = xp.zeros(2) + xp.ones(2, xp.float32) + xp.full(2, xp.pi) + xp.arange(2, dtype=x.dtype) + xp.e
    like = xp.zeros_like(x) + xp.ones_like(x) * xp.asarray(float(xp.finfo(x.dtype).eps)) + xp.iinfo(xp.int8).max
    spread = xp.var(x, axis=0, correction=1) + xp.std(xp.matrix_transpose(x), keepdims=True)
    running = xp.scan(lambda carry, row: carry + row, x[0], x)
    chosen = xp.cond(x.sum() > 0, negated, abs, x[..., xp.newaxis])
    return constants, like, spread, running, chosen, xp.clip(x, min=2, max=xp.inf), x == xp.nan, x.T @ x.mT


assert set(outcomes(jc.check(everything, args=(X,), checks="values", frameworks="jax")).values()) == {"conforms"}

# A port, a reference and a tolerance.
report = jc.check(tf=tf.square, jax=jnp.square, original="jax", args=(X,), checks="values")
assert [(r.framework, r.outcome) for r in report.results] == [("tf", "conforms"), ("jax", "conforms")], report
rough = {"jax": negated, "reference": lambda x: x * -1.001, "args": (X,), "checks": "values"}
assert jc.check(**rough, tolerance=jc.tolerance(rtol=1e-2, atol=1e-9, reason="a rough reference")).ok

with pytest.raises(AssertionError, match="diverges") as caught:
    jc.assert_conforms(**rough)
assert not caught.value.report.ok
(result,) = caught.value.report.results
assert attributes(result, "id case check variant") == ["negated[values-jax-cpu-float32]", "negated", "values", None]
assert attributes(result, "framework device dtype family built_in") == ["jax", "cpu", "float32", None, False]
assert attributes(result, "outcome ok known xfail blame rules") == ["diverges", False, (), False, "port", ()]
assert attributes(result, "nodeid suite phase error observed weaker latitude") == [None] * 7
assert attributes(result, "wrong_arrays elements unjudged") == [("result",), 4, 0]
assert result.outcome.name == "DIVERGES" and result.message and result.input_digest != result.output_digest
assert result.timings.total >= result.timings.compile >= 0
assert {fault.kind for fault in result.faults} == {"inaccurate"} and sum(fault.count for fault in result.faults) == 4
assert all(fault.ulp > 1000 and 1 <= fault.inputs[0].low <= fault.inputs[0].high <= 4 for fault in result.faults)
worst, accuracy = result.worst, result.accuracy
assert worst.array == "result" and worst.inputs == (f"x = {X[worst.index]}",)
assert float(worst.compiled) == -X[worst.index]
assert worst.eager == worst.compiled != worst.right and worst.budget < 1e-3
assert accuracy.ulp >= accuracy.mean_ulp > accuracy.budget and accuracy.at.index and len(accuracy.profile) in (0, 56)

# An explanation.
report = caught.value.report
found = report.explain(report.results[0], output="bugs", absltest=True)
assert found.confirmed and found.cure is None and found.folder.is_relative_to(Path("bugs")), found
assert not (found.folder / "issue.md").exists() and str(found.folder) in str(found)

# Expected errors, and a malformed case.
refusal = jc.refused(error="TracerBoolConversionError", phase="trace", match="boolean", runs_eagerly=False)
assert (
    jc.check(jax=lambda x: x if x.sum() > 0 else -x, args=(X,), expect={"jax": refusal}).results[0].check == "refusal"
)
report = jc.assert_conforms(tf=guarded, jax=guarded, args=(X,), expect=jc.raises(error=ValueError, match="too large"))
assert [(r.check, r.outcome) for r in report.results] == [("errors", "conforms")] * 2, report
with pytest.raises(jc.CaseError, match="agrs") as caught:
    jc.check(jax=negated, agrs=(X,))
assert isinstance(caught.value, ValueError)

# Runtime checks.
for compiled in (jax.jit(guarded), tf.function(guarded, jit_compile=True)):
    compiled(X - 1)
    jc.raise_if_error()
    compiled(X)
    with pytest.raises(ValueError, match="too large") as caught:
        jc.raise_if_error()
    assert caught.typename == "RuntimeCheckError"

# Replicas.
grid = jc.DeviceAssignment(devices=[["cpu:0", "cpu:1"], ["cpu:2", "CPU:3"]])
assert attributes(grid, "replicas partitions platform") == [2, 2, "cpu"]
assert grid.devices == (("cpu:0", "cpu:1"), ("cpu:2", "cpu:3"))
report = jc.assert_replicas_conform(grid, jax=negated, args=(X,), sharded="x", partitioned=[0], collective="sum")
assert outcomes(report) == {f"negated[values-jax-cpu-float32-replica{rank}]": "conforms" for rank in (0, 1)}, report

with pytest.raises(jc.ReplicaError, match="replica 1 failed") as caught:
    pair = jc.DeviceAssignment(["cpu:0", "cpu:1"])
    jc.assert_replicas_conform(pair, jax=negated, reference=lambda x: -np.minimum(x, 2), args=(X,), sharded=0)
assert isinstance(caught.value, AssertionError) and list(caught.value.errors) == [1]
assert [result.outcome for result in caught.value.report.results] == ["conforms", "diverges"]
assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
assert isinstance(jc.ReplicaError(errors={3: KeyError("k")}, report=report).errors[3], KeyError)

print("reached the end")
