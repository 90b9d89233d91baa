"""The summary at the end of a run, on the terminal and as Markdown."""

from pathlib import Path

import pytest
from made_up import cell, raising, run, with_caveat, wrong

from jitconform.ledger.ledger import Entry
from jitconform.model.result import Outcome
from jitconform.reports.terminal import summary

RUN = run(
    *(cell("exp", "tf"), cell(), cell("log", outcome="differs"), cell("sin", "tf", outcome="undefined")),
    *(wrong("max", "tf", known=("loses-nan",)), wrong("min", "tf", xfail=True)),
    *(wrong("block", "jax", dtype, suite="models/lstm") for dtype in ("float16", "float32")),
)


def stale(name):
    return Entry(name, ("*",), "A reason.", Outcome.CRASHED, Path("ledger/ours.toml"))


@pytest.fixture
def shown(monkeypatch):
    def show(record, entries=(), columns=120):
        monkeypatch.setenv("COLUMNS", str(columns))
        return "\n".join(summary(record, entries)).splitlines()

    return show


def test_counts_come_first_then_new_failures_then_stale_entries(shown):
    assert shown(RUN, [stale("long-fixed")]) == [
        "            | TensorFlow 2.22.0                       | JAX 0.10.2",
        "suite       | conforms differs undefined known FAILED | conforms differs undefined known FAILED",
        "models/lstm |        .       .         .     .      . |        .       .         .     .      2",
        "ops         |        1       .         1     2      . |        1       1         .     .      .",
        "total       |        1       .         1     2      . |        1       1         .     .      2",
        "",
        "Not in the ledger: 2 cells",
        "  2  JAX: block (float16, float32)  diverges (nan-dropped): 2.0, not nan, at x = 0.5",
        "",
        "Stale ledger entries, whose cells ran and no longer fail that way:",
        "  long-fixed, in ours.toml",
    ]


def test_a_narrow_screen_gets_fewer_columns(shown):
    assert shown(RUN, columns=80)[1::3][:2] == [
        "suite       | passed known FAILED | passed known FAILED",
        "total       |      2     2      . |      2     .      2",
    ]


def test_suites_fold_into_their_folders_where_there_are_many(shown):
    lines = shown(run(*(cell(suite=f"{folder}/file{n}") for folder in ("devices", "tracing") for n in range(10))))
    assert [line.split()[:3] for line in lines[2:]] == [
        ["devices", "|", "10"],
        ["tracing", "|", "10"],
        ["total", "|", "20"],
    ]


def test_the_worst_run_still_fits_a_screen(shown):
    passing = [cell(suite=f"a{n}") for n in range(60)]
    failing = [raising(f"op{n}", suite="z", error=f"Error{n}", message="long " * 99) for n in range(300)]
    entries = [stale(f"entry-{n}") for n in range(50)]
    lines = shown(run(*passing, *failing), entries)
    assert len(lines) <= 40 and max(map(len, lines)) <= 120
    rows = {line.partition("|")[0].strip(): line.split() for line in lines if "|" in line}
    assert (rows["z"][-1], rows["46 more"][-3], rows["total"][-3]) == ("300", "46", "60")
    assert "  and 290 more, which -v lists" in lines and lines[-1] == "  and 45 more, which -v lists"
    everything = "\n".join(summary(run(*failing), entries, verbose=True))
    assert "Error299" in everything and "entry-49" in everything


def test_the_same_fault_in_many_ops_is_one_cause(shown):
    lines = shown(run(*(wrong(op) for op in ("max", "min", "clip", "relu"))))
    assert (
        lines[-1]
        == "  4  JAX: clip, max, min, relu (float32)  diverges (nan-dropped): clip gives 2.0, not nan, at x = 0.5"
    )


def test_caveats_get_a_line_for_each_name(shown):
    own = [cell("exp", side, dtype, built_in=False) for side in ("tf", "jax") for dtype in ("float16", "bfloat16")]
    constant = with_caveat(cell("log", built_in=False), "constant", "it ignores x")
    assert shown(run(*map(with_caveat, own), constant, with_caveat(cell("sin"))))[-3:] == [
        "Caveats: 5 cells",
        "  4  exp (float16, bfloat16)  coarse: result is judged to 1e-2 only; use float32",
        "  1  log (float32)            constant: it ignores x",
    ]


def test_calls_inside_tests_get_one_line(shown):
    calls = [cell(f"f{n}", suite=f"s{n}", caller=f"s{n % 50}::test", built_in=False) for n in range(2000)]
    failures = [wrong(caller="s0::test", xfail=True, built_in=False, was_read=each) for each in (False, True)]
    assert shown(run(*calls, *failures, wrong(caller="ops::test", xfail=True))) == [
        "2,002 cells checked inside 50 tests: 2,000 passed, 1 failed in a test that never read the report"
    ]


def test_the_job_summary_has_the_score_and_the_new_failures(command):
    lines = command("report", RUN, "--markdown").output.splitlines()
    assert "| ops | 1 of 3 right, 2 known | 2 of 2 right |" in lines
    assert "| **Total** | 1 of 3 right, 2 known | 2 of 4 right, **2 failed** |" in lines
    assert "| 2 | JAX: block (float16, float32) | diverges (nan-dropped): 2.0, not nan, at x = 0.5 |" in lines
