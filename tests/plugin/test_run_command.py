"""`jitconform run`: the built-in suites, from any folder."""

import re
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]
CELL = "ops::abs[values-jax-cpu-float32]"


@pytest.fixture(scope="module")
def elsewhere(project):
    """A folder whose own configuration and tests would each spoil a run."""
    return project({"pytest.ini": "[pytest]\naddopts = --absurd", "conftest.py": "1 / 0", "test_it.py": "1 / 0"})


def test_ids_are_the_same_as_in_a_checkout(elsewhere):
    installed = elsewhere.run(f"jitconform run '{CELL}' --jit-json=r.json")
    node = f"{CHECKOUT}/suites/test_ops.py::{CELL.partition('::')[2]}"
    checkout = elsewhere.run(f"pytest '{node}' -p no:cacheprovider --jit-json=r.json")
    for run in (installed, checkout):
        assert [(result["id"], result["outcome"]) for result in run.document["results"]] == [(CELL, "conforms")]
        assert (run.status, run.totals) == (0, "1 passed")


def test_ids_are_the_same_in_a_checkout_that_is_not_the_installed_one(project):
    skipped = """
        import pytest, jitconform as jc

        @pytest.mark.skip
        @jc.behaviour(frameworks=["jax"])
        def skipped(backend):
            pass
    """
    made = project({"harness/jitconform/py.typed": "", "suites/test_a.py": skipped, "other/suites/test_b.py": skipped})
    results = made.run("pytest --jit-json=r.json").document["results"]
    assert [result["suite"] for result in results] == ["a", "other/suites/b"]


@pytest.mark.parametrize(
    "selection",
    [
        "-k 'test_ops.py and abs and jax and float32'",
        "ops -k abs --jit-framework jax --jit-dtype float32",
        f"'test_ops.py::{CELL.partition('::')[2]}'",
    ],
)
def test_selection(elsewhere, selection):
    run = elsewhere.run(f"jitconform run --collect-only -q --jit-depth=smoke {selection}")
    selected = re.findall(r"^test_(\w+)\.py(::.*)", run.output, re.MULTILINE)
    assert ("ops", CELL[3:]) in selected
    assert all(suite == "ops" and re.search("abs.*-jax-cpu-float32", name) for suite, name in selected)


def test_the_printed_command_reruns_the_cell(elsewhere):
    first = elsewhere.run(f"jitconform run '{CELL}' --jit-timeout=1e-9")
    (command,) = re.findall("rerun: (.*)", first.output)
    assert command == f"jitconform run '{CELL}' --jit-timeout=1e-9"
    assert elsewhere.run(command).totals == "1 failed"


@pytest.mark.parametrize(("arguments", "message"), [("run opz", "opz"), ("walk", "invalid choice: 'walk'")])
def test_a_mistake_gets_one_message(elsewhere, arguments, message):
    assert elsewhere.run(f"jitconform {arguments}").says_only(message)
