"""A sharded case is really partitioned, and shows what only the partitioner gets wrong."""

import subprocess
import sys
from dataclasses import replace

import jax
import pytest

import jitconform as jc
from jitconform.diagnosis.hunt import case_file
from jitconform.diagnosis.hunt.findings import Finding
from jitconform.diagnosis.hunt.generator import generate
from jitconform.diagnosis.hunt.hunter import Hunter
from jitconform.diagnosis.hunt.seeds import generated_from
from jitconform.diagnosis.reproducer import Reproducer
from jitconform.model.case import Presentation
from jitconform.model.errors import CaseError
from jitconform.model.faults import Kind
from jitconform.model.result import Outcome, Result, divergence

# The planted op is right on one device, and sums each shard by itself on several.
PLANTED = """
import jax
import numpy as np
from jax.experimental.custom_partitioning import custom_partitioning
jax.config.update("jax_num_cpu_devices", 4)

import jitconform as jc
from jitconform.ops import CATALOGUE

def outcome(**options):
    running = lambda xp, x: xp.cumulative_sum(x, axis=0)
    (result,) = jc.check(running, args=(jc.floats(8, 4),), dtypes="float32", checks="values", **options).results
    return result.outcome

print(outcome(shard_axis=0))
own = lambda x: jax.numpy.cumsum(x, 0)
local = custom_partitioning(own)
partition = lambda mesh, args, result: (mesh, own, args[0].sharding, (args[0].sharding,))
local.def_partition(partition=partition, sharding_rule="i j -> i j")
vars(CATALOGUE["cumulative_sum"])["jax"] = lambda jax, x, **options: local(x)
print(outcome(frameworks="jax"), outcome(shard_axis=-1), outcome(shard_axis=0))
"""


def test_only_the_sharded_axis_shows_a_fault_of_partitioning():
    done = subprocess.run([sys.executable, "-c", PLANTED], capture_output=True, text=True)
    assert done.stdout.split() == ["conforms", "conforms", "conforms", "diverges"], done.stderr


@pytest.mark.parametrize("check", ["values", "gradients"])
def test_a_sharded_cell_is_skipped_on_one_device(check, monkeypatch):
    monkeypatch.setattr(jax, "devices", lambda *platform, real=jax.devices: real(*platform)[:1])
    with pytest.warns(UserWarning, match="sharding needs several devices"):
        report = jc.check(lambda xp, x: x * x, args=(jc.floats(8),), dtypes="float32", checks=check, shard_axis=0)
    assert [(result.outcome, result.caveats) for result in report.results] == [("skipped", ())]
    assert not report.ok


@pytest.mark.parametrize(
    ("function", "options", "complaint"),
    [
        (None, {"jax": abs, "shard_axis": 0}, "for a portable function"),
        (lambda xp, x: x, {"shard_axis": True}, "takes an axis"),
        (lambda xp, x: x, {"shard_axis": 0, "frameworks": "tf"}, "framework that shards 'tf'"),
    ],
)
def test_a_case_that_cannot_be_sharded_says_why(function, options, complaint):
    with pytest.raises(CaseError, match=complaint):
        jc.check(function, args=(jc.floats(4),), **options)


class Recording:
    def __init__(self):
        self.seen = []

    def call(self, function, argument):
        if function is generated_from:
            return generated_from(argument)
        self.seen.append((argument.cell.framework, argument.presentation and argument.presentation.sharded))
        return Result(Outcome.CONFORMS)


def test_a_hunt_also_runs_some_programs_sharded_in_jax():
    hunter, worker = Hunter(None, ["tf", "jax"], None, None), Recording()
    for seed in range(40):
        hunter.pursue(worker, (seed,))
    assert set(worker.seen) == {("tf", None), ("jax", None), ("jax", 0), ("jax", -1)}


def test_a_sharded_finding_stays_sharded_in_its_case_file():
    generated = generate(0)
    plain = Reproducer.portable(generated.program, generated.arrays, "jax", generated.mode)
    finding = Finding((0,), plain, divergence(Kind.NAN_DROPPED, "wrong"))
    sharded = replace(finding, reproducer=plain.with_case(presentation=Presentation(sharded=-1)))
    assert "shard_axis=-1" in case_file.text(sharded) and "shard_axis" not in case_file.text(finding)
