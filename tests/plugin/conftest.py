"""Temporary projects, and real runs of pytest in them."""

import json
import os
import re
import shlex
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from textwrap import dedent

import pytest

# For tests of the worker itself, which would spend most of their time importing a framework.
NO_FRAMEWORK = """
    from contextlib import nullcontext
    from types import SimpleNamespace
    from jitconform import backends

    backends.prepare = lambda name: None
    backends.driver = lambda name, device, matmul=None: SimpleNamespace(on_device=nullcontext)
"""


@dataclass(frozen=True)
class Run:
    status: int
    output: str
    document: dict | None

    @property
    def results(self):
        """By id, without the suite; and without timings, which no run repeats."""
        return {result["id"].partition("::")[2]: result | {"timings": None} for result in self.document["results"]}

    @property
    def outcomes(self):
        return {name: result["outcome"] for name, result in self.results.items()}

    @property
    def totals(self):
        """pytest's last line, without the time."""
        return self.output.splitlines()[-1].strip("= ").rpartition(" in ")[0]

    def says_only(self, message):
        """Whether the run failed with `message`, once, and with no traceback."""
        tracebacks = ("Traceback", "INTERNALERROR", "/_pytest/", "jitconform/plugin/", "jitconform/api/")
        return self.status != 0 and self.output.count(message) == 1 and not any(t in self.output for t in tracebacks)


class Project:
    def __init__(self, folder):
        self.folder = folder

    def write(self, name, text):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(dedent(text))

    def start(self, command, **variables):
        # Bytecode is kept, and Hypothesis left out, because each would cost a second in every process.
        # The plugin of jaxtyping, which Equinox brings, imports NumPy.
        # Where CI or BUILD_NUMBER is set, pytest repeats each failure in full in its short summary.
        dropped = re.compile("PYTEST_.*|PYTHONDONTWRITEBYTECODE|CI|BUILD_NUMBER")
        environment = {name: value for name, value in os.environ.items() if not dropped.fullmatch(name)}
        environment |= {"PYTEST_ADDOPTS": "-p no:hypothesispytest -p no:jaxtyping", "COLUMNS": "200", "NO_COLOR": "1"}
        environment["CUDA_VISIBLE_DEVICES"] = ""  # The same cells on a machine with a GPU.
        environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{environment['PATH']}"
        streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.Popen(
            shlex.split(command), cwd=self.folder, env=environment | variables, text=True, **streams
        )

    def run(self, command, typed="", **variables):
        """Run a command line. Its results are those that it writes to r.json."""
        file = self.folder / "r.json"
        file.unlink(missing_ok=True)
        process = self.start(command, **variables)
        try:
            output, _ = process.communicate(typed, timeout=600)
        finally:
            process.kill()
        print(f"$ {command}\n{output}")
        document = json.loads(file.read_text(), parse_constant=pytest.fail) if file.exists() else None
        return Run(process.returncode, output, document)


@pytest.fixture(scope="session")
def project(tmp_path_factory):
    """Makes a project from its files' names and contents. Without `frameworks`, behaviours run and none loads."""

    def make(files, frameworks=True):
        made = Project(tmp_path_factory.mktemp("project"))
        if not frameworks:
            files = files | {"conftest.py": dedent(NO_FRAMEWORK) + dedent(files.get("conftest.py", ""))}
        for name, text in files.items():
            made.write(name, text)
        return made

    return make
