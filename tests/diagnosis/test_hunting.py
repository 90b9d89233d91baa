"""Generated programs, and what a hunt makes of a stand-in compiler with planted faults."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from jitconform.diagnosis import cause as causes
from jitconform.diagnosis.cause import Cause
from jitconform.diagnosis.hunt import case_file
from jitconform.diagnosis.hunt.findings import Finding, Knowledge, Subject
from jitconform.diagnosis.hunt.generator import generate
from jitconform.diagnosis.hunt.hunter import Hunter
from jitconform.diagnosis.listing import Listing
from jitconform.diagnosis.specimen import Specimen
from jitconform.ledger.ledger import Entry, Ledger
from jitconform.model.depth import Depth
from jitconform.model.result import Blame, Kind, Outcome, Result, divergence

WRONG = divergence(Kind.NAN_DROPPED, "wrong", Blame.COMPILATION)


@pytest.fixture(scope="module")
def programs():
    return [generate(seed) for seed in range(250)]


def specimen_of(program):
    return Specimen.portable(program.listing, program.arrays, "jax", program.mode)


def test_programs_have_two_to_ten_ops_and_the_reference_runs_them(programs):
    assert set(range(2, 9)) <= {len(program.listing.ops) for program in programs} <= set(range(2, 11))
    for program in programs:
        (value,) = program.listing.values(list(program.arrays.values()), program.listing.outputs)
        assert value.shape == program.listing.outputs[0].shape


def test_programs_lean_towards_what_compilers_get_wrong(programs):
    ops = Counter(op for program in programs for op in program.listing.ops)
    steps = [step for program in programs for step in program.listing.all_steps]
    sliced = {term for step in steps if step.op == "getitem" for term in step.results}
    assert len(ops) > 80 and all(ops[op] for op in ("astype", "pad", "scan", "cond", "dynamic_slice"))
    assert sum(len(set(step.operands)) < len(step.operands) for step in steps) > 10
    assert sum(step.op == "getitem" and step.operands[0] in sliced for step in steps) > 10
    assert sum(step.op == "constant" for step in steps) > 50 and sum(bool(p.mode) for p in programs) > 10
    assert any(
        size + 1 in (128, 256, 1024, 4096, 16384, 32768) or size - 1 in (128, 256, 1024, 4096)
        for p in programs
        for array in p.arrays.values()
        for size in array.shape
    )


def test_a_seed_gives_the_same_program_again(programs):
    again = [specimen_of(generate(seed)).fingerprint for seed in range(20)]
    assert again == [specimen_of(program).fingerprint for program in programs[:20]] and len(set(again)) == 20


def test_a_case_file_declares_the_very_program_and_inputs(programs):
    for seed, program in enumerate(programs[:80]):
        finding = Finding(seed, specimen_of(program), WRONG)
        exec(case_file.text(finding), scope := {})
        (case,) = scope[case_file.name(finding)].cases(case_file.name(finding), Depth.DEFAULT)
        listing = Listing.of(case.functions["jax"], case.arguments)
        assert case_file.cell(finding).name in [cell.name for cell in case.cells(["cpu"])]
        assert [a.tobytes() for a in case.arguments.arrays] == [a.tobytes() for a in program.arrays.values()]
        assert sorted(listing.ops) == sorted(program.listing.ops)
        got, right = (each.values(case.arguments.arrays, each.outputs)[0] for each in (listing, program.listing))
        assert got.dtype == right.dtype and np.array_equal(got, right, equal_nan=True), seed


class PlantedCompiler:
    """It dies on `flip`, and is wrong about `pad` in any program."""

    seconds = 0

    def call(self, function, argument):
        if function is generate:
            return generate(argument)
        if "flip" in argument.listing.ops:
            return Result(Outcome.CRASHED, "SIGSEGV", error="SIGSEGV")
        return WRONG if "pad" in argument.listing.ops else Result(Outcome.CONFORMS)


def hunted(monkeypatch, knowledge):
    monkeypatch.setattr(causes, "find", lambda *_: Cause(passes=("planted",)))
    hunter = Hunter(None, ["tf", "jax"], knowledge)
    for seed in range(40):
        hunter.pursue(PlantedCompiler(), seed)
    assert hunter.programs == 40 and not hunter.mishaps
    return {"+".join(group.example.listing.ops): group for group in hunter.groups}


def test_findings_are_shrunk_and_grouped_across_frameworks_and_dtypes(monkeypatch):
    groups = hunted(monkeypatch, Knowledge())
    assert {"flip", "pad"} <= groups.keys() and not any(group.known for group in groups.values())
    assert groups["flip"].example.result.outcome == "crashed"
    assert len(groups["pad"].seeds) > 4 and {f.specimen.cell.framework for f in groups["pad"].findings} == {"tf", "jax"}


@pytest.mark.parametrize(("kind", "known"), [(Kind.NAN_DROPPED, ("padding",)), (Kind.ZERO_SIGN, ())])
def test_a_finding_is_set_aside_only_if_the_ledger_knows_how_it_fails(monkeypatch, kind, known):
    entry = Entry("padding", ("ops::pad[*]",), "why", Outcome.DIVERGES, Path(), kinds=(kind,))
    cell = Result(Outcome.NOT_RUN, id="ops::pad[values-cpu-float32]", dtype="float32", family="shapes")
    cells = {Subject(name, frozenset(["pad"]), False): [replace(cell, framework=name)] for name in ("tf", "jax")}
    groups = hunted(monkeypatch, Knowledge(Ledger((entry,)), cells))
    assert groups["pad"].known == known and not groups["flip"].known
