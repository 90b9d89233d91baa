"""The results file has the run's exit status and every cause of it, and no mishap costs the user a file."""

import json
import re
from pathlib import Path

import pytest

ONE = """
    import jitconform as jc

    @jc.behaviour(frameworks=["jax"])
    def behaves(backend):
        pass
"""
STALE = '[[fault]]\nname = "old"\ncells = ["behaves[*]"]\nreason = "Planted."\noutcome = "timed-out"'
BROKEN = {"test_a.py": "import gone"}
UNCOLLECTED = ("collection", "test_a.py", "No module named 'gone'")
MISHAPS = {
    "nothing": ({}, "", 0, None),
    "a file does not import": (BROKEN, "", 2, UNCOLLECTED),
    "and the run goes on": (BROKEN, "--continue-on-collection-errors", 1, UNCOLLECTED),
    "and under xdist": (BROKEN, "-n1", 1, UNCOLLECTED),
    "and it is the only one": (BROKEN, "test_a.py", 2, UNCOLLECTED),
    "an ordinary test fails": (
        {"test_a.py": "def test(): assert 1 == 2"},
        "-n1",
        1,
        ("test", "test_a.py::test", "1 == 2"),
    ),
    "the ledger is stale": ({"l.toml": STALE}, "--jit-ledger=l.toml --jit-strict", 1, ("stale", "old", "--jit-strict")),
    "a plugin breaks": ({"conftest.py": "def pytest_runtestloop(): 1 / 0"}, "", 3, ("internal", None, "ZeroDivision")),
    "no cell is selected": ({}, "-k nothing", 5, ("no-cells", None, "No cell")),
    "a framework does not load": (
        {
            "conftest.py": "from jitconform.model.errors import SetupError\n"
            "def prepare(name): raise SetupError('planted')\nbackends.prepare = prepare"
        },
        "",
        1,
        ("stopped", None, "jitconform cannot run: planted"),
    ),
    "another plugin fails the run": (
        {"conftest.py": "def pytest_collection_finish(session): session.testsfailed += 1"},
        "--continue-on-collection-errors",
        1,
        ("status", None, "status 1"),
    ),
}


@pytest.mark.parametrize(("files", "options", "status", "error"), MISHAPS.values(), ids=MISHAPS)
def test_the_file_has_the_status_and_its_cause(project, files, options, status, error):
    run = project({"test_one.py": ONE} | files, frameworks=False).run(f"pytest {options} --jit-json=r.json")
    assert run.status == run.document["status"] == status
    assert [(each["kind"], each["where"]) for each in run.document["errors"]] == ([error[:2]] if error else [])
    assert not error or error[2] in run.document["errors"][0]["message"]


def test_the_summary_has_an_error_from_before_the_plugin_was_active(project):
    run = project({"test_one.py": ONE} | BROKEN, frameworks=False).run("pytest --continue-on-collection-errors")
    assert "The run failed:\n  test_a.py could not be collected" in run.output.rpartition("= jitconform =")[2]


@pytest.mark.parametrize("options", ["--collect-only", "--fixtures", "absent.py", "--jit-seed=x"])
def test_a_run_that_does_not_start_leaves_the_old_file_as_it_was(project, options):
    made = project({"test_one.py": ONE, "old.json": "the last run's"}, frameworks=False)
    before = (file := made.folder / "old.json").stat()
    made.run(f"pytest {options} --jit-json=old.json")
    assert (file.read_text(), file.stat().st_ino, file.stat().st_mtime_ns) == (
        "the last run's",
        before.st_ino,
        before.st_mtime_ns,
    )
    assert not list(made.folder.glob(".old*"))


def test_results_that_cannot_be_written_are_saved_elsewhere(project):
    made = project({"test_one.py": ONE, "test_z.py": "import os\ndef test(): os.mkdir('out.json')"}, frameworks=False)
    run = made.run("pytest --jit-json=out.json --jit-html=out.html", TMPDIR=str(made.folder))
    assert run.says_only("out.json: Is a directory; it is saved as ")
    saved = json.loads(Path(re.search("saved as (.*)", run.output)[1]).read_text())
    assert [result["outcome"] for result in saved["results"]] == ["conforms"]
    assert "behaves[jax-cpu]" in (made.folder / "out.html").read_text()


def test_results_can_go_to_standard_output(project):
    made = project({"test_one.py": ONE}, frameworks=False)
    (made.folder / "stdout").symlink_to("/dev/fd/1")
    run = made.run("pytest --jit-json=stdout")
    assert run.status == 0 and '"id":"one::behaves[jax-cpu]"' in run.output and run.totals == "1 passed"
