"""The contracts in pyproject.toml can fail. ci/test runs them on the real harness."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("file", "line", "broken"),
    [
        ("model/new.py", "import numpy", None),
        ("model/new.py", "import jitconform.runtime", "Imports point down"),
        ("in_no_layer.py", "", "Imports point down"),
        ("backends/jax/new.py", "import tensorflow", "Only TensorFlow's"),
        ("oracle/new.py", "def f(): import jax.numpy", "Only JAX's"),
        ("backends/tf/new.py", "import jitconform.backends.jax", "Nothing imports a framework's parts"),
    ],
)
def test_a_planted_import_breaks_its_contract_and_no_other(file, line, broken, tmp_path):
    package = shutil.copytree(
        CHECKOUT / "harness/jitconform", tmp_path / "jitconform", ignore=shutil.ignore_patterns("__pycache__")
    )
    (package / file).write_text(line)
    command = [Path(sys.executable).with_name("lint-imports"), "--no-cache", "--config", CHECKOUT / "pyproject.toml"]
    done = subprocess.run(command, cwd=tmp_path, env={"COLUMNS": "200"}, capture_output=True, text=True)
    found = re.findall(r"^(.+) BROKEN", done.stdout, re.MULTILINE)
    assert [name.startswith(broken or "") for name in found] == [True] * bool(broken), done.stdout
    assert done.returncode == bool(broken), done.stdout + done.stderr
