"""Severities, shared causes, shares, and `jitconform faults`."""

import random
from dataclasses import replace
from importlib import import_module

import pytest

from jitconform import cli
from jitconform.ledger import files
from jitconform.ledger.ledger import Ledger
from jitconform.model.faults import Fault, Kind
from jitconform.model.findings import Severity
from jitconform.model.result import Outcome, Result

BUILT_IN = files.read([files.built_in_folder() / "ledger"])
ENTRY = """
[[fault]]
name = "{}"
cells = ["f[*]"]
reason = "It is so."
outcome = "diverges"
kind = "nan-invented"
"""


def test_every_built_in_entry_has_a_severity():
    assert [entry.name for entry in BUILT_IN if entry.severity not in list(Severity)] == []


def test_a_part_has_its_causes_severity_and_must_name_one(tmp_path):
    whole, file = ENTRY.format("whole") + 'severity = "minor"\nway_round = "Do not."', tmp_path / "ledger.toml"
    file.write_text(whole + ENTRY.format("part") + 'part_of = "whole"')
    assert [(entry.severity, entry.way_round) for entry in files.read([file])] == [("minor", "Do not.")] * 2
    file.write_text(whole + ENTRY.format("part") + 'part_of = "hole"')
    with pytest.raises(files.LedgerError, match="did you mean 'whole'"):
        files.read([file])


@pytest.mark.parametrize(("counts", "is_covered"), [((10,), True), ((11,), False), ((6, 6), False)])
def test_a_share_bounds_all_of_an_entrys_faults_together(tmp_path, counts, is_covered):
    (file := tmp_path / "ledger.toml").write_text(ENTRY.format("some") + "max_share = 0.1")
    faults = tuple(Fault(Kind.NAN_INVENTED, count) for count in counts)
    result = Result(Outcome.DIVERGES, id="own::f[values]", faults=faults, elements=100)
    assert bool(Ledger(tuple(files.read([file]))).cover(result)) == is_covered


def listed(capsys, *arguments):
    assert cli.main(["faults", *arguments]) == 0
    return capsys.readouterr().out


def test_the_list_starts_with_the_most_serious_and_names_each_cause_once(capsys):
    rows = [line.split()[:2] for line in listed(capsys, "--all").splitlines()[:-1]]
    ranks = [list(Severity).index(severity) for severity, _ in rows]
    assert ranks == sorted(ranks) and set(ranks) == {0, 1, 2, 3}
    assert {name for _, name in rows} == {entry.name for entry in BUILT_IN if not entry.part_of}


def test_it_searches_by_op_report_severity_and_version(capsys):
    assert "tf-fast-min-max (minor)" in listed(capsys, "tf.reduce_max", "nan", "--all")
    assert "Workaround: Use jitconform.set_error_if" in listed(capsys, "tf.debugging.Assert")
    assert "xla-log-of-pow" in listed(capsys, "57744") and "xla-log-of-pow" not in listed(
        capsys, "57744", "--severity=minor"
    )
    fixed = ["jax-last-loop-test", "--version=jax=0.12.1"]
    assert "0 known faults" in listed(capsys, *fixed) and "1 known fault" in listed(capsys, *fixed, "--all")
    assert "0 known faults" in listed(capsys, "keras-adam-squares", "--version=keras=3.0")
    assert cli.main(["faults", "--severity=grave"]) == cli.main(["faults", "--version=tf,jax=1"]) == 2


def test_a_sample_of_known_cells_hides_no_planted_fault():
    hiding = import_module("scoring.hiding")
    # An earlier test may have started JAX with one device in this process.
    names = [name for name in hiding.candidates() if "sharded" not in name]
    verdicts = list(filter(None, map(hiding.hidden, random.Random(0).sample(names, 24))))
    assert len(verdicts) > 4 and [share for share, green in verdicts if green and share <= hiding.GARBAGE] == []


def test_that_sample_would_notice_an_entry_that_is_too_wide(monkeypatch):
    hiding = import_module("scoring.hiding")
    entry = next(entry for entry in BUILT_IN if entry.name == "xla-hyperbolic-exponent-rounded")
    wide = Ledger((replace(entry, inputs=(), max_ulp=None, kinds=tuple(Kind)),))
    collected = hiding.collected()
    monkeypatch.setattr(
        hiding, "collected", lambda: replace(collected, settings=replace(collected.settings, ledger=wide))
    )
    assert hiding.hidden("ops::sinh[values-tf-cpu-float32]")[1] == list(hiding.PLANTS)


def test_every_built_in_entry_for_wrong_values_is_confined():
    def is_confined(entry):
        by_size = (entry.max_ulp or entry.max_error) and entry.kinds == (Kind.INACCURATE,)
        return entry.inputs or entry.max_share or entry.max_count or by_size

    of_values = {Kind.INACCURATE, Kind.ZERO_SIGN, Kind.INFINITY, Kind.NAN_INVENTED, Kind.NAN_DROPPED}
    assert [entry.name for entry in BUILT_IN if of_values & set(entry.kinds) and not is_confined(entry)] == []
