"""Generated programs, and what a hunt makes of a stand-in compiler with planted faults."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from jitconform.diagnosis import cause as causes
from jitconform.diagnosis.cause import Cause
from jitconform.diagnosis.hunt import case_file
from jitconform.diagnosis.hunt.findings import Finding, Knowledge, Topic
from jitconform.diagnosis.hunt.generator import generate
from jitconform.diagnosis.hunt.hunter import Hunter
from jitconform.diagnosis.hunt.seeds import generated_from
from jitconform.diagnosis.hunt.steered.corpus import Corpus
from jitconform.diagnosis.reproducer import Reproducer
from jitconform.ledger.ledger import Entry, Ledger
from jitconform.model import dtypes
from jitconform.model.depth import Depth
from jitconform.model.faults import Blame, Kind
from jitconform.model.result import Outcome, Result, divergence
from jitconform.oracle.evaluation import values_of
from jitconform.program.recorder import record

WRONG = replace(divergence(Kind.NAN_DROPPED, "wrong", Blame.COMPILATION), elements=1)


@pytest.fixture(scope="module")
def programs():
    return [generate(seed) for seed in range(250)]


def reproducer_of(generated):
    return Reproducer.portable(generated.program, generated.arrays, "jax", generated.mode)


def test_programs_have_two_to_ten_ops_and_the_reference_runs_them(programs):
    assert set(range(2, 9)) <= {len(generated.program.ops) for generated in programs} <= set(range(2, 11))
    for generated in programs:
        (value,) = values_of(generated.program, list(generated.arrays.values()))
        assert value.shape == generated.program.outputs[0].shape


def test_programs_lean_towards_what_compilers_get_wrong(programs):
    ops = Counter(op for generated in programs for op in generated.program.ops)
    steps = [step for generated in programs for step in generated.program.all_steps]
    sliced = {var for step in steps if step.name == "getitem" for var in step.results}
    assert len(ops) > 80 and all(ops[op] for op in ("astype", "pad", "scan", "cond", "while_loop", "dynamic_slice"))
    assert sum(len(set(step.operands)) < len(step.operands) for step in steps) > 10
    assert sum(step.name == "getitem" and step.operands[0] in sliced for step in steps) > 10
    assert sum(step.name == "constant" for step in steps) > 50 and sum(bool(p.mode) for p in programs) > 10
    assert any(
        size + 1 in (128, 256, 1024, 4096, 16384, 32768) or size - 1 in (128, 256, 1024, 4096)
        for p in programs
        for array in p.arrays.values()
        for size in array.shape
    )


def test_a_function_of_jax_lax_gets_no_operands_of_different_ranks(programs):
    """JAX would refuse them. The extra seed draws a vector and a matrix for `complex`."""
    steps = [step for generated in (*programs, generate(53000399)) for step in generated.program.all_steps]
    strict = [step for step in steps if step.name in ("complex", "truncate_divide", "truncate_remainder")]
    assert strict and all(len({len(var.shape) for var in step.operands} - {0}) <= 1 for step in strict)


def test_a_seed_gives_the_same_program_again(programs):
    again = [reproducer_of(generate(seed)).fingerprint for seed in range(20)]
    assert again == [reproducer_of(generated).fingerprint for generated in programs[:20]] and len(set(again)) == 20


def test_a_case_file_declares_the_very_program_and_inputs(programs):
    for seed, generated in enumerate(programs[:80]):
        finding = Finding((seed,), reproducer_of(generated), WRONG)
        exec(case_file.text(finding), scope := {})
        (case,) = scope[case_file.name(finding)].cases(case_file.name(finding), Depth.DEFAULT)
        declared = record(case.function, case.arguments)
        assert case_file.cell(finding).name in [cell.name for cell in case.cells(["cpu"])]
        assert [a.tobytes() for a in case.arguments.arrays] == [a.tobytes() for a in generated.arrays.values()]
        assert sorted(declared.ops) == sorted(generated.program.ops)
        got, right = (values_of(each, case.arguments.arrays)[0] for each in (declared, generated.program))
        assert got.dtype == right.dtype and np.array_equal(got, right, equal_nan=True), seed


class PlantedCompiler:
    """It dies on `flip`, and is wrong about `pad` in any program."""

    seconds = 0

    def call(self, function, argument):
        if function is generated_from:
            return generated_from(argument)
        if "flip" in argument.program.ops:
            return Result(Outcome.CRASHED, "SIGSEGV", error="SIGSEGV")
        return WRONG if "pad" in argument.program.ops else Result(Outcome.CONFORMS)


def hunted(monkeypatch, knowledge):
    monkeypatch.setattr(causes, "find", lambda *_, **__: Cause(passes=("planted",)))
    hunter = Hunter(None, ["tf", "jax"], knowledge, Corpus(0))
    for seed in range(40):
        hunter.pursue(PlantedCompiler(), (seed,))
    assert hunter.programs == 40 and not (hunter.mishaps or hunter.unfinished)
    return {"+".join(group.example.program.ops): group for group in hunter.groups}


def test_findings_are_shrunk_and_grouped_across_frameworks_and_dtypes(monkeypatch):
    groups = hunted(monkeypatch, Knowledge())
    assert {"flip", "pad"} <= groups.keys() and not any(group.known for group in groups.values())
    assert groups["flip"].example.result.outcome == "crashed"
    assert len(groups["pad"].seeds) > 4 and {f.reproducer.cell.framework for f in groups["pad"].findings} == {
        "tf",
        "jax",
    }


@pytest.mark.parametrize(("kind", "known"), [(Kind.NAN_DROPPED, ("padding",)), (Kind.ZERO_SIGN, ())])
def test_a_finding_is_set_aside_only_if_the_ledger_knows_how_it_fails(monkeypatch, kind, known):
    entry = Entry("padding", ("ops::pad[*]",), "why", Outcome.DIVERGES, Path(), kinds=(kind,), max_share=0.1)
    ids = {dtype: f"ops::pad[values-cpu-{dtype}]" for dtype in dtypes.NAMES}
    cells = {Topic(name, frozenset(["pad"]), False): [ids] for name in ("tf", "jax")}
    groups = hunted(monkeypatch, Knowledge(Ledger((entry,)), cells))
    assert groups["pad"].known == known and not groups["flip"].known


@pytest.mark.parametrize("is_replay", [False, True])
def test_the_passes_are_searched_only_for_a_new_finding_of_a_replay(monkeypatch, is_replay):
    entry = Entry("padding", ("ops::pad[*]",), "why", Outcome.DIVERGES, Path(), kinds=(Kind.NAN_DROPPED,))
    knowledge = Knowledge(Ledger((entry,)), {Topic("jax", frozenset(["pad"]), False): [{"float32": "ops::pad[x]"}]})
    monkeypatch.setattr(causes, "find", lambda *_, only_general: Cause(passes=() if only_general else ("planted",)))
    hunter = Hunter(None, ["jax"], knowledge, Corpus(0), searches_passes=is_replay)
    for seed in range(40):
        hunter.pursue(PlantedCompiler(), (seed,))
    pads = [each for group in hunter.groups for each in group.findings if each.program.ops == ["pad"]]
    assert {(bool(each.known), each.cause.passes) for each in pads} == {(True, ()), (False, ("planted",) * is_replay)}


def test_a_failure_is_not_lost_if_the_hunt_ends_while_its_cause_is_sought(monkeypatch):
    def interrupted(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(causes, "find", interrupted)
    hunter = Hunter(None, ["jax"], Knowledge(), Corpus(0))
    with pytest.raises(KeyboardInterrupt):
        for seed in range(40):
            hunter.pursue(PlantedCompiler(), (seed,))
    assert hunter.unfinished == {(seed,)} and not hunter.groups
