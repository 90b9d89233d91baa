"""Options mean the same wherever they are written, and a mistake gets one message with its place."""

import pytest

CASES = """
    import jitconform as jc

    @jc.case(args=(jc.floats(2),), checks=["values"], dtypes=["float16", "float32"])
    def doubles(xp, x):
        return x + x

    @jc.behaviour
    def behaves(backend):
        pass

    def test_ordinary():
        pass
"""
CONFIGURATIONS = {
    "pytest.ini": "[pytest]\njit_framework = JAX\njit_dtype = float16",
    "pyproject.toml": '[tool.pytest.ini_options]\njit_framework = "jax"\njit_dtype = ["float16"]',
}


@pytest.fixture(scope="module")
def cases(project):
    return project({"test_it.py": CASES, "bad.toml": '[[fault]]\nnmae = "x"', "empty.toml": ""})


def selected(made, options=""):
    lines = made.run(f"pytest --collect-only -q {options}").output.splitlines()
    return {line.partition("::")[2] for line in lines if "::" in line} - {"test_ordinary"}


def test_options_select(cases):
    assert selected(cases, "--jit-framework=TensorFlow --jit-device=GPU --jit-depth=Full") == {
        "doubles[values-tf-gpu-float16]",
        "doubles[values-tf-gpu-float32]",
        "behaves[tf-gpu]",
    }
    assert selected(cases, "'--jit-framework=TF, jax' --jit-dtype=float16") == {
        "doubles[values-tf-cpu-float16]",
        "doubles[values-jax-cpu-float16]",
    }


@pytest.mark.parametrize("file", CONFIGURATIONS)
def test_the_configuration_selects_and_the_command_line_overrides_it(project, file):
    made = project({"test_it.py": CASES, file: CONFIGURATIONS[file]})
    assert selected(made) == {"doubles[values-jax-cpu-float16]"}
    assert selected(made, "--jit-framework=tf") == {"doubles[values-tf-cpu-float16]"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--jit-framework=torch", "--jit-framework: unknown framework 'torch'; choose from tf, jax"),
        ("--jit-dtype=float23 -n2", "--jit-dtype: unknown dtype 'float23'"),
        ("--jit-seed=-1", "--jit-seed takes an integer from 0 up, not '-1'"),
        ("--jit-timeout=nan", "--jit-timeout takes a positive number of seconds, not 'nan'"),
        ("--jit-memory=0", "--jit-memory takes a positive number of gigabytes, not '0'"),
        ("--jit-shard=3/2", "--jit-shard: a shard is K/N with K from 1 to N, not '3/2'"),
        ("--jit-cache=test_it.py/cache", "--jit-cache takes a folder"),
        ("--jit-json=.", "is a folder"),
        ("--jit-json=test_it.py/r.json", "--jit-json: cannot write in"),
        ("--jit-json test_it.py", "test_it.py is not a results file, and would be overwritten"),
        ("--jit-html=bad.toml", "bad.toml is not a report, and would be overwritten"),
        ("--jit-json=out --jit-html=./out", "would replace the output of --jit-json"),
        ("--jit-json=out --junitxml=out", "would replace the output of --junitxml"),
        ("--jit-json=empty.toml --jit-ledger=empty.toml", "would replace a ledger"),
        ("--jit-depth=smoke,full", "--jit-depth takes one depth"),
        ("--jit-ledger=absent.toml", "absent.toml: No such file or directory"),
        ("--jit-ledger=bad.toml -n2", "bad.toml: entry 1: unknown key 'nmae'; did you mean 'name'?"),
    ],
)
def test_a_malformed_option(cases, options, message):
    run = cases.run(f"pytest {options}")
    assert run.says_only(message)
    assert run.status == pytest.ExitCode.USAGE_ERROR


@pytest.mark.parametrize("line", ["jit_seed = many", "jit_framework = torch", "jit_timeout = 0"])
def test_a_malformed_configuration_names_its_file_and_key(project, line):
    run = project({"test_it.py": CASES, "pytest.ini": f"[pytest]\n{line}"}).run("pytest")
    assert run.says_only(f"{line.split()[0]} in ")
    assert "pytest.ini" in run.output


MALFORMED = {
    "@jc.case(arg=(1,))\ndef f(xp, x): pass": ":3: unknown argument 'arg'; did you mean 'args'?",
    "f = jc.case(jax=abs, args=jc.floats(2))": ":3: args= takes a tuple",
    "f = jc.case(args=(1,))": ":3: f: give either a portable function",
    "@jc.behaviour\ndef f(): pass": ": f: a behaviour takes a parameter named backend",
    "@jc.behaviour\nclass F(unittest.TestCase): pass": ": F: a TestCase class takes no backend",
    "@pytest.mark.usefixtures('tmp_path')\n@jc.case()\ndef f(xp): pass": ":4: f: a case takes no fixtures",
}


@pytest.mark.parametrize("workers", [0, 2])
def test_a_malformed_case(project, workers):
    header = "import unittest, pytest\nimport jitconform as jc\n"
    made = project({f"test_{n}.py": header + source for n, source in enumerate(MALFORMED)})
    run = made.run(f"pytest -n{workers} -rN")
    for n, message in enumerate(MALFORMED.values()):
        assert run.says_only(f"test_{n}.py{message}")


@pytest.mark.parametrize("workers", [0, 1])
def test_a_malformed_built_in_ledger_is_reported_once(project, workers):
    # Under `python -m`, the package in the current folder stands in for the built-in suites.
    built_in = {"jitconform_suites/__init__.py": "", "jitconform_suites/ledger/bad.toml": "[[faults]]"}
    run = project(built_in | {"test_a.py": CASES, "test_b.py": CASES}).run(f"python -m pytest -n{workers} -rN")
    assert run.says_only("bad.toml: unknown table 'faults'")


def test_a_traceback_from_the_users_own_code_is_kept(project):
    run = project({"test_it.py": "import jitconform as jc\njc.case\n1 / 0"}).run("pytest -rN")
    assert "test_it.py:3: in <module>" in run.output


@pytest.mark.parametrize("options", ["-k nothing", "--jit-dtype=int8", "--jit-dtype=int8 -n1"])
def test_a_run_that_selects_no_cell_does_not_pass(cases, options):
    assert cases.run(f"pytest {options}").status == pytest.ExitCode.NO_TESTS_COLLECTED


def test_a_project_may_run_its_ordinary_tests_alone(project):
    run = project({"test_it.py": CASES, "pytest.ini": CONFIGURATIONS["pytest.ini"]}).run("pytest -k ordinary")
    assert run.status == 0
