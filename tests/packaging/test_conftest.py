"""The repository's conftest.py serves the harness's tests, and makes no difference to the suites."""

import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

from hypothesis import settings

CHECKOUT = Path(__file__).parents[2]
AT_IMPORT = settings()

COLLECT = """
import sys, pytest
pytest.main(["suites/test_control_flow.py", "--collect-only", "-q", "-pno:hypothesispytest", *sys.argv[1:]])
print("loaded:", {"hypothesis", "jax", "tensorflow"} & sys.modules.keys())
"""


def test_properties_are_repeatable_from_the_moment_that_their_file_is_imported():
    assert (AT_IMPORT.derandomize, AT_IMPORT.deadline, AT_IMPORT.database) == (True, None, None)


def test_the_programs_of_ci_can_be_imported():
    assert Path(find_spec("scoring").origin).is_relative_to(CHECKOUT / "ci")


def test_a_suite_has_the_same_items_without_it_and_loads_nothing_heavy_with_it():
    def collect(*options):
        lines = subprocess.check_output([sys.executable, "-c", COLLECT, *options], cwd=CHECKOUT, text=True).splitlines()
        return [line for line in lines if "::" in line], lines[-1]

    (items, loaded), (plain_items, _) = collect(), collect("--noconftest")
    assert items and items == plain_items
    assert loaded == "loaded: set()"
