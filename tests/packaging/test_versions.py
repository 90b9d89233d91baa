"""The declared floors, the versions that CI installs, and those that the ledger was made for agree."""

import tomllib
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

from jitconform.model.installed import FRAMEWORKS

ROOT = Path(__file__).parents[2]
DEPENDENCIES = [
    Requirement(line) for line in tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
]


def pins(file):
    lines = (ROOT / "ci" / file).read_text().splitlines()
    required = (Requirement(line) for line in lines if not line.startswith("#"))
    return [(each.name, Version(next(iter(each.specifier)).version)) for each in required]


def test_the_floors_that_ci_installs_are_the_declared_ones():
    declared = {each.name: Version(bound.version) for each in DEPENDENCIES for bound in each.specifier}
    declared |= {framework.module: Version(framework.oldest) for framework in FRAMEWORKS.values()}
    assert declared.keys() == {each.name for each in DEPENDENCIES}
    assert declared.items() <= dict(pins("floors.txt")).items()


def test_pip_has_no_reason_to_replace_a_framework():
    assert [each for each in DEPENDENCIES if each.name in ("jax", "jaxlib", "tensorflow") and each.specifier] == []


def test_the_ledger_was_made_for_each_pinned_framework():
    for framework in FRAMEWORKS.values():
        pinned = {str(v) for name, v in (*pins("constraints.txt"), *pins("floors.txt")) if name == framework.module}
        assert pinned and pinned <= set(framework.in_ledger)
