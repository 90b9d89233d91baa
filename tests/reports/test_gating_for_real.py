"""Real runs of pytest on a project whose library is upgraded, and what the commands make of them."""

import os
import subprocess
import sys

import pytest

from jitconform.reports import results_file

PROJECT = """
import os

import jax.numpy as jnp
import numpy as np

import jitconform as jc

NEW = "UPGRADED" in os.environ
ONE = {"args": (jc.floats(64),), "checks": "values", "dtypes": "float32"}

steady = jc.case(jax=lambda x: x * 2, **ONE)
drifting = jc.case(jax=lambda x: (x + 0.5) * x if NEW else x * x + x * 0.5, **ONE)
breaking = jc.case(jax=lambda x: jnp.abs(x) if NEW else x, reference=np.positive, **ONE)
reseeded = jc.case(jax=lambda x: x * 2, seed=int(NEW), **ONE)


@jc.behaviour(frameworks=["jax"])
def noisy(backend):
    os.write(2, b"I0000 00:00:1735.123456 4242 device_compiler.h:208] Compiled cluster using XLA!\\n")
    assert not NEW, f"{__file__} has {object()}"
"""


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    (folder / "test_library.py").write_text(PROJECT)

    def run(name, **variables):
        words = [sys.executable, "-m", "pytest", f"--jit-json={name}.json", f"--jit-html={name}.html"]
        environment = os.environ | {"PYTEST_ADDOPTS": "-p no:hypothesispytest", "COLUMNS": "150"} | variables
        return subprocess.run(words, cwd=folder, env=environment, capture_output=True, text=True).stdout

    return folder, run("old"), run("new", UPGRADED="1")


def test_the_diff_tells_regression_from_drift_from_other_inputs(runs, command):
    answer = command("diff", runs[0] / "old.json", runs[0] / "new.json")
    assert (answer.status, answer.output.splitlines()[1]) == (
        1,
        "5 cells: 2 regressed, 1 drifted, 1 on other inputs, 1 unchanged.",
    )
    (drift,) = answer.sections["Drifted"]
    assert "library::drifting[values-jax-cpu-float32]" in drift and " ULP" in drift


def test_the_summary_comes_last_and_has_no_log_noise(runs):
    before, _, summary = runs[2].rpartition("= jitconform =")
    assert "Compiled cluster" in before and "short test summary" in before
    assert "Compiled cluster" not in summary and "Not in the ledger: 2 cells" in summary
    assert f"Report: {(runs[0] / 'new.html').as_uri()}" in summary


def test_the_files_have_timings_and_nothing_of_this_machine(runs, command):
    folder = runs[0]
    results = results_file.read(folder / "new.json").results
    assert all(result.timings.total > 0 and not result.built_in for result in results)
    assert any("test_library.py has <object object at 0x...>" in (result.message or "") for result in results)
    assert str(folder) not in (folder / "new.json").read_text() + (folder / "new.html").read_text()


def test_the_option_and_the_command_write_the_same_page(runs, command):
    command("report", runs[0] / "new.json", "-o", runs[0] / "again.html")
    assert (runs[0] / "again.html").read_text() == (runs[0] / "new.html").read_text()
