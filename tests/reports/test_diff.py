"""`jitconform diff`: what became of each cell, and whether the gate opens."""

from dataclasses import replace

import pytest
from made_up import cell, off_by, raising, run, strictly, with_caveat, wrong

from jitconform.model.result import Outcome

KNOWN = ("loses-nan",)
OTHER = cell("other")
FLOATS = ("float16", "bfloat16", "float32", "float64")


def ending(outcome):
    return replace(cell(), outcome=Outcome(outcome), output_digest=None, message="for a reason")


def refusing(**fields):
    return raising(outcome="conforms", check="refusal", **fields)


UNJUDGED = replace(ending("inconclusive"), elements=8, unjudged=7)
CAVEAT = with_caveat(cell())
FATES = {
    "now wrong": (cell(), wrong(), "regressed"),
    "now wrong, though the ledger expects it": (cell(), wrong(known=KNOWN), "regressed"),
    "now wrong, on other inputs": (cell(), wrong(input_digest="other"), "regressed"),
    "now refused": (cell(), raising(), "regressed"),
    "now undefined": (cell(), ending("undefined"), "regressed"),
    "now an error": (cell(), ending("error"), "regressed"),
    "was wrong, now crashes": (wrong(), ending("crashed"), "regressed"),
    "outgrew its entry": (wrong(known=KNOWN), wrong(output_digest="worse"), "regressed"),
    "gone": (cell(), None, "missing"),
    "a failure is gone": (wrong(), None, "missing"),
    "did not run": (cell(), ending("not-run"), "missing"),
    "now skipped": (cell(), ending("skipped"), "missing"),
    "a failure is now skipped": (wrong(), ending("skipped"), "missing"),
    "now inconclusive": (cell(), ending("inconclusive"), "missing"),
    "a failure is now inconclusive, on other inputs": (wrong(), replace(UNJUDGED, input_digest="other"), "missing"),
    "no longer wrong, where little can be judged": (wrong(), UNJUDGED, "fixed"),
    "now right": (wrong(known=KNOWN), cell(), "fixed"),
    "now defined": (ending("undefined"), cell(), "fixed"),
    "other bits": (cell(), cell(output_digest="other"), "drifted"),
    "still wrong, with different bits": (wrong(known=KNOWN), wrong(known=KNOWN, output_digest="other"), "drifted"),
    "now within a rule": (cell(), cell(outcome="differs"), "drifted"),
    "observes another thing": (cell(observed="copied"), cell(observed="moved"), "drifted"),
    "another class": (refusing(), refusing(error="ValueError"), "error changed"),
    "another phase": (raising(), raising(phase="trace"), "error changed"),
    "another wording": (refusing(), refusing(message="no such kernel"), "error changed"),
    "another kind of fault": (wrong(), wrong(kind="zero-sign"), "error changed"),
    "new": (None, cell(), "added"),
    "new and wrong": (None, wrong(), "added"),
    "no longer skipped": (ending("skipped"), cell(), "added"),
    "other inputs": (cell(), cell(input_digest="other", output_digest="other"), "on other inputs"),
    "the same": (wrong(known=KNOWN), wrong(known=KNOWN), "unchanged"),
    "the same, with the ledger off": (wrong(known=KNOWN), wrong(), "unchanged"),
    "another address": (refusing(message="at 0x7f2d33f0a5c0"), refusing(message="at 0x7f86342fcfe0"), "unchanged"),
    "another source line": (refusing(message="in a.cc:41]"), refusing(message="in a.cc:57]"), "unchanged"),
    "cut at another place": (refusing(message="long " * 60), refusing(message="long " * 59), "unchanged"),
    "a caveat is new": (cell(), with_caveat(cell()), "new caveat"),
    "another caveat, and other bits": (CAVEAT, with_caveat(cell(output_digest="other"), "constant"), "new caveat"),
    "the same caveat": (CAVEAT, with_caveat(cell(), message="in other words"), "unchanged"),
    "a caveat is not allowed": (CAVEAT, strictly(CAVEAT), "regressed"),
    "a second caveat is not allowed": (strictly(CAVEAT), strictly(with_caveat(CAVEAT, "constant")), "regressed"),
    "inconclusive is not allowed": (UNJUDGED, replace(UNJUDGED, disallowed=("inconclusive",)), "regressed"),
    "a caveat that was not allowed is gone": (strictly(CAVEAT), cell(), "fixed"),
    "still skipped": (ending("skipped"), ending("skipped"), "unchanged"),
}


