"""What is particular to running pytest in this repository.

The plugin loads through its entry point and needs nothing from here: `jitconform run` does not read this file.
"""

import sys
from functools import cache
from pathlib import Path

import pytest

pytest_plugins = ["pytester"]

ROOT = Path(__file__).parent


def pytest_configure(config: pytest.Config) -> None:
    # On Python 3.13, AutoGraph sets off this warning thousands of times.
    config.addinivalue_line("filterwarnings", "ignore:.*___pyct_anno:DeprecationWarning")


def pytest_collectstart(collector: pytest.Collector) -> None:
    if collector.path.is_relative_to(ROOT / "tests"):
        _prepare_for_own_tests()


@cache
def _prepare_for_own_tests() -> None:
    """Set up what only `tests/` needs. A run of the suites would take longer to start for it."""
    from hypothesis import settings

    # The same examples in every run, and no deadline for a busy machine to overrun.
    settings.register_profile("repeatable", derandomize=True, deadline=None, database=None)
    settings.load_profile("repeatable")
    sys.path.append(str(ROOT / "ci"))  # Some tests import the programs in there.
