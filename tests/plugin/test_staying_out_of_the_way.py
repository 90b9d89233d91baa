"""The plugin is loaded everywhere, so it must cost nothing where it is not used, and little where it is."""

import re

import pytest

LISTS_MODULES = """
    import sys

    def pytest_unconfigure():
        print("loaded:", *sorted({"jax", "numpy", "tensorflow"} & set(sys.modules)))
"""
UNRELATED = """
    import pytest

    class Touchy:
        def __getattr__(self, name):
            raise AttributeError(name)

    case = Touchy()

    @pytest.fixture
    def backend():
        return "theirs"

    def test_passes(backend):
        assert backend == "theirs"

    def test_fails():
        assert 1 == 2
"""
BOTH = """
    import jitconform as jc

    @jc.case(args=(jc.floats(2),), checks=["values"], dtypes=["float32"])
    def doubles(xp, x):
        return x + x

    @jc.behaviour
    def compiles(backend):
        assert backend.numpy(backend.jit(lambda x: x + 1)(backend.array(1))) == 2
"""


def hiding(*modules):
    """A conftest.py after which Python finds none of these."""
    return f"import sys; sys.modules.update(dict.fromkeys({modules}))"


def test_an_unrelated_project_runs_as_it_would_without_the_plugin(project):
    made = project({"test_it.py": UNRELATED, "conftest.py": LISTS_MODULES})
    loaded, blocked = made.run("pytest -q"), made.run("pytest -q -p no:jitconform")
    assert re.sub(r"in [\d.]+s", "", loaded.output) == re.sub(r"in [\d.]+s", "", blocked.output)
    assert "1 failed, 1 passed" in loaded.output
    assert loaded.output.endswith("loaded:\n")


@pytest.mark.parametrize(("line", "loaded"), [("", "numpy"), ("import jax", "jax numpy")], ids=["plain", "control"])
def test_collecting_loads_no_framework(project, line, loaded):
    made = project({"test_it.py": f"{BOTH}\n    {line}", "conftest.py": LISTS_MODULES})
    run = made.run("pytest --collect-only -q")
    assert "4 tests collected" in run.output
    assert run.output.endswith(f"loaded: {loaded}\n")


def test_collecting_the_built_in_suites_loads_no_framework(project):
    made = project({"lists_modules.py": LISTS_MODULES})
    run = made.run("jitconform run --collect-only -qq -p lists_modules", PYTHONPATH=str(made.folder))
    assert run.status == 0
    assert run.output.endswith("loaded: numpy\n")


def test_the_cells_of_a_missing_framework_skip_with_that_reason(project):
    run = project({"test_it.py": BOTH, "conftest.py": hiding("tensorflow")}).run("pytest --jit-json=r.json")
    assert {(r["framework"], r["outcome"], r["message"]) for r in run.results.values()} == {
        ("tf", "skipped", "TensorFlow is not installed"),
        ("jax", "conforms", None),
    }
    assert (run.status, run.totals) == (0, "2 passed, 2 skipped")


def test_asking_for_a_missing_framework_is_an_error(project):
    run = project({"test_it.py": BOTH, "conftest.py": hiding("tensorflow")}).run("pytest --jit-framework=tf")
    assert run.says_only("--jit-framework: TensorFlow is not installed")


def test_with_no_framework_nothing_passes(project):
    run = project({"test_it.py": BOTH, "conftest.py": hiding("tensorflow", "jax")}).run("pytest -rN")
    assert run.says_only("needs TensorFlow or JAX")