@pytest.mark.parametrize(("old", "new", "fate"), FATES.values(), ids=FATES)
def test_each_change_has_its_fate_and_only_a_loss_fails(command, old, new, fate):
    answer = command("diff", *(run(OTHER, *filter(None, [each])) for each in (old, new)))
    assert ("2 cells: 2 unchanged." if fate == "unchanged" else f"2 cells: 1 {fate}, 1 unchanged.") in answer.output
    assert answer.status == (fate in ("regressed", "missing"))
    assert list(answer.sections) == ([] if fate in ("unchanged", "on other inputs") else [fate.capitalize()])
    assert ("ops::exp[" in answer.output) == bool(answer.sections)


def test_the_heading_says_what_else_changed(command):
    newer = {"versions": {"tensorflow": "2.22.0", "jax": "0.12.1", "numpy": "2.5.5"}, "flags": {"XLA_FLAGS": "--a"}}
    assert command("diff", run(cell()), run(cell(), **newer)).output.splitlines() == [
        "JAX 0.10.2 -> 0.12.1",
        "1 cell: 1 unchanged.",
        "Environment: numpy 2.4.6 -> 2.5.5; XLA_FLAGS (none) -> --a.",
    ]


def test_one_cause_is_one_line(command):
    cells = [(op, "jax", dtype) for op in ("cholesky", "qr") for dtype in FLOATS]
    refused = [raising(*each, message=f"TypeError: no kernel for {each[0]} in {each[2]}") for each in cells]
    old = run(*(cell(*each) for each in cells), *(wrong("max", "jax", dtype, known=KNOWN) for dtype in FLOATS[:2]))
    new = run(*refused, *(cell("max", "jax", dtype) for dtype in FLOATS[:2]))
    assert command("diff", old, new).sections == {
        "Regressed": ["8 | cholesky, qr (all floats) | unsupported: TypeError: no kernel for cholesky in float32"],
        "Fixed": ["2 | max (float16, bfloat16) | was loses-nan: 2.0, not nan, at x = 0.5"],
    }


def test_drift_shows_the_error_before_and_after(command):
    errors = {"tanh": (1.2, 3.4), "erf": (6.0, 0.9), "exp": (0.8, 0.9), "log": (1.0, 1.3)}
    old, new = (run(*(off_by(ulps[side], op) for op, ulps in errors.items())) for side in (0, 1))
    assert command("diff", old, new).sections["Drifted"] == [
        "1 | ops::tanh[values-jax-cpu-float32] | less accurate, float32: 1.2 -> 3.4 ULP",
        "1 | ops::erf[values-jax-cpu-float32] | more accurate, float32: 6 -> 0.9 ULP",
        "2 | exp, log (float32) | different bits; largest change 1 -> 1.3 ULP, in log",
    ]


def test_a_large_error_that_cancellation_allows_comes_with_its_budget(command):
    old, new = (run(off_by(ulp, "sum", budget=900.0)) for ulp in (1.0, 96.0))
    assert "less accurate, float32: 1 -> 96 ULP of 900 allowed" in command("diff", old, new).output


def test_a_rewording_is_shown_from_where_it_starts(command):
    old, new = (run(refusing(message=f"TypeError: sizes must be {word}")) for word in ("concrete", "static"))
    assert "TypeError reworded: ... static; was: ... concrete" in command("diff", old, new).output


