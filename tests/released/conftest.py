"""What each release offered its users keeps working.

`project/` is a user's project for commit f9aaabf, and stays as it is. That commit wrote its JSON files: the shards
from the project's cases and ledger, with the built-in ledger emptied to keep them small, and `stopped.json` by
`jitconform run -x`. `second_project/` is the same for commit dae1b96, which wrote its `results.json`.

These tests use only the public API and the command line, and pass under their project's commit too.
"""

import os
import shlex
import shutil
import subprocess
import sys
from importlib.metadata import entry_points
from pathlib import Path

import pytest

collect_ignore = ["project", "second_project"]


@pytest.fixture
def project(request, tmp_path, monkeypatch):
    """A copy of the test module's `PROJECT`, by default the first, as the current folder."""
    shutil.copytree(
        Path(__file__).with_name(getattr(request.module, "PROJECT", "project")), tmp_path, dirs_exist_ok=True
    )
    (tmp_path / "pytest.ini").touch()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "200")
    return tmp_path


@pytest.fixture
def python(project):
    """Runs Python in the project, checks its exit status and returns what it printed."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    environment |= {"PYTEST_ADDOPTS": "-p no:hypothesispytest", "CUDA_VISIBLE_DEVICES": ""}

    def run(line, status=0):
        command = [sys.executable, *shlex.split(line)]
        done = subprocess.run(command, env=environment, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        assert done.returncode == status, done.stdout
        return done.stdout

    return run


@pytest.fixture
def jitconform(project, capsys):
    """As `python`, for the commands that only read results. They run in this process, to save its start."""
    main = entry_points(group="console_scripts")["jitconform"].load()

    def run(line, status=0):
        returned, printed = main(shlex.split(line)), capsys.readouterr()
        assert returned == status, printed
        return printed.out

    return run
