"""`explain`, `hunt` and `sweep` as their users run them."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from jitconform.cli import main
from jitconform.diagnosis.hunt.hunter import Hunter
from jitconform.model.result import Outcome

CASES = """
import numpy as np
import jitconform as jc

@jc.case(args=(np.float32([[1, 2.5, -1], [3, -4, 0.5]]), np.float32([2, 5, 3])), checks="values")
def entropy(xp, a, b):
    return xp.sum(xp.log((a * 2) ** b) * a, axis=0)

def gelu(x):
    import tensorflow as tf

    return tf.nn.gelu(x)

def other_gelu(x):
    import jax

    return jax.nn.gelu(x)

ported = jc.case(tf=gelu, jax=other_gelu, args=(jc.floats(5),), checks="values")

@jc.behaviour
def free_form(backend):
    pass
"""

CHECKING = """
import jax, numpy as np
import jitconform as jc

def drifts(params, x):
    return jax.numpy.sqrt(params["w"]) * (params["w"] * x > 1)

report = jc.check(jax=drifts, args=({"w": np.float32([-1, 2])}, np.float32(3)), checks="values", dtypes="float32")
found = report.explain(output="mine")
print(found.confirmed, found.cure, found.folder)
"""


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """In this process, which only starts others. Gives the exit status, and what was printed."""
    monkeypatch.chdir(tmp_path)
    Path("test_mine.py").write_text(CASES)

    def run(*words):
        try:
            status = main(words)
        except SystemExit as stop:
            status = stop.code
        return status, "".join(capsys.readouterr())

    return run


def test_explain_blames_the_simplifier_for_the_log_of_a_power(command):
    earlier = Path("explained/entropy-values-tf-cpu-float32")
    earlier.mkdir(parents=True)
    status, said = command("explain", "test_mine.py::entropy[values-tf-cpu-float32]")
    assert status == 0, said
    assert "Shrunk from 5 ops and 9 values to 2 ops and 2 values" in said and "Cause: the HLO pass algsimp" in said
    assert not list(earlier.iterdir())
    files = {file.name: file.read_text() for file in Path(f"{earlier}-2").iterdir()}
    assert " power(" in files["before.hlo"] and " abs(" in files["after.hlo"] and " power(" not in files["after.hlo"]
    assert "return tf.math.log(tf.math.pow(" in files["reproduce.py"]
    assert files["reproduce.py"].strip() in files["issue.md"] and str(Path.cwd()) not in files["issue.md"]
    for field in ("TensorFlow version", "Current behavior?", "Standalone code to reproduce the issue"):
        assert f"### {field}\n" in files["issue.md"]


def test_explain_reaches_a_port_by_collecting_its_case_again(command):
    status, said = command("explain", "test_mine.py::ported[values-jax-cpu-float32]")
    assert status == 0 and "no upstream report is drafted" in said, said
    assert f" at test_mine.py:{CASES.splitlines().index('    return jax.nn.gelu(x)') + 1}: " in said
    (script,) = Path("explained").glob("*/*")
    assert script.name == "reproduce.py" and "pickle" not in script.read_text()


def test_a_failing_check_is_explained_from_a_main_program(tmp_path):
    (tmp_path / "main.py").write_text(CHECKING)
    done = subprocess.run([sys.executable, "main.py"], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.stdout == "True --xla_disable_hlo_passes=algsimp mine/drifts-values-jax-cpu-float32\n", done.stderr
    assert "### System info" in (tmp_path / "mine/drifts-values-jax-cpu-float32/issue.md").read_text()


def test_sweep_judges_every_value(command):
    status, said = command("sweep", "tanh", "--dtype", "float16", "--framework", "jax")
    assert status == 0 and "all 65,536 inputs are within budget" in said
    assert Path("sweep-tanh-float16.svg").read_text().startswith("<svg")


def test_hunt_stops_at_its_time_and_sums_up(command):
    status, said = command("hunt", "--seconds", "0.2", "--framework", "jax", "--ledger", "none")
    new = int(re.search(r"Causes: (\d+) new, 0 known. Programs that could not be judged: 0", said)[1])
    assert re.search(r"^[1-9]\d* programs in", said, re.MULTILINE)
    assert status == bool(new) and len(list(Path().glob("found/test_*.py"))) == new


@pytest.mark.parametrize(("outcome", "status"), [("conforms", 0), ("inconclusive", 5), (None, 3)])
def test_a_hunt_is_green_only_if_it_judged_something_and_never_raised(command, monkeypatch, outcome, status):
    def follow(self, *_):
        self.outcomes[Outcome(outcome)] += 1

    monkeypatch.setattr(Hunter, "follow", follow)
    assert command("hunt", "--replay", "1", "--framework", "jax", "--ledger", "none")[0] == status


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["explain", "mine::entropy"], "choose from entropy[values-"),
        (["explain", "nowhere::f[values]"], "nowhere is neither a file nor a built-in suite"),
        (["explain", "mine::entropy[values-jax-cpu-float32]", "--output", "test_mine.py/x"], "cannot write in"),
        (["explain", "mine::free_form[jax-cpu]"], "is a behaviour"),
        (["explain", "x", "--seconds", "nan"], "not a positive number of seconds"),
        (["hunt", "--seed", "-1"], "not an integer from 0 up"),
        (["hunt", "--output", "test_mine.py"], "cannot write in"),
        (["sweep", "expp"], "did you mean 'exp'?"),
        (["sweep", "add"], "not an elementwise op of one operand"),
        (["sweep", "exp", "--dtype", "float64"], "unknown dtype 'float64'"),
        (["sweep", "exp", "--dtype", "int8"], "exp takes float or complex arrays"),
        (["sweep", "exp", "--plot", "plot.py"], "is not a plot"),
    ],
)
def test_bad_input_gets_one_clear_message(command, words, message):
    status, said = command(*words)
    assert status == 2 and message in said and "Traceback" not in said
