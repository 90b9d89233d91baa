"""The package's public names, as Python and as a type checker see them."""

import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import jitconform as jc

CHECKOUT = Path(__file__).parents[2]

RIGHT = """\
from typing import assert_type

import jitconform as jc

report = jc.check(lambda xp, x: x, args=(jc.floats(3),))
assert_type(report, jc.Report)
assert_type(report.results, tuple[jc.Result, ...])
assert_type(report.results[0].outcome, jc.Outcome)
assert_type(jc.ConformanceError(report).report, jc.Report)
assert_type(jc.__version__, str)
error: ValueError = jc.RuntimeCheckError()
"""
WRONG = {
    "jc.chekc": "attr-defined",
    "from jitconform import chekc": "attr-defined",
    "report.okay": "attr-defined",
    "jc.check(lambda xp: 1, agrs=())": "call-arg",
    "jc.set_error_if(True, 3)": "arg-type",
    "assert_type(jc.__version__, int)": "assert-type",
}


def test_what_users_are_handed_has_a_public_name():
    with pytest.raises(jc.ConformanceError) as caught:
        jc.assert_conforms(jax=lambda x: x, reference=lambda x: -x, args=(jc.integers(3, low=1),), checks="values")
    report = caught.value.report
    assert (type(report), type(report.results[0])) == (jc.Report, jc.Result)
    assert report.results[0].outcome is jc.Outcome.DIVERGES

    jc.set_error_if(True, "set")
    with pytest.raises(jc.RuntimeCheckError, match="set"):
        jc.raise_if_error()


def test_the_version_is_the_projects():
    assert jc.__version__ == tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["version"]


def test_a_misspelt_name_is_an_attribute_error():
    with pytest.raises(AttributeError, match="'jitconform' has no attribute 'chekc'"):
        jc.chekc  # noqa: B018


def test_importing_the_package_loads_nothing_else():
    program = "import sys, jitconform; print(*(m for m in sys.modules if m.startswith(('jitconform', 'numpy'))))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == ["jitconform"]


def test_a_type_checker_knows_every_name_and_rejects_only_the_mistakes(tmp_path):
    right = [*RIGHT.splitlines(), *(f"jc.{name}" for name in jc.__all__)]
    (program := tmp_path / "program.py").write_text("\n".join([*right, *WRONG]))
    # From the checkout, to share the cache of the run that ci/test has just made.
    environment = os.environ | {"MYPYPATH": "harness"}
    command = [sys.executable, "-m", "mypy", "--no-color-output", program]
    output = subprocess.run(command, cwd=CHECKOUT, env=environment, capture_output=True, text=True).stdout
    found = re.findall(r"program\.py:(\d+): error: .*\[(.+)\]$", output, re.MULTILINE)
    assert found == [(str(line), code) for line, code in enumerate(WRONG.values(), len(right) + 1)], output
