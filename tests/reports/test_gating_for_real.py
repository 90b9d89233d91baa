"""These tests run pytest on a project whose library is upgraded, and read the runs with the commands and a browser."""

import os
import subprocess
import sys
from pathlib import Path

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
KNOWN = """
import jax

import jitconform as jc


@jax.custom_vjp
def double(x):
    return x * 2


double.defvjp(lambda x: (x * 2, None), lambda _, g: (g * 3,))
steep = jc.case(jax=double, args=(jc.floats(4),), checks="gradients", dtypes="float32")
unchecked = jc.case(jax=lambda x: x, args=(jc.floats(4),), expect=jc.raises("ValueError"), dtypes="float32")
"""
LEDGER = """
[[fault]]
name = "too-steep"
cells = "steep[*]"
reason = "Planted."
outcome = "diverges"
kind = "wrong-derivative"
severity = "critical"

[[fault]]
name = "never-raises"
cells = "unchecked[*]"
reason = "Planted."
outcome = "diverges"
kind = "error-dropped"
error = "ValueError"
severity = "major"
"""
GREEN = "rgb(108, 197, 154)"


def shell(folder, line, **variables):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {"PYTEST_ADDOPTS": "-p no:hypothesispytest", "COLUMNS": "150", "PATH": path} | variables
    return subprocess.run(line, shell=True, cwd=folder, env=environment, capture_output=True, text=True).stdout


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    (folder / "test_library.py").write_text(PROJECT)
    line = "pytest --jit-json={0}.json --jit-html={0}.html"
    return folder, shell(folder, line.format("old")), shell(folder, line.format("new"), UPGRADED="1")


def colours(page):
    return page.locator(".bar span").evaluate_all("parts => parts.map(part => getComputedStyle(part).backgroundColor)")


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


def test_the_page_of_a_passed_run_is_green_and_gives_each_error_its_budget(runs, opened):
    page = opened(runs[0] / "old.html", cell="library::drifting[values-jax-cpu-float32]")
    assert page.locator("h1").inner_text() == "The run passed: no new failure, 0 known faults"
    assert set(colours(page)) == {GREEN} and "ULP (budget " in page.locator("#detail").inner_text()


def test_the_command_on_the_page_of_a_failed_run_repeats_the_failure(runs, opened):
    page = opened(runs[0] / "new.html", cell="library::breaking[values-jax-cpu-float32]")
    assert "NOT SAFE" in page.locator(".own .verdict").first.inner_text()
    message, line = (page.locator(f"#detail .{part}").inner_text() for part in ("message", "command"))
    output = shell(runs[0], line, UPGRADED="1")
    assert f"breaking[values-jax-cpu-float32] diverges: {message}" in output
    assert "1 failed" in output and " passed" not in output.splitlines()[-1]


def test_the_page_of_a_stopped_run_is_not_green_and_describes_what_did_run(tmp_path, opened):
    for name, text in {"test_known.py": KNOWN, "test_library.py": PROJECT, "ledger.toml": LEDGER}.items():
        (tmp_path / name).write_text(text)
    shell(tmp_path, "pytest -x --jit-ledger=ledger.toml --jit-html=stopped.html", UPGRADED="1")
    page = opened(tmp_path / "stopped.html", view="faults", cell="known::unchecked[errors-jax-cpu-float32]")
    assert page.locator("h1").inner_text() == "The run failed: 1 new failure, 1 error, 2 cells not run, 2 known faults"
    assert page.locator(".card .conforms").count() == 1 and GREEN not in colours(page)
    assert "The reverse-mode gradient of steep" in page.locator(".fault").first.inner_text()
    assert "none; the compiled call returned" in page.locator("#detail").inner_text()
