"""`check` inside a pytest run: its results are recorded, it obeys `--jit-no-caveats`, and it shows progress."""

import os
import pty
import sys
from contextlib import suppress

import pytest

import jitconform as jc
from jitconform import cli
from jitconform.reports import results_file

CELL = "[values-jax-cpu-float32]"
CALLS = """
    import os
    from concurrent.futures import ThreadPoolExecutor
    import numpy as np, pytest
    import jitconform as jc

    def double(x):
        return x * 2

    def checked(size=4, how=jc.check, **options):
        return how(jax=double, args=(jc.floats(size),), checks="values", dtypes="float32", **options)

    @pytest.fixture(scope="module")
    def shared():
        return checked()

    @pytest.mark.parametrize("n", [1, 2])
    def test_twice(n, shared):
        checked(), checked(8, jc.assert_conforms)

    def test_threads():
        with ThreadPoolExecutor(1) as pool:
            list(pool.map(checked, [2, 3] if "PYTEST_XDIST_WORKER" in os.environ else [3, 2]))

    def test_expects_a_failure():
        with pytest.raises(AssertionError):
            checked(how=jc.assert_conforms, reference=np.negative)

    def test_replicas():
        jc.assert_replicas_conform(jc.DeviceAssignment(["cpu:0"]), jax=double, args=(jc.floats(4),))

    @jc.behaviour(frameworks=["jax"])
    def behaves(backend):
        checked()
"""
# No case that is cheap to run is sure to keep its caveat, so one is planted on every result.
PLANTS_A_CAVEAT = """
    from jitconform.checks import caveats
    from jitconform.model.gaps import Effect, Gap

    caveats.of = lambda *_: [Gap("coarse", Effect.CAVEAT, "Do this.")]
"""
WITH_CAVEATS = """
    import jitconform as jc

    ONE = {"jax": lambda x: x * 2, "args": (jc.floats(4),), "checks": "values", "dtypes": "float32"}
    cell = jc.case(**ONE)

    def test_asserts():
        jc.assert_conforms(**ONE)

    @jc.behaviour(frameworks=["jax"])
    def behaves(backend):
        jc.assert_conforms(**ONE)
"""
COVERED_IN_PART = """
    import jax.numpy as jnp, numpy as np
    import jitconform as jc

    x = np.array([1, 2, 3, 4], np.float32)
    f = jc.case(jax=lambda x: x * jnp.array([jnp.nan, 1, 1, 1.5]), reference=np.positive, args=(x,), checks="values")
"""
KNOWS_THE_NAN = (
    '[[fault]]\nname = "n"\ncells = "f[*]"\nreason = "Planted."\noutcome = "diverges"\nkind = "nan-invented"'
)


@pytest.fixture(scope="module")
def made(project):
    return project({"test_it.py": CALLS})


@pytest.fixture(scope="module")
def whole(made):
    run = made.run("pytest --jit-json=r.json")
    (made.folder / "r.json").rename(made.folder / "whole.json")
    return run


def test_each_call_has_its_results_under_its_test(whole):
    twice = [f"test_twice[{n}]::double{CELL}{again}" for n in (1, 2) for again in ("", "#2")]
    threads = [f"test_threads::double{CELL}", f"test_threads::double{CELL}#2"]
    others = ["behaves[jax-cpu]", f"behaves[jax-cpu]::double{CELL}", f"shared::double{CELL}"]
    passing = [*twice, *threads, *others, "test_replicas::double[values-jax-cpu-float32-replica0]"]
    assert whole.outcomes == dict.fromkeys(passing, "conforms") | {f"test_expects_a_failure::double{CELL}": "diverges"}
    assert whole.results[twice[1]]["elements"] == 8


def test_a_failure_that_its_test_expects_fails_nothing(whole, made):
    assert (whole.status, whole.totals) == (0, "6 passed")
    assert results_file.read(made.folder / "whole.json").passed
    assert "10 cells checked inside 6 tests: 9 passed\n" in whole.output


def test_shards_under_xdist_merge_into_the_same_results(whole, made, monkeypatch, capsys):
    for number in (1, 2):
        made.run(f"pytest -n1 --jit-shard={number}/2 --jit-json={number}.json")
    monkeypatch.chdir(made.folder)
    assert cli.main(["merge", "1.json", "2.json", "-o", "merged.json"]) == 0
    assert cli.main(["diff", "whole.json", "merged.json"]) == 0
    assert "11 cells: 11 unchanged." in capsys.readouterr().out


def test_caveats_are_summarised_in_a_run_with_no_cell_and_no_option(project):
    made = project(
        {
            "test_it.py": WITH_CAVEATS.partition("cell =")[0] + "def test(): jc.check(**ONE)",
            "conftest.py": PLANTS_A_CAVEAT,
        }
    )
    run = made.run("pytest -W error::UserWarning")
    assert run.status == 0 and "Caveats: 1 cell" in run.output and "coarse: Do this." in run.output


def test_no_caveats_fails_cells_tests_and_behaviours_and_is_in_the_rerun_line(project):
    made = project({"test_it.py": WITH_CAVEATS, "conftest.py": PLANTS_A_CAVEAT})
    run = made.run("pytest --jit-no-caveats --jit-json=r.json")
    assert (run.status, run.totals) == (1, "3 failed")
    assert {(r["outcome"], *r["disallowed"], r["xfail"]) for r in run.results.values()} == {
        ("conforms", "coarse", False)
    }
    assert f"rerun: pytest 'test_it.py::cell{CELL}' --jit-no-caveats" in run.output
    assert "to accept it, pass allow=('coarse',)" in run.output
    assert made.run("pytest --jit-no-caveats --jit-allow=coarse").totals == "3 passed"


def test_a_cell_that_the_ledger_covers_in_part_shows_the_new_element(project):
    made = project({"test_it.py": COVERED_IN_PART, "l.toml": KNOWS_THE_NAN})
    run = made.run("pytest --jit-ledger=l.toml --jit-json=r.json")
    result = run.results[f"f{CELL}"]
    assert (result["worst"]["compiled"], len(result["faults"])) == ("6.0", 2) and " ULP, budget " in result["message"]
    assert "compiled 6.0" in run.output and "compiled nan" not in run.output


def test_progress_is_shown_on_a_terminal_alone_and_erased(monkeypatch, capsys):
    def check():
        jc.check(jax=lambda x: x * 2, args=(jc.floats(4),), checks="values", dtypes=["float16", "float32"])

    monkeypatch.setenv("TERM", "xterm")
    check()
    assert "jitconform" not in capsys.readouterr().err
    ours, theirs = pty.openpty()
    with open(theirs, "w") as terminal, monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", terminal)
        check()
    shown = ""
    with suppress(OSError):  # Reading past the end of a closed terminal.
        while chunk := os.read(ours, 1000):
            shown += chunk.decode()
    os.close(ours)
    assert "1 of 2: lambda[values-jax-cpu-float16]" in shown and f"2 of 2: lambda{CELL}" in shown
    assert shown.endswith("\x1b[K") and "\n" not in shown
