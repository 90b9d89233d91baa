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


def test_the_built_in_ports_skip_without_their_original(project):
    made = project({"hides.py": hiding("tensorflow")})
    run = made.run("jitconform run models/adam -p hides --jit-dtype=float32", PYTHONPATH=str(made.folder))
    assert (run.status, run.totals) == (0, "3 passed, 7 skipped, 30 deselected")


def test_asking_for_a_missing_framework_is_an_error(project):
    run = project({"test_it.py": BOTH, "conftest.py": hiding("tensorflow")}).run("pytest --jit-framework=tf")
    assert run.says_only("--jit-framework: TensorFlow is not installed")


def test_with_no_framework_nothing_passes(project):
    run = project({"test_it.py": BOTH, "conftest.py": hiding("tensorflow", "jax")}).run("pytest -rN")
    assert run.says_only("needs TensorFlow or JAX")


WINDOWS = "import os, sys; sys.modules.update(resource=None, fcntl=None, psutil=None); del os.fork"


def test_an_unrelated_project_runs_on_a_system_without_posix(project):
    made = project({"test_it.py": "def test_it(): pass", "conftest.py": WINDOWS})
    assert made.run("pytest -n auto").totals == "1 passed"
    assert made.run("pytest --jit-seed=1").says_only("need a POSIX system")


def installed(package, version):
    """Files after which the package's metadata gives that version."""
    return {f"site/{package}-{version}.dist-info/METADATA": f"Name: {package}\nVersion: {version}\n"}


BESIDE_AN_OLD_JAX = """
    import sys, jax, numpy as np, tensorflow as tf, pytest
    import jitconform as jc

    def test_tensorflow_still_works():
        assert jc.check(tf=tf.sin, args=(np.ones(2, np.float32),)).ok
        tf.function(lambda x: jc.set_error_if(x < 0, "negative"), jit_compile=True)(tf.constant(-1.0))
        pytest.raises(jc.RuntimeCheckError, jc.raise_if_error)
        tf.function(tf.cos, jit_compile=True)(tf.ones(2))
        assert not [name for name in sys.modules if name.startswith("jitconform.") and ".jax" in name]
"""


def test_beside_a_framework_that_is_too_old_the_other_works_and_one_line_says_so(project):
    made = project({"test_it.py": BOTH, "test_calls.py": BESIDE_AN_OLD_JAX, **installed("jax", "0.7.2")})
    run = made.run("pytest --jit-intercept -W ignore", PYTHONPATH=str(made.folder / "site"))
    assert (run.status, run.totals) == (0, "3 passed, 2 skipped")
    assert run.output.count("JAX 0.7.2 is too old; jitconform needs 0.9.0 or newer") == 1


def test_a_version_that_the_ledger_was_not_made_for_is_named(project):
    made = project(installed("jax", "0.99.0"))
    run = made.run("jitconform run 'ops::sin[values-jax-cpu-float32]'", PYTHONPATH=str(made.folder / "site"))
    assert "and this is 0.99.0" in run.output and "jitconform diff" in run.output
