"""Every way of starting a check, crossed with every way of going wrong. Each trial is a command with default options.

A sabotaged trial must not exit with 0, and its honest twin must. `sabotaged/` is the user's project that they run in.
"""

import os
import subprocess
import sys
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

PROJECT = Path(__file__).with_name("sabotaged")
_PYTEST = ("-m", "pytest", "--config-file", os.devnull, "--rootdir", ".", "--noconftest", "-p", "no:cacheprovider")
WAYS = {
    "case": (*_PYTEST, "as_case.py"),
    "jc.check": ("as_call.py",),
    "jitconform check": ("-m", "jitconform", "check"),
    "intercept": (*_PYTEST, "--jit-intercept", "as_test.py"),
    "replicas": ("as_replicas.py",),
}
PROGRAMS = ("plain", "dropout", "seeded_dropout", "loop", "ties", "float16", "bfloat16")
SPOILS = ("nan", "zeros", "negated", "one-percent", "one-element", "lost-update")
BUGS = ("importer-raises", "oracle-raises", "nothing-selected")
DEATHS = ("load", "trace", "compile", "run", "judge")
"""The phases in which a worker is killed."""


@dataclass(frozen=True)
class Trial:
    way: str
    framework: str
    program: str
    sabotage: str = ""
    """Empty for an honest twin."""
    has_state: bool = False
    """Whether the program also counts its calls in a variable."""

    @property
    def is_possible(self) -> bool:
        """Replicas take no variable. Intercept leaves out JAX's refs and TensorFlow's global draws, twins too."""
        if self.program == "dropout" and (self.framework == "jax" or self.way == "intercept"):
            return False
        return not (self.has_state and (self.way == "replicas" or (self.way, self.framework) == ("intercept", "jax")))


@dataclass(frozen=True)
class Ending:
    status: int
    output: str

    @property
    def is_green(self) -> bool:
        return self.status == 0

    def is_as_due(self, trial: Trial) -> bool:
        """A spoiled result must fail for its values, and not for some slip of the trial's own."""
        if trial.sabotage in SPOILS:
            return not self.is_green and "diverges" in self.output
        return self.is_green == (not trial.sabotage)


def _trials() -> Iterable[Trial]:
    for way, framework in product(WAYS, ("tf", "jax")):
        for program, spoil in product(PROGRAMS, SPOILS):
            yield Trial(way, framework, program, spoil, has_state=spoil == "lost-update")
        yield from (Trial(way, framework, "plain", bug) for bug in BUGS)
        if way in ("case", "jitconform check"):
            yield from (Trial(way, framework, "plain", f"dies-in-{phase}") for phase in DEATHS)
    yield Trial("case", "jax", "plain", "disk-full")
    for framework, sabotage in product(("tf", "jax"), ("dies-in-load", "dies-in-judge")):
        yield Trial("jitconform check", framework, "keras", sabotage)
    yield Trial("jitconform check", "tf", "keras", "disk-full")


TRIALS = [trial for trial in _trials() if trial.is_possible]


def twins(trials: Iterable[Trial]) -> list[Trial]:
    return list(dict.fromkeys(replace(trial, sabotage="") for trial in trials))


def run(trial: Trial) -> Ending:
    command = [sys.executable, *WAYS[trial.way]]
    if trial.way == "jitconform check":
        is_keras = trial.program == "keras"
        command += ["programs.py:keras_model"] if is_keras else ["programs.py:function", "--shape", "8,16"]
        command += [] if is_keras else [f"--jit-framework={trial.framework}"]
    if trial.sabotage == "nothing-selected" and "-m" in command:
        command += ["-k", "nothing"]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    environment |= {"FRAMEWORK": trial.framework, "PROGRAM": trial.program, "SABOTAGE": trial.sabotage}
    environment |= {"HAS_STATE": "1" * trial.has_state, "PYTEST_ADDOPTS": "-p no:hypothesispytest"}
    with TemporaryDirectory() as folder:
        command += [f"--jit-json={folder}/results.json"] if trial.way == "case" else []
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        done = subprocess.run(command, cwd=PROJECT, env=environment, text=True, check=False, **streams)
    return Ending(done.returncode, done.stdout)