def test_two_devices_are_compared_cell_by_cell(command):
    on_cpu = [cell(), cell("log"), cell("sin"), cell("sin", "jax", "float64"), cell("only_for_the_cpu")]
    on_gpu = [cell(device="gpu"), wrong("log", device="gpu"), cell("sin", device="gpu")]
    both = run(*on_cpu, *on_gpu)
    for answer in (command("diff", run(*on_cpu), run(*on_gpu)), command("diff", both, both, "--devices", "cpu", "GPU")):
        assert "5 cells: 1 regressed, 1 missing, 1 confined to one device, 2 unchanged." in answer.output
    assert "has no cell on 'gpu'" in command("diff", run(*on_cpu), run(*on_cpu), "--devices", "cpu", "gpu").complaint


def test_a_framework_that_did_not_run_is_missing_unless_it_is_left_out(command):
    both = run(cell(), cell("exp", "tf"))
    assert command("diff", both, run(cell())).status == command("diff", both, run(cell(device="gpu"))).status == 1
    assert command("diff", both, run(cell()), "--framework=JAX").status == 0
    assert command("diff", both, run(cell("exp", "tf")), "--framework=TensorFlow").status == 0


def test_a_file_from_before_caveats_and_calls_shows_none_as_new_or_missing(command):
    old, new = replace(run(cell()), status=None), run(CAVEAT, cell("test::f", caller="ops::test"))
    assert all("1 cell: 1 unchanged." in command("diff", *runs).output for runs in ((old, new), (new, old)))
    assert "1 new caveat, 1 added" in command("diff", run(cell()), new).output


def test_only_the_new_caveat_is_named(command):
    answer = command("diff", run(CAVEAT), run(with_caveat(CAVEAT, "constant", "it ignores x")))
    assert answer.sections == {"New caveat": ["1 | ops::exp[values-jax-cpu-float32] | constant: it ignores x"]}


def test_cells_that_share_an_id_are_each_followed(command):
    mine = {"built_in": False, "nodeid": "mine/test_ops.py::exp"}
    assert "1 regressed, 1 unchanged" in command("diff", run(cell(), cell(**mine)), run(wrong(**mine), cell())).output


def test_a_gate_that_would_look_at_nothing_is_refused(command):
    assert command("diff", run(), run(cell())).status == 2
    assert command("diff", run(cell()), run(wrong()), "--op=exb").status == 2
    assert command("diff", run(cell()), run()).status == 1


def test_a_regression_keeps_its_whole_id_on_a_full_screen(command, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setenv("LINES", "24")
    names, long = [a + b for a in "abcdef" for b in "abcdefghij"], "an_op_with_a_long_name"
    old = run(cell(long), *(raising(name) for name in names))
    new = run(wrong(long), *(raising(name, error=f"E{name}") for name in names))
    output = command("diff", old, new).output
    assert f"ops::{long}[values-jax-cpu-float32]" in output and "more lines" in output


def test_a_large_change_fits_a_screen_with_its_regressions_first(command, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setenv("LINES", "24")
    names = [a + b for a in "abcdef" for b in "abcdefghij"]
    old = run(*(cell(f"broke_{name}") for name in names[:12]), *(off_by(1.0, name) for name in names))
    new = run(*(raising(f"broke_{n}", error=f"E{n}") for n in names[:12]), *(off_by(3.0, name) for name in names))
    answer = command("diff", old, new)
    assert len(answer.output.splitlines()) < 24 and max(map(len, answer.output.splitlines())) <= 80
    assert sum(line.startswith("1 | ops::broke_") for line in answer.sections["Regressed"]) == 12
    assert f"Drifted: 60 cells ({7 - len(answer.sections['Drifted'])} more line" in answer.output
    everything = command("diff", old, new, "--all").output
    assert all(result.id in everything for result in new.results)
    assert "ops::fj[values-jax-cpu-float32] 1 -> 3 ULP" in everything
