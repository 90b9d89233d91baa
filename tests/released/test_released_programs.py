"""Programs, test files and command lines written for the released version run, with the same verdicts."""

import json
from importlib.metadata import version
from pathlib import Path

LABELS = "nodeid suite case check variant framework device dtype family built_in"
VERDICT = "outcome known xfail error phase blame rules observed input_digest"


def verdicts(*names):
    results = [result for name in names for result in json.loads(Path(name).read_bytes())["results"]]
    return {result["id"]: {field: result[field] for field in f"{LABELS} {VERDICT}".split()} for result in results}


def test_the_program(python):
    assert "reached the end" in python("program.py")


def test_the_cases_end_as_before_and_the_ledger_covers_the_same_ones(python):
    selection = "-k '(model or branching or (bitwise_invert and jax)) and not hangs' --jit-framework=tf,jax"
    limits = "--jit-device=cpu --jit-depth=smoke --jit-seed=0 --jit-timeout=200 --jit-memory=4 --jit-shard=1/1"
    files = "--jit-ledger=ledger.toml --jit-json=now.json --jit-html=now.html --jit-cache=cache"
    python(f"-m pytest {selection} {limits} {files}", status=1)
    before = verdicts("shard-1.json", "shard-2.json")
    # As the changelog says, a function that is off its reference is no longer blamed on the framework.
    off = [cell for cell, each in before.items() if (each["check"], each["blame"]) == ("values", "op")]
    before |= {cell: before[cell] | {"blame": "port"} for cell in off}
    assert verdicts("now.json") == {cell: verdict for cell, verdict in before.items() if verdict["case"] != "hangs"}
    assert Path("now.html").exists() and Path("cache").is_dir()


def test_the_configuration_keys(python):
    python("-m pytest -c keys.ini test_model.py -k hangs")
    (verdict,) = verdicts("configured.json").values()
    assert (verdict["outcome"], verdict["known"]) == ("timed-out", ["a-hang"])
    environment = json.loads(Path("configured.json").read_bytes())["environment"]
    assert [environment[key] for key in ("seed", "depth", "shard")] == [3, "smoke", {"number": 1, "count": 1}]
    assert Path("configured.html").exists()


def test_run(python):
    options = "--jit-dtype=int8 --jit-framework=jax --jit-ledger=none --jit-strict --jit-json=now.json"
    python(f"-m jitconform run 'ops::abs[values-jax-cpu-int8]' {options}")
    assert verdicts("now.json")["ops::abs[values-jax-cpu-int8]"]["outcome"] == "conforms"


def test_coverage(python):
    assert " neg" in python("-m jitconform coverage --reached 'ops::negative[values-jax-cpu-float32]'")


def test_explain(python):
    cell = "test_model.py::far[values-jax-cpu-float32]"
    python(f"-m jitconform explain '{cell}' --output bugs --absltest --seconds 1 --jit-seed=0")
    assert list(Path("bugs").glob("*/*.py")) and not list(Path("bugs").glob("*/issue.md"))


def test_hunt(python):
    options = "--seconds 100 --seed 1 --replay 1 --output finds --ledger none --framework jax"
    assert "1 conforms" in python(f"-m jitconform hunt {options}")


def test_sweep(python):
    assert "65,536" in python("-m jitconform sweep floor --dtype float16 --plot floor.svg --framework jax")
    assert "<svg" in Path("floor.svg").read_text(encoding="utf-8")


def test_version(python):
    assert python("-m jitconform --version").split() == ["jitconform", version("jitconform")]
