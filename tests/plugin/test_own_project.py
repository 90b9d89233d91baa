"""A user's project, with local imports, its own configuration and its own ledger."""

import re
from pathlib import Path

import pytest

from jitconform.model.result import Outcome

FILES = {
    "pyproject.toml": """
        [tool.pytest.ini_options]
        pythonpath = ["src"]
        jit_ledger = ["ledger"]
        jit_json = "r.json"
        jit_seed = 7
        jit_timeout = 500
    """,
    "src/model.py": """
        import threading

        LOCK = threading.Lock()  # Which no pickle could carry.

        def scale(x):
            with LOCK:
                return x * 2
    """,
    "checks/sizes.py": "SIZE = 8",
    "checks/test_model.py": """
        import jitconform as jc
        import numpy as np
        from model import scale
        from sizes import SIZE

        ONE = {"args": (jc.floats(SIZE),), "checks": ["values"], "dtypes": ["float32"]}

        right = jc.case(jax=scale, reference=lambda x: x + x, **ONE)
        slightly_off = jc.case(jax=scale, reference=lambda x: x * 2.0001, **ONE)
        far_off = jc.case(jax=scale, reference=lambda x: x * 3, **ONE)
        misshapen = jc.case(jax=scale, reference=lambda x: np.stack([x, x]), **ONE)
    """,
    "ledger/ours.toml": """
        [[fault]]
        name = "scale-is-rough"
        cells = ["checks/model::{slightly_off,far_off,misshapen}[values-jax-*]"]
        reason = "It is planted."
        outcome = "diverges"
        kind = "inaccurate"
        max_ulp = 5000

        [[fault]]
        name = "long-fixed"
        cells = ["right[*]"]
        reason = "It was planted."
        outcome = "timed-out"

        [[fault]]
        name = "for-an-old-jax"
        cells = ["misshapen[*]"]
        versions = { jax = "<0.4" }
        reason = "It was planted."
        outcome = "diverges"
        kind = "shape"
    """,
}


@pytest.fixture(scope="module")
def own(project):
    return project(FILES)


@pytest.fixture(scope="module")
def run(own):
    return own.run("pytest -n2 -rx --jit-seed=3")


def by_case(run, field):
    return {result["case"]: result[field] for result in run.results.values()}


def test_a_known_failure_is_an_xfail_and_keeps_its_outcome(run):
    assert by_case(run, "outcome")["slightly_off"] == "diverges"
    assert by_case(run, "known")["slightly_off"] == ["scale-is-rough"]
    assert "scale-is-rough: It is planted." in run.output


def test_a_covered_cell_that_fails_another_way_still_fails(run):
    assert by_case(run, "known")["far_off"] == by_case(run, "known")["misshapen"] == []
    assert "the ledger lists this cell, but with a different failure: scale-is-rough" in run.output
    assert (run.status, run.totals) == (1, "2 failed, 1 passed, 1 xfailed")


def test_a_result_says_which_cell_it_is_about(run):
    expected = {
        "id": "checks/model::right[values-jax-cpu-float32]",
        "nodeid": "checks/test_model.py::right[values-jax-cpu-float32]",
        "suite": "checks/model",
        "case": "right",
        "check": "values",
        "variant": None,
        "framework": "jax",
        "device": "cpu",
        "dtype": "float32",
        "outcome": "conforms",
        "known": [],
    }
    assert run.results["right[values-jax-cpu-float32]"].items() >= expected.items()
    assert (run.document["format"], run.document["environment"]["seed"]) == (1, 3)


def test_the_schema_has_every_field_and_outcome(run):
    schema = (Path(__file__).parents[2] / "docs/results.schema.json").read_text()
    result = run.results["far_off[values-jax-cpu-float32]"]
    names = {*run.document, *run.document["environment"], *result, *result["worst"], *result["faults"][0], *Outcome}
    assert names - set(re.findall(r'"([\w-]+)"', schema)) == set()


def test_the_printed_command_reruns_the_cell_on_the_same_inputs(own, run):
    (command,) = set(re.findall("rerun: (.*far_off.*)", run.output))
    name = "far_off[values-jax-cpu-float32]"
    assert own.run(command).results == {name: run.results[name]}
    with_the_configured_seed = own.run(command.replace("--jit-seed=3", ""))
    assert with_the_configured_seed.document["environment"]["seed"] == 7
    assert with_the_configured_seed.results[name]["worst"] != run.results[name]["worst"]


def test_a_stale_entry_is_listed_and_fails_only_a_strict_run(own):
    lenient, strict = (
        own.run("pytest -k 'right or slightly'"),
        own.run("pytest -n1 -k 'right or slightly' --jit-strict"),
    )
    assert (lenient.status, strict.status) == (0, 1)
    for each in (lenient, strict):
        assert "no longer fail that way:\n  long-fixed, in ours.toml\n" in each.output
        assert "scale-is-rough, in" not in each.output


@pytest.mark.parametrize(
    "selection", ["-k right", "-n1 -k right", "'checks/test_model.py::right[values-jax-cpu-float32]'"]
)
def test_an_entry_is_not_stale_while_one_of_its_cells_was_left_out(own, selection):
    entry = '[[fault]]\nname = "wide"\ncells = ["{right,far_off}[*]"]\nreason = "Planted."\noutcome = "timed-out"'
    own.write("wide.toml", entry)
    output = own.run(f"pytest {selection} --jit-ledger=wide.toml").output
    assert "long-fixed, in" in output and "wide, in" not in output


def test_none_turns_the_ledger_off(own):
    assert own.run("pytest -k slightly --jit-ledger=none").totals == "1 failed, 3 deselected"


def test_a_namesake_of_a_built_in_cell_does_not_make_its_entry_stale(project):
    entry = '[[fault]]\nname = "old"\ncells = ["ops::fine[*]"]\nreason = "Planted."\noutcome = "timed-out"'
    source = "import jitconform as jc\nfine = jc.behaviour(frameworks=['jax'])(lambda backend: None)"
    # The package in the current folder stands in for the built-in suites.
    built_in = {"__init__.py": "", "ledger/planted.toml": entry, "test_ops.py": source}
    made = project({f"jitconform_suites/{name}": text for name, text in built_in.items()} | {"test_ops.py": source})
    assert made.run("python -m pytest --jit-strict test_ops.py").status == 0
    assert made.run("python -m pytest --jit-strict jitconform_suites").status == 1
    assert made.run("python -m pytest --jit-strict jitconform_suites --jit-depth=smoke").status == 0
