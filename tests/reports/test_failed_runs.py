"""Every command that reads a results file honours its run's errors, and what a strict check does not allow."""

from dataclasses import replace

import pytest
from made_up import cell, run, strictly, with_caveat, wrong

from jitconform.api.immediate import ConformanceError, Report
from jitconform.model.shard import Shard
from jitconform.model.wording import gist
from jitconform.reports.results_file import ErrorKind, RunError

CELLS = (cell(), cell("exp", "tf"))
UNIMPORTED = RunError(ErrorKind.COLLECTION, "No module named 'gone'", "test_two.py")
FAILING_TEST = RunError(ErrorKind.TEST, "assert 1 == 2", "test_one.py::test_it")
STRICT = strictly(with_caveat(cell()))


@pytest.mark.parametrize("error", [UNIMPORTED, FAILING_TEST], ids=lambda error: error.kind)
def test_every_reader_names_the_error(command, tmp_path, error):
    broken = run(*CELLS, errors=(error,), shard=Shard(1, 1))
    gates = [("merge", "-o", tmp_path / "whole.json"), ("diff", run(*CELLS))]
    for arguments in [*gates, ("compare",), ("report",), ("report", "--markdown"), ("ledger",)]:
        status = int(arguments in gates)
        answer = command(*arguments, broken)
        said = answer.output + answer.complaint
        assert (answer.status, str(error) in said, "run failed" in said) == (status, True, True), arguments


@pytest.mark.parametrize(("error", "status"), [(UNIMPORTED, 1), (FAILING_TEST, 0)])
def test_an_error_that_both_runs_have_closes_the_gate_only_if_it_hides_cells(command, error, status):
    broken = run(*CELLS, errors=(error,))
    assert command("diff", broken, broken).status == status
    assert command("diff", broken, run(*CELLS)).status == 0


def test_no_table_of_unsupported_ops_comes_of_a_run_cut_short(command):
    answer = command("ledger", "--unsupported", run(*CELLS, errors=(UNIMPORTED,)))
    assert (answer.status, answer.output) == (2, "")


def test_what_strict_does_not_allow_is_red_in_every_reader(command, tmp_path):
    strict = run(STRICT, CELLS[1], shard=Shard(1, 1))
    merged = command("merge", replace(strict, status=0), "-o", tmp_path / "whole.json")
    assert merged.status == 1 and "1 failed for being strict" in merged.output
    for arguments in (("diff", run(*CELLS)), ("compare",), ("report", "--markdown")):
        assert "conforms, but strict does not allow coarse: result is judged" in command(*arguments, strict).output
    drafted = command("ledger", strict)
    assert not drafted.output and "not in a way that an entry could cover" in drafted.complaint


def test_a_message_says_what_is_not_allowed_and_how_to_allow_it():
    two = strictly(with_caveat(with_caveat(cell()), "constant", "it ignores x"), "constant")
    assert str(ConformanceError(Report((two, CELLS[1])))).splitlines() == [
        "exp[values-jax-cpu-float32] conforms, but strict does not allow coarse",
        "  caveat coarse (not allowed): result is judged to 1e-2 only; use float32",
        "  caveat constant: it ignores x",
        "  to accept it, pass allow=('coarse',), or --jit-allow=coarse",
    ]
    assert repr(Report((two, CELLS[1]))).endswith("2 conforms; 1 with caveats; 1 not allowed by strict")


def test_no_entry_is_drafted_for_a_call_of_check(command):
    assert "[[fault]]" in command("ledger", run(wrong("mine"))).output
    assert not command("ledger", run(wrong("mine", caller="ops::test_it"))).output


def test_messages_with_one_cause_have_one_gist():
    said = (
        "No kernel for node Sub_3 in half, shape [2, 3]",
        "No kernel for node mul/x in float32, shape []",
        "No room",
    )
    first, second, other = (gist(cell(message=message)) for message in said)
    assert first == second != other
